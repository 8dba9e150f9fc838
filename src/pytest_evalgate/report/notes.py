"""What a reader should know besides the verdict, as titled lists.

A note never blocks. It says why a limit is wide, what wasn't replayed, or what an update kept.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from pytest_evalgate.gate.accepted_reasons import reasons_since_base
from pytest_evalgate.gate.attempt import model_calls
from pytest_evalgate.gate.baseline import Baseline
from pytest_evalgate.gate.changes import ScoreShift, own_noise
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.judged import Opinion, RulingsUpdate
from pytest_evalgate.gate.plan import RunPlan, estimate
from pytest_evalgate.gate.policy import Policy, default_limit
from pytest_evalgate.gate.statistics import pass_rate
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.llm.response import is_abnormal
from pytest_evalgate.util.wording import count, first_few, unique

MOST_SAMPLES_TO_SUGGEST = 20


def limit_notes(evidence: Evidence, verdict: Verdict) -> Iterator[str]:
    plan = evidence.plan
    baseline = verdict.new_baseline or plan.baseline
    if baseline is None:
        return
    is_a_finished_update = plan.mode.writes_baseline and not verdict.reasons
    if not is_a_finished_update and not (plan.mode.can_allow_merge and evidence.attempts):
        return

    if baseline.has_flaky_cases:
        yield from _about_noise(baseline, plan.policy)
    else:
        yield from _about_a_small_suite(baseline, plan.policy)
    if is_a_finished_update:
        yield from _about_min_scores(baseline)
    elif not evidence.has_gaps:
        widened = [
            f"{group.label} {float(group.limit):.3g}" for group in verdict.categories if group.is_widened_by_the_run
        ]
        if widened:
            yield f"This change moved cases both ways, which widens these limits (in points): {first_few(widened)}."


def _about_a_small_suite(baseline: Baseline, policy: Policy) -> Iterator[str]:
    one_case = Fraction(100, len(baseline.cases))
    if 0 < policy.limit(None, len(baseline.cases)) < one_case:
        yield (
            f"The suite is small: one case is {float(one_case):.3g} points. The gate blocks if more cases keep failing "
            "than in the baseline. To allow for that, add cases or write a higher max_overall_drop."
        )


def _about_noise(baseline: Baseline, policy: Policy) -> Iterator[str]:
    with_flaky_cases = {None, *(case.category for case in baseline.cases.values() if case.is_flaky)}
    widened = []
    too_tight = []
    for score in own_noise(baseline):
        if score.category not in with_flaky_cases or score.noise <= policy.limit(score.category, score.cases):
            continue
        if policy.written_limit(score.category) is None:
            widened.append(score)
        else:
            too_tight.append(score)

    if widened:
        yield f"Flaky cases widen these limits (in points): {_noises(widened)}. {_how_to_tighten(baseline, widened[0])}"
    if too_tight:
        yield (
            f"A written limit is below the noise, so it will block some harmless changes. The noise (in points): "
            f"{_noises(too_tight)}. Fix the flaky cases, raise `samples`, or take the limit out."
        )


def _noises(scores: list[ScoreShift]) -> str:
    return first_few([f"{score.category or 'overall'} {float(score.noise):.3g}" for score in scores], 5)


def _how_to_tighten(baseline: Baseline, score: ScoreShift) -> str:
    flaky = [name for name, case in baseline.cases.items() if case.is_flaky and score.category in (None, case.category)]
    flaky.sort(key=lambda name: (abs(pass_rate(baseline.cases[name].tally) - Fraction(1, 2)), name))
    advice = f"To tighten them, fix the flakiest cases ({first_few(flaky, 3)}), add cases"

    # Noise falls with the square root of the samples.
    samples = baseline.policy.samples
    default = default_limit(score.category, score.cases)
    needed = ceil(samples * (score.noise / default) ** 2)
    if needed <= MOST_SAMPLES_TO_SUGGEST:
        return f"{advice}, or set samples = {needed} for about {float(default):.3g}."
    return f"{advice}, or raise `samples`: {4 * samples} would about halve them."


def _about_min_scores(baseline: Baseline) -> Iterator[str]:
    """An update after an edit leaves most cases as they were, so it can't tell whether a min_score holds today."""
    if not baseline.policy.category:
        return
    for score in own_noise(baseline):
        minimum = baseline.policy.min_score(score.category)
        if score.before < minimum:
            recorded = f"{score.category} is recorded at {float(score.before):.1f}"
            yield f"{recorded}. The gate blocks until it reaches {float(minimum):g}."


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


