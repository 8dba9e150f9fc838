"""Build the report, and leave it in `.evalgate/`."""

from collections.abc import Sequence

from pydantic_core import to_json

from pytest_evalgate.advice import Opinion
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.report import markdown, page
from pytest_evalgate.report.data import verdict_data
from pytest_evalgate.report.model import Report
from pytest_evalgate.store.folder import Folder, write_whole
from pytest_evalgate.store.history import History


def build_report(evidence: Evidence, verdict: Verdict, opinions: Sequence[Opinion], history: History | None) -> Report:
    if history is None:
        return Report(evidence, verdict, opinions)
    failing = (name for name, tally in evidence.tallies.items() if tally.attempts and not tally.passes)
    return Report(evidence, verdict, opinions, history.scores(), history.last_passes(evidence.header, failing))


def write_reports(report: Report, folder: Folder) -> str:
    """Returns the Markdown summary."""
    summary = markdown.render(report)
    write_whole(folder.summary, summary)
    write_whole(folder.page, page.render(report))
    write_whole(folder.verdict, to_json(verdict_data(report), indent=1).decode() + "\n")
    return summary
