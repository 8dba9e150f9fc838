"""Bring what an earlier release stored up to today's format.

Each function changes parsed JSON in place, before it is validated. So the rest of the code knows only today's format.
"""

import shlex
from typing import Any


def baseline_from_format_1(baseline: dict[str, Any]) -> None:
    """Format 1 didn't count each case's model calls, and its scores come from less strict grading."""
    baseline["has_format_1_scores"] = True
    _policy_from_format_1(baseline.get("policy"))
    cases = baseline.get("cases")
    if not isinstance(cases, dict):  # validation will say so
        return
    for case in cases.values():
        if isinstance(case, dict) and case.get("tokens"):
            case["answers"] = None


def _policy_from_format_1(policy: Any) -> None:
    """Format 1 didn't say whether a limit was written, so its default figures count as unwritten."""
    if not isinstance(policy, dict):
        return
    for setting, default in (("max_overall_drop", 1), ("max_category_drop", 10)):
        if policy.get(setting) == default:
            policy[setting] = None


def plan_from_format_1(plan: dict[str, Any]) -> None:
    """The rest of format 1's evidence only lacks fields that have defaults."""
    plan["earlier"] = [{"verdict": verdict} for verdict in plan.get("earlier", [])]
    _policy_from_format_1(plan["policy"])
    if plan.get("baseline"):
        baseline_from_format_1(plan["baseline"])
    if plan.get("base"):
        baseline_from_format_1(plan["base"]["baseline"])
        _policy_from_format_1(plan["base"]["policy"])


def split_command(plan: dict[str, Any]) -> None:
    """Earlier evidence kept the start of its suggested commands as one text."""
    if "command" not in plan:
        return
    _, *words = shlex.split(plan.pop("command"))
    plan["command_options"] = [word for word in words if word.startswith("--")]
    plan["command_folder"] = "".join(word for word in words if not word.startswith("--"))
