"""What a change did to the cases, the policy and the recorded scores.

Each `Change` says whether it lowers the bar, and so needs a reason. New pass rates replace the old ones only if they
are clearly better: keeping each measurement that is no lower would keep the luckiest.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from pytest_evalgate.gate.baseline import Baseline, CaseBaseline, CaseIdentity
from pytest_evalgate.gate.cost import change_on_record
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.policy import DEFAULT_CATEGORY_DROP, DEFAULT_OVERALL_DROP, Policy, default_limit
from pytest_evalgate.gate.statistics import CaseMove, baseline_noise, mean_score, movement, pass_rate, shuffle_noise
from pytest_evalgate.util.wording import count, first_few, unique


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


WIDER = Fraction(105, 100)  # a limit that grew by less isn't worth a line


@dataclass(frozen=True)
class Change:
    """One difference between two baselines, or between a baseline and the project."""

    what: str
    lowers_bar: bool  # so that it takes a stated reason
    cases: tuple[str, ...] = ()
    excess_drop: Fraction = Fraction(0)  # for a score: the points that it lost beyond those that need no reason
    score_of: str = ""  # for a score: its category, or "overall"

    def describe(self, limit: int = 10) -> str:
        """Baselines hold these words, and `waivers.py` reads them."""
        if not self.cases:
            return self.what
        return f"{self.what} {count(len(self.cases), 'case')}: {first_few(self.cases, limit)}"


def case_changes(old: Mapping[str, CaseIdentity], new: Mapping[str, CaseIdentity]) -> list[Change]:
    added = []
    edited = []
    quarantined = []
    released = []
    made_critical = []
    made_ordinary = []
    for name, case in new.items():
        if name not in old:
            added.append(name)
            continue
        if case.digest != old[name].digest:
            edited.append(name)
        if case.marked_critical and not old[name].marked_critical:
            made_critical.append(name)
        if old[name].marked_critical and not case.marked_critical:
            made_ordinary.append(name)
        if case.quarantine == old[name].quarantine:
            continue
        if case.quarantine:
            quarantined.append(name)
        else:
            released.append(name)
    removed = [name for name in old if name not in new]
    changes = [
        Change("added", lowers_bar=False, cases=tuple(added)),
        Change("edited", lowers_bar=True, cases=tuple(edited)),
        Change("removed", lowers_bar=True, cases=tuple(removed)),
        Change("quarantined", lowers_bar=True, cases=tuple(quarantined)),
        Change("lifted the quarantine of", lowers_bar=False, cases=tuple(released)),
        Change("marked as critical", lowers_bar=False, cases=tuple(made_critical)),
        Change("took `critical` off", lowers_bar=True, cases=tuple(made_ordinary)),
    ]
    return [change for change in changes if change.cases]


def policy_changes(old: Policy, new: Policy, cases: Mapping[str, CaseIdentity]) -> Iterator[Change]:
    for category in sorted({*old.critical, *new.critical}):
        if category not in new.critical:
            yield Change(f"{category} is no longer critical", lowers_bar=True)
        elif category not in old.critical:
            yield Change(f"{category} is now critical", lowers_bar=False)
    yield from _minimum_change("repeat", old.repeat, new.repeat)
    yield from _minimum_change("samples", old.samples, new.samples)
    yield from _limit_change("max_overall_drop", old.max_overall_drop, new.max_overall_drop, DEFAULT_OVERALL_DROP)
    yield from _limit_change("max_category_drop", old.max_category_drop, new.max_category_drop, DEFAULT_CATEGORY_DROP)
    yield from _cost_limit_change(old.max_cost_rise, new.max_cost_rise)

    sizes = Counter(case.category for case in cases.values())
    for category in sorted({*old.category, *new.category}):
        size = sizes[category]
        if size == 0:
            continue
        yield from _minimum_change(f"{category}: min_score", old.min_score(category), new.min_score(category))
        if old.limits_of(category).max_drop != new.limits_of(category).max_drop:
            before = old.written_limit(category)
            after = new.written_limit(category)
            yield from _limit_change(f"{category}: max_drop", before, after, default_limit(category, size))


def _minimum_change(setting: str, old: float | Fraction, new: float | Fraction) -> Iterator[Change]:
    if new != old:
        yield Change(f"{setting} {float(old):g} -> {float(new):g}", lowers_bar=new < old)


def _limit_change(
    setting: str, old: float | Fraction | None, new: float | Fraction | None, default: int | Fraction
) -> Iterator[Change]:
    """None is a limit that isn't written."""
    if new == old:
        return
    before = default if old is None else old
    if new is None:
        yield Change(f"{setting} is no longer written, so noise can widen it", lowers_bar=True)
    elif new == before:
        yield Change(f"{setting} is now exactly {float(new):g}", lowers_bar=False)
    else:
        yield Change(f"{setting} {float(before):g} -> {float(new):g}", lowers_bar=new > before)


