"""The one comparison of two baselines: an update's with the old one, or a branch's with its base's.

New pass rates replace the old ones only if they are clearly better: keeping each measurement that is no lower would
keep the luckiest.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from pytest_evalgate.gate.baseline import Baseline, CaseBaseline
from pytest_evalgate.gate.cost import change_on_record
from pytest_evalgate.gate.edits import Change, edits
from pytest_evalgate.gate.policy import default_limit
from pytest_evalgate.gate.statistics import CaseMove, baseline_noise, mean_score, movement, pass_rate, shuffle_noise
from pytest_evalgate.util.wording import count

NOW_FAILING = "passed before the edit, and now fails in"


class ScoreShift(NamedTuple):
    """The suite or one category in two baselines, in points."""

    category: str | None
    cases: int
    before: Fraction
    after: Fraction
    noise: Fraction

    @property
    def drop(self) -> Fraction:
        return self.before - self.after


def compare(old: Baseline, new: Baseline) -> list[ScoreShift]:
    """The whole suite first. Only cases that both measured count, so that adding hard ones lowers nothing."""
    moves: dict[str | None, list[CaseMove]] = defaultdict(list)
    for name, case in new.cases.items():
        if name in old.cases and old.cases[name].digest == case.digest:
            move = CaseMove(old.cases[name].tally, case.tally, critical=new.is_critical(name))
            moves[None].append(move)
            moves[case.category].append(move)

    moved = {category: movement(members, old.policy.samples) for category, members in moves.items()}
    comparisons = []
    for category, members in moves.items():
        noise = baseline_noise(moved[category], is_category=category is not None)
        if category:
            noise = max(noise, shuffle_noise(moved[category], moved[None]))
        before = mean_score(move.before for move in members)
        after = mean_score(move.now for move in members)
        comparisons.append(ScoreShift(category, len(members), before, after, noise))
    return comparisons


def own_noise(baseline: Baseline) -> list[ScoreShift]:
    """Each score of one baseline, with its noise."""
    return compare(baseline, baseline)


def has_fallen(old: Baseline, new: Baseline) -> bool:
    """Whether some score is lower than chance explains."""
    return any(comparison.drop > comparison.noise for comparison in compare(old, new))


def may_replace(old: Baseline, new: Baseline) -> bool:
    """Whether the new pass rates may take the old ones' place with no reason given."""
    if has_fallen(old, new):
        return False
    if new.policy.samples > old.policy.samples:
        return True
    overall = compare(old, new)[0]
    if old.has_flaky_cases or new.has_flaky_cases:
        return -overall.drop > overall.noise
    return overall.drop <= 0


def baseline_changes(old: Baseline, new: Baseline) -> list[Change]:
    named = {waiver.case for waiver in new.waivers_since(old) if waiver.kind == "named"}
    failing = _edited_and_failing(old, new)
    return [
        *edits(old, new.cases, new.policy),
        *score_changes(old, new),
        *_cost_changes(old, new),
        *_model_call_changes(old, new),
        *new_crashes(old, new),
        *_failures_to_name(failing, named),
        *_lower_than_what_they_replace(old, new, left_out={*named, *failing}),
    ]


def score_changes(old: Baseline, new: Baseline) -> Iterator[Change]:
    for score in compare(old, new):
        if not score.drop:
            continue
        label = score.category or "overall"
        before = round(float(score.before), 2)
        after = round(float(score.after), 2)
        what = f"{label} score {before:.2f} -> {after:.2f} on {count(score.cases, 'case')}"
        excess = score.drop - _drop_without_a_reason(score, old, new)
        yield Change(what, "score" if excess > 0 else None, (), label, before, after, score.cases, excess)


def _drop_without_a_reason(score: ScoreShift, old: Baseline, new: Baseline) -> Fraction:
    """How far an update with no reason may have lowered this score."""
    is_overall = score.category is None
    return Fraction(0) if is_overall and new.policy.samples <= old.policy.samples else score.noise


def _cost_changes(old: Baseline, new: Baseline) -> Iterator[Change]:
    change = change_on_record(old, new)
    if change and change.is_clearly_over(0):
        is_limited = old.policy.max_cost_rise is not None and new.policy.max_cost_rise is not None
        before, after = (float(f"{figure:.6g}") for figure in (change.before, change.after))
        yield Change(change.describe(), "cost" if is_limited else None, (), change.unit, before, after)


