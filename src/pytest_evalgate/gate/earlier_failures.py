"""What is remembered of a failed run, and whether it still counts against the same files."""

from collections.abc import Iterable

from pytest_evalgate.gate.attempt import Attempt, models_asked
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import EarlierFailure


def failure_of(verdict: str, attempts: Iterable[Attempt]) -> EarlierFailure:
    """`attempts` are those of the cases that failed."""
    attempts = list(attempts)
    cases = {attempt.case for attempt in attempts}
    return EarlierFailure(verdict, tuple(sorted(cases)), tuple(sorted(models_asked(attempts))))


def standing_failures(evidence: Evidence) -> list[EarlierFailure]:
    return [failure for failure in evidence.plan.earlier if _stands(failure, evidence)]


def _stands(failure: EarlierFailure, evidence: Evidence) -> bool:
    """One model's failure isn't held against another."""
    if not failure.models:
        return True
    attempts: list[Attempt] = []
    for name in failure.cases:
        attempts += evidence.by_case.get(name, [])
    if not attempts:
        return not evidence.plan.mode.is_share  # the merge will have those cases
    return not models_asked(attempts).isdisjoint(failure.models)
