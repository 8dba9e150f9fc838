"""The rules that need no attempt. If one is broken, the app is never called."""

from collections.abc import Iterator

from pytest_evalgate.gate.baseline import Baseline
from pytest_evalgate.gate.changes import case_changes, policy_changes
from pytest_evalgate.gate.estimate import estimate
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.rules.reason import Reason, accept_command, update_command
from pytest_evalgate.gate.waivers import unexcused_since_base, unnamed_failures_since_base
from pytest_evalgate.wording import first_few


def preflight_reasons(plan: RunPlan) -> list[Reason]:
    reasons: list[Reason] = []
    if plan.mode.uses_baseline:
        reasons += _against_baseline(plan)
    if plan.mode.judges_commit:
        reasons += _against_base_ref(plan)
    reasons += _against_budget(plan)
    return reasons


def needs_attempts(plan: RunPlan) -> bool:
    """Whether there is anything to learn from calling the app."""
    return plan.mode.calls_the_app and bool(plan.selected or plan.only_for_the_judge) and not preflight_reasons(plan)


def _against_baseline(plan: RunPlan) -> Iterator[Reason]:
    if plan.accept:
        return
    if plan.baseline:
        yield from _changed_since(plan.baseline, plan)
    elif plan.baseline_fault:
        fix = "Check out main's copy of that file (or delete it, to start again), then:"
        yield Reason("baseline-missing", "baseline", plan.baseline_fault, fix, update_command(plan))
    elif not plan.mode.writes_baseline:
        message = "there is no baseline to compare with"
        yield Reason("baseline-missing", "baseline", message, "Record one, and commit it:", update_command(plan))


def _changed_since(baseline: Baseline, plan: RunPlan) -> Iterator[Reason]:
    edits = case_changes(baseline.cases, plan.cases)
    loosened = [change for change in policy_changes(baseline.policy, plan.policy, plan.cases) if change.lowers_bar]
    command = update_command(plan)
    if loosened or any(edit.lowers_bar for edit in edits):
        command = accept_command(plan)

    for edit in edits:
        if edit.lowers_bar or not plan.mode.writes_baseline:
            yield Reason("suite-changed", "suite", edit.describe(), "If you meant that, record it:", command)
    for change in loosened:
        fix = "Undo that in the settings or on the command line. If you meant it, record the new settings:"
        yield Reason("policy-loosened", "policy", change.describe(), fix, command)


def _against_base_ref(plan: RunPlan) -> Iterator[Reason]:
    if plan.base_fault:
        fix = "Fetch it with `fetch-depth: 0` in actions/checkout, or name it with --evalgate-base=REF."
        yield Reason("incomplete", "base", plan.base_fault, fix)
    if plan.base is None:
        return
    fix = f"Bring this branch and its baseline up to date with {plan.base.ref}, or give a reason:"
    for change in unexcused_since_base(plan, plan.baseline):
        message = f"weaker than at {plan.base.ref}, with no reason for it: {change.describe()}"
        yield Reason("policy-loosened", "base", message, fix, accept_command(plan))
    unnamed = unnamed_failures_since_base(plan)
    if unnamed:
        message = f"passed at {plan.base.ref} and recorded as failing after an edit, with no reason that names it: "
        yield Reason("policy-loosened", "base", message + first_few(unnamed), fix, accept_command(plan))


def _against_budget(plan: RunPlan) -> Iterator[Reason]:
    if plan.budget is None:
        return
    # The budget is for all the shards together.
    needed = estimate(plan, plan.cases if plan.mode.is_share else plan.selected).tokens
    if needed > plan.budget:
        message = f"the run is estimated at {needed:,} tokens, over the budget of {plan.budget:,}"
        yield Reason("over-budget", "budget", message, "Raise token_budget, or run fewer attempts.")
