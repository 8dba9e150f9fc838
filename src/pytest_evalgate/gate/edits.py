"""How the cases and the policy differ from those of a baseline. This is known before any call.

Each `Change` says whether it lowers the bar, and so needs a reason.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

from pytest_evalgate.gate.baseline import Baseline, CaseBaseline, CaseIdentity, WaiverKind
from pytest_evalgate.gate.policy import (
    DEFAULT_CATEGORY_DROP,
    DEFAULT_OVERALL_DROP,
    JUDGED,
    Group,
    Policy,
    default_limit,
)
from pytest_evalgate.util.wording import count, first_few


@dataclass(frozen=True)
class Change:
    """One difference between two baselines, or between a baseline and the project."""

    what: str
    needs: WaiverKind | None = None  # the waiver that excuses it; None if it doesn't lower the bar
    cases: tuple[str, ...] = ()
    subject: str = ""
    before: float | None = None
    after: float | None = None
    size: int = 0  # for a score: the cases that it is of
    excess_drop: Fraction = Fraction(0)  # for a score: the points that it lost beyond those that need no reason

    @property
    def lowers_bar(self) -> bool:
        return self.needs is not None

    def describe(self) -> str:
        if not self.cases:
            return self.what
        return f"{self.what} {count(len(self.cases), 'case')}: {first_few(self.cases, 10)}"


ADDED = Change("added")
EDITED = Change("edited", "edited")
REMOVED = Change("removed", "removed")
RENAMED = Change("changed only the id or category of")
LEFT_CRITICAL = Change("no longer critical, in another category:", "not-critical")
LEFT_A_LIMIT = Change("under a looser limit, in another category:", "looser-limit")
QUARANTINED = Change("quarantined", "quarantined")
RELEASED = Change("lifted the quarantine of")
MARKED = Change("marked as critical")
UNRULED = Change("the judge's rulings are new for")
UNSCORED = Change("a score is no longer recorded by", "edited")
UNMARKED = Change("took `critical` off", "not-critical")
CASE_CHANGES = (
    ADDED,
    EDITED,
    REMOVED,
    RENAMED,
    LEFT_CRITICAL,
    LEFT_A_LIMIT,
    QUARANTINED,
    RELEASED,
    MARKED,
    UNMARKED,
    UNRULED,
    UNSCORED,
)


def edits(old: Baseline, cases: Mapping[str, CaseIdentity], policy: Policy) -> list[Change]:
    """The changes to the cases, and then those to the policy."""
    names_by_change = defaultdict(list)
    for name, case in cases.items():
        line = old.cases.get(name)
        for change in _changes_to(line, case, old.policy, policy) if line else [ADDED]:
            names_by_change[change].append(name)
    names_by_change[REMOVED] = [name for name in old.cases if name not in cases]

    changes = [Change(change.what, change.needs, tuple(names_by_change[change])) for change in CASE_CHANGES]
    return [*(change for change in changes if change.cases), *policy_changes(old.policy, policy, cases)]


def _changes_to(old: CaseBaseline, new: CaseIdentity, old_policy: Policy, policy: Policy) -> Iterator[Change]:
    if new.digest != old.digest:
        yield EDITED
    elif JUDGED.name in (new.scores or ()) and (
        old_policy.judge != policy.judge or JUDGED.name not in (old.scores or ())
    ):
        yield UNRULED
    elif set(old.scores or ()) - set(new.scores or ()) - (set() if policy.judge else {JUDGED.name}):
        yield UNSCORED
    if old.renamed_from:
        yield RENAMED
    if new.marked_critical != old.marked_critical:
        yield MARKED if new.marked_critical else UNMARKED
    if new.quarantine != old.quarantine:
        yield QUARANTINED if new.quarantine else RELEASED

    old_category = old.renamed_from.category if old.renamed_from else old.category
    is_critical = new.marked_critical or new.category in policy.critical
    if new.category == old_category or is_critical:
        return
    if old_category in old_policy.critical:
        yield LEFT_CRITICAL
    elif _is_looser(old_policy, Group("category", old_category), policy, Group("category", new.category)):
        yield LEFT_A_LIMIT


def _is_looser(old: Policy, old_category: Group, new: Policy, new_category: Group) -> bool:
    if new.min_score(new_category) < old.min_score(old_category):
        return True
    before = old.written_limit(old_category)
    after = new.written_limit(new_category)
    return any(change.lowers_bar for change in _limit_change("max_drop", before, after, DEFAULT_CATEGORY_DROP))


def policy_changes(old: Policy, new: Policy, cases: Mapping[str, CaseIdentity]) -> Iterator[Change]:
    """What is said of a category with no cases doesn't count. Its cases were removed or moved, which does."""
    sizes = Counter(case.category for case in cases.values())
    for category in sorted(sizes.keys() & (set(old.critical) ^ set(new.critical))):
        if category in new.critical:
            yield Change(f"{category} is now critical")
        else:
            yield Change(f"{category} is no longer critical", "setting", subject=f"{category}: critical")
    if new.confirm_failures and not old.confirm_failures:
        yield Change("confirm_failures is now on", "setting", subject="confirm_failures")
    if old.confirm_failures and not new.confirm_failures:
        yield Change("confirm_failures is now off")
    yield from _minimum_change("repeat", old.repeat, new.repeat)
    yield from _minimum_change("samples", old.samples, new.samples)
    yield from _limit_change("max_overall_drop", old.max_overall_drop, new.max_overall_drop, DEFAULT_OVERALL_DROP)
    yield from _limit_change("max_category_drop", old.max_category_drop, new.max_category_drop, DEFAULT_CATEGORY_DROP)
    yield from _optional_limit_change("max_cost_rise", old.max_cost_rise, new.max_cost_rise)
    yield from _optional_limit_change("max_judged_drop", old.max_judged_drop, new.max_judged_drop)
    if old.judge and new.judge and old.judge != new.judge:
        yield Change(f"the judge is now {new.judge}, and was {old.judge}", "setting", subject="judge")

    groups = Counter(Group("score", name) for case in cases.values() for name in case.scores or ())
    groups.update({Group("category", name): size for name, size in sizes.items()})
    for group, size in sorted(groups.items()):
        if group != JUDGED:
            yield from _table_changes(group, size, old, new)


