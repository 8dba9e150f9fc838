"""The verdict put into words once, for each format to lay out.

Nothing here decides anything. The terminal, the summary, the page and `verdict.json` all read the same `Report`, so
they can't disagree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.judged import Opinion, RulingsUpdate
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.verdict import BLOCKING, Verdict
from pytest_evalgate.report.blame import Explanation, describe_effort, explanations
from pytest_evalgate.report.cases import CaseResult, case_results, with_status
from pytest_evalgate.report.figures import (
    Comparison,
    ScoreRow,
    Usage,
    compare_with_baseline,
    describe_usage,
    measure_usage,
    score_change,
    score_rows,
)
from pytest_evalgate.report.next_steps import NextStep, next_steps
from pytest_evalgate.report.sections import Sections, build_sections, describe_baseline
from pytest_evalgate.store.findings import Blame
from pytest_evalgate.store.history import History, PastRun
from pytest_evalgate.util.wording import count


@dataclass(frozen=True)
class Report:
    """Everything that any report shows."""

    evidence: Evidence
    verdict: Verdict
    opinions: Sequence[Opinion]
    blame: Blame | None  # None if it wasn't asked for
    explanations: Sequence[Explanation]
    headline: str
    next_steps: Sequence[NextStep]
    score_rows: list[ScoreRow]  # the categories, and then the whole suite
    named_score_rows: list[ScoreRow]
    score_change: str
    baseline_text: str
    comparison: Comparison
    usage: Usage
    usage_text: str
    cases: Sequence[CaseResult]
    failing_cases: Sequence[CaseResult]  # those that block, and those that newly fail
    sections: Sections
    past_runs: Sequence[PastRun]

    @property
    def is_blocked(self) -> bool:
        return self.verdict.exit_status != 0


def build_report(
    evidence: Evidence,
    verdict: Verdict,
    opinions: Sequence[Opinion] = (),
    history: History | None = None,
    rulings: RulingsUpdate | None = None,
    blame: Blame | None = None,
    is_baseline_written: bool = False,
) -> Report:
    opinions = sorted(opinions, key=lambda opinion: opinion.case)
    never_passed = [name for name, tally in evidence.tallies.items() if tally.attempts and not tally.passes]
    passing_replies = {name: blame.passing_replies.get(name, "") for name in never_passed} if blame else {}
    if history:
        passing_replies |= history.last_passing_replies(evidence.plan, never_passed)
    cases = case_results(evidence, verdict, passing_replies)
    usage = measure_usage(evidence)
    comparison = compare_with_baseline(evidence, opinions)
    if comparison.warning:  # a run whose judged rate fell isn't called better
        verdict = replace(verdict, clearly_better=False)

    return Report(
        evidence=evidence,
        verdict=verdict,
        opinions=opinions,
        blame=blame,
        explanations=explanations(blame),
        headline=_headline(evidence.plan, verdict, is_baseline_written),
        next_steps=next_steps(evidence, verdict, cases, is_baseline_written, was_blamed=blame is not None),
        score_rows=score_rows(evidence, verdict, [*verdict.categories, verdict.overall]),
        named_score_rows=score_rows(evidence, verdict, verdict.scores),
        score_change=score_change(evidence, verdict),
        baseline_text=describe_baseline(evidence.plan, verdict),
        comparison=comparison,
        usage=usage,
        usage_text=f"{describe_usage(evidence, usage)} {describe_effort(blame)}".strip(),
        cases=cases,
        failing_cases=_failing_cases(evidence.plan, cases),
        sections=build_sections(evidence, verdict, opinions, rulings),
        past_runs=history.past_runs() if history else [],
    )


def _failing_cases(plan: RunPlan, cases: Sequence[CaseResult]) -> list[CaseResult]:
    """An update also shows the failures that it is about to record for the first time."""
    failing = with_status(cases, *BLOCKING, "newly failing")
    for case in with_status(cases, "tolerated", "passed"):
        is_being_recorded = plan.mode.writes_baseline and case.tally.failures and case.name not in plan.recorded
        if case.blocks or case.slipped or is_being_recorded:
            failing.append(case)
    return failing


def _headline(plan: RunPlan, verdict: Verdict, is_baseline_written: bool) -> str:
    if not plan.mode.uses_baseline:
        failed = sum(status in ("failed", "flaky") for status in verdict.case_statuses.values())
        result = f"{count(failed, 'case')} failed, and " if failed else ""
        return f"partial: {result}a {'flake hunt' if plan.hunt else 'focused run'} is no merge verdict"
    if plan.mode.writes_baseline:
        if verdict.reasons:
            return f"{verdict.name}: the update is refused"
        return "baseline written" if is_baseline_written else "baseline left as it was"
    if verdict.reasons:
        return f"{verdict.name}: the merge is blocked"
    if plan.shard:
        index, total = plan.shard
        return f"partial: shard {index}/{total} alone is no merge verdict"
    return "pass: the merge may go ahead"
