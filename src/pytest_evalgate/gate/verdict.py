"""The verdict: one pure function of the evidence.

`decide` applies the rules, names the verdict, and gives each case and category its status. Reports only put that into
words, so they can't disagree with each other or with the exit status.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import sqrt
from typing import Literal, NamedTuple, get_args

from pytest_evalgate.gate.attempt import Outcome
from pytest_evalgate.gate.baseline import Baseline, CaseBaseline
from pytest_evalgate.gate.blocking_rules import (
    TESTS_RULE,
    BlockingVerdict,
    Reason,
    earlier_failure_reasons,
    gap_reasons,
    preflight_reasons,
    result_reasons,
    unnamed_drops,
)
from pytest_evalgate.gate.edits import Change
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.policy import Group
from pytest_evalgate.gate.sampling import next_batch
from pytest_evalgate.gate.scores import GroupScore, group_scores
from pytest_evalgate.gate.statistics import Tally
from pytest_evalgate.gate.update import Update, plan_update, reason_is_about_the_app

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
        return "newly failing" if before and before.passes == before.attempts else "tolerated"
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
    """The cases that mostly passed in the baseline, and are worse now."""
    broken = []
    for name, tally in evidence.tallies.items():
        recorded = evidence.plan.recorded.get(name)
        if tally.failures and recorded and 2 * recorded.passes >= recorded.attempts and _got_worse(recorded, tally):
            broken.append(name)
    return broken


class Fall(NamedTuple):
    """How one case moved in a named score."""

    score: str
    before: Fraction
    now: Fraction


def fallen_cases(groups: Iterable[GroupScore]) -> dict[str, Fall]:
    """In each named score that is past a limit, the cases that fell by more than they usually vary."""
    fallen = {}
    for group in groups:
        if group.group.kind != "score" or not group.is_past_a_limit:
            continue
        for name, move in group.moves.items():
            if move.before.mean - move.now.mean > 2 * sqrt(move.before.variance / move.now.attempts):
                fallen[name] = Fall(group.group.name, move.before.mean, move.now.mean)
    return fallen


def group_status(evidence: Evidence, group: GroupScore, reasons: Sequence[Reason], changes: Sequence[Change]) -> str:
    """In a word: "ok", "accepted", "not recorded", "undecided", "failed", or the verdict that this group leads to."""
    tallies = [evidence.tallies[name] for name in group.cases if name in evidence.tallies]
    if not evidence.plan.mode.uses_baseline and group.group.kind != "score":
        if any(tally.failures and not tally.passes for tally in tallies):
            return "failed"
        if any(tally.failures for tally in tallies):
            return "flaky"
    for reason in reasons:
        if reason.group == group.group:
            return reason.verdict
    if any(tally.errors or not tally.attempts for tally in tallies):
        return "incomplete"
    was_lowered = any(change.needs == "score" and change.subject == group.label for change in changes)
    if was_lowered and not reasons:
        return "accepted"
    if evidence.plan.accept and group.drop > group.limit:
        return "accepted" if reason_is_about_the_app(evidence.plan) else "not recorded"
    if evidence.plan.mode.can_allow_merge and group.is_past_a_limit:  # something else ended the sampling
        return "undecided"
    return "ok"


NO_UPDATE = Update(baseline=None, changes=[])

EXIT_OK = 0
EXIT_FAILED = 1
EXIT_TRY_AGAIN = 75  # EX_TEMPFAIL
REMEMBERED_VERDICTS = ("regressed", "flaky")  # a re-run of the same commit can't undo these


@dataclass(frozen=True)
class Verdict:
    """Everything that is decided about a run. Reports only put it into words."""

    name: str
    exit_status: int
    reasons: Sequence[Reason]
    overall: GroupScore
    categories: Sequence[GroupScore]
    scores: Sequence[GroupScore]  # the named ones, with the judged rate if that counts
    group_statuses: Mapping[Group, str]
    case_statuses: Mapping[str, CaseStatus]
    changes: Sequence[Change]  # made by this update, or since the base ref
    new_baseline: Baseline | None  # for an update to write
    kept_scores: Collection[Group]  # an update measured new values, and left the old ones in place
    clearly_better: bool  # than the baseline
    sampling_cut_by_budget: bool
    failures_were_replayed: bool  # those that block, so this run didn't ask the model for them

    @property
    def merge(self) -> bool:
        return self.name == "pass"


def decide(evidence: Evidence) -> Verdict:
    plan = evidence.plan
    groups = group_scores(evidence)
    overall, *others = groups
    scores = [group for group in others if group.group.kind == "score"]
    reasons = _reasons(evidence, groups)
    update = NO_UPDATE
    if plan.mode.writes_baseline and not reasons:
        update = plan_update(evidence)
        reasons = list(unnamed_drops(plan, update.changes))
    if reasons:
        update = NO_UPDATE
    reasons.sort(key=lambda reason: get_args(BlockingVerdict).index(reason.verdict))
    name = _name(evidence, reasons)
    were_replayed = name in REMEMBERED_VERDICTS and _failures_were_replayed(evidence, scores)
    if were_replayed:
        reasons[0] = reasons[0]._replace(message=f"{reasons[0].message} (the failures were replayed from the cache)")

    changes = update.changes
    if plan.mode.judges_commit:
        changes = plan.changes_since_base
    elif plan.base and update.baseline:
        changes = plan.compare_with_base(update.baseline)

    unconfirmed = set(evidence.lone_failures).intersection(evidence.unmeasured_cases)
    tallies = evidence.tallies | {case: evidence.tallies_as_made[case] for case in unconfirmed}
    return Verdict(
        name=name,
        exit_status=_exit_status(evidence, name, reasons),
        reasons=reasons,
        overall=overall,
        categories=[group for group in others if group.group.kind == "category"],
        scores=scores,
        group_statuses={group.group: group_status(evidence, group, reasons, changes) for group in groups},
        case_statuses={case: case_status(plan, case, tally) for case, tally in tallies.items()},
        changes=changes,
        new_baseline=update.baseline,
        kept_scores=update.kept,
        clearly_better=name == "pass" and any(group.is_clearly_better for group in (overall, *scores)),
        sampling_cut_by_budget=plan.budget is not None and next_batch(evidence).cut_by_budget,
        failures_were_replayed=were_replayed,
    )


def _failures_were_replayed(evidence: Evidence, scores: Sequence[GroupScore]) -> bool:
    names = evidence.failed_critical_cases or broken_cases(evidence)
    failures = [attempt for name in names for attempt in evidence.by_case[name] if attempt.outcome == Outcome.FAIL]
    failures = failures or [attempt for name in fallen_cases(scores) for attempt in evidence.by_case[name]]
    return bool(failures) and all(attempt.was_replayed for attempt in failures)


def as_proof_for(evidence: Evidence, commit: str | None, trees: Collection[str | None]) -> Evidence:
    """The evidence, marked as incomplete unless it is from a whole gate run on this commit.

    `trees` are the commit's own, and that of the files on disk.
    """
    plan = evidence.plan
    if not plan.mode.can_allow_merge:
        problem = f"the stored run ({plan.kind}) is no merge verdict, and in CI only a gate run's pass counts"
    elif plan.commit != commit:
        problem = f"the stored run is of commit {str(plan.commit)[:12]}, but {str(commit)[:12]} is checked out"
    elif plan.tree and plan.tree not in trees:
        problem = "the stored run is of modified files that are no longer there"
    else:
        return evidence
    return replace(evidence, summary=replace(evidence.summary_so_far, stopped=(problem,)))


def _reasons(evidence: Evidence, groups: Sequence[GroupScore]) -> list[Reason]:
    gaps = list(gap_reasons(evidence))
    refusals = preflight_reasons(evidence.plan)
    if refusals:  # no case ran, which explains every other gap
        return refusals + [gap for gap in gaps if gap.rule == TESTS_RULE]
    if not evidence.plan.mode.uses_baseline:
        return gaps
    ran_to_its_end = not gaps and not evidence.failed_critical_cases
    results = list(result_reasons(evidence, groups, ran_to_its_end))
    if not any(reason.verdict in REMEMBERED_VERDICTS for reason in results):  # a new failure says enough
        results += earlier_failure_reasons(evidence)
    return [*results, *gaps]


def _name(evidence: Evidence, reasons: Sequence[Reason]) -> str:
    mode = evidence.plan.mode
    if reasons and mode.uses_baseline:
        return reasons[0].verdict
    if mode.can_allow_merge:
        return "pass"
    return "partial"


def _exit_status(evidence: Evidence, name: str, reasons: Sequence[Reason]) -> int:
    if name == "incomplete" and not any(reason.rule == TESTS_RULE for reason in reasons):
        return EXIT_TRY_AGAIN
    if reasons:
        return EXIT_FAILED
    for case, tally in evidence.tallies.items():
        if tally.failures and evidence.plan.must_pass(case):
            return EXIT_FAILED
    return EXIT_OK