class Section(NamedTuple):
    """A list under a title. One with no items is not shown."""

    title: str
    items: Sequence[str]
    is_warning: bool = False


class Sections(NamedTuple):
    """In the order that they are shown."""

    changes: Section
    quarantine: Section
    advice: Section
    notes: Section

    def shown(self) -> list[Section]:
        return [section for section in self if section.items]


def build_sections(
    evidence: Evidence, verdict: Verdict, opinions: Sequence[Opinion], rulings: RulingsUpdate | None
) -> Sections:
    notes = [*run_notes(evidence, verdict), *judge_notes(evidence.plan, opinions, rulings)]
    return Sections(
        changes=_changes(evidence.plan, verdict),
        quarantine=_quarantine(evidence.plan),
        advice=_advice(opinions),
        notes=Section("Notes", notes, is_warning=True),
    )


def _changes(plan: RunPlan, verdict: Verdict) -> Section:
    items = [change.describe() for change in verdict.changes]
    if plan.base and (plan.mode.judges_commit or verdict.new_baseline):
        title = f"Changes to the baseline and limits since {plan.base.ref}"
        reasons = [entry.reason for entry in reasons_since_base(plan, verdict.new_baseline or plan.baseline)]
    elif verdict.new_baseline:
        title = "Recorded"
        reasons = [plan.accept] if plan.accept else []
    else:
        title = "Measured, but not recorded"
        reasons = []
    items += [f"reason given: {reason}" for reason in reasons]
    if verdict.changes and plan.mode.can_allow_merge:
        items += _scores_at_the_base(plan, verdict)
    return Section(title, items)


def _scores_at_the_base(plan: RunPlan, verdict: Verdict) -> Iterator[str]:
    """Against a baseline that was recorded again, a lower score shows as no change."""
    if plan.base is None:
        return
    at_the_base = {score.category: score.before for score in own_noise(plan.base.baseline)}
    for group in (verdict.overall, *verdict.categories):
        before = at_the_base.get(group.category)
        if before is not None and group.score is not None and before != group.baseline:
            yield f"{group.label} scored {float(before):.2f} at {plan.base.ref}, and {float(group.score):.2f} now"


def _quarantine(plan: RunPlan) -> Section:
    days_left = {name: (case.quarantine - plan.date).days for name, case in plan.cases.items() if case.quarantine}
    items = []
    for name, days in sorted(days_left.items(), key=lambda item: item[1]):
        state = f"{count(days, 'day')} left" if days >= 0 else "expired, so it counts in full again"
        items.append(f"{name}: {plan.cases[name].quarantine_reason} ({state})")
    return Section("In quarantine", items, is_warning=True)


def _advice(opinions: Sequence[Opinion]) -> Section:
    objections = [opinion for opinion in opinions if opinion.passed is False]
    skipped = [opinion for opinion in opinions if opinion.passed is None]
    agreed = len(opinions) - len(objections) - len(skipped)
    title = f"The judge's advice, never the gate: {agreed} yes, {len(objections)} no, {len(skipped)} skipped"
    items = [f"{opinion.case}: {opinion.rubric} No: {opinion.reason}" for opinion in objections]
    items += unique(f"skipped: {opinion.reason}" for opinion in skipped)
    if agreed and not items:
        items = ["no objection"]
    return Section(title, items)
