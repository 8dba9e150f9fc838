"""The one comparison of two baselines: an update's with the old one, or a branch's with its base's.

New pass rates replace the old ones only if they are clearly better: keeping each measurement that is no lower would
keep the luckiest.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from pytest_evalgate.gate.baseline import Baseline
from pytest_evalgate.gate.cost import change_on_record
from pytest_evalgate.gate.edits import Change, edits
from pytest_evalgate.gate.policy import JUDGED, OVERALL, Group, default_limit
from pytest_evalgate.gate.statistics import CaseMove, Values, baseline_noise, mean_score, movement, shuffle_noise
from pytest_evalgate.util.wording import count

NOW_FAILING = "passed before the edit, and now fails in"


class ScoreShift(NamedTuple):
    """One score in two baselines, in points."""

    group: Group
    cases: int
    before: Fraction
    after: Fraction
    noise: Fraction

    @property
    def drop(self) -> Fraction:
        return self.before - self.after


def compare(old: Baseline, new: Baseline) -> list[ScoreShift]:
    """Only cases that both measured count, so that adding hard ones lowers nothing."""
    same = {name for name, case in new.cases.items() if name in old.cases and old.cases[name].digest == case.digest}
    moves: dict[Group, list[CaseMove]] = defaultdict(list)
    for group in new.values:
        if group not in old.values or _has_another_judge(group, old, new):
            continue
        for name, values in new.values[group].items():
            if name in same and name in old.values[group]:
                must_pass = group.kind != "score" and new.is_critical(name)
                moves[group].append(CaseMove(old.values[group][name], values, must_pass))

    # A baseline doesn't keep its attempts, so any of them may have fallen all the way.
    moved = {group: movement(members, old.effective_samples, least_step=1) for group, members in moves.items()}
    shifts = []
    for group, members in moves.items():
        noise = baseline_noise(moved[group], group)
        if group.kind == "category":
            noise = max(noise, shuffle_noise(moved[group], moved[OVERALL]))
        before = mean_score(move.before for move in members)
        after = mean_score(move.now for move in members)
        shifts.append(ScoreShift(group, len(members), before, after, noise))
    return shifts


def _has_another_judge(group: Group, old: Baseline, new: Baseline) -> bool:
    """Two judges' rates can't be compared."""
    return group == JUDGED and old.policy.judge != new.policy.judge


def own_noise(baseline: Baseline) -> list[ScoreShift]:
    """Each score of one baseline, with its noise."""
    return compare(baseline, baseline)


def has_fallen(shifts: Sequence[ScoreShift]) -> bool:
    """Whether some score is lower than chance explains."""
    return any(shift.drop > shift.noise for shift in shifts)


def scores_to_keep(old: Baseline, new: Baseline, shifts: Sequence[ScoreShift]) -> set[Group]:
    """The scores whose new values may not take the old ones' place without a reason. Categories go with the suite."""
    kept = set()
    for shift in shifts:
        is_a_category = shift.group.kind == "category"
        if has_fallen([shift]):
            kept.add(OVERALL if is_a_category else shift.group)
        elif not is_a_category and not _is_worth_recording(shift, old, new):
            kept.add(shift.group)
    return kept


def _is_worth_recording(shift: ScoreShift, old: Baseline, new: Baseline) -> bool:
    if new.policy.samples > old.policy.samples:
        return True
    if old.varies_in(shift.group) or new.varies_in(shift.group):
        return -shift.drop > shift.noise
    return shift.drop <= 0


def baseline_changes(old: Baseline, new: Baseline) -> list[Change]:
    names = {(waiver.case, waiver.subject) for waiver in new.waivers_since(old) if waiver.kind == "named"}
    failing = _edited_and_failing(old, new)
    named = {case for case, subject in names if not subject}
    return [
        *edits(old, new.cases, new.policy),
        *score_changes(old, new),
        *_ended_scores(old, new),
        *_cost_changes(old, new),
        *_model_call_changes(old, new),
        *new_crashes(old, new),
        *_failures_to_name(failing, named),
        *_lower_than_what_they_replace(old, new, left_out=names | {(name, "") for name in failing}),
    ]


