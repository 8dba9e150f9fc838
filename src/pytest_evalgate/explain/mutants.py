"""The edits that coverage tries on a prompt: delete a sentence, change a number, drop a negation.

They are the slips that people make while tidying. Only prose is edited, and in code only the longer strings, so that
the app still loads and a failure means that a case noticed.
"""

import io
import re
import tokenize
from collections.abc import Iterator
from itertools import accumulate
from pathlib import PurePath
from typing import NamedTuple

import yaml

from pytest_evalgate.explain.sampler import Splice
from pytest_evalgate.explain.sentences import Sentence, is_prose, split_sentences, stretch_to_delete
from pytest_evalgate.matching.phrases import SCRIPT_WITHOUT_SPACES
from pytest_evalgate.store.findings import EditKind
from pytest_evalgate.util.errors import UsageError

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


# Each with what is left of it.
NEGATIONS = {
    "never": "",
    "not": "",
    "no": "",
    "only": "",
    "cannot": "can",
    "can't": "can",
    "won't": "will",
    "don't": "do",
    "doesn't": "does",
    "isn't": "is",
    "aren't": "are",
    "mustn't": "must",
    "shouldn't": "should",
}

# In code, a word may follow a line break that is spelt out.
_NEGATION = re.compile(
    rf"(?:(?<![\w-])|(?<=\\[nt]))({'|'.join(NEGATIONS)})(?![\w-])".replace("'", "['\u2019]"), re.IGNORECASE
)
_NUMBER = re.compile(r"(?:(?<![A-Za-z\d_\\])|(?<=\\[nt]))(?P<whole>\d{1,30})(?!\d)([.,:]\d+)*")
_HEADING = re.compile(r"#{1,6} |```")
_TEMPLATE_SYNTAX = re.compile(r"\{[^{}]*\}|[{}]|</?[A-Za-z][^<>]*>|\$[A-Za-z_]\w*|%\(\w+\)s|%s")
_ADDRESS = re.compile(r"https?://\S+")


class Mutant(NamedTuple):
    """One edit of one sentence."""

    kind: EditKind
    sentence: str
    edited_sentence: str
    start: int  # of the edited words
    end: int
    splice: Splice


def mutants_of(file: str, text: str) -> Iterator[Mutant]:
    for start, end, may_be_empty in prose_stretches(file, text):
        sentences = split_sentences(text, start, end)
        for index, sentence in enumerate(sentences):
            if _HEADING.match(sentence.text) or not re.search(r"\w", sentence.text):
                continue
            if not _TEMPLATE_SYNTAX.search(sentence.text):  # without it, the template may not render
                splice = Splice(file, *stretch_to_delete(text, sentences, index), "")
                if index == 0 and not may_be_empty:
                    splice = Splice(file, sentence.start, sentence.end, ".")
                yield Mutant("deletion", sentence.text, "", sentence.start, sentence.end, splice)
            yield from _word_mutants(file, text, sentence)


def _word_mutants(file: str, text: str, sentence: Sentence) -> Iterator[Mutant]:
    off_limits = [
        match.span()
        for pattern in (_TEMPLATE_SYNTAX, _ADDRESS)
        for match in pattern.finditer(text, sentence.start, sentence.end)
    ]
    matches = [match for it in (_NUMBER, _NEGATION) for match in it.finditer(text, sentence.start, sentence.end)]
    for match in sorted(matches, key=lambda match: match.start()):
        if any(start <= match.start() < end for start, end in off_limits):
            continue
        kind: EditKind = "number" if match.re is _NUMBER else "negation"
        splice = _next_number(file, match) if kind == "number" else _without_negation(file, match)
        edited = text[sentence.start : splice.start] + splice.text + text[splice.end : sentence.end]
        yield Mutant(kind, sentence.text, " ".join(edited.split()), match.start(), match.end(), splice)


def _next_number(file: str, match: re.Match[str]) -> Splice:
    whole = match["whole"]
    raised = str(int(whole) + 1).zfill(len(whole))
    return Splice(file, match.start(), match.end(), raised + match[0].removeprefix(whole))


def _without_negation(file: str, match: re.Match[str]) -> Splice:
    rest = NEGATIONS[match[0].lower().replace("\u2019", "'")]
    if rest:
        return Splice(file, match.start(), match.end(), rest.capitalize() if match[0][0].isupper() else rest)
    end = match.end()
    if match.string.startswith(" ", end):
        end += 1
    return Splice(file, match.start(), end, "")
