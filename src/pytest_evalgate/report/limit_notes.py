"""Notes on how the limits compare with the suite's noise."""

from collections.abc import Iterator
from fractions import Fraction
from math import ceil

from pytest_evalgate.gate.baseline import Baseline
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.pass_rate import pass_rate
from pytest_evalgate.gate.policy import Policy, default_limit
from pytest_evalgate.gate.ratchet import ScoreShift, own_noise
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.wording import first_few

MOST_SAMPLES_TO_SUGGEST = 20


def limit_notes(evidence: Evidence, verdict: Verdict) -> Iterator[str]:
    plan = evidence.plan
    baseline = verdict.new_baseline or plan.baseline
    if baseline is None or plan.has_format_1_rules:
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
    flaky.sort(key=lambda name: (abs(pass_rate(baseline.cases[name].pass_count) - Fraction(1, 2)), name))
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