def _table_changes(group: Group, size: int, old: Policy, new: Policy) -> Iterator[Change]:
    yield from _minimum_change(f"{group.label}: min_score", old.min_score(group), new.min_score(group))
    if old.limits_of(group).max_drop != new.limits_of(group).max_drop:
        before = old.written_limit(group)
        after = new.written_limit(group)
        yield from _limit_change(f"{group.label}: max_drop", before, after, default_limit(group, size))


Figure = float | Fraction


def _figure_change(setting: str, old: Figure, new: Figure, lowers_bar: bool) -> Change:
    what = f"{setting} {float(old):g} -> {float(new):g}"
    return Change(what, "setting" if lowers_bar else None, subject=setting, before=float(old), after=float(new))


def _minimum_change(setting: str, old: Figure, new: Figure) -> Iterator[Change]:
    if new != old:
        yield _figure_change(setting, old, new, lowers_bar=new < old)


def _limit_change(setting: str, old: Figure | None, new: Figure | None, default: Figure) -> Iterator[Change]:
    """None is a limit that isn't written."""
    if new == old:
        return
    before = default if old is None else old
    if new is None:
        yield Change(f"{setting} is no longer written, so noise can widen it", "setting", subject=setting)
    elif new == before:
        yield Change(f"{setting} is now exactly {float(new):g}")
    else:
        yield _figure_change(setting, before, new, lowers_bar=new > before)


def _optional_limit_change(setting: str, old: float | None, new: float | None) -> Iterator[Change]:
    """None is no limit at all."""
    if new == old:
        return
    if new is None:
        yield Change(f"{setting} is no longer set", "setting", subject=setting)
    elif old is None:
        yield Change(f"{setting} is now {new:g}")
    else:
        yield _figure_change(setting, old, new, lowers_bar=new > old)
