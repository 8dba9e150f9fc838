"""The one question that both searches ask: how do these cases do on this variant of the files?

A variant is held in memory, as the text of each file that differs. Behind the `Sampler` protocol, the searches know
nothing of processes or copies, so tests and benchmarks can drive them with plain functions.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from math import comb
from pathlib import Path
from typing import NamedTuple, Protocol

from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.statistics import Tally

# The text of each file that differs from the user's, by its path from the project's root. None deletes it.
Variant = Mapping[str, str | None]

UNCHANGED: Variant = {}


class Splice(NamedTuple):
    """Put `text` in place of a stretch of a file."""

    file: str
    start: int
    end: int
    text: str
    order: int = 0  # among those at the same place


def apply_splices(splices: Iterable[Splice], texts: Mapping[str, str]) -> dict[str, str]:
    """`texts` are the files as they are now. Returns those that change."""
    by_file = defaultdict(list)
    for splice in sorted(splices, key=lambda splice: (splice.start, splice.end, splice.order)):
        by_file[splice.file].append(splice)
    return {file: _spliced(texts[file], in_order) for file, in_order in by_file.items()}


def _spliced(text: str, splices: Iterable[Splice]) -> str:
    pieces = []
    position = 0
    for splice in splices:
        pieces.append(text[position : splice.start])  # empty where two deletions share the space between them
        pieces.append(splice.text)
        position = max(position, splice.end)
    pieces.append(text[position:])
    return "".join(pieces)


def as_text(content: bytes) -> str:
    """Whatever the encoding, `as_bytes` gives the same bytes back."""
    return content.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def read_text(path: Path) -> str:
    return as_text(path.read_bytes())


def p_value(better: Tally, worse: Tally) -> Fraction:
    """Fisher's exact test, one-sided: the chance of so wide a gap, if both passed equally often."""
    both = better.plus(worse)
    ways = 0
    for passes in range(worse.passes + 1):
        ways += comb(both.passes, passes) * comb(both.failures, worse.graded - passes)
    return Fraction(ways, comb(both.graded, worse.graded))


class SearchStopped(Exception):
    """No more attempts may be made. What was found until then stands."""


class AppFailed(SearchStopped):
    """The app or its provider is down, or the app can't be run in a copy."""


class Sampler(Protocol):
    """Tries cases on a variant of the files."""

    def sample(self, variant: Variant, cases: Sequence[str]) -> list[Attempt]:
        """One new attempt for each item, in their order. A case may be listed several times."""


def cases_that(outcome: Outcome, attempts: Iterable[Attempt]) -> list[str]:
    return [attempt.case for attempt in attempts if attempt.outcome == outcome]
