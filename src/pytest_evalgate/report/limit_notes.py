"""Notes on the limits: one that noise widened, one that is too tight, or one that a small suite can't support.

Each says what the user can do about it.
"""

from collections.abc import Iterator
from fractions import Fraction
from math import ceil

from pytest_evalgate.gate.baseline import Baseline
from pytest_evalgate.gate.changes import ScoreShift, own_noise
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.policy import OVERALL, Policy, default_limit
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.util.wording import first_few

MOST_SAMPLES_TO_SUGGEST = 20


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
