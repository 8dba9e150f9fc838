"""Tell pytest, and through it the terminal, JUnit and other plugins, what became of each case.

These reports are made from the verdict, and never go through pytest's test protocol. That takes a fraction of the
time, and leaves a re-running or timeout plugin nothing to act on.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import pytest

from pytest_evalgate.gate.verdict import BLOCKING, TOLERATED
from pytest_evalgate.project.locate import relative_name
from pytest_evalgate.pytest_plugin.collection import SelectedCase
from pytest_evalgate.report.cases import CaseResult
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.text import clip, console_text
from pytest_evalgate.run.evaluate import Listener
from pytest_evalgate.runner.attempt import AttemptResult
from pytest_evalgate.util import process

Location = tuple[str, int, str]  # file, line from 0, name

# The category in pytest's last line, the progress letter and the word for -v.
_STATUS_WORDS = {"tolerated": ("tolerated", "t", "TOLERATED"), "error": ("error", "E", "ERROR")}


class CapturedOutput(Listener):
    """What each case's attempts printed."""

    def __init__(self) -> None:
        self.by_case: dict[str, list[tuple[int, str, str]]] = {}  # the attempt's number, the stream and the text

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        for attempt, output in results:
            for stream, text in output.items():
                self.by_case.setdefault(attempt.case, []).append((attempt.number, stream, text))

    def sections(self, case: str) -> list[tuple[str, str]]:
        """What the case printed, as the sections of a pytest report."""
        printed = self.by_case.get(case, ())
        return [(f"Captured {stream} attempt {number + 1}", text) for number, stream, text in printed]


def report_to_pytest(
    session: pytest.Session,
    report: Report,
    items: Mapping[str, SelectedCase],
    output: CapturedOutput,
    project_root: Path,
) -> None:
    cases = [case for case in report.cases if case.status != "not run"]
    needs_gate_test = report.evidence.plan.mode.uses_baseline or bool(report.verdict.reasons)
    session.testscollected += len(cases) + int(needs_gate_test)

    log = _TestLog(session.config)
    for case in cases:
        if session.shouldfail or session.shouldstop:
            break
        sections = output.sections(case.name)
        if case.status != "passed" and case.worst.traceback:
            sections = [*sections, (f"Captured traceback attempt {case.worst.number + 1}", case.worst.traceback)]
        _report_case(log, case, items[case.name], sections)

    if needs_gate_test and not session.shouldfail:
        _report_gate(log, report, relative_name(project_root / "pyproject.toml", session.config.rootpath))


def _report_case(log: _TestLog, case: CaseResult, item: SelectedCase, sections: list[tuple[str, str]]) -> None:
    details = _outcome(case, item)
    details["sections"] = [(title, console_text(text)) for title, text in sections]
    details["duration"] = sum(attempt.seconds for attempt in case.attempts)
    log.add(item.nodeid, (item.file_name, case.info.line - 1, case.node_id.partition("::")[2]), item.keywords, details)


def _outcome(case: CaseResult, item: SelectedCase) -> dict[str, Any]:
    """The fields of the case's `TestReport`. `evalgate` is our own, for `status_words`."""
    if case.status in BLOCKING:
        return {"outcome": "failed", "longrepr": _failure_text(case), "evalgate": case.status}
    if case.status in TOLERATED:  # a skip in JUnit, since a failure there would contradict a passing build
        first_problem = case.worst.problems[0].splitlines()[0]
        reason = console_text(f"tolerated: {first_problem}")
        longrepr = (str(item.path), case.info.line, reason)
        return {"outcome": "skipped", "longrepr": longrepr, "wasxfail": reason, "evalgate": "tolerated"}
    return {"outcome": "passed", "longrepr": None}


def _failure_text(case: CaseResult) -> str:
    """All about one case, for JUnit and other plugins."""
    parts = [*case.worst.problems, f"{case.where}: {case.summary}"]
    texts = {"input": case.question, "reply": case.worst.reply, "passing reply": case.passing_reply}
    for label, text in texts.items():
        if text:
            parts.append(f"{label}: " + "\n  | ".join(clip(text, 2000).splitlines()))
    return console_text("\n".join(parts))


def _report_gate(log: _TestLog, report: Report, file_name: str) -> None:
    """One more test that stands for the verdict, or a blocked run could end under a green "4 passed"."""
    details: dict[str, Any] = {"outcome": "passed", "longrepr": None}
    if report.verdict.reasons:
        lines = [report.headline, *(f"- {reason.message}" for reason in report.verdict.reasons)]
        details = {"outcome": "failed", "longrepr": console_text("\n".join(lines))}
    log.add(f"{file_name}::evalgate", (file_name, 0, "evalgate"), {}, details)


class _TestLog:
    """Makes the reports of one test after another, and hands them to pytest's hooks."""

    def __init__(self, config: pytest.Config) -> None:
        self._hook = config.hook
        # Set-up and teardown take most of the time, and only JUnit and other plugins look at them.
        listeners = [it.function.__module__ or "" for it in config.hook.pytest_runtest_logreport.get_hookimpls()]
        self._logs_every_phase = any(not name.startswith("_pytest.") or "junit" in name for name in listeners)

    def add(self, nodeid: str, location: Location, keywords: dict[str, Literal[1]], details: dict[str, Any]) -> None:
        now = time.time()
        call = pytest.TestReport(nodeid, location, keywords, when="call", start=now, stop=now, **details)
        reports = [call]
        if self._logs_every_phase:
            setup = pytest.TestReport(nodeid, location, keywords, "passed", None, "setup", start=now, stop=now)
            teardown = pytest.TestReport(
                nodeid, location, keywords, "passed", None, "teardown", call.sections, 0, now, now
            )
            reports = [setup, call, teardown]

        self._hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
        for report in reports:
            self._hook.pytest_runtest_logreport(report=report)
        self._hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)


def status_words(report: pytest.TestReport | pytest.CollectReport) -> tuple[str, str, str] | None:
    return _STATUS_WORDS.get(getattr(report, "evalgate", ""))


def add_tolerated_to_last_failed(config: pytest.Config, report: Report, items: Mapping[str, SelectedCase]) -> None:
    """Have `--lf` run the tolerated failures again, though pytest saw them as skips."""
    cache = getattr(config, "cache", None)
    tolerated = {items[case.name].nodeid: True for case in report.cases if case.status in TOLERATED}
    if cache and tolerated:
        with suppress(OSError):
            cache.set("cache/lastfailed", cache.get("cache/lastfailed", {}) | tolerated)


@contextmanager
def failures_not_listed(terminal_reporter: Any) -> Iterator[None]:
    """Turn off pytest's own lists of failures, as `--tb=no -r` can. Our report has each case already.

    This is for a run in which no ordinary test failed. The counts in pytest's last line are not affected.
    """
    other_lists = terminal_reporter.reportchars.replace("f", "").replace("E", "")
    with (
        process.patched(terminal_reporter.config.option, "tbstyle", "no"),
        process.patched(terminal_reporter, "reportchars", other_lists),
    ):
        yield
