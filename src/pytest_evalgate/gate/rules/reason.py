"""Why a run is blocked, and what to do next."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.waivers import unnamed_failures_since_base
from pytest_evalgate.wording import shell_word, unique

FIX_THE_APP = "Fix the app or its prompt."
MAX_IDS_IN_A_COMMAND = 8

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


def accept_command(plan: RunPlan, failing: Sequence[str] = ()) -> str:
    """With the base, so that the reason also waives what is weaker than there. The reason names failing cases."""
    naming = unique([*failing, *(name for name in unnamed_failures_since_base(plan) if name in plan.cases)])
    if len(naming) > MAX_IDS_IN_A_COMMAND:
        naming = unique(f"category:{plan.cases[name].category}" for name in naming)
    reason = '"REASON"'
    if naming:
        reason = shell_word(f"REASON; {', '.join(naming)}")
    command = f"{update_command(plan)} --evalgate-accept={reason}"
    if plan.base:
        command += f" --evalgate-base={shell_word(plan.base.name_in_any_checkout)}"
    return command
