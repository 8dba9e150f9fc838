"""`verdict.json`."""

from fractions import Fraction
from typing import Any

from pytest_evalgate.gate.scores import Standing
from pytest_evalgate.report.model import Report

FORMAT = 1


def verdict_data(report: Report) -> dict[str, Any]:
    header, verdict, usage = report.evidence.header, report.verdict, report.usage
    return {
        "format": FORMAT,
        "verdict": verdict.name,
        "merge": verdict.merge,
        "run": header.kind,
        "exit_status": verdict.exit_status,
        "date": str(header.date),
        "commit": header.commit,
        "target": header.target,
        "reasons": [
            {"rule": reason.rule, "message": reason.message, "next": f"{reason.fix} {reason.command}".strip()}
            for reason in verdict.reasons
        ],
        "overall": _scores(verdict.overall),
        "categories": {scope.category: _scores(scope) for scope in verdict.categories},
        "cases": {
            f.name: {
                "attempts": f.tally.attempts,
                "passes": f.tally.passes,
                "errors": f.tally.errors,
                "status": f.status,
            }
            for f in report.findings
        },
        "usage": {
            "live_calls": usage.live_calls,
            "replayed_calls": usage.replayed_calls,
            "tokens": usage.tokens,
            "dollars": None if usage.cost.unpriced else usage.cost.dollars,
            "unpriced": list(usage.cost.unpriced),
            "median_latency": usage.latency,
            "models": sorted({call.model for call in report.evidence.app_calls}),
        },
        "quarantine": list(report.quarantined),
        "yardstick": list(report.yardstick),
        "advice": {opinion.case: {"passed": opinion.passed, "reason": opinion.reason} for opinion in report.opinions},
        "notes": list(report.notes),
    }


def _scores(scope: Standing) -> dict[str, Any]:
    def number(points: Fraction | None) -> float | None:
        return None if points is None else float(points)

    return {
        "cases": len(scope.cases),
        "score": number(scope.score),
        "baseline": number(scope.baseline),
        "margin": scope.margin,
    }
