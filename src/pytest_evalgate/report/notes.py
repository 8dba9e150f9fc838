"""What a reader should know besides the verdict."""

import datetime
import json
from collections.abc import Iterator

from pytest_evalgate.gate.baseline import Baseline, mean_score
from pytest_evalgate.gate.estimate import estimate
from pytest_evalgate.gate.evidence import Evidence, Header
from pytest_evalgate.gate.sampling import further_jobs, near_limit
from pytest_evalgate.gate.scores import settled_noise
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.text import count, some


def notes(evidence: Evidence, verdict: Verdict) -> Iterator[str]:
    yield from evidence.closing.notes if evidence.closing else ()
    yield from budget_notes(evidence.header)
    if evidence.attempts:
        yield from _calls(evidence)
        yield from _sampling(evidence, verdict)
    if verdict.new_baseline:
        yield from _floors(verdict.new_baseline)
    judged = evidence.attempts and evidence.header.kind in ("gate", "merge")
    if baseline := verdict.new_baseline or (evidence.header.baseline if judged else None):
        yield from _fitness(baseline, evidence.header.policy.max_overall_drop)


def budget_notes(header: Header) -> Iterator[str]:
    if header.budget is not None and (unknown := estimate(header, header.selected).unknown):
        yield (
            f"There is nothing to estimate {count(unknown, 'case')} from, so the budget can't be checked beforehand. "
            "Spend is still held to it. Record a baseline, or set estimated_tokens."
        )


def quarantine_fields(evidence: Evidence) -> str:
    """For a first update that critical misses refused: text to paste into those cases."""
    header = evidence.header
    if header.kind != "update" or all(name in header.lines for name in evidence.critical_misses):
        return ""
    return '"quarantine": ' + json.dumps({"reason": "WHY", "until": str(header.date + datetime.timedelta(14))})


def _calls(evidence: Evidence) -> Iterator[str]:
    calls, before = evidence.app_calls, evidence.header.baseline_models
    seen = sorted({call.model for call in calls})
    if before and not {*seen} <= {*before}:
        yield f"The model changed: the baseline saw {some(before)}; this run saw {some(seen)}."
    if guessed := sum(call.guessed for call in calls):
        yield f"{count(guessed, 'call')} reported no usage, so their tokens are guessed from the text's length."
    if others := evidence.closing and len(evidence.closing.other_calls):
        yield f"{count(others, 'call')} came from outside any attempt (the app's own threads) and can't be replayed."
    if 2 * (changed := sum(call.changed for call in calls)) > len(calls):
        yield (
            f"{changed:,} of {count(len(calls), 'request')} differ from the stored ones. That is right after a prompt "
            "edit. Otherwise the likely cause is a timestamp or a random id in the prompt."
        )


def _sampling(evidence: Evidence, verdict: Verdict) -> Iterator[str]:
    header = evidence.header
    if further_jobs(evidence)[1]:
        yield "The budget cut the sampling short, so the scores are less sure than they could be."
    if header.kind == "merge" and any(map(near_limit, [verdict.overall, *verdict.categories])):
        yield "The result is within noise of a limit, and shards take one round. A run without shards takes more."
    if header.hunt and verdict.exit_status == 0:
        rate = 1 - 0.05 ** (1 / header.repeat)
        yield (
            f"No flip in {count(header.repeat, 'attempt')} a case. "
            f"That can't rule out a miss rate of up to {rate:.0%} (at 95% confidence)."
        )


def _floors(baseline: Baseline) -> Iterator[str]:
    """An update after an edit leaves most lines as they were, so it can't tell whether a floor holds today."""
    for category in baseline.policy.category:
        score = mean_score(line.share for line in baseline.cases.values() if line.category == category)
        if score < (floor := baseline.policy.floor(category)):
            yield f"{category} is recorded at {float(score):.1f}. The gate blocks until it reaches {float(floor):g}."


def _fitness(baseline: Baseline, limit: float) -> Iterator[str]:
    if 0 < limit < (one_case := 100 / len(baseline.cases)):
        yield (
            f"The suite is too small for max_overall_drop = {limit:g}: one case is {one_case:.3g} points, "
            "so any new miss blocks. Add cases, or raise the limit."
        )
    if baseline.noisy and limit < (margin := 1.96 * settled_noise(baseline)):
        yield (
            f"The suite is too noisy for max_overall_drop = {limit:g}: chance alone moves it by up to {margin:.2f} "
            "points. Firm up the unsteady cases (`pytest-evalgate flakes`), add cases, or raise the limit."
        )
