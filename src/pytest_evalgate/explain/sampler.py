"""The one question that both searches ask."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from pytest_evalgate.explain.fisher import Samples
from pytest_evalgate.explain.splice import Variant
from pytest_evalgate.gate.attempt import Attempt, Outcome


class SearchStopped(Exception):
    """No more attempts may be made. What was found until then stands."""


class AppFailed(SearchStopped):
    """The app or its provider is down, or the app can't be run in a copy."""


class Sampler(Protocol):
    """Tries cases on a variant of the files."""

    def sample(self, variant: Variant, cases: Sequence[str]) -> list[Attempt]:
        """One new attempt for each item, in their order. A case may be listed several times."""


def count_samples(attempts: Iterable[Attempt]) -> Samples:
    outcomes = [attempt.outcome for attempt in attempts]
    return Samples(outcomes.count(Outcome.PASS), outcomes.count(Outcome.FAIL))


def cases_that(outcome: Outcome, attempts: Iterable[Attempt]) -> list[str]:
    return [attempt.case for attempt in attempts if attempt.outcome == outcome]
