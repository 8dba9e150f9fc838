"""Split prose into sentences, and keep where each one stands.

Blame and coverage both edit prompts a sentence at a time. The positions let them do that without disturbing the layout
around it.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

PROSE_SUFFIXES = frozenset(
    {"", ".md", ".markdown", ".mdx", ".txt", ".text", ".rst", ".xml", ".prompt", ".prompty"}
    | {".j2", ".jinja", ".jinja2", ".mustache", ".hbs", ".liquid", ".tmpl", ".tpl"}
)
WRAPPED_LINE_LENGTH = 60  # a shorter line was ended on purpose

_LIST_MARKER = r"[-*+>\u2022](?!\S)|\d{1,3}[.)](?=[ \t]+\S)"
_LINE = re.compile(rf"[\ufeff \t]*+(?P<marker>{_LIST_MARKER})?+[ \t]*+(?P<words>[^\r\n]*\S)?")
# A heading, a code fence, a rule, a table's row, or a line that is one tag.
_STANDS_ALONE = re.compile(r"#{1,6} .*|```.*|[-=*_]{3,}|\|.*|<[^<>]*>|\{[%{#].*[%}#]\}")
_SENTENCE_END = re.compile(
    r"""
      (?<!\be\.g) (?<!\bi\.e) (?<!\bvs) (?<!\bMr) (?<!\bMrs) (?<!\bMs) (?<!\bDr) (?<!\bSt)
      (?<![.!?]) [.!?]++ ["')\]*_\u2019\u201d]*+ (?=\s|\\n)
    | [\u3002\uff01\uff1f\uff61\u0964\u061f\u06d4\u104b\u17d4]++ [\u300d\u300f\uff09\u201d]*+
    | (?<=[\u2e80-\u9fff]) [.!?]++ (?=[\u2e80-\u9fff])
    | (?<=[\u0e00-\u0eff]) (?=[ ]+[\u0e00-\u0eff])  # Thai and Lao end a sentence with only a space
    """,
    re.VERBOSE,
)
_SPACE = re.compile(r"(?:\s|\\n)*")  # in code, a line break may be spelt out
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n")


class Sentence(NamedTuple):
    """A sentence without its list marker, or a heading."""

    start: int
    end: int
    text: str  # on one line
    marker_start: int | None = None  # where its line begins, if it is the first on that line


def is_prose(file: str) -> bool:
    return PurePath(file).suffix.lower() in PROSE_SUFFIXES and not PurePath(file).name.startswith(".")


def split_sentences(text: str, start: int = 0, end: int | None = None) -> list[Sentence]:
    """The sentences in one stretch of the text, or in all of it."""
    sentences = []
    for line_start, block_start, block_end in _blocks(text, start, len(text) if end is None else end):
        ends = [match.end() for match in _SENTENCE_END.finditer(text, block_start, block_end)]
        if _STANDS_ALONE.fullmatch(text, block_start, block_end):
            ends = []
        position = block_start
        for sentence_end in (*ends, block_end):
            space = _SPACE.match(text, position, sentence_end)
            position = space.end() if space else position
            if position < sentence_end:
                words = " ".join(text[position:sentence_end].split())
                marker_start = line_start if position == block_start else None
                sentences.append(Sentence(position, sentence_end, words, marker_start))
            position = sentence_end
    return sentences


def _blocks(text: str, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Runs of lines that were only wrapped: where the first line starts, and where the words start and end."""
    first = last = None
    for line in _LINE.finditer(text, start, end):
        if not line["words"]:
            continue
        if first and last and not _continues(text, last, line):
            yield first.start(), first.start("words"), last.end()
            first = None
        first = first or line
        last = line
    if first and last:
        yield first.start(), first.start("words"), last.end()


def _continues(text: str, above: re.Match[str], line: re.Match[str]) -> bool:
    if line["marker"] or above["words"].endswith(":") or is_a_break(text[above.end() : line.start()]):
        return False
    if _STANDS_ALONE.fullmatch(above["words"]) or _STANDS_ALONE.fullmatch(line["words"]):
        return False
    return len(above[0]) >= WRAPPED_LINE_LENGTH or line["words"][0].islower()


def is_a_break(space: str) -> bool:
    """Whether this space ends a paragraph."""
    return bool(_BLANK_LINE.search(space))


def stretch_to_delete(text: str, sentences: Sequence[Sentence], index: int) -> tuple[int, int]:
    """The sentence with the space that would be left over, so that the layout around it stays."""
    sentence = sentences[index]
    following = sentences[index + 1] if index + 1 < len(sentences) else None
    if following and following.marker_start is None:
        return sentence.start, following.start
    if sentence.marker_start is None:
        return (sentences[index - 1].end if index else sentence.start), sentence.end
    if following and following.marker_start and not is_a_break(text[sentence.end : following.marker_start]):
        return sentence.marker_start, following.marker_start
    return sentence.marker_start, sentence.end