def _model_call_changes(old: Baseline, new: Baseline) -> Iterator[Change]:
    if old.models and not new.models:
        yield Change("no model call is intercepted any more", "model")
        return
    kept = [name for name in new.cases if name in old.cases]
    without_calls = tuple(name for name in kept if old.cases[name].answers and not new.cases[name].answers)
    if without_calls:
        yield Change("stopped calling a model in", "no-calls", without_calls)

    has_a_new_model = any(model not in old.requested_models for model in new.requested_models)
    if has_a_new_model:
        return
    needed: set[str] = set()
    for name in kept:
        needed.update(old.cases[name].always_asked)
    for model in sorted(needed - set(new.requested_models)):
        yield Change(f"stopped asking for {model}", "model", subject=model)


def new_crashes(old: Baseline | None, new: Baseline) -> Iterator[Change]:
    on_record = {name for name, case in old.cases.items() if case.crashes} if old else set()
    crashing = tuple(name for name, case in new.cases.items() if case.crashes and name not in on_record)
    if crashing:
        yield Change("the app always crashes in", "crashes", crashing)


def _edited(old: Baseline, new: Baseline) -> list[str]:
    return [name for name, case in new.cases.items() if name in old.cases and old.cases[name].digest != case.digest]


def _edited_and_failing(old: Baseline, new: Baseline) -> list[str]:
    """A case must lose half of its attempts to count, so that a flaky one can be edited."""
    failing = []
    for name in _edited(old, new):
        if pass_rate(old.cases[name].tally) - pass_rate(new.cases[name].tally) >= Fraction(1, 2):
            failing.append(name)
    return failing


def _failures_to_name(failing: Sequence[str], named: Collection[str]) -> Iterator[Change]:
    excused = tuple(name for name in failing if name in named)
    unexcused = tuple(name for name in failing if name not in named)
    if excused:
        yield Change(NOW_FAILING, cases=excused)
    if unexcused:
        yield Change(NOW_FAILING, "named", unexcused)


def _lower_than_what_they_replace(old: Baseline, new: Baseline, left_out: Collection[str]) -> Iterator[Change]:
    """No score sees these cases, and each may have lost too little to count by itself."""
    edited = _by_category(new, [name for name in _edited(old, new) if name not in left_out])
    added = _by_category(new, [name for name in new.cases if name not in old.cases and name not in left_out])
    removed = _by_category(old, [name for name in old.cases if name not in new.cases and name not in left_out])
    old_categories = {case.category for case in old.cases.values()}
    ended_categories = old_categories - {case.category for case in new.cases.values()}

    for category in sorted({*edited, *added}):
        replaced = removed[category]
        if category not in old_categories:  # it may stand in for any that ended
            replaced = [name for ended in ended_categories for name in removed[ended]]
        before = edited[category]
        after = edited[category]
        if replaced and added[category]:
            before = [*before, *replaced]
            after = [*after, *added[category]]
        if after:
            yield from _group_drop(
                category, [old.cases[name] for name in before], [new.cases[name] for name in after], old
            )


def _by_category(baseline: Baseline, names: Sequence[str]) -> defaultdict[str, list[str]]:
    grouped = defaultdict(list)
    for name in names:
        grouped[baseline.cases[name].category].append(name)
    return grouped


def _group_drop(
    category: str, before: Sequence[CaseBaseline], after: Sequence[CaseBaseline], old: Baseline
) -> Iterator[Change]:
    moved = movement((CaseMove(case.tally, case.tally) for case in before), old.policy.samples)
    limit = max(default_limit(category, min(len(before), len(after))), baseline_noise(moved, is_category=True))
    old_score = mean_score(case.tally for case in before)
    new_score = mean_score(case.tally for case in after)
    if old_score - new_score > limit:
        what = (
            f"{category}: {count(len(after), 'edited or new case')} scored {float(new_score):.1f}, "
            f"and those that they replace {float(old_score):.1f}"
        )
        yield Change(what, "named", subject=category)
