"""`report.html`: a fixed page that draws its data with text nodes only, so no reply can become markup."""

from pathlib import Path
from typing import Any, get_args

from pydantic_core import to_json

from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.status import CaseStatus
from pytest_evalgate.report.escape import clip
from pytest_evalgate.report.model import Report

MAX_REPLY_TEXT = 4_000_000  # characters in all, so that a browser still opens the page
MIN_REPLY_LENGTH = 200
FULL_DETAIL_LENGTH = 4_000  # with this much room for each attempt, passes show their traces too


def render(report: Report) -> str:
    plan = report.evidence.plan
    about = [str(plan.date), (plan.commit or "")[:10], plan.target]
    data = {
        "headline": report.headline,
        "blocked": report.is_blocked,
        "about": " \xb7 ".join(part for part in about if part),
        "reasons": [reason.message for reason in report.verdict.reasons],
        "steps": report.next_steps,
        "rows": report.score_rows,
        "summary": f"{report.score_change} {report.usage_text}".strip(),
        "warning": report.comparison.warning,
        "comparison": report.comparison.rows(),
        "history": report.past_runs,
        "sections": report.sections.shown(),
        "statuses": get_args(CaseStatus),
        "cases": _cases(report),
    }
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    return template.replace("{{data}}", to_json(data).decode().replace("<", "\\u003c"))


def _cases(report: Report) -> list[tuple[Any, ...]]:
    """As lists, since keys would double the page's size. Its script names the values again."""
    reply_length = max(MIN_REPLY_LENGTH, MAX_REPLY_TEXT // max(len(report.evidence.attempts), 1))
    opinions = {opinion.case: opinion for opinion in report.opinions}
    rows = []
    for case in report.cases:
        attempts = [_attempt(attempt, reply_length) for attempt in case.attempts]
        heading = (case.name, case.status, case.pass_count, case.info.category, case.where, case.info.question)
        rows.append((*heading, attempts, report.last_passing_replies.get(case.name), opinions.get(case.name)))
    return rows


def _attempt(attempt: Attempt, reply_length: int) -> tuple[Any, ...]:
    ending = "crash" if attempt.crashed else attempt.outcome
    # Only where it explains something, or the page of a large suite would be mostly traces.
    trace = attempt.trace if attempt.outcome != Outcome.PASS or reply_length >= FULL_DETAIL_LENGTH else None
    return attempt.number, ending, attempt.problems, clip(attempt.reply, reply_length), attempt.seconds, trace
