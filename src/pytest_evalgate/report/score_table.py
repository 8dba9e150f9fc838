"""The table of scores: a row for each category, and the overall row last."""

from fractions import Fraction
from typing import NamedTuple

from pytest_evalgate.gate.baseline import Baseline
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.ratchet import own_noise
from pytest_evalgate.gate.scores import GroupScore
from pytest_evalgate.gate.verdict import Verdict


class ScoreRow(NamedTuple):
    """The cells of one row. The field names are the column headers."""

    category: str
    baseline: str
    now: str
    rule: str
    verdict: str


def score_rows(evidence: Evidence, verdict: Verdict) -> list[ScoreRow]:
    plan = evidence.plan
    # After an edit, an update measures a few cases, whose scores are not their categories'.
    if not evidence.attempts or (plan.mode.writes_baseline and not plan.is_whole_suite):
        return []
    limits = _limits_from_now_on(verdict.new_baseline) if verdict.new_baseline and not plan.baseline else {}
    rows = []
    for group in (*verdict.categories, verdict.overall):
        baseline = None if plan.mode.is_share else group.baseline  # a share can't be compared with the whole
        status = verdict.group_statuses[group.category]
        rows.append(
            ScoreRow(
                group.label,
                _points(baseline),
                _score_now(plan, group),
                _rule(plan, group, limits.get(group.category, group.limit)),
                status,
            )
        )
    return rows


def problems_first(rows: list[ScoreRow]) -> list[ScoreRow]:
    """For a table that may be cut."""
    return sorted(rows, key=lambda row: row.verdict == "ok")


def score_change(evidence: Evidence, verdict: Verdict) -> str:
    """A sentence on the overall change and its margin. Empty if the scores can't be compared."""
    overall = verdict.overall
    if overall.score is None or overall.baseline is None or not evidence.scores_whole_suite:
        return ""
    text = f"Overall change: {float(overall.score - overall.baseline):+.2f} points (+/-{overall.margin:.2f} at 95%)."
    base = evidence.plan.base
    if base:
        since = overall.score - base.baseline.score
        text += f" Against {float(base.baseline.score):.2f} at {base.ref}: {float(since):+.2f}."
    return text


def _score_now(plan: RunPlan, group: GroupScore) -> str:
    """With errors or missing attempts, the limits are tested on the best case. So that is the figure to show."""
    is_held_to_limits = plan.mode.uses_baseline and not plan.mode.is_share
    if is_held_to_limits and group.score is not None and group.score != group.best_case:
        return f"<={_points(group.best_case)}"
    return _points(group.score)


def _limits_from_now_on(first: Baseline) -> dict[str | None, Fraction]:
    """The noise is known only once there is a baseline."""
    return {score.category: first.policy.limit(score.category, score.cases, score.noise) for score in own_noise(first)}


def _rule(plan: RunPlan, group: GroupScore, limit: Fraction) -> str:
    if not plan.mode.uses_baseline:
        return "100%"
    if group.category in plan.policy.critical:
        if all(plan.must_pass(name) for name in group.cases):
            return "100%"
        return "100% but quarantine"
    rule = f"drop <= {min(float(limit), 100):.3g}"
    if group.min_score:
        rule += f", min {float(group.min_score):g}"
    return rule


def _points(score: Fraction | None) -> str:
    if score is None:
        return "-"
    return f"{float(score):.1f}"
