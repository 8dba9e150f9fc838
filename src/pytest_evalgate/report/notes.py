"""What a reader should know besides the verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_evalgate.gate.attempt import model_calls
from pytest_evalgate.gate.estimate import estimate
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.judged import RulingsUpdate
from pytest_evalgate.llm.stop_reasons import is_abnormal
from pytest_evalgate.opinion import Opinion
from pytest_evalgate.report.limit_notes import limit_notes
from pytest_evalgate.wording import count, first_few, unique

STRICTER_GRADING = (
    "Grading has become stricter since this baseline was recorded (see CHANGELOG.md in pytest-evalgate). "
    "If the app hasn't changed, that may be why this run is blocked."
)


def run_notes(evidence: Evidence, verdict: Verdict) -> list[str]:
    plan = evidence.plan
    notes = [*plan.notes, *evidence.summary_so_far.notes, *budget_notes(plan)]
    if evidence.attempts:
        notes += _about_calls(evidence)
        notes += _about_sampling(plan, verdict)
    if verdict.new_baseline:
        notes += _excused_calls(evidence)
    notes += limit_notes(evidence, verdict)
    if is_blocked_against_format_1(plan, verdict):
        notes.append(STRICTER_GRADING)
    return unique(notes)


def is_blocked_against_format_1(plan: RunPlan, verdict: Verdict) -> bool:
    if not verdict.reasons or not plan.mode.uses_baseline:
        return False
    return plan.baseline is not None and plan.baseline.has_format_1_scores


def judge_notes(plan: RunPlan, opinions: Sequence[Opinion], rulings: RulingsUpdate | None) -> Iterator[str]:
    if rulings and rulings.kept_old_rulings:
        yield "The judge's old rulings stay on record, as its rate is clearly lower. A reason records the new ones."
    not_comparable = sum(1 for opinion in opinions if opinion.passed is not None and opinion.baseline is None)
    if not_comparable and plan.mode.can_allow_merge:
        yield f"The baseline has no ruling by this judge on {count(not_comparable, 'case')}. An update fills them in."


def budget_notes(plan: RunPlan) -> Iterator[str]:
    if plan.budget is None:
        return
    unknown = estimate(plan, plan.selected).unknown_cases
    if unknown:
        yield (
            f"There is nothing to estimate {count(unknown, 'case')} from, so the budget can't be checked beforehand. "
            "Spending is still held to it. Record a baseline, or set estimated_tokens."
        )


def _about_calls(evidence: Evidence) -> Iterator[str]:
    calls = evidence.served_calls
    models_before = evidence.plan.baseline_models
    models_now = sorted({call.model for call in calls})
    if models_before and any(model not in models_before for model in models_now):
        yield f"The model changed: the baseline used {first_few(models_before)}; this run used {first_few(models_now)}."

    if evidence.plan.policy.max_cost_rise is not None and not (models_before or evidence.plan.mode.writes_baseline):
        yield "max_cost_rise limits nothing, as the baseline has no intercepted model call."

    guessed = sum(call.guessed for call in calls)
    if guessed:
        yield f"{count(guessed, 'call')} reported no usage, so their tokens are guessed from the text's length."

    stops = Counter(call.stop_reason for call in calls if is_abnormal(call.stop_reason))
    for reason, number in sorted(stops.items()):
        yield f"{count(number, 'model call')} stopped with {reason}."

    unowned = len(model_calls(evidence.summary_so_far.other_calls))
    if unowned:
        yield f"{count(unowned, 'call')} came from background work or the app's own threads, and can't be replayed."

    changed = sum(call.changed for call in calls)
    if changed > len(calls) / 2:
        yield (
            f"{changed:,} of {count(len(calls), 'request')} differ from the cached ones. That is right after a prompt "
            "edit. Otherwise the likely cause is a timestamp or a random id in the prompt."
        )


def _excused_calls(evidence: Evidence) -> Iterator[str]:
    """So that whoever records a baseline sees what will count as normal from now on."""
    cases = defaultdict(list)
    for attempt in evidence.attempts:
        for call in attempt.calls:
            if call.may_be_excused:
                cases[call.asked_for, call.outcome].append(attempt.case)
    for (model, outcome), names in sorted(cases.items()):
        where = first_few(sorted(set(names)))
        yield f"Excused, as the app had other answers: {count(len(names), f'{outcome} call')} to {model}, in {where}."


def _about_sampling(plan: RunPlan, verdict: Verdict) -> Iterator[str]:
    if verdict.sampling_cut_by_budget:
        yield "The budget cut the sampling short, so the scores are less certain than they could be."
    if verdict.kept_pass_rates:
        yield (
            "The pass rates stay as they were. New ones replace them only if the score is clearly higher and no "
            "category fell, or if you give a reason."
        )
    if plan.hunt and verdict.exit_status == 0:
        undetected_rate = 1 - 0.05 ** (1 / plan.repeat)
        yield (
            f"No case was flaky in {count(plan.repeat, 'attempt')}. "
            f"That can't rule out a failure rate of up to {undetected_rate:.0%} (at 95% confidence)."
        )
