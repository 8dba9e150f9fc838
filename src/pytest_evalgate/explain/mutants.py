"""The edits that coverage tries on a prompt: delete a sentence, change a number, drop a negation."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pytest_evalgate.explain.prose_in_code import prose_stretches
from pytest_evalgate.explain.sentences import Sentence, split_sentences, stretch_to_delete
from pytest_evalgate.explain.splice import Splice
from pytest_evalgate.findings import EditKind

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
