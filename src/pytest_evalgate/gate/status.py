"""What became of each case and each category, in the words that every report uses."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

from pytest_evalgate.gate.baseline import CaseBaseline
from pytest_evalgate.gate.changes import Change
from pytest_evalgate.gate.evidence import Evidence, Tally
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.rules.reason import Reason
from pytest_evalgate.gate.scores import GroupScore

# The most urgent first.
CaseStatus = Literal["failed", "flaky", "error", "newly failing", "tolerated", "newly fixed", "passed", "not run"]
BLOCKING: tuple[CaseStatus, ...] = ("failed", "flaky", "error")
TOLERATED: tuple[CaseStatus, ...] = ("newly failing", "tolerated")


def case_status(plan: RunPlan, name: str, tally: Tally) -> CaseStatus:
    recorded = plan.recorded.get(name)
    if tally.failures and plan.must_pass(name):
        return "flaky" if tally.passes else "failed"
    if tally.errors:
        return "error"
    if tally.failures:
        before = plan.baseline.cases.get(name) if plan.baseline else None  # even if the case was edited since
        return "newly failing" if before and _got_worse(before, tally) else "tolerated"
    if not tally.passes:
        return "not run"
    if recorded and 2 * recorded.passes < recorded.attempts:
        return "newly fixed"
    return "passed"


def _got_worse(recorded: CaseBaseline, tally: Tally) -> bool:
    """A case that was flaky already must lose half of its attempts to count."""
    if recorded.passes == recorded.attempts:
        return True
    return Fraction(recorded.passes, recorded.attempts) - Fraction(tally.passes, tally.attempts) >= 0.5


def broken_cases(evidence: Evidence) -> list[str]:
    """Those that mostly passed in the baseline, and are worse now."""
    broken = []
    for name, tally in evidence.tallies.items():
        recorded = evidence.plan.recorded.get(name)
        if tally.failures and recorded and 2 * recorded.passes >= recorded.attempts and _got_worse(recorded, tally):
            broken.append(name)
    return broken


def group_status(evidence: Evidence, group: GroupScore, reasons: Sequence[Reason], changes: Sequence[Change]) -> str:
    """One word: "ok", "accepted", "undecided", "failed", or the verdict that this group leads to."""
    tallies = [evidence.tallies[name] for name in group.cases if name in evidence.tallies]
    if not evidence.plan.mode.uses_baseline:
        if any(tally.failures and not tally.passes for tally in tallies):
            return "failed"
        if any(tally.failures for tally in tallies):
            return "flaky"
    for reason in reasons:
        if _is_about(reason, group):
            return reason.verdict
    if any(tally.errors or not tally.attempts for tally in tallies):
        return "incomplete"
    was_lowered = any(change.lowers_bar and change.score_of == group.label for change in changes)
    if (was_lowered and not reasons) or (evidence.plan.accept and group.drop > group.limit):
        return "accepted"
    if evidence.plan.mode.can_allow_merge and group.is_past_a_limit:  # something else ended the sampling
        return "undecided"
    return "ok"


def _is_about(reason: Reason, group: GroupScore) -> bool:
    if group.category is None:
        return reason.rule == "overall-drop"
    return reason.category == group.category
