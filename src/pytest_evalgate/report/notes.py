"""What a reader should know besides the verdict.

A note never blocks. It says what wasn't replayed, which case slipped, or what an update kept.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_evalgate.gate.attempt import model_calls
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.judged import Opinion, RulingsUpdate, judged_rate
from pytest_evalgate.gate.plan import RunPlan, estimate
from pytest_evalgate.gate.policy import CLEARING_ATTEMPTS, JUDGED, OVERALL
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.llm.response import is_abnormal
from pytest_evalgate.report.limit_notes import limit_notes
from pytest_evalgate.util.wording import count, first_few, unique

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
        notes += _about_slips(evidence)
        notes += _about_unrecorded_gains(evidence, verdict)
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


def judge_notes(
    plan: RunPlan, verdict: Verdict, opinions: Sequence[Opinion], rulings: RulingsUpdate | None
) -> Iterator[str]:
    as_advice = judged_rate(opinions).baseline
    now = next((group.score for group in verdict.scores if group.group == JUDGED), None)
    if as_advice is not None and now is not None and now < as_advice:
        yield (
            f"The judged rate was {float(as_advice):.1f} while the judge only advised, and is {float(now):.1f} now. "
            "Later runs are held to the lower figure, so mend the app first if that fall is real."
        )
    if rulings and rulings.kept_old_rulings:
        yield "The judge's old rulings stay on record, as its rate is clearly lower. A reason records the new ones."
    not_comparable = sum(1 for opinion in opinions if opinion.passed is not None and opinion.baseline is None)
    if not_comparable and plan.mode.can_allow_merge and not plan.policy.judge:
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

    unowned = sum(not call.of_a_fixture for call in model_calls(evidence.summary_so_far.other_calls))
    if unowned:
        yield f"{count(unowned, 'call')} came from background work or the app's own threads, and can't be replayed."

    changed = sum(call.changed for call in calls)
    if changed > len(calls) / 2:
        yield (
            f"{changed:,} of {count(len(calls), 'request')} differ from the cached ones. That is right after a prompt "
            "edit. Otherwise the prompt may hold a date, a timestamp or a random id: fix that while evals run."
        )


def _excused_calls(evidence: Evidence) -> Iterator[str]:
    """List the calls that an update excused, so that the user sees what will count as normal from now on."""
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
    kept = sorted(group.label for group in verdict.kept_scores if group != OVERALL)
    if kept:
        until = "until they are clearly higher, or you give a reason that comes with no edit"
        yield f"These stay as they were, {until}: {first_few(kept)}."
    if OVERALL in verdict.kept_scores:
        yield (
            "The pass rates stay as they were. New ones replace them only if the score is clearly higher and no "
            "category fell, or if you give a reason that comes with no edit."
        )
    if plan.hunt and verdict.exit_status == 0:
        undetected_rate = 1 - 0.05 ** (1 / plan.repeat)
        yield (
            f"No case was flaky in {count(plan.repeat, 'attempt')}. "
            f"That can't rule out a failure rate of up to {undetected_rate:.0%} (at 95% confidence)."
        )


def _about_slips(evidence: Evidence) -> Iterator[str]:
    confirmed = [name for name in evidence.lone_failures if name not in evidence.unmeasured_cases]
    if confirmed:
        names = first_few(confirmed)
        yield f"Failed once, then passed {CLEARING_ATTEMPTS} more attempts, and so counts as passing: {names}."
    paying = [name for name in evidence.tallies if evidence.plan.debt_of(name).can_be_paid]
    if paying:
        yield f"Failed in an earlier run, and so took {CLEARING_ATTEMPTS} fresh attempts: {first_few(paying)}."


def _about_unrecorded_gains(evidence: Evidence, verdict: Verdict) -> Iterator[str]:
    for group in (verdict.overall, *verdict.scores) if evidence.scores_whole_suite else ():
        gain = next((gain for gain in evidence.plan.unrecorded_gains if gain.label == group.label), None)
        if gain and gain.score - group.best_case > group.limit:
            yield (
                f"{group.label}: the earlier commit {gain.commit[:12]} scored {gain.score:.2f}, and this run "
                f"{float(group.best_case):.2f}. That gain was never recorded in the baseline, so it isn't held."
            )
