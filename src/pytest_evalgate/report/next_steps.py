"""What to do next, with the command that does it."""

import datetime
import json
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.rules.reason import FIX_THE_APP, Reason, accept_command, update_command
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.report.cases import CaseResult, with_status
from pytest_evalgate.report.notes import is_blocked_against_format_1
from pytest_evalgate.suite.names import marker_name
from pytest_evalgate.wording import unique

MAX_MARKERS = 3  # in a suggested command
SUGGESTED_QUARANTINE_DAYS = 14


class NextStep(NamedTuple):
    """Advice, and the text to copy."""

    advice: str
    command: str = ""


def next_steps(
    evidence: Evidence, verdict: Verdict, cases: Sequence[CaseResult], is_baseline_written: bool
) -> list[NextStep]:
    plan = evidence.plan
    steps = _fix_the_app(plan, verdict.reasons, cases) + _other_fixes(verdict.reasons)
    if plan.mode.writes_baseline and any(name not in plan.recorded for name in evidence.failed_critical_cases):
        advice = "To go ahead for now, paste this into each critical case that failed:"
        steps.append(NextStep(advice, _quarantine_field(plan)))
    if is_blocked_against_format_1(plan, verdict):
        advice = "If the stricter grading is the cause, fix the checks that it shows up, and record the baseline again:"
        steps = [step for step in steps if step.command != accept_command(plan)]
        steps.append(NextStep(advice, accept_command(plan)))
    if is_baseline_written:
        steps.append(NextStep("Commit the baseline. The gate is:", f"{plan.command} --evalgate"))
    if verdict.clearly_better:
        steps.append(NextStep("This run is clearly better than the baseline. Lock it in:", update_command(plan)))
    return steps


def _fix_the_app(plan: RunPlan, reasons: Sequence[Reason], cases: Sequence[CaseResult]) -> list[NextStep]:
    app_is_at_fault = any(reason.fix.startswith(FIX_THE_APP) for reason in reasons)
    failing = with_status(cases, "failed", "flaky")
    if app_is_at_fault and not failing:
        failing = with_status(cases, "newly failing")
    if failing:
        return [NextStep(f"{FIX_THE_APP} To try those cases:", _command_to_run(failing, plan))]
    if app_is_at_fault:
        return [NextStep(FIX_THE_APP)]
    return []


def _command_to_run(failing: Sequence[CaseResult], plan: RunPlan) -> str:
    markers = unique(marker_name(case.info.category) for case in failing)
    expression = " or ".join(markers[:MAX_MARKERS])
    command = f"{plan.command} -m {shlex.quote(expression)}"
    if failing[0].status == "flaky":
        command += " --evalgate-repeat=10"
    return command


def _other_fixes(reasons: Sequence[Reason]) -> list[NextStep]:
    """One step for each command, however many reasons lead to it."""
    steps = {}
    for reason in reasons:
        advice = reason.fix.removeprefix(FIX_THE_APP).strip()
        if advice:
            steps[reason.command or advice] = NextStep(advice, reason.command)
    return list(steps.values())


def _quarantine_field(plan: RunPlan) -> str:
    until = plan.date + datetime.timedelta(days=SUGGESTED_QUARANTINE_DAYS)
    return '"quarantine": ' + json.dumps({"reason": "WHY", "until": str(until)})
