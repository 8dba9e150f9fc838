"""Where the prose is in a file: all of a prompt file, but only the longer strings of code and settings."""

import io
import re
import tokenize
from collections.abc import Iterator
from itertools import accumulate
from pathlib import PurePath
from typing import NamedTuple

import yaml

from pytest_evalgate.errors import UsageError
from pytest_evalgate.explain.sentences import is_prose
from pytest_evalgate.suite.matching import SCRIPT_WITHOUT_SPACES

MIN_WORDS = 4  # in a string; fewer make a name or a label
DATA_SUFFIXES = (".json", ".yaml", ".yml", ".toml")

_JSON_STRING = r'"((?:[^"\\\n]|\\.)*)"'
_TOML_STRING_OR_COMMENT = "|".join(['"""(.*?)"""', "'''(.*?)'''", _JSON_STRING, r"'([^'\n]*)'", r"#[^\n]*"])
_TEMPLATE_COMMENT = re.compile(
    r"""
      \{\# (?:(?!\{\#).)*? \#\}                                      # Jinja and Django
    | \{%-?\s*comment\b (?:(?!\{%-?\s*comment\b).)*? endcomment\s*-?%\}  # Liquid and Django
    | \{\{~?!-- (?:(?!\{\{~?!--).)*? --~?\}\}                        # Handlebars
    | \{\{ (?:!|-?\s*/\*) (?:(?!\{\{).)*? \}\}                       # Mustache and Go
    """,
    re.VERBOSE | re.DOTALL,
)
_PYTHON_OPENING = re.compile(r"[A-Za-z]*(\"\"\"|'''|\"|')(\\\r?\n)?")


class Stretch(NamedTuple):
    """A part of a file's text."""

    start: int
    end: int
    may_be_empty: bool = True


def prose_stretches(file: str, text: str) -> list[Stretch]:
    if is_prose(file):
        return _without_comments(Stretch(0, len(text)), text)
    stretches = []
    try:
        for parts in _strings(PurePath(file).suffix.lower(), text):
            if sum(_count_words(text[part.start : part.end]) for part in parts) >= MIN_WORDS:
                for part in parts:
                    stretches += _without_comments(part, text)
    except (tokenize.TokenError, SyntaxError, yaml.YAMLError) as error:
        raise UsageError(f"{file} can't be read ({error}).") from None
    return stretches


def _count_words(text: str) -> int:
    """In a script without spaces, each character counts as one."""
    return len(SCRIPT_WITHOUT_SPACES.sub(" x ", text).split())


def _without_comments(stretch: Stretch, text: str) -> list[Stretch]:
    """A template's comments never reach the model. A few words are left to the sentence around them."""
    parts = []
    start = stretch.start
    for comment in _TEMPLATE_COMMENT.finditer(text, stretch.start, stretch.end):
        if "\n" in comment[0] or re.search(r"[.!?]\s", comment[0]):
            parts.append(stretch._replace(start=start, end=comment.start()))
            start = comment.end()
    return [*parts, stretch._replace(start=start)]


def _strings(suffix: str, text: str) -> Iterator[list[Stretch]]:
    """Each in the parts that it is written in."""
    if suffix == ".py":
        return _python_strings(text)
    if suffix in (".yaml", ".yml"):
        return _yaml_strings(text)
    pattern = _TOML_STRING_OR_COMMENT if suffix == ".toml" else _JSON_STRING
    return (
        [Stretch(*match.span(match.lastindex))] for match in re.finditer(pattern, text, re.DOTALL) if match.lastindex
    )


def _python_strings(text: str) -> Iterator[list[Stretch]]:
    line_starts = [0, *accumulate(map(len, io.StringIO(text, newline="")))]
    parts: list[Stretch] = []
    for token in tokenize.generate_tokens(io.StringIO(text, newline="").readline):
        kind = tokenize.tok_name[token.type]
        if kind in ("STRING", "FSTRING_MIDDLE"):
            start = line_starts[token.start[0] - 1] + token.start[1]
            end = line_starts[token.end[0] - 1] + token.end[1]
            opening = _PYTHON_OPENING.match(token.string) if kind == "STRING" else None
            parts.append(Stretch(start + opening.end(), end - len(opening[1])) if opening else Stretch(start, end))
        elif kind == "NEWLINE" or token.string in (",", ":", "=", "(", "[", "]"):  # joined literals are one string
            yield parts
            parts = []


def _yaml_strings(text: str) -> Iterator[list[Stretch]]:
    for token in yaml.scan(text, Loader=yaml.SafeLoader):
        if not isinstance(token, yaml.ScalarToken) or not token.start_mark or not token.end_mark:
            continue
        start = token.start_mark.index
        end = token.end_mark.index
        if token.style in ("|", ">"):
            yield [Stretch(text.find("\n", start, end) + 1 or end, end)]
        elif token.style:  # quotes
            yield [Stretch(start + 1, end - 1)]
        else:
            yield [Stretch(start, end, may_be_empty=False)]  # it would be null
