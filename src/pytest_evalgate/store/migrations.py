"""Bring what an earlier release stored up to today's format. Each function changes parsed JSON in place."""

from typing import Any


def baseline_from_format_1(baseline: dict[str, Any]) -> None:
    """Format 1 didn't count each case's model calls, and its scores come from less strict grading."""
    baseline["has_format_1_scores"] = True
    cases = baseline.get("cases")
    if not isinstance(cases, dict):  # validation will say so
        return
    for case in cases.values():
        if isinstance(case, dict) and case.get("tokens"):
            case["answers"] = None


def plan_from_format_1(plan: dict[str, Any]) -> None:
    """The rest of format 1's evidence only lacks fields that have defaults."""
    if plan.get("baseline"):
        baseline_from_format_1(plan["baseline"])
    if plan.get("base"):
        baseline_from_format_1(plan["base"]["baseline"])
