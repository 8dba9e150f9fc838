"""Where the prose is in a file: all of a prompt file, but only the longer strings of code and settings."""

import io
import re
import tokenize
from collections.abc import Iterator
from itertools import accumulate
from pathlib import PurePath

import yaml

from pytest_evalgate.errors import UsageError
from pytest_evalgate.explain.sentences import is_prose

MIN_WORDS = 4  # in a string; fewer make a name or a label
DATA_SUFFIXES = (".json", ".yaml", ".yml", ".toml")

Stretch = tuple[int, int]

_QUOTED = re.compile(r'"""(.*?)"""|\'\'\'(.*?)\'\'\'|"((?:[^"\\\n]|\\.)*)"', re.DOTALL)
_PYTHON_OPENING = re.compile(r"[A-Za-z]*(\"\"\"|'''|\"|')(\\\r?\n)?")


def prose_stretches(file: str, text: str) -> list[Stretch]:
    if is_prose(file):
        return [(0, len(text))]
    suffix = PurePath(file).suffix.lower()
    try:
        if suffix == ".py":
            strings = list(_python_strings(text))
        elif suffix in (".yaml", ".yml"):
            strings = list(_yaml_strings(text))
        else:
            strings = [match.span(match.lastindex or 0) for match in _QUOTED.finditer(text)]
    except (tokenize.TokenError, SyntaxError, yaml.YAMLError) as error:
        raise UsageError(f"{file} can't be read ({error}).") from None
    return [(start, end) for start, end in strings if len(text[start:end].split()) >= MIN_WORDS]


def _python_strings(text: str) -> Iterator[Stretch]:
    line_starts = [0, *accumulate(map(len, io.StringIO(text, newline="")))]
    for token in tokenize.generate_tokens(io.StringIO(text, newline="").readline):
        kind = tokenize.tok_name[token.type]
        if kind not in ("STRING", "FSTRING_MIDDLE"):
            continue
        start = line_starts[token.start[0] - 1] + token.start[1]
        end = line_starts[token.end[0] - 1] + token.end[1]
        opening = _PYTHON_OPENING.match(token.string) if kind == "STRING" else None
        if opening:
            yield start + opening.end(), end - len(opening[1])
        else:
            yield start, end


def _yaml_strings(text: str) -> Iterator[Stretch]:
    for token in yaml.scan(text, Loader=yaml.SafeLoader):
        if not isinstance(token, yaml.ScalarToken) or not token.start_mark or not token.end_mark:
            continue
        start = token.start_mark.index
        end = token.end_mark.index
        if token.style in ("|", ">"):
            yield text.find("\n", start, end) + 1 or end, end
        elif token.style:  # quotes
            yield start + 1, end - 1
        else:
            yield start, end
