"""`--evalgate-plan`: what a run would cost.

The estimate comes from the baseline's tokens, as the app's prompts aren't known until it runs.
"""

from collections.abc import Iterator, Sequence

from pytest_evalgate.gate.attempt import Billing
from pytest_evalgate.gate.blocking_rules import preflight_reasons
from pytest_evalgate.gate.plan import Estimate, RunPlan, estimate
from pytest_evalgate.gate.policy import most_rounds
from pytest_evalgate.llm.prices import BilledCall, total_dollars
from pytest_evalgate.report.figures import describe_dollars
from pytest_evalgate.report.notes import budget_notes
from pytest_evalgate.util.wording import first_few


def describe_plan(plan: RunPlan) -> Iterator[str]:
    expected = estimate(plan, plan.selected)
    yield f"cases:     {len(plan.selected):,}"
    yield f"attempts:  {expected.attempts:,}"
    yield f"tokens:    {_tokens(expected)}"
    yield f"cost:      {_cost(plan, expected)}"
    if plan.budget is not None:
        yield f"budget:    {plan.budget:,}"
    rounds = "the first round" if plan.fixed_rounds == 1 else f"all {plan.fixed_rounds} rounds"
    yield f"This is {rounds}, with no call replayed. {_further_rounds(plan)}".strip()
    yield from budget_notes(plan)
    for reason in preflight_reasons(plan):
        yield f"The run would stop as {reason.verdict}: {reason.message}."


def describe_coverage_plan(
    plan: RunPlan, files: Sequence[str], edits: int, attempts: int, files_are_guessed: bool
) -> Iterator[str]:
    one_round = estimate(plan, plan.selected)
    tokens = one_round.app_tokens * attempts // one_round.attempts
    expected = Estimate(attempts, tokens, judge_tokens=0, unknown_cases=one_round.unknown_cases)
    yield f"files:     {first_few(files)}"
    yield f"edits:     {edits:,}"
    yield f"attempts:  about {attempts:,}"
    yield f"tokens:    {_tokens(expected)}"
    yield f"cost:      {_cost(plan, expected)}"
    if plan.budget is not None:
        yield f"budget:    {plan.budget:,}"
    yield "This is for a well-covered prompt, with no call replayed. Gaps and flaky cases take more attempts."
    if files_are_guessed:
        yield "The files are a guess: a run takes those that the app opens. To be exact, give --evalgate-coverage=FILE."


def _tokens(expected: Estimate) -> str:
    if expected.unknown_cases:
        return "unknown: the baseline has no model calls, and estimated_tokens is not set"
    if expected.judge_tokens:
        return f"{expected.tokens:,} ({expected.judge_tokens:,} for the judge)"
    return f"{expected.tokens:,}"


def _cost(plan: RunPlan, expected: Estimate) -> str:
    """The cost of the baseline's calls, scaled to the expected tokens."""
    recorded_calls = []
    for model, use in plan.baseline_models.items():
        recorded_calls += [BilledCall(model, use.mean, Billing(use.api, use.host))] * use.calls
    recorded_tokens = sum(call.tokens.total for call in recorded_calls)
    if not recorded_tokens:
        return "unpriced: the baseline names no model"
    dollars, unpriced = total_dollars(recorded_calls)
    scaled = describe_dollars(dollars * expected.tokens / recorded_tokens, unpriced)
    return f"{scaled}, at the prices of the baseline's models"


def _further_rounds(plan: RunPlan) -> str:
    if plan.mode.writes_baseline:
        return f"An update tries each non-critical case {plan.samples} times."
    if plan.mode.samples_further:
        return f"Near a limit, a run takes up to {most_rounds(plan.baseline_samples)} rounds."
    return ""
