"""The titled lists under the table of scores: how cases moved, what changed, the quarantine, the judge and the notes.

Every format shows the same lists, in the same order.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_evalgate.gate.baseline import suite_hash
from pytest_evalgate.gate.changes import own_noise
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.judged import Opinion, RulingsUpdate
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.statistics import CaseMove
from pytest_evalgate.gate.update import reason_is_about_the_app
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.report.notes import judge_notes, run_notes
from pytest_evalgate.report.text import clip
from pytest_evalgate.util.wording import count, unique

MOST_FALLS_SHOWN = 5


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
        scores=Section("How the cases moved", [str(score) for score in moved_scores(evidence, verdict)]),
        changes=_changes(evidence.plan, verdict),
        quarantine=_quarantine(evidence.plan),
        advice=_advice(opinions, is_only_advice=not evidence.plan.policy.judge),
        notes=Section("Notes", notes, is_warning=True),
    )


class Fall(NamedTuple):
    """One case's value of a score, in points."""

    case: str
    before: str
    now: str


class MovedScore(NamedTuple):
    """How the cases of one score moved. A change that is just as good moves them both ways, which the mean hides."""

    summary: str
    falls: list[Fall]  # the largest first

    def __str__(self) -> str:
        most = [f"{fall.case} ({fall.before} to {fall.now})" for fall in self.falls[:MOST_FALLS_SHOWN]]
        return f"{self.summary} Fell most: {', '.join(most)}." if most else self.summary


def moved_scores(evidence: Evidence, verdict: Verdict) -> Iterator[MovedScore]:
    if not verdict.scores or evidence.plan.mode.is_share:
        return
    unknown = {*evidence.cases_with_errors, *evidence.unmeasured_cases}  # their values are only the best possible
    for group in verdict.scores:
        moves = {name: move for name, move in group.moves.items() if name not in unknown}
        if any(move.before.mean != move.now.mean for move in moves.values()):
            yield _moved_score(group.label, moves)


def _moved_score(label: str, moves: Mapping[str, CaseMove]) -> MovedScore:
    drops = {name: round(move.before.mean - move.now.mean, 4) for name, move in moves.items()}
    rose = sum(drop < 0 for drop in drops.values())
    falls = []
    for name in sorted(drops, key=lambda name: (-drops[name], name)):
        move = moves[name]
        if drops[name] > 0:
            falls.append(Fall(name, f"{float(100 * move.before.mean):.3g}", f"{float(100 * move.now.mean):.3g}"))
    return MovedScore(f"{label}: {count(rose, 'case')} rose and {len(falls):,} fell.", falls)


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
    items = [f"{opinion.case}: {clip(opinion.rubric, 300)} No: {opinion.reason}" for opinion in objections]
    items += unique(f"skipped: {opinion.reason}" for opinion in skipped)
    if agreed and not items:
        items = ["no objection"]
    return Section(title, items)
