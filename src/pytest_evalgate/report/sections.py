"""The titled lists that the terminal, the summary and the HTML report all show."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.ratchet import own_noise
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.gate.waivers import reasons_since_base
from pytest_evalgate.judged import RulingsUpdate
from pytest_evalgate.opinion import Opinion
from pytest_evalgate.report.notes import judge_notes, run_notes
from pytest_evalgate.wording import count, unique


class Section(NamedTuple):
    """A list under a title. One with no items is not shown."""

    title: str
    items: Sequence[str]
    is_warning: bool = False


class Sections(NamedTuple):
    """In the order that they are shown."""

    changes: Section
    quarantine: Section
    advice: Section
    notes: Section

    def shown(self) -> list[Section]:
        return [section for section in self if section.items]


def build_sections(
    evidence: Evidence, verdict: Verdict, opinions: Sequence[Opinion], rulings: RulingsUpdate | None
) -> Sections:
    notes = [*run_notes(evidence, verdict), *judge_notes(evidence.plan, opinions, rulings)]
    return Sections(
        changes=_changes(evidence.plan, verdict),
        quarantine=_quarantine(evidence.plan),
        advice=_advice(opinions),
        notes=Section("Notes", notes, is_warning=True),
    )


def _changes(plan: RunPlan, verdict: Verdict) -> Section:
    items = [change.describe() for change in verdict.changes]
    if plan.base and (plan.mode.judges_commit or verdict.new_baseline):
        title = f"Changes to the baseline and limits since {plan.base.ref}"
        reasons = [entry.reason for entry in reasons_since_base(plan, verdict.new_baseline or plan.baseline)]
    elif verdict.new_baseline:
        title = "Recorded"
        reasons = [plan.accept] if plan.accept else []
    else:
        title = "Measured, but not recorded"
        reasons = []
    items += [f"reason given: {reason}" for reason in reasons]
    if verdict.changes and plan.mode.can_allow_merge:
        items += _scores_at_the_base(plan, verdict)
    return Section(title, items)


def _scores_at_the_base(plan: RunPlan, verdict: Verdict) -> Iterator[str]:
    """Against a baseline that was recorded again, a lower score shows as no change."""
    if plan.base is None:
        return
    at_the_base = {score.category: score.before for score in own_noise(plan.base.baseline)}
    for group in (verdict.overall, *verdict.categories):
        before = at_the_base.get(group.category)
        if before is not None and group.score is not None and before != group.baseline:
            yield f"{group.label} scored {float(before):.2f} at {plan.base.ref}, and {float(group.score):.2f} now"


def _quarantine(plan: RunPlan) -> Section:
    days_left = {name: (case.quarantine - plan.date).days for name, case in plan.cases.items() if case.quarantine}
    items = []
    for name, days in sorted(days_left.items(), key=lambda item: item[1]):
        state = f"{count(days, 'day')} left" if days >= 0 else "expired, so it counts in full again"
        items.append(f"{name}: {plan.cases[name].quarantine_reason} ({state})")
    return Section("In quarantine", items, is_warning=True)


def _advice(opinions: Sequence[Opinion]) -> Section:
    objections = [opinion for opinion in opinions if opinion.passed is False]
    skipped = [opinion for opinion in opinions if opinion.passed is None]
    agreed = len(opinions) - len(objections) - len(skipped)
    title = f"The judge's advice, never the gate: {agreed} yes, {len(objections)} no, {len(skipped)} skipped"
    items = [f"{opinion.case}: {opinion.rubric} No: {opinion.reason}" for opinion in objections]
    items += unique(f"skipped: {opinion.reason}" for opinion in skipped)
    if agreed and not items:
        items = ["no objection"]
    return Section(title, items)
