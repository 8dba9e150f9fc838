"""Leave the reports in `.evalgate/`."""

from pydantic_core import to_json

from pytest_evalgate.report import html, markdown
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.verdict_json import verdict_json
from pytest_evalgate.store.folder import OutputFolder, write_atomically


def write_reports(report: Report, output: OutputFolder) -> None:
    write_atomically(output.summary, markdown.render(report))
    write_atomically(output.html_report, html.render(report))
    write_atomically(output.verdict, [to_json(verdict_json(report), indent=1), b"\n"])
