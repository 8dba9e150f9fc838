"""What GitHub Actions reads: annotations, the step summary and the step's output."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from pytest_evalgate.report.escape import clip, for_console, visible
from pytest_evalgate.report.model import Report

MOST_ANNOTATIONS = 10  # of each level; GitHub drops the rest


def in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def annotations(report: Report) -> Iterator[str]:
    blocked = report.verdict.exit_status != 0
    if report.verdict.reasons:
        message = "; ".join(reason.message for reason in report.verdict.reasons)
        yield _command("error", message, title=f"evalgate: {report.verdict.name}")
    for finding in report.failing[: MOST_ANNOTATIONS - 1]:
        case, worst = finding.case, finding.worst
        yield _command(
            "error" if blocked else "warning",
            "; ".join([*worst.problems, *([f"reply: {worst.reply}"] if worst.reply else [])]),
            file=posixpath.normpath(report.evidence.header.folder + case.file),
            line=str(case.line),
            title=f"{finding.name} ({finding.status}, {finding.passed} passed)",
        )


def _command(level: str, message: str, **properties: str) -> str:
    def escaped(text: str) -> str:
        return for_console(visible(text)).replace("%", "%25")

    listed = ",".join(f"{k}={escaped(v).replace(':', '%3A').replace(',', '%2C')}" for k, v in properties.items())
    return f"::{level} {listed}::{escaped(clip(message, 1000))}"


def append(variable: str, text: str) -> None:
    """Add to the file that an environment variable names, if it is set."""
    if name := os.environ.get(variable):
        with Path(name).open("a", encoding="utf-8", errors="replace") as file:
            file.write(text)
