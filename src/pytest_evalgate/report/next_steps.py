"""What to do next, with the command that does it.

Each command is whole, and works from where pytest was started, so that it can be pasted.
"""

import datetime
import json
import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from pytest_evalgate.gate.blocking_rules import Reason, accept_command, update_command
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.verdict import TOLERATED, Verdict, broken_cases, fallen_cases
from pytest_evalgate.project.settings import is_url
from pytest_evalgate.report.cases import CaseResult, with_status
from pytest_evalgate.report.notes import is_blocked_against_format_1
from pytest_evalgate.util.wording import count, shell_word

FIX_THE_APP = "Fix the app or its prompt."
MAX_CASES_IN_A_COMMAND = 40
SUGGESTED_QUARANTINE_DAYS = 14


class NextStep(NamedTuple):
    """Advice, and the text to copy."""

    advice: str
    command: str = ""


def next_steps(
    evidence: Evidence, verdict: Verdict, cases: Sequence[CaseResult], is_baseline_written: bool, was_blamed: bool
) -> list[NextStep]:
    plan = evidence.plan
    steps = _fix_the_app(plan, verdict.reasons, cases)
    if not was_blamed and _blame_could_help(evidence, verdict):
        steps.append(NextStep("To find the edit that broke them:", _blame_command(plan)))
    steps += _other_fixes(verdict.reasons)
    if verdict.name == "regressed" and verdict.failures_were_replayed:
        steps.append(_ask_afresh(plan))
    new_failures = [plan.cases[name] for name in evidence.failed_critical_cases if name not in plan.recorded]
    if plan.mode.writes_baseline and new_failures:
        advice = "To go ahead for now, paste this into each critical case that failed:"
        steps.append(NextStep(advice, _quarantine_field(plan, new_failures[0].is_a_test)))
    if is_blocked_against_format_1(plan, verdict):
        advice = "If the stricter grading is the cause, fix the checks that it shows up, and record the baseline again:"
        steps = [step for step in steps if step.command != accept_command(plan)]
        steps.append(NextStep(advice, accept_command(plan)))
    if is_baseline_written:
        steps.append(NextStep("Commit the baseline. The gate is:", f"{plan.command} --evalgate"))
    if verdict.clearly_better:
        steps += _lock_in(plan, with_status(cases, "newly failing"))
    return steps


def _ask_afresh(plan: RunPlan) -> NextStep:
    advice = "If the model was only unlucky when these were cached, clear the cache and ask it again:"
    return NextStep(advice, accept_command(plan))


def _blame_could_help(evidence: Evidence, verdict: Verdict) -> bool:
    plan = evidence.plan
    can_edit_the_app = plan.commit is not None and not is_url(plan.target)
    return (
        verdict.name == "regressed"
        and can_edit_the_app
        and bool(broken_cases(evidence) or fallen_cases(verdict.scores))
    )


def _blame_command(plan: RunPlan) -> str:
    command = f"{plan.command} --evalgate --evalgate-blame"
    if plan.base:
        command += f" --evalgate-base={shell_word(plan.base.name_in_any_checkout)}"
    return command


def _lock_in(plan: RunPlan, newly_failing: Sequence[CaseResult]) -> list[NextStep]:
    if not newly_failing:
        return [NextStep("This run is clearly better than the baseline. Lock it in:", update_command(plan))]
    advice = f"The score rose, but {count(len(newly_failing), 'case')} got worse. Look at that first:"
    return [
        NextStep(advice, _command_to_run(newly_failing, plan)),
        NextStep("To lock in the new score all the same:", update_command(plan)),
    ]


def _fix_the_app(plan: RunPlan, reasons: Sequence[Reason], cases: Sequence[CaseResult]) -> list[NextStep]:
    app_is_at_fault = any(reason.is_the_apps_fault for reason in reasons)
    failing = with_status(cases, "failed", "flaky")
    if app_is_at_fault:
        failing += [case for case in with_status(cases, *TOLERATED) if case.blocks or case.status == "newly failing"]
    if failing:
        which = "those cases" if len(failing) <= MAX_CASES_IN_A_COMMAND else f"the first {MAX_CASES_IN_A_COMMAND} cases"
        return [NextStep(f"{FIX_THE_APP} To try {which}:", _command_to_run(failing, plan))]
    if app_is_at_fault:
        return [NextStep(FIX_THE_APP)]
    return []


def _command_to_run(failing: Sequence[CaseResult], plan: RunPlan) -> str:
    """The cases take the place of the project's folder, which would select all of them."""
    options = list(plan.command_options)
    if failing[0].status == "flaky":
        options.append("--evalgate-repeat=10")
    ids = [posixpath.join(plan.command_folder, case.node_id) for case in failing[:MAX_CASES_IN_A_COMMAND]]
    return " ".join(map(shell_word, ["pytest", *options, *ids]))


def _other_fixes(reasons: Sequence[Reason]) -> list[NextStep]:
    """One step for each command, however many reasons lead to it."""
    steps = {}
    for reason in reasons:
        if reason.fix:
            steps[reason.command or reason.fix] = NextStep(reason.fix, reason.command)
    return list(steps.values())


def _quarantine_field(plan: RunPlan, for_a_test: bool) -> str:
    until = plan.date + datetime.timedelta(days=SUGGESTED_QUARANTINE_DAYS)
    quarantine = json.dumps({"reason": "WHY", "until": str(until)})
    return f"@pytest.mark.evalgate(quarantine={quarantine})" if for_a_test else f'"quarantine": {quarantine}'
