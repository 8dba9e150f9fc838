"""Each case's status and attempts, side by side for the reports."""

from collections.abc import Iterable
from os.path import commonprefix
from typing import NamedTuple, get_args

from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.evidence import Evidence, Tally
from pytest_evalgate.gate.plan import CaseInfo
from pytest_evalgate.gate.verdict import CaseStatus, Verdict

CONTEXT = 30  # characters that stay before the difference


def from_the_difference(one: str, other: str) -> tuple[str, str]:
    shared = commonprefix([one, other])  # noqa: RUF071  (these are no paths)
    cut = shared.rfind(" ", 0, max(0, len(shared) - CONTEXT)) + 1
    if cut < CONTEXT or one == other:
        return one, other
    return f"...{one[cut:]}", f"...{other[cut:]}"


class CaseResult(NamedTuple):
    """What became of one case."""

    name: str
    status: CaseStatus
    info: CaseInfo
    tally: Tally
    attempts: list[Attempt]

    @property
    def worst(self) -> Attempt:
        """The attempt that explains the status."""
        wanted = Outcome.ERROR if self.status == "error" else Outcome.FAIL
        for attempt in self.attempts:
            if attempt.outcome == wanted:
                return attempt
        return self.attempts[0]

    @property
    def passing_reply(self) -> str:
        """Empty if no attempt passed."""
        for attempt in self.attempts:
            if attempt.outcome == Outcome.PASS:
                return attempt.reply
        return ""

    @property
    def pass_count(self) -> str:
        return f"{self.tally.passes}/{self.tally.attempts}"

    @property
    def where(self) -> str:
        return f"{self.info.file}:{self.info.line}"


def case_results(evidence: Evidence, verdict: Verdict) -> list[CaseResult]:
    """In the order of the files, whatever order the cases ran in."""
    results = []
    for name, status in verdict.case_statuses.items():
        attempts = evidence.by_case.get(name, [])
        results.append(CaseResult(name, status, evidence.plan.cases[name], evidence.tallies[name], attempts))
    return sorted(results, key=lambda result: (result.info.file, result.info.line))


def with_status(results: Iterable[CaseResult], *statuses: CaseStatus) -> list[CaseResult]:
    """The most urgent first."""
    chosen = [result for result in results if result.status in statuses]
    return sorted(chosen, key=lambda result: get_args(CaseStatus).index(result.status))
