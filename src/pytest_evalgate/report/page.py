"""`report.html`: a fixed page that draws its data with text nodes only, so no reply can become markup."""

from pathlib import Path
from typing import get_args

from pydantic_core import to_json

from pytest_evalgate.report.escape import clip
from pytest_evalgate.report.findings import Status
from pytest_evalgate.report.model import Report

REPLY_TEXT = 4_000_000  # characters in all, so that a browser still opens the page


def render(report: Report) -> str:
    header = report.evidence.header
    room = max(200, REPLY_TEXT // max(len(report.evidence.attempts), 1))
    opinions = {opinion.case: opinion for opinion in report.opinions}
    data = {
        "headline": report.headline,
        "blocked": report.verdict.exit_status != 0,
        "about": " \xb7 ".join(filter(None, [str(header.date), (header.commit or "")[:10], header.target])),
        "reasons": [reason.message for reason in report.verdict.reasons],
        "steps": report.next_steps,
        "rows": report.rows,
        "summary": f"{report.drop} {report.spend}".strip(),
        "history": report.history,
        "lists": [
            (report.yardstick_title, report.yardstick),
            ("In quarantine", report.quarantined),
            report.advice,
            ("Notes", report.notes),
        ],
        "statuses": get_args(Status),
        "cases": [
            (
                *(f.name, f.status, f.passed, f.case.category, f"{f.case.file}:{f.case.line}", f.case.question),
                [(a.number, a.outcome, a.problems, clip(a.reply, room), a.seconds) for a in f.attempts],
                report.last_passes.get(f.name),
                opinions.get(f.name),
            )
            for f in report.findings
        ],
    }
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return template.replace("{{data}}", to_json(data).decode().replace("<", "\\u003c"))
