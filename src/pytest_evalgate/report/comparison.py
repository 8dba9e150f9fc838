"""The judged rate and the cost of an attempt, in the baseline and now."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytest_evalgate.gate.cost import NOTICEABLE_SECONDS, Figures, per_attempt, recorded_costs, run_costs
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.judged import JudgedRate, judged_rate
from pytest_evalgate.opinion import Opinion


class ComparisonRow(NamedTuple):
    """The cells of one row. The field names are the column headers."""

    measure: str
    baseline: str
    now: str
    change: str


class Comparison(NamedTuple):
    """What the score doesn't show."""

    judged: JudgedRate
    before: Figures
    now: Figures

    @property
    def warning(self) -> str:
        """Empty unless the judged rate fell."""
        rate = self.judged
        if rate.drop <= 0:
            return ""
        figures = f"from {float(rate.baseline or 0):.1f}% to {float(rate.score or 0):.1f}%"
        return f"The judged rate fell {figures} ({rate.worse:,} worse, {rate.better:,} better). That is advice only."

    def rows(self) -> list[ComparisonRow]:
        rows = []
        rate = self.judged
        if rate.score is not None or rate.baseline is not None:
            before, now = ("-" if side is None else f"{float(side):.1f}%" for side in (rate.baseline, rate.score))
            change = f"{float(-rate.drop):+.1f} points" if rate.compared else ""
            rows.append(ComparisonRow("judged rate", before, now, change))
        if self.before.tokens or self.now.tokens:
            rows.append(_row("tokens per attempt", self.before.tokens, self.now.tokens, "{:,.0f}".format))
            rows.append(_row("dollars per attempt", self.before.dollars, self.now.dollars, _dollars))
        if rows or max(self.before.seconds or 0, self.now.seconds or 0) >= NOTICEABLE_SECONDS:
            rows.append(_row("seconds per attempt", self.before.seconds, self.now.seconds, "{:.2f}".format))
        return rows


def compare_with_baseline(evidence: Evidence, opinions: Sequence[Opinion]) -> Comparison:
    plan = evidence.plan
    now = run_costs(evidence)
    before = Figures()
    compared = [name for name in now if name in plan.recorded]
    if plan.baseline and compared:
        recorded = recorded_costs(plan.baseline, evidence.summary_so_far.prices)
        before = per_attempt([recorded[name] for name in compared])
    return Comparison(judged_rate(opinions), before, per_attempt([now[name] for name in compared or now]))


def _row(measure: str, before: float | None, now: float | None, write: Callable[[float], str]) -> ComparisonRow:
    cells = ["-" if value is None else write(value) for value in (before, now)]
    change = ""
    if before and now is not None and cells[0] != cells[1]:
        change = f"{now / before - 1:+,.0%}"
    return ComparisonRow(measure, cells[0], cells[1], change)


def _dollars(amount: float) -> str:
    return f"${amount:.4f}" if amount >= 0.01 else f"${amount:.6f}"
