"""Tell pytest, and through it the terminal, JUnit and other plugins, what became of each case.

Reports are made from the evidence and never run through pytest's test protocol. That costs a fraction of the
time, and leaves a re-running or timeout plugin nothing to act on.
"""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pytest

from pytest_evalgate.report.escape import block
from pytest_evalgate.report.findings import BLOCKING, Finding, repeated_errors
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.terminal import failure_text
from pytest_evalgate.session.collection import CaseItem, Collection

TOLERATED = ("tolerated", "newly failing")

Location = tuple[str, int, str]


def report_cases(
    session: pytest.Session, project: Collection, found: Sequence[Finding], printed: Mapping[str, list[tuple[str, str]]]
) -> list[str]:
    """Returns the node ids of the tolerated misses."""
    tolerated, files, repeats = [], {}, repeated_errors(found)
    for finding in found:
        if session.shouldfail or session.shouldstop:
            break
        item = project.selected[finding.name]
        if finding.case.file not in files:
            files[finding.case.file] = item.location[0]
        location = (files[finding.case.file], finding.case.line - 1, finding.name)
        details = _details(finding, item)
        details["sections"] = [
            (title, block(text))
            for title, text in printed.get(finding.name, ())
            if not (finding.name in repeats and "traceback" in title)
        ]
        details["duration"] = sum(attempt.seconds for attempt in finding.attempts)
        _log(session, item.nodeid, location, {mark.name: 1 for mark in item.own_markers}, details)
        tolerated += [item.nodeid] * (finding.status in TOLERATED)
    return tolerated


def _details(finding: Finding, item: CaseItem) -> dict[str, Any]:
    if finding.status in BLOCKING:
        return {"outcome": "failed", "longrepr": failure_text(finding), "evalgate": finding.status}
    if finding.status in TOLERATED:  # a skip in JUnit, since a failure there would contradict a green build
        reason = block(f"tolerated: {finding.worst.problems[0].splitlines()[0]}")
        longrepr = (str(item.path), finding.case.line, reason)
        return {"outcome": "skipped", "longrepr": longrepr, "wasxfail": reason, "evalgate": "tolerated"}
    return {"outcome": "passed", "longrepr": None}


def report_gate(session: pytest.Session, project: Collection, report: Report) -> None:
    """One more test that stands for the verdict, or a blocked run could end under a green "4 passed"."""
    path = os.path.relpath(project.root / "pyproject.toml", session.config.rootpath).replace(os.sep, "/")
    text = block("\n".join([report.headline, *(f"- {reason.message}" for reason in report.verdict.reasons)]))
    details = (
        {"outcome": "failed", "longrepr": text} if report.verdict.reasons else {"outcome": "passed", "longrepr": None}
    )
    _log(session, f"{path}::evalgate", (path, 0, "evalgate"), {}, details)


def _log(
    session: pytest.Session, nodeid: str, location: Location, keywords: dict[str, Literal[1]], details: dict[str, Any]
) -> None:
    hook, now = session.config.hook, time.time()
    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    for report in (
        pytest.TestReport(nodeid, location, keywords, "passed", None, "setup", start=now, stop=now),
        pytest.TestReport(nodeid, location, keywords, when="call", start=now, stop=now, **details),
        pytest.TestReport(
            nodeid, location, keywords, "passed", None, "teardown", details.get("sections", ()), 0, now, now
        ),
    ):
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)


def status(report: pytest.TestReport | pytest.CollectReport) -> tuple[str, str, str] | None:
    words = {"tolerated": ("tolerated", "t", "TOLERATED"), "error": ("error", "E", "ERROR")}
    return words.get(getattr(report, "evalgate", ""))
