"""The verdict: one pure function of the evidence, which carries its own baseline and policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from pytest_evalgate.gate.baseline import Baseline
from pytest_evalgate.gate.changes import Change, changes_since_base
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.rules.gaps import TESTS_RULE, gap_reasons
from pytest_evalgate.gate.rules.preflight import preflight_reasons
from pytest_evalgate.gate.rules.reason import BlockingVerdict, Reason
from pytest_evalgate.gate.rules.results import earlier_failure_reasons, result_reasons
from pytest_evalgate.gate.sampling import is_too_close_to_call, next_batch
from pytest_evalgate.gate.scores import GroupScore, group_scores
from pytest_evalgate.gate.status import CaseStatus, case_status, group_status
from pytest_evalgate.gate.update import plan_update

EXIT_OK = 0
EXIT_FAILED = 1
EXIT_TRY_AGAIN = 75  # EX_TEMPFAIL
REMEMBERED_VERDICTS = ("regressed", "flaky")  # a re-run of the same commit can't undo these
CLEARLY_BETTER = 1.5  # margins above the baseline


@dataclass(frozen=True)
class Verdict:
    """Everything that is decided about a run. Reports only put it into words."""

    name: str
    exit_status: int
    reasons: Sequence[Reason]
    overall: GroupScore
    categories: Sequence[GroupScore]
    group_statuses: Mapping[str | None, str]  # by category, and None for the whole suite
    case_statuses: Mapping[str, CaseStatus]
    changes: Sequence[Change]  # made by this update, or since the base ref
    new_baseline: Baseline | None  # for an update to write
    clearly_better: bool  # than the baseline
    sampling_cut_by_budget: bool
    needed_more_rounds: bool  # a score is too close to call, and this kind of run takes only one

    @property
    def merge(self) -> bool:
        return self.name == "pass"


def decide(evidence: Evidence) -> Verdict:
    plan = evidence.plan
    groups = group_scores(evidence)
    overall, *categories = groups
    reasons = _reasons(evidence, groups)
    reasons.sort(key=lambda reason: get_args(BlockingVerdict).index(reason.verdict))
    name = _name(evidence, reasons)

    new_baseline = None
    changes = changes_since_base(plan)
    if plan.mode.writes_baseline and not reasons:
        new_baseline, changes = plan_update(evidence)

    gain = overall.best_case - (overall.baseline or 0)
    decided_on_one_round = plan.mode.can_allow_merge and not plan.mode.samples_further
    return Verdict(
        name=name,
        exit_status=_exit_status(evidence, name, reasons),
        reasons=reasons,
        overall=overall,
        categories=categories,
        group_statuses={group.category: group_status(evidence, group, reasons) for group in groups},
        case_statuses={case: case_status(plan, case, tally) for case, tally in evidence.tallies.items()},
        changes=changes,
        new_baseline=new_baseline,
        clearly_better=name == "pass" and gain > CLEARLY_BETTER * overall.margin,
        sampling_cut_by_budget=plan.budget is not None and next_batch(evidence).cut_by_budget,
        needed_more_rounds=decided_on_one_round and any(map(is_too_close_to_call, groups)),
    )


def _reasons(evidence: Evidence, groups: Sequence[GroupScore]) -> list[Reason]:
    gaps = list(gap_reasons(evidence))
    refusals = preflight_reasons(evidence.plan)
    if refusals:  # no case ran, which explains every other gap
        return refusals + [gap for gap in gaps if gap.rule == TESTS_RULE]
    if not evidence.plan.mode.uses_baseline:
        return gaps
    sampled_in_full = not gaps and not evidence.failed_critical_cases
    return [*result_reasons(evidence, groups, sampled_in_full), *earlier_failure_reasons(evidence.plan), *gaps]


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
