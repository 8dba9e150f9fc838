"""What a reader should know besides the verdict, as titled lists.

A note never blocks. It says why a limit is wide, what wasn't replayed, or what an update kept.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from pytest_evalgate.gate.attempt import model_calls
from pytest_evalgate.gate.baseline import Baseline, suite_hash
from pytest_evalgate.gate.changes import ScoreShift, own_noise
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.judged import Opinion, RulingsUpdate, judged_rate
from pytest_evalgate.gate.plan import RunPlan, estimate
from pytest_evalgate.gate.policy import CLEARING_ATTEMPTS, JUDGED, OVERALL, Policy, default_limit
from pytest_evalgate.gate.scores import GroupScore
from pytest_evalgate.gate.update import reason_is_about_the_app
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.llm.response import is_abnormal
from pytest_evalgate.util.wording import count, first_few, unique

MOST_SAMPLES_TO_SUGGEST = 20
MOST_FALLS_SHOWN = 5


def limit_notes(evidence: Evidence, verdict: Verdict) -> Iterator[str]:
    plan = evidence.plan
    baseline = verdict.new_baseline or plan.baseline
    if baseline is None:
        return
    is_a_finished_update = plan.mode.writes_baseline and not verdict.reasons
    if not is_a_finished_update and not (plan.mode.can_allow_merge and evidence.attempts):
        return

    if baseline.is_noisy:
        yield from _about_tight_limits(baseline, plan.policy)
    if not baseline.has_flaky_cases and OVERALL in baseline.values:
        yield from _about_a_small_suite(baseline, plan.policy)
    if is_a_finished_update:
        yield from _about_min_scores(baseline)
    elif not verdict.reasons:
        yield from _about_widened_limits(baseline, verdict)


def _about_a_small_suite(baseline: Baseline, policy: Policy) -> Iterator[str]:
    cases = len(baseline.values[OVERALL])
    one_case = Fraction(100, cases)
    if 0 < policy.limit(OVERALL, cases) < one_case:
        yield (
            f"The suite is small: one case is {float(one_case):.3g} points. The gate blocks if more cases keep failing "
            "than in the baseline. To allow for that, add cases or write a higher max_overall_drop."
        )


def _about_widened_limits(baseline: Baseline, verdict: Verdict) -> Iterator[str]:
    """Only those that let this run pass."""
    saved = [group for group in (verdict.overall, *verdict.categories, *verdict.scores) if group.is_saved_by_noise]
    noise = {score.group: score for score in own_noise(baseline)} if saved else {}
    for group in saved:
        advice = ""
        if group.group.kind == "category" and group.drop > noise[group.group].noise:
            cause = "This change moved cases both ways, which widens"
        elif any(values.variance for values in baseline.values[group.group].values()):
            cause = "Flaky cases widen"
            advice = _how_to_tighten(baseline, noise[group.group])
        else:
            cause = "With so few cases that may be chance, which widens"
        stated = float(group.stated_limit)
        fell = f"{group.label} fell by {float(group.drop):.3g} points, over its limit of {stated:.3g}"
        yield f"{fell}. {cause} that limit to {float(group.limit):.3g}. {advice}".strip()


def _about_tight_limits(baseline: Baseline, policy: Policy) -> Iterator[str]:
    too_tight = []
    for score in own_noise(baseline):
        written = policy.written_limit(score.group)
        varies = any(values.variance for values in baseline.values[score.group].values())
        if varies and written is not None and policy.limit(score.group, score.cases, score.noise) < score.noise:
            too_tight.append(score)
    if too_tight:
        yield (
            f"A written limit is below the noise, so it will block some harmless changes. The noise (in points): "
            f"{_noises(too_tight)}. Fix the flaky cases, raise `samples`, or take the limit out."
        )


def _noises(scores: list[ScoreShift]) -> str:
    return first_few([f"{score.group.label} {float(score.noise):.3g}" for score in scores], 5)


def _how_to_tighten(baseline: Baseline, score: ScoreShift) -> str:
    cases = baseline.values[score.group]
    flaky = sorted((name for name in cases if cases[name].variance), key=lambda name: (-cases[name].variance, name))
    advice = f"To tighten it, fix the flakiest cases ({first_few(flaky, 3)}), add cases"

    # Noise falls with the square root of the samples.
    samples = baseline.policy.samples
    default = default_limit(score.group, score.cases)
    needed = ceil(samples * (score.noise / default) ** 2)
    if needed <= MOST_SAMPLES_TO_SUGGEST:
        return f"{advice}, or set samples = {needed} for about {float(default):.3g}."
    return f"{advice}, or raise `samples`: {4 * samples} would about halve it."


def _about_min_scores(baseline: Baseline) -> Iterator[str]:
    """An update after an edit leaves most cases as they were, so it can't tell whether a min_score holds today."""
    if not baseline.policy.category and not baseline.policy.score:
        return
    for score in own_noise(baseline):
        minimum = baseline.policy.min_score(score.group)
        if score.before < minimum:
            recorded = f"{score.group.label} is recorded at {float(score.before):.1f}"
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


class Section(NamedTuple):
    """A list under a title. One with no items is not shown."""

    title: str
    items: Sequence[str]
    is_warning: bool = False


