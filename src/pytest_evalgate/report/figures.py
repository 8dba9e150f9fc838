"""The figures that every report shows: the table of scores, the comparison with the baseline, and the usage.

They are turned into text here, once, so that they are rounded the same way everywhere.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from statistics import median
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Billing, Call, Tokens, total_tokens
from pytest_evalgate.gate.baseline import Cost
from pytest_evalgate.gate.cost import NOTICEABLE_SECONDS, per_attempt, recorded_costs
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.judged import JudgedRate, Opinion, judged_rate
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.run_cost import run_costs
from pytest_evalgate.gate.scores import GroupScore
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.llm.prices import BilledCall, total_dollars
from pytest_evalgate.util.wording import count


class ScoreRow(NamedTuple):
    """The cells of one row. The field names are the column headers."""

    category: str
    baseline: str
    now: str
    rule: str
    verdict: str


def score_rows(evidence: Evidence, verdict: Verdict, groups: Sequence[GroupScore]) -> list[ScoreRow]:
    plan = evidence.plan
    # After an edit, an update measures a few cases, whose scores are not their categories'.
    if not evidence.attempts or (plan.mode.writes_baseline and not plan.is_whole_suite):
        return []
    rows = []
    for group in groups:
        if not group.cases:  # no case has a check
            continue
        baseline = None if plan.mode.is_share else group.baseline  # a share can't be compared with the whole
        status = verdict.group_statuses[group.group]
        rows.append(
            ScoreRow(
                group.label,
                _points(baseline),
                _score_now(plan, group),
                _rule(plan, group),
                status,
            )
        )
    return rows


def problems_first(rows: list[ScoreRow]) -> list[ScoreRow]:
    """Put the rows that aren't ok first, so that they survive when the table is cut."""
    return sorted(rows, key=lambda row: row.verdict == "ok")


def score_change(evidence: Evidence, verdict: Verdict) -> str:
    """A sentence on the overall change and its margin. Empty if the scores can't be compared."""
    overall = verdict.overall
    if overall.score is None or overall.baseline is None or not evidence.scores_whole_suite:
        return ""
    change = float(overall.score - overall.baseline)
    return f"Overall change against the baseline: {change:+.2f} points (+/-{overall.margin:.2f} at 95%)."


def _score_now(plan: RunPlan, group: GroupScore) -> str:
    """With errors or missing attempts, the limits are tested on the best case. So that is the figure to show."""
    is_held_to_limits = plan.mode.uses_baseline and not plan.mode.is_share
    if is_held_to_limits and group.score is not None and group.score != group.best_case:
        return f"<={_points(group.best_case)}"
    return _points(group.score)


def _rule(plan: RunPlan, group: GroupScore) -> str:
    if not plan.mode.uses_baseline:
        return "-" if group.group.kind == "score" else "100%"
    if group.group.kind == "category" and group.label in plan.policy.critical:
        if all(plan.must_pass(name) for name in group.cases):
            return "100%"
        return "100% but quarantine"
    limit = group.limit if group.drop > group.stated_limit else group.stated_limit  # widened only where that counts
    rule = f"drop <= {min(float(limit), 100):.3g}"
    if group.min_score:
        rule += f", min {float(group.min_score):g}"
    return rule


def _points(score: Fraction | None) -> str:
    if score is None:
        return "-"
    return f"{float(score):.1f}"


class ComparisonRow(NamedTuple):
    """The cells of one row. The field names are the column headers."""

    measure: str
    baseline: str
    now: str
    change: str


class Comparison(NamedTuple):
    """What the score doesn't show."""

    judged: JudgedRate
    before: Cost
    now: Cost

    @property
    def warning(self) -> str:
        """Empty unless the judged rate fell."""
        rate = self.judged
        if rate.drop <= 0:
            return ""
        figures = f"from {float(rate.baseline or 0):.1f}% to {float(rate.score or 0):.1f}%"
        cases = f"{rate.worse:,} worse, {rate.better:,} better"
        return (
            f"The judged rate fell {figures} ({cases}). That is advice only. To block such a fall, set max_judged_drop."
        )

    def rows(self) -> list[ComparisonRow]:
        rows = []
        rate = self.judged
        if rate.score is not None or rate.baseline is not None:
            before, now = ("-" if side is None else f"{float(side):.1f}%" for side in (rate.baseline, rate.score))
            change = f"{float(-rate.drop):+.1f} points" if rate.compared else ""
            rows.append(ComparisonRow("judged rate", before, now, change))
        if self.before.tokens or self.now.tokens:
            rows.append(
                _row("tokens per attempt", self.before.tokens or None, self.now.tokens or None, "{:,.0f}".format)
            )
            rows.append(_row("dollars per attempt", self.before.dollars, self.now.dollars, _dollars))
        if rows or max(self.before.seconds or 0, self.now.seconds or 0) >= NOTICEABLE_SECONDS:
            rows.append(_row("seconds per attempt", self.before.seconds, self.now.seconds, "{:.2f}".format))
        return rows


