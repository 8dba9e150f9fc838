"""Guess which cases an edit bears on, from the words that they share.

A guess only sets the order in which things are tried. A wrong one costs attempts, never a wrong answer.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from math import log
from typing import NamedTuple

from pytest_evalgate.matching.phrases import SearchText
from pytest_evalgate.project.project import Project

STEM_LENGTH = 5  # so that "cancel" meets "cancelled"

_WORD = re.compile(r"[\u3040-\u9fff]|\w+")  # in Chinese and Japanese, each character


class CaseClues(NamedTuple):
    """What a case asks and looks for."""

    words: frozenset[str]
    required: tuple[str, ...]
    forbidden: tuple[str, ...]


def clues_of(project: Project, name: str) -> CaseClues:
    entry = project.suite.entries[name]
    case = entry.case
    if entry.code:  # its syntax has the strings that it asks and looks for
        return CaseClues(words_in(f"{name} {entry.code()}".replace("_", " ")), (), ())
    required: list[str] = []
    forbidden: list[str] = []
    for checks in filter(None, (case, *case.checked_turns, project.settings.every_case)):
        required += [*checks.must_contain, *checks.must_contain_any]
        required += [tool.name for tool in (*checks.must_call, *checks.must_call_in_order)]
        forbidden += checks.must_not_contain
        if isinstance(checks.equals, str):
            required.append(checks.equals)
    question = " ".join(case.turn_inputs) or str(case.input)
    return CaseClues(words_in(question), tuple(required), tuple(forbidden))


def words_in(text: str) -> frozenset[str]:
    return frozenset(word[:STEM_LENGTH] for word in _WORD.findall(text.lower()))


def overlap(one: frozenset[str], other: frozenset[str]) -> float:
    """The share of their words that both have."""
    return len(one & other) / (len(one | other) or 1)


class Rarity:
    """Weighs each word by how few of some texts have it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts_with: Counter[str] = Counter()
        self._texts = 0
        for text in texts:
            self._texts_with.update(words_in(text))
            self._texts += 1

    def of_shared_words(self, one: frozenset[str], other: frozenset[str]) -> float:
        return sum(log(1 + self._texts / (self._texts_with[word] or 1)) ** 2 for word in sorted(one & other))


def loses_a_phrase(phrases: Iterable[str], before: str, after: str) -> bool:
    return any(_searchable(before).has_required(it) and not _searchable(after).has_required(it) for it in phrases)


_searchable = lru_cache(maxsize=4096)(SearchText)
