"""`--evalgate-plan`: what a run would cost."""

from collections.abc import Iterator

from pytest_evalgate.calls.prices import cost
from pytest_evalgate.gate.estimate import estimate
from pytest_evalgate.gate.evidence import Header
from pytest_evalgate.gate.rules import before_any_call
from pytest_evalgate.gate.sampling import MOST_PASSES, ROUNDS
from pytest_evalgate.report.notes import budget_notes


def plan(header: Header) -> Iterator[str]:
    expected = estimate(header, header.selected)
    yield f"cases:     {len(header.selected):,}"
    yield f"attempts:  {expected.attempts:,}"
    if expected.unknown:
        yield "tokens:    unknown: no baseline has seen model calls, and estimated_tokens is not set"
    else:
        yield f"tokens:    {expected.tokens:,}" + (f" ({expected.judge:,} for the judge)" if expected.judge else "")
    mix = [(model, use.mean) for model, use in header.baseline_models.items() for _ in range(use.calls)]
    if measured := sum(tokens.total for _, tokens in mix):
        yield f"cost:      {cost(mix, expected.tokens / measured)}, at the prices of the baseline's models"
    else:
        yield "cost:      unpriced: the baseline names no model"
    if header.budget is not None:
        yield f"budget:    {header.budget:,}"
    further = {
        "gate": f"Near a limit, a noisy suite takes up to {ROUNDS}.",
        "update": f"An update takes up to {MOST_PASSES} times as many for cases that aren't critical.",
    }
    yield f"This is the first round, with no call replayed. {further.get(header.kind, '')}".strip()
    yield from budget_notes(header)
    for reason in before_any_call(header):
        yield f"The run would stop as {reason.verdict}: {reason.message}."