def score_changes(old: Baseline, new: Baseline) -> Iterator[Change]:
    for score in compare(old, new):
        if not score.drop:
            continue
        label = score.group.label
        before = round(float(score.before), 2)
        after = round(float(score.after), 2)
        title = label if score.group.kind == "score" else f"{label} score"
        what = f"{title} {before:.2f} -> {after:.2f} on {count(score.cases, 'case')}"
        excess = score.drop - _drop_without_a_reason(score, old, new)
        yield Change(what, "score" if excess > 0 else None, (), label, before, after, score.cases, excess)


def _drop_without_a_reason(score: ScoreShift, old: Baseline, new: Baseline) -> Fraction:
    """How far an update with no reason may have lowered this score."""
    has_its_own_ratchet = score.group.kind != "category"
    return Fraction(0) if has_its_own_ratchet and new.policy.samples <= old.policy.samples else score.noise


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
        before, after = old.cases[name], new.cases[name]
        drop = Fraction(before.passes, before.attempts) - Fraction(after.passes, after.attempts)
        if before.has_checks and drop >= Fraction(1, 2):
            failing.append(name)
    return failing


def _failures_to_name(failing: Sequence[str], named: Collection[str]) -> Iterator[Change]:
    excused = tuple(name for name in failing if name in named)
    unexcused = tuple(name for name in failing if name not in named)
    if excused:
        yield Change(NOW_FAILING, cases=excused)
    if unexcused:
        yield Change(NOW_FAILING, "named", unexcused)


def _lower_than_what_they_replace(
    old: Baseline, new: Baseline, left_out: Collection[tuple[str, str]]
) -> Iterator[Change]:
    """No score sees these cases, and each may have lost too little to count by itself.

    `left_out` has each case with the named score that it is left out of, or with "" for its pass rate.
    """
    edited = set(_edited(old, new))
    for group, values in new.values.items():
        if group == OVERALL or _has_another_judge(group, old, new):
            continue
        score = group.name if group.kind == "score" else ""
        predecessors = _values_before(group, old, new)
        earlier = predecessors if score else old.values.get(OVERALL, {})  # a case may come from another category
        counted = [name for name in values if (name, score) not in left_out]
        kept = [name for name in counted if name in edited and name in earlier]
        added = [name for name in counted if name not in old.cases]
        removed = [name for name in predecessors if name not in new.cases and (name, score) not in left_out]

        is_a_replacement = bool(added and removed)
        before = [earlier[name] for name in (kept + removed if is_a_replacement else kept)]
        after = [values[name] for name in (kept + added if is_a_replacement else kept)]
        if after:
            yield from _group_drop(group, before, after, old.effective_samples)


def _values_before(group: Group, old: Baseline, new: Baseline) -> dict[str, Values]:
    """A new category or score may be any that ended, under another name."""
    if group in old.values:
        return old.values[group]
    values: dict[str, Values] = {}
    for ended, of_its_cases in old.values.items():
        if ended.kind == group.kind and ended not in new.values and JUDGED not in (ended, group):
            values |= of_its_cases
    return values


def _ended_scores(old: Baseline, new: Baseline) -> Iterator[Change]:
    """These need no reason of their own, since taking a score off its cases is an edit that needs one."""
    for group, values in old.values.items():
        if group.kind == "score" and group not in new.values:
            yield Change(f"{group.label} was at {float(mean_score(values.values())):.1f}, and is no longer gated")


def _group_drop(group: Group, before: Sequence[Values], after: Sequence[Values], samples: float) -> Iterator[Change]:
    moved = movement((CaseMove(values, values) for values in before), samples, least_step=1)
    as_a_category = Group("category", group.name)
    limit = max(default_limit(as_a_category, min(len(before), len(after))), baseline_noise(moved, group))
    drop = mean_score(before) - mean_score(after)
    what = (
        f"{group.label}: {count(len(after), 'edited or new case')} scored {float(mean_score(after)):.1f}, "
        f"and those that they replace {float(mean_score(before)):.1f}"
    )
    if drop > limit:
        yield Change(what, "named", subject=group.mention)
    elif drop > default_limit(group, len(after)):
        yield Change(what)
