"""The report for a terminal: one screen, with the verdict last."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tabulate import tabulate

from pytest_evalgate.gate.attempt import Outcome
from pytest_evalgate.report.cases import CaseResult, repeated_errors
from pytest_evalgate.report.comparison import ComparisonRow
from pytest_evalgate.report.escape import clip, console_line, console_text
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.score_table import ScoreRow, problems_first
from pytest_evalgate.wording import first_few

# -v lifts these limits.
MAX_CASES = 3
MAX_LIST_ITEMS = 8
MAX_REASONS = 30
MAX_TABLE_ROWS = 16
MAX_TRACEBACK_LINES = 4

MIN_WIDTH = 40
TABLE_WIDTH_WITHOUT_CATEGORY = 58


class Line(NamedTuple):
    """One line of output."""

    text: str
    colour: str = ""


def render(report: Report, width: int, verbose: bool = False) -> list[Line]:
    screen = _Screen(report, max(width, MIN_WIDTH), verbose)
    return [Line(console_line(line.text), line.colour) for line in screen.lines()]


def failure_text(case: CaseResult) -> str:
    """All about one case, for pytest's own failure report."""
    parts = [*case.worst.problems, f"{case.where}: {case.status}, {case.pass_count} passed"]
    texts = {"input": case.info.question, "reply": case.worst.reply, "passing reply": case.passing_reply}
    for label, text in texts.items():
        if text:
            parts.append(f"{label}: " + "\n  | ".join(clip(text, 2000).splitlines()))
    return console_text("\n".join(parts))


class _Screen:
    """Lays one report out at one width."""

    def __init__(self, report: Report, width: int, verbose: bool) -> None:
        self._report = report
        self._width = width
        self._verbose = verbose

    def lines(self) -> Iterator[Line]:
        report = self._report
        yield from self._score_table()
        yield from self._comparison_table()
        yield from self._failing_cases()
        for section in report.sections.shown():
            yield from self._wrapped(f"{section.title}:")
            yield from self._bullets(section.items, colour="yellow" if section.is_warning else "")
        if report.evidence.attempts:
            yield from self._wrapped(f"{report.score_change} {report.usage_text}".strip())
            yield Line("")
        yield from self._wrapped(report.comparison.warning, colour="yellow")
        yield from self._verdict()

    def _verdict(self) -> Iterator[Line]:
        report = self._report
        colour = "red" if report.is_blocked else "green"
        yield from self._wrapped(f"evalgate: {report.headline}", colour=colour)
        yield from self._bullets([reason.message for reason in report.verdict.reasons], colour, MAX_REASONS)
        for step in report.next_steps:
            yield from self._wrapped(step.advice)
            if step.command:  # never wrapped, so that it can be copied
                yield Line(f"  {step.command}", "cyan")

    def _score_table(self) -> Iterator[Line]:
        if not self._report.score_rows:
            return
        *categories, overall = self._report.score_rows
        shown = categories
        if len(categories) >= MAX_TABLE_ROWS and not self._verbose:
            shown = problems_first(categories)[:MAX_TABLE_ROWS]
        rows = [*shown, overall]

        name_width = max(12, self._width - TABLE_WIDTH_WITHOUT_CATEGORY)
        cells = [row._replace(category=clip(console_line(row.category), name_width)) for row in rows]
        alignment = ("left", "right", "right", "left", "left")
        table = tabulate(cells, ScoreRow._fields, "presto", colalign=alignment, disable_numparse=True)
        header, rule, *body = table.splitlines()
        yield Line(header)
        yield Line(rule)
        for text, row in zip(body, rows, strict=True):
            yield Line(text, "" if row.verdict == "ok" else "red")
        if len(shown) < len(categories):
            yield Line(f" ... and {len(categories) - len(shown):,} more categories (-v shows all)")
        yield Line("")

    def _comparison_table(self) -> Iterator[Line]:
        rows = self._report.comparison.rows()
        if not rows:
            return
        alignment = ("left", "right", "right", "right")
        table = tabulate(rows, ComparisonRow._fields, "presto", colalign=alignment, disable_numparse=True)
        yield from map(Line, table.splitlines())
        yield Line("")

    def _failing_cases(self) -> Iterator[Line]:
        failing = self._report.failing_cases
        if not failing:
            return
        shown = failing
        if not self._verbose:
            repeated = repeated_errors(failing)
            shown = [case for case in failing if case.name not in repeated][:MAX_CASES]
        for case in shown:
            yield from self._case(case)
        shown_names = {case.name for case in shown}
        others = [case.name for case in failing if case.name not in shown_names]
        if others:
            yield from self._wrapped(f"{first_few(others, 20)} (-v shows each)", label="Also: ")
        yield Line("")

    def _case(self, case: CaseResult) -> Iterator[Line]:
        colour = "yellow" if case.status == "newly failing" else "red"
        yield from self._wrapped(f"{case.name}: {case.status}, {case.pass_count} passed  {case.where}", colour=colour)
        yield from self._detail("input", case.info.question)
        problems = "; ".join(case.worst.problems)
        if case.worst.outcome == Outcome.ERROR:
            yield from self._detail("error", problems, max_lines=4)
        elif case.worst.crashed:
            yield from self._detail("crash", problems, max_lines=4)
            yield from self._traceback(case.worst.traceback)
        else:
            yield from self._detail("check", problems, max_lines=3)
        yield from self._detail("reply", case.worst.reply)
        yield from self._detail("passed", case.passing_reply)

    def _traceback(self, text: str) -> Iterator[Line]:
        lines = [line for line in text.splitlines() if line.strip(" ^~")]
        for line in lines if self._verbose else lines[-MAX_TRACEBACK_LINES:]:
            yield from self._wrapped(line.strip(), label=" " * 9)

    def _detail(self, label: str, text: str, max_lines: int = 2) -> Iterator[Line]:
        yield from self._wrapped(" ".join(text.split()), label=f"  {label:<7}", max_lines=max_lines)

    def _bullets(self, items: Sequence[str], colour: str, max_items: int = MAX_LIST_ITEMS) -> Iterator[Line]:
        shown = items if self._verbose else items[:max_items]
        for item in shown:
            yield from self._wrapped(item, label="  - ", colour=colour, max_lines=6)
        if len(shown) < len(items):
            yield Line(f"  ... and {len(items) - len(shown):,} more (-v shows all)")

    def _wrapped(self, text: str, label: str = "", colour: str = "", max_lines: int | None = None) -> Iterator[Line]:
        """The label goes before the first line, and the others are indented to match."""
        if self._verbose:
            max_lines = None
        if max_lines:  # wrapping is slow, so what can't be shown is cut first
            text = text[: 2 * max_lines * self._width]
        room = self._width - len(label) - 2  # a line that starts with :: gets two more characters
        lines = textwrap.wrap(console_line(text), room, max_lines=max_lines, placeholder=" ...", break_on_hyphens=False)
        for line in lines:
            yield Line(label + line, colour)
            label = " " * len(label)
