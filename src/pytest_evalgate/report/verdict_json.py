"""`verdict.json`, for programs.

Its keys are public and documented, and have a format number of their own.
"""

from dataclasses import asdict
from fractions import Fraction
from functools import cache
from typing import Any

from pytest_evalgate.gate.baseline import Cost
from pytest_evalgate.gate.blocking_rules import Reason
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.policy import JUDGED
from pytest_evalgate.gate.scores import GroupScore
from pytest_evalgate.gate.statistics import Tally
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.next_steps import FIX_THE_APP
from pytest_evalgate.store.findings import Blame

FORMAT = 1


def verdict_json(report: Report) -> dict[str, Any]:
    plan = report.evidence.plan
    verdict = report.verdict
    blame = report.blame or Blame()
    judged = next((group for group in verdict.scores if group.group == JUDGED), report.comparison.judged)
    return {
        "format": FORMAT,
        "verdict": verdict.name,
        "merge": verdict.merge,
        "run": plan.kind,
        "exit_status": verdict.exit_status,
        "date": str(plan.date),
        "commit": plan.commit,
        "target": plan.target,
        "reasons": [_reason(reason) for reason in verdict.reasons],
        "blame": _blamed_edits(blame),
        "unexplained": {answer: list(cases) for answer, cases in blame.unexplained.items()},
        "overall": _scores(verdict.overall, plan),
        "categories": {group.label: _scores(group, plan) for group in verdict.categories},
        "scores": {group.group.name: _scores(group, plan) for group in verdict.scores},
        "cases": {case.name: _case(case.tally, case.status) for case in report.cases},
        "usage": _usage(report),
        "judged": {"score": _number(judged.score), "baseline": _number(judged.baseline)},
        "per_attempt": _per_attempt(report.comparison.before, report.comparison.now),
        "quarantine": list(report.sections.quarantine.items),
        "yardstick": list(report.sections.changes.items),
        "advice": {opinion.case: {"passed": opinion.passed, "reason": opinion.reason} for opinion in report.opinions},
        "notes": [*report.sections.notes.items, *blame.notes],
    }


def _reason(reason: Reason) -> dict[str, Any]:
    steps = [FIX_THE_APP if reason.is_the_apps_fault else "", reason.fix, reason.command]
    return {"rule": reason.rule, "message": reason.message, "next": " ".join(filter(None, steps))}


def _blamed_edits(blame: Blame) -> list[dict[str, Any]]:
    return [asdict(edit) | {"cases": list(cause.cases)} for cause in blame.causes for edit in cause.edits]


def _scores(group: GroupScore, plan: RunPlan) -> dict[str, Any]:
    return {
        "cases": len(group.cases),
        "score": _number(group.score),
        "baseline": _number(group.baseline),
        "margin": group.margin,
        "limit": float(group.limit) if plan.mode.uses_baseline else None,
    }


def _number(points: Fraction | None) -> float | None:
    return None if points is None else float(points)


@cache  # most cases are alike
def _case(tally: Tally, status: str) -> dict[str, Any]:
    return {"attempts": tally.attempts, "passes": tally.passes, "errors": tally.errors, "status": status}


def _per_attempt(before: Cost, now: Cost) -> dict[str, Any]:
    return {
        "tokens": {"baseline": before.tokens or None, "now": now.tokens or None},
        "dollars": {"baseline": before.dollars, "now": now.dollars},
        "seconds": {"baseline": before.seconds, "now": now.seconds},
    }


def _usage(report: Report) -> dict[str, Any]:
    usage = report.usage
    return {
        "live_calls": usage.live_calls,
        "replayed_calls": usage.replayed_calls,
        "tokens": usage.tokens,
        "dollars": usage.dollars,
        "cached_tokens": usage.cached_tokens,
        "saved_dollars": usage.saved_dollars,
        "unpriced": usage.unpriced,
        "median_latency": usage.median_latency,
        "models": sorted({call.model for call in report.evidence.served_calls}),
    }
