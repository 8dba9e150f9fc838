"""What GitHub Actions reads: annotations, the step summary and the step's output.

An annotation puts a failure on the case's own line in the pull request, and a cause on the line that blame named.
"""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from pytest_evalgate.report import markdown
from pytest_evalgate.report.blame import what_reverting_does
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.text import clip, console_line

MAX_ANNOTATIONS = 10  # of each level; GitHub drops the rest


def in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def annotations(report: Report) -> Iterator[str]:
    causes = list(_causes(report))[: MAX_ANNOTATIONS // 2]
    yield from causes
    if report.verdict.reasons:
        message = "; ".join(reason.message for reason in report.verdict.reasons)
        yield _workflow_command("error", message, title=f"evalgate: {report.verdict.name}")
    level = "error" if report.is_blocked else "warning"
    for case in report.failing_cases[: MAX_ANNOTATIONS - 1 - len(causes)]:
        reply = f"; reply: {case.worst.reply}" if case.worst.reply else ""
        yield _workflow_command(
            level,
            case.problem + reply,
            file=posixpath.normpath(report.evidence.plan.folder + case.info.file),
            line=str(case.info.line),
            title=f"{case.name} ({case.summary})",
        )


def _causes(report: Report) -> Iterator[str]:
    for cause in report.blame.causes if report.blame else ():
        for edit in cause.edits:
            was = f" It was: {edit.before}" if edit.before else ""
            yield _workflow_command(
                "error",
                f"{what_reverting_does(cause)}{was}",
                file=posixpath.normpath(report.evidence.plan.folder + edit.file),
                line=str(edit.line),
                title="evalgate: this edit broke eval cases",
            )


def _workflow_command(level: str, message: str, **properties: str) -> str:
    listed = ",".join(f"{name}={_escape_property(value)}" for name, value in properties.items())
    return f"::{level} {listed}::{_escape_message(clip(message, 1000))}"


def _escape_message(text: str) -> str:
    return console_line(text).replace("%", "%25")


def _escape_property(text: str) -> str:
    return _escape_message(text).replace(":", "%3A").replace(",", "%2C")


def write_step_files(report: Report) -> None:
    """Add to the files that the environment names, if it names them."""
    if os.environ.get("GITHUB_OUTPUT"):
        _append(os.environ["GITHUB_OUTPUT"], f"verdict={report.verdict.name}\n")
    if os.environ.get("GITHUB_STEP_SUMMARY"):
        _append(os.environ["GITHUB_STEP_SUMMARY"], "\n" + markdown.render(report))


def _append(path: str, text: str) -> None:
    with Path(path).open("a", encoding="utf-8", errors="replace") as file:
        file.write(text)
