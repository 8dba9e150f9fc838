"""Why a run is blocked, and what to do next."""

from typing import Literal, NamedTuple

from pytest_evalgate.gate.plan import RunPlan

FIX_THE_APP = "Fix the app or its prompt."

# In order of precedence.
BlockingVerdict = Literal[
    "baseline-missing", "suite-changed", "policy-loosened", "over-budget", "regressed", "flaky", "incomplete"
]


class Reason(NamedTuple):
    """One broken rule."""

    verdict: BlockingVerdict
    rule: str
    message: str
    fix: str
    command: str = ""  # to run, for the fix
    category: str | None = None


def update_command(plan: RunPlan) -> str:
    return f"{plan.command} --evalgate-update"


def accept_command(plan: RunPlan) -> str:
    return f'{update_command(plan)} --evalgate-accept="REASON"'
