"""What became of each case, worked out once for every report.

The terminal, the Markdown summary, the annotations, the HTML page and pytest's own test reports all show the same
things about a case. They take them from `CaseResult`, and differ only in how they lay them out.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, get_args

from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import CaseInfo
from pytest_evalgate.gate.policy import OVERALL, Group
from pytest_evalgate.gate.statistics import Tally
from pytest_evalgate.gate.verdict import BLOCKING, CaseStatus, Verdict, broken_cases

CONTEXT = 30  # characters that stay before the difference between two texts


class CaseResult(NamedTuple):
    """One case, as reports show it."""

    name: str
    status: CaseStatus
    info: CaseInfo
    tally: Tally
    attempts: list[Attempt]
    earlier_passing_reply: str  # from the history or from blame, if no attempt of this run passed
    blocks: bool  # by itself, or as a case that got worse within a score that broke its limit

    @property
    def worst(self) -> Attempt:
        """The attempt that explains the status."""
        wanted = Outcome.ERROR if self.status == "error" else Outcome.FAIL
        for attempt in self.attempts:
            if attempt.outcome == wanted:
                return attempt
        return self.attempts[0]

    @property
    def summary(self) -> str:
        return f"{self.status}, {self.tally} passed"

    @property
    def slipped(self) -> bool:
        """Whether it failed once, and then passed the attempts that were to confirm that."""
        return self.status == "passed" and self.tally.failures > 0

    @property
    def where(self) -> str:
        return f"{self.info.file}:{self.info.line}"

    @property
    def question(self) -> str:
        """The input. A test function may have recorded one, and otherwise has only its row to show."""
        trace = self.worst.trace if self.attempts else None
        return (trace and trace.input) or self.info.question

    @property
    def node_id(self) -> str:
        """What selects the case on pytest's command line, from the project's folder."""
        return self.name if self.info.is_a_test else f"{self.info.file}::{self.name}"

    @property
    def kind_of_problem(self) -> str:
        if self.worst.outcome == Outcome.ERROR:
            return "error"
        return "crash" if self.worst.crashed else "check"

    @property
    def problem(self) -> str:
        return "; ".join(self.worst.problems)

    @property
    def failed_earlier_replies(self) -> dict[int, str]:
        """The replies before a conversation's last that failed a check, by turn."""
        replies = self.worst.trace.earlier_replies if self.worst.trace else ()
        return {turn: reply for turn, reply in enumerate(replies, 1) if turn in self.worst.failed_turns}

    @property
    def passing_reply(self) -> str:
        """To set beside the failing one: from this run, or else from before. Empty if none is known."""
        for attempt in self.attempts:
            if attempt.outcome == Outcome.PASS:
                return attempt.reply
        return self.earlier_passing_reply


def case_results(evidence: Evidence, verdict: Verdict, earlier_passing_replies: Mapping[str, str]) -> list[CaseResult]:
    """In the order of the files, whatever order the cases ran in."""
    regressed = {group for group, status in verdict.group_statuses.items() if status == "regressed"}
    broken = set(broken_cases(evidence)) if regressed else set()
    results = []
    for name, status in verdict.case_statuses.items():
        info = evidence.plan.cases[name]
        is_worse = status == "newly failing" or name in broken
        blocks = status in BLOCKING or (
            is_worse and not regressed.isdisjoint((OVERALL, Group("category", info.category)))
        )
        attempts = evidence.by_case.get(name, [])
        earlier = earlier_passing_replies.get(name, "")
        results.append(CaseResult(name, status, info, evidence.tallies_as_made[name], attempts, earlier, blocks))
    return sorted(results, key=lambda result: (result.info.file, result.info.line))


def with_status(results: Iterable[CaseResult], *statuses: CaseStatus) -> list[CaseResult]:
    """The most urgent first."""
    chosen = [result for result in results if result.status in statuses]
    return sorted(chosen, key=lambda result: get_args(CaseStatus).index(result.status))


def from_the_difference(one: str, other: str) -> tuple[str, str]:
    """Two long texts, from a little before where they start to differ."""
    differences = (place for place, (mine, theirs) in enumerate(zip(one, other, strict=False)) if mine != theirs)
    shared = next(differences, min(len(one), len(other)))
    cut = one.rfind(" ", 0, max(0, shared - CONTEXT)) + 1
    if cut < CONTEXT or one == other:
        return one, other
    return f"...{one[cut:]}", f"...{other[cut:]}"