def _cost_limit_change(old: float | None, new: float | None) -> Iterator[Change]:
    if new == old:
        return
    if new is None:
        yield Change("max_cost_rise is no longer set", lowers_bar=True)
    elif old is None:
        yield Change(f"max_cost_rise is now {new:g}", lowers_bar=False)
    else:
        yield Change(f"max_cost_rise {old:g} -> {new:g}", lowers_bar=new > old)


def _cost_changes(old: Baseline, new: Baseline) -> Iterator[Change]:
    change = change_on_record(old, new)
    if change and change.is_clearly_over(0):
        is_limited = old.policy.max_cost_rise is not None and new.policy.max_cost_rise is not None
        yield Change(change.describe(), lowers_bar=is_limited)


def score_changes(old: Baseline, new: Baseline) -> Iterator[Change]:
    for score in compare(old, new):
        if score.drop:
            figures = f"{float(score.before):.2f} -> {float(score.after):.2f} on {count(score.cases, 'case')}"
            excess = score.drop - _drop_without_a_reason(score, old, new)
            label = score.category or "overall"
            yield Change(f"{label} score {figures}", lowers_bar=excess > 0, excess_drop=excess, score_of=label)


def _drop_without_a_reason(score: ScoreShift, old: Baseline, new: Baseline) -> Fraction:
    """How far an update with no reason may have lowered this score."""
    if score.category is None:
        return score.noise if new.policy.samples > old.policy.samples else Fraction(0)
    if new.has_format_1_scores:  # which had no ratchet for categories
        return new.policy.limit(score.category, score.cases, score.noise)
    return score.noise


def _widened_limits(old: Baseline, new: Baseline) -> Iterator[Change]:
    if not new.has_flaky_cases:
        return
    before = {score.category: old.policy.limit(score.category, score.cases, score.noise) for score in own_noise(old)}
    for score in own_noise(new):
        if score.category not in before or new.policy.written_limit(score.category) is not None:
            continue
        if score.noise > WIDER * max(before[score.category], default_limit(score.category, score.cases)):
            figures = f"from {float(before[score.category]):.3g} to {float(score.noise):.3g} points"
            yield Change(f"flaky cases widen the {score.category or 'overall'} limit {figures}", lowers_bar=False)


def edited_and_failing(old: Mapping[str, CaseBaseline], new: Mapping[str, CaseBaseline]) -> tuple[str, ...]:
    """A case must lose half of its attempts to count, so that a flaky one can be edited."""
    failing = []
    for name, case in new.items():
        was_edited = name in old and old[name].digest != case.digest
        if was_edited and pass_rate(old[name].tally) - pass_rate(case.tally) >= Fraction(1, 2):
            failing.append(name)
    return tuple(failing)


def baseline_changes(old: Baseline, new: Baseline) -> list[Change]:
    changes = case_changes(old.cases, new.cases)
    changes += policy_changes(old.policy, new.policy, new.cases)
    changes += score_changes(old, new)
    changes += _widened_limits(old, new)
    changes += _cost_changes(old, new)
    changes += _model_call_changes(old, new)
    changes += new_crashes(old.cases, new.cases)
    failing = edited_and_failing(old.cases, new.cases)
    if failing:  # the edit itself takes the reason
        changes.append(Change("passed before the edit, and now fails in", lowers_bar=False, cases=failing))
    return changes


def _model_call_changes(old: Baseline, new: Baseline) -> Iterator[Change]:
    if old.models and not new.models:
        yield Change("no model call is intercepted any more", lowers_bar=True)
        return
    kept = [name for name in new.cases if name in old.cases]
    without_calls = tuple(name for name in kept if old.cases[name].answers and not new.cases[name].answers)
    if without_calls:
        yield Change("stopped calling a model in", lowers_bar=True, cases=without_calls)

    has_a_new_model = any(model not in old.requested_models for model in new.requested_models)
    if has_a_new_model:
        return
    needed: set[str] = set()
    for name in kept:
        needed.update(old.cases[name].always_asked)
    for model in sorted(needed - set(new.requested_models)):
        yield Change(f"stopped asking for {model}", lowers_bar=True)


def new_crashes(old: Mapping[str, CaseBaseline], new: Mapping[str, CaseBaseline]) -> Iterator[Change]:
    crashing = tuple(name for name, case in new.items() if case.crashes and not (name in old and old[name].crashes))
    if crashing:
        yield Change("the app always crashes in", lowers_bar=True, cases=crashing)


def changes_since_base(plan: RunPlan, baseline: Baseline | None) -> list[Change]:
    if plan.base is None or baseline is None:
        return []
    changes = baseline_changes(plan.base.baseline, baseline)
    # The base's settings may be stricter than its baseline records.
    changes += policy_changes(plan.base.policy, plan.policy, plan.cases)
    return unique(changes)