def compare_with_baseline(evidence: Evidence, opinions: Sequence[Opinion]) -> Comparison:
    plan = evidence.plan
    now = run_costs(evidence)
    before = Cost()
    compared = [name for name in now if name in plan.recorded]
    if plan.baseline and compared:
        recorded = recorded_costs(plan.baseline, evidence.summary_so_far.prices)
        before = per_attempt([recorded[name] for name in compared])
    return Comparison(
        judged_rate([] if plan.policy.judge else opinions), before, per_attempt([now[name] for name in compared or now])
    )


def _row(measure: str, before: float | None, now: float | None, write: Callable[[float], str]) -> ComparisonRow:
    cells = ["-" if value is None else write(value) for value in (before, now)]
    change = ""
    if before and now is not None and cells[0] != cells[1]:
        change = f"{now / before - 1:+,.0%}"
    return ComparisonRow(measure, cells[0], cells[1], change)


def _dollars(amount: float) -> str:
    return f"${amount:.4f}" if amount >= 0.01 else f"${amount:.6f}"


class Usage(NamedTuple):
    """The app's calls and the judge's. Tokens, cost and latency are of the live ones."""

    live_calls: int
    replayed_calls: int
    tokens: int
    priced_dollars: float
    unpriced: list[str]  # the models that the dollars leave out
    median_latency: float | None  # seconds
    cached_tokens: int  # read from the provider's prompt cache
    saved_dollars: float  # by that cache, less what its writes cost

    @property
    def dollars(self) -> float | None:
        """None where it isn't known. A run with no intercepted call may well have spent money."""
        if self.unpriced or not (self.live_calls or self.replayed_calls):
            return None
        return self.priced_dollars


def measure_usage(evidence: Evidence) -> Usage:
    calls = [call for call in evidence.all_calls if call.was_served]
    live = [call for call in calls if not call.replayed]
    dollars, unpriced = total_dollars(BilledCall(call.model, call.tokens, call.billing) for call in live)
    return Usage(
        live_calls=len(live),
        replayed_calls=len(calls) - len(live),
        tokens=total_tokens(live),
        priced_dollars=dollars,
        unpriced=unpriced,
        cached_tokens=sum(call.tokens.cache_read for call in live),
        saved_dollars=_saved_by_prompt_caching(live),
        median_latency=median(call.seconds for call in live) if live else None,
    )


def _saved_by_prompt_caching(calls: Sequence[Call]) -> float:
    """Both sides are priced from our own counts, so that nothing else differs between them."""
    cached = []
    uncached = []
    for call in calls:
        if call.tokens.cache_read or call.tokens.cache_write:
            billing = Billing(call.billing.api, call.billing.host) if call.billing else None
            cached.append(BilledCall(call.model, call.tokens, billing))
            uncached.append(BilledCall(call.model, Tokens(call.tokens.all_input, output=call.tokens.output), billing))
    without_caching, _ = total_dollars(uncached)
    with_caching, _ = total_dollars(cached)
    return without_caching - with_caching


def describe_dollars(dollars: float, unpriced: Sequence[str] = ()) -> str:
    decimals = 2 if dollars >= 0.1 else 4
    amount = "under $0.0001" if 0 < dollars < 0.00005 else f"about ${dollars:,.{decimals}f}"
    if not unpriced:
        return amount
    models = f"{', '.join(unpriced)} unpriced"
    return f"{amount} plus {models}" if dollars else models


def _describe_saving(usage: Usage) -> str:
    if usage.saved_dollars > 0:
        share = usage.saved_dollars / (usage.saved_dollars + usage.priced_dollars)
        return f" Prompt caching saved {describe_dollars(usage.saved_dollars)} ({share:.0%})."
    if usage.cached_tokens:
        return f" {usage.cached_tokens:,} of the tokens came from the provider's prompt cache."
    return ""


def describe_usage(evidence: Evidence, usage: Usage) -> str:
    attempts = count(len(evidence.attempts), "attempt")
    if not usage.live_calls and not usage.replayed_calls:
        if not evidence.attempts or evidence.cases_with_errors:
            return f"{attempts}."
        return f"{attempts}. No model call was intercepted, so budget and replay did not apply."
    calls = f"{count(usage.live_calls, 'live call')}, {usage.replayed_calls:,} replayed"
    tokens = count(usage.tokens, "token")
    if not usage.live_calls:
        return f"{attempts}, {calls}, {tokens}."
    latency = f"median latency {usage.median_latency:.2f} s"
    dollars = describe_dollars(usage.priced_dollars, usage.unpriced)
    return f"{attempts}, {calls}, {tokens} ({dollars}), {latency}.{_describe_saving(usage)}"
