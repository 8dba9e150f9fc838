"""What a change did to the yardstick: the cases, the policy and the recorded scores."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from pytest_evalgate.gate.baseline import Baseline, Line, mean_score
from pytest_evalgate.gate.evidence import CaseInfo
from pytest_evalgate.gate.policy import Policy
from pytest_evalgate.text import count, some


class Change(NamedTuple):
    what: str
    lowers: bool  # the bar, so that it takes a stated reason
    cases: tuple[str, ...] = ()

    def describe(self, most: int = 10) -> str:
        return f"{self.what} {count(len(self.cases), 'case')}: {some(self.cases, most)}" if self.cases else self.what


def case_changes(old: Mapping[str, Line], new: Mapping[str, Line | CaseInfo]) -> list[Change]:
    kept = [name for name in new if name in old]
    moved = [name for name in kept if new[name].quarantine != old[name].quarantine]
    changes = [
        Change("added", False, tuple(name for name in new if name not in old)),
        Change("edited", True, tuple(name for name in kept if new[name].digest != old[name].digest)),
        Change("removed", True, tuple(name for name in old if name not in new)),
        Change("quarantined", True, tuple(name for name in moved if new[name].quarantine)),
        Change("lifted the quarantine of", False, tuple(name for name in moved if not new[name].quarantine)),
    ]
    return [change for change in changes if change.cases]


def policy_changes(old: Policy, new: Policy, cases: Mapping[str, Line | CaseInfo]) -> Iterator[Change]:
    for category in sorted({*old.critical} ^ {*new.critical}):
        dropped = category in old.critical
        yield Change(f"{category} is {'no longer' if dropped else 'now'} critical", dropped)
    if old.repeat != new.repeat:
        yield Change(f"repeat {old.repeat} -> {new.repeat}", new.repeat < old.repeat)
    for name in ("max_overall_drop", "max_category_drop"):
        if (was := getattr(old, name)) != (now := getattr(new, name)):
            yield Change(f"{name} {was:g} -> {now:g}", now > was)
    sizes = Counter(case.category for case in cases.values())
    for category in sorted({*old.category, *new.category} & {*sizes}):
        if (was := old.floor(category)) != (now := new.floor(category)):
            yield Change(f"{category}: min_score {float(was):g} -> {float(now):g}", now < was)
        if (was := old.drop_limit(category, sizes[category])) != (now := new.drop_limit(category, sizes[category])):
            yield Change(f"{category}: max_drop {float(was):.4g} -> {float(now):.4g}", now > was)


def score_changes(old: Baseline, new: Baseline) -> Iterator[Change]:
    """Compared on the cases that both measured, so that adding hard cases lowers nothing."""
    common = [name for name, line in new.cases.items() if name in old.cases and old.cases[name].digest == line.digest]
    members = defaultdict(list)
    for name in common:
        members[new.cases[name].category].append(name)
    scopes = [("overall", common, Fraction(0))] if common else []
    scopes += [(category, names, new.policy.drop_limit(category, len(names))) for category, names in members.items()]
    for label, names, limit in scopes:
        was, now = (mean_score(baseline.cases[name].share for name in names) for baseline in (old, new))
        if was != now:
            yield Change(f"{label} score {float(was):.2f} -> {float(now):.2f}", was - now > limit)


def baseline_changes(old: Baseline, new: Baseline) -> list[Change]:
    return [
        *case_changes(old.cases, new.cases),
        *policy_changes(old.policy, new.policy, new.cases),
        *score_changes(old, new),
        *[Change("no model call is seen any more", True)] * bool(old.models and not new.models),
    ]
