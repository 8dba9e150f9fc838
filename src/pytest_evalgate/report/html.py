"""`report.html`: a fixed page that draws its data with text nodes only, so no reply can become markup."""

from pathlib import Path
from typing import Any, get_args

from pydantic_core import to_json

from pytest_evalgate.gate.status import CaseStatus
from pytest_evalgate.report.escape import clip
from pytest_evalgate.report.model import Report

MAX_REPLY_TEXT = 4_000_000  # characters in all, so that a browser still opens the page
MIN_REPLY_LENGTH = 200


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
        attempts = [
            (attempt.number, attempt.outcome, attempt.problems, clip(attempt.reply, reply_length), attempt.seconds)
            for attempt in case.attempts
        ]
        heading = (case.name, case.status, case.pass_count, case.info.category, case.where, case.info.question)
        rows.append((*heading, attempts, report.last_passing_replies.get(case.name), opinions.get(case.name)))
    return rows