class Sections(NamedTuple):
    """In the order that they are shown."""

    scores: Section
    changes: Section
    quarantine: Section
    advice: Section
    notes: Section

    def shown(self) -> list[Section]:
        return [section for section in self if section.items]


def build_sections(
    evidence: Evidence, verdict: Verdict, opinions: Sequence[Opinion], rulings: RulingsUpdate | None
) -> Sections:
    notes = [*run_notes(evidence, verdict), *judge_notes(evidence.plan, verdict, opinions, rulings)]
    return Sections(
        scores=Section(
            "How the cases moved", [_movers(group) for group in verdict.scores if _has_moved(evidence, group)]
        ),
        changes=_changes(evidence.plan, verdict),
        quarantine=_quarantine(evidence.plan),
        advice=_advice(opinions, is_only_advice=not evidence.plan.policy.judge),
        notes=Section("Notes", notes, is_warning=True),
    )


def _has_moved(evidence: Evidence, group: GroupScore) -> bool:
    """With gaps, a case's value is only the best that it could be."""
    is_measured = bool(evidence.attempts) and not evidence.has_gaps and not evidence.plan.mode.is_share
    return is_measured and any(move.before.mean != move.now.mean for move in group.moves.values())


def _movers(group: GroupScore) -> str:
    """A change that is just as good moves cases both ways, which the mean doesn't show."""
    drops = {name: round(move.before.mean - move.now.mean, 4) for name, move in group.moves.items()}
    fell = sorted((name for name in drops if drops[name] > 0), key=lambda name: (-drops[name], name))
    text = f"{group.label}: {count(sum(drop < 0 for drop in drops.values()), 'case')} rose and {len(fell):,} fell."
    most = []
    for name in fell[:MOST_FALLS_SHOWN]:
        move = group.moves[name]
        most.append(f"{name} ({float(100 * move.before.mean):.3g} to {float(100 * move.now.mean):.3g})")
    return f"{text} Fell most: {', '.join(most)}." if most else text


def _changes(plan: RunPlan, verdict: Verdict) -> Section:
    items = [change.describe() for change in verdict.changes]
    baseline = verdict.new_baseline or plan.baseline
    reasons = []
    if plan.base and baseline and (plan.mode.judges_commit or verdict.new_baseline):
        title = f"Changes to the baseline and limits since {plan.base.ref}"
        reasons = unique(waiver.reason for waiver in baseline.waivers_since(plan.base.baseline))
    elif verdict.new_baseline:
        title = "Recorded"
        reasons = [plan.accept] if plan.accept else []
    else:
        title = "Measured, but not recorded"
    items += [f"reason given: {reason}" for reason in reasons]
    if verdict.changes and plan.mode.can_allow_merge:
        items += _scores_at_the_base(plan)
    return Section(title, items)


def _scores_at_the_base(plan: RunPlan) -> Iterator[str]:
    """Against a baseline that was recorded again, a lower score shows as no change."""
    if plan.baseline is None or plan.base is None or plan.base.baseline is None:
        return
    at_the_base = {score.group: score.before for score in own_noise(plan.base.baseline)}
    for score in own_noise(plan.baseline):
        before = at_the_base.get(score.group, score.before)
        if before != score.before:
            figures = f"{float(before):.2f} at {plan.base.ref}, and {float(score.before):.2f} here"
            yield f"the baseline has {score.group.label} at {figures}"


def describe_baseline(plan: RunPlan, verdict: Verdict) -> str:
    """The file holds neither figure, since they would conflict in every merge."""
    baseline = verdict.new_baseline or plan.baseline
    if baseline is None or not plan.mode.uses_baseline:
        return ""
    text = f"The baseline's suite hash is {suite_hash(baseline.cases)}."
    if baseline.score is not None:
        text = (
            f"The baseline's score is {float(baseline.score):.2f}, and its suite hash is {suite_hash(baseline.cases)}."
        )
    if plan.mode.writes_baseline and not verdict.reasons:
        text += f" The response cache was {'cleared' if reason_is_about_the_app(plan) else 'not cleared'}."
    return text


def _quarantine(plan: RunPlan) -> Section:
    days_left = {name: (case.quarantine - plan.date).days for name, case in plan.cases.items() if case.quarantine}
    items = []
    for name, days in sorted(days_left.items(), key=lambda item: item[1]):
        state = f"{count(days, 'day')} left" if days >= 0 else "expired, so it counts in full again"
        items.append(f"{name}: {plan.cases[name].quarantine_reason} ({state})")
    return Section("In quarantine", items, is_warning=True)


def _advice(opinions: Sequence[Opinion], is_only_advice: bool) -> Section:
    objections = [opinion for opinion in opinions if opinion.passed is False]
    skipped = [opinion for opinion in opinions if opinion.passed is None]
    agreed = len(opinions) - len(objections) - len(skipped)
    what = "The judge's advice, never the gate" if is_only_advice else "The judge's rulings, by case"
    title = f"{what}: {agreed} yes, {len(objections)} no, {len(skipped)} skipped"
    items = [f"{opinion.case}: {opinion.rubric} No: {opinion.reason}" for opinion in objections]
    items += unique(f"skipped: {opinion.reason}" for opinion in skipped)
    if agreed and not items:
        items = ["no objection"]
    return Section(title, items)
