"""What a change did to the cases, the policy and the recorded scores."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from pytest_evalgate.gate.baseline import Baseline, CaseBaseline, CaseIdentity, mean_score
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.policy import Policy
from pytest_evalgate.wording import count, first_few, unique


class Change(NamedTuple):
    """One difference between two baselines, or between a baseline and the project."""

    what: str
    lowers_bar: bool  # so that it takes a stated reason
    cases: Sequence[str] = ()

    def describe(self, limit: int = 10) -> str:
        if not self.cases:
            return self.what
        return f"{self.what} {count(len(self.cases), 'case')}: {first_few(self.cases, limit)}"


def case_changes(old: Mapping[str, CaseIdentity], new: Mapping[str, CaseIdentity]) -> list[Change]:
    added = []
    edited = []
    quarantined = []
    released = []
    for name, case in new.items():
        if name not in old:
            added.append(name)
            continue
        if case.digest != old[name].digest:
            edited.append(name)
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
    ]
    return [change for change in changes if change.cases]


def policy_changes(old: Policy, new: Policy, cases: Mapping[str, CaseIdentity]) -> Iterator[Change]:
    for category in sorted({*old.critical, *new.critical}):
        if category not in new.critical:
            yield Change(f"{category} is no longer critical", lowers_bar=True)
        elif category not in old.critical:
            yield Change(f"{category} is now critical", lowers_bar=False)
    yield from _minimum_change("repeat", old.repeat, new.repeat)
    yield from _maximum_change("max_overall_drop", old.max_overall_drop, new.max_overall_drop)
    yield from _maximum_change("max_category_drop", old.max_category_drop, new.max_category_drop)

    sizes = Counter(case.category for case in cases.values())
    for category in sorted({*old.category, *new.category}):
        size = sizes[category]
        if size == 0:
            continue
        yield from _minimum_change(f"{category}: min_score", old.min_score(category), new.min_score(category))
        yield from _maximum_change(f"{category}: max_drop", old.max_drop(category, size), new.max_drop(category, size))


def _minimum_change(setting: str, old: float | Fraction, new: float | Fraction) -> Iterator[Change]:
    if new != old:
        yield Change(f"{setting} {float(old):g} -> {float(new):g}", lowers_bar=new < old)


def _maximum_change(setting: str, old: float | Fraction, new: float | Fraction) -> Iterator[Change]:
    if new != old:
        yield Change(f"{setting} {float(old):g} -> {float(new):g}", lowers_bar=new > old)


def score_changes(old: Baseline, new: Baseline) -> Iterator[Change]:
    """Compared on the cases that both measured, so that adding hard cases lowers nothing."""
    common = []
    by_category = defaultdict(list)
    for name, case in new.cases.items():
        if name in old.cases and old.cases[name].digest == case.digest:
            common.append(name)
            by_category[case.category].append(name)
    if common:
        yield from _score_change("overall", common, old, new, allowed_drop=Fraction(0))
    for category, names in by_category.items():
        yield from _score_change(category, names, old, new, allowed_drop=new.policy.max_drop(category, len(names)))


def _score_change(
    label: str, names: Sequence[str], old: Baseline, new: Baseline, allowed_drop: Fraction
) -> Iterator[Change]:
    before = mean_score(old.cases[name].pass_count for name in names)
    after = mean_score(new.cases[name].pass_count for name in names)
    if after != before:
        yield Change(f"{label} score {float(before):.2f} -> {float(after):.2f}", before - after > allowed_drop)


def baseline_changes(old: Baseline, new: Baseline) -> list[Change]:
    changes = case_changes(old.cases, new.cases)
    changes += policy_changes(old.policy, new.policy, new.cases)
    changes += score_changes(old, new)
    changes += _model_call_changes(old, new)
    changes += new_crashes(old.cases, new.cases)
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


def changes_since_base(plan: RunPlan) -> list[Change]:
    if plan.base is None or plan.baseline is None:
        return []
    changes = baseline_changes(plan.base.baseline, plan.baseline)
    # The base's settings may be stricter than its baseline records.
    changes += policy_changes(plan.base.policy, plan.policy, plan.cases)
    return unique(changes)


def reasons_since_base(plan: RunPlan) -> list[str]:
    if plan.base is None or plan.baseline is None:
        return []
    return [entry.reason for entry in plan.baseline.accepted if entry not in plan.base.baseline.accepted]
