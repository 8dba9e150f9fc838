"""The report for a terminal: one screen, with the verdict last."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tabulate import tabulate

from pytest_evalgate.report.escape import block, clip, for_console, visible
from pytest_evalgate.report.findings import Finding, repeated_errors
from pytest_evalgate.report.model import Report, Row
from pytest_evalgate.text import some

MOST_CASES = 3
MOST_LINES = 8  # of any one list
MOST_ROWS = 16


class Line(NamedTuple):
    text: str
    colour: str = ""


def render(report: Report, width: int, everything: bool = False) -> list[Line]:
    lines = _Screen(report, max(width, 40), everything).lines()
    return [Line(for_console(line.text), line.colour) for line in lines]


def failure_text(finding: Finding) -> str:
    """The whole story of one case, for pytest's own failure report."""
    worst = finding.worst
    parts = [*worst.problems, f"{finding.case.file}:{finding.case.line}: {finding.status}, {finding.passed} passed"]
    replies = {"input": finding.case.question, "reply": worst.reply, "passing reply": finding.passing_reply}
    parts += [f"{label}: " + "\n  | ".join(clip(text, 2000).splitlines()) for label, text in replies.items() if text]
    return block("\n".join(parts))


class _Screen:
    def __init__(self, report: Report, width: int, everything: bool) -> None:
        self._report, self._width, self._everything = report, width, everything

    def lines(self) -> Iterator[Line]:
        report = self._report
        colour = "red" if report.verdict.exit_status else "green"
        yield from self._table()
        yield from self._cases()
        yield from self._list(f"{report.yardstick_title}:", report.yardstick)
        yield from self._list("In quarantine:", report.quarantined, "yellow")
        if report.opinions:
            yield from self._wrapped(report.advice[0])
            yield from self._list("", report.advice[1])
        for note in report.notes:
            yield from self._wrapped(note, "Note: ", "yellow")
        if report.evidence.attempts:
            yield from self._wrapped(f"{report.drop} {report.spend}".strip())
            yield Line("")
        yield from self._wrapped(f"evalgate: {report.headline}", colour=colour)
        yield from self._list("", [reason.message for reason in report.verdict.reasons], colour, most=30)
        for step in report.next_steps:
            yield from self._wrapped(step.advice)
            if step.command:  # never wrapped, so that it can be copied
                yield Line(f"  {visible(step.command)}", "cyan")

    def _table(self) -> Iterator[Line]:
        rows = self._report.rows
        if len(rows) > MOST_ROWS and not self._everything:
            rows = [*sorted(rows[:-1], key=lambda row: row.verdict == "ok")[:MOST_ROWS], rows[-1]]
        if not rows:
            return
        room = max(12, self._width - 58)
        cells = [row._replace(category=clip(for_console(visible(row.category)), room)) for row in rows]
        align = ("left", "right", "right", "left", "left")
        table = tabulate(cells, Row._fields, "presto", colalign=align, disable_numparse=True).splitlines()
        colours = ["", "", *("" if row.verdict == "ok" else "red" for row in rows)]
        yield from map(Line, table, colours)
        if hidden := len(self._report.rows) - len(rows):
            yield Line(f" ... and {hidden:,} more categories (-v shows all)")
        yield Line("")

    def _cases(self) -> Iterator[Line]:
        failing = self._report.failing
        repeats = repeated_errors(failing)
        shown = failing if self._everything else [f for f in failing if f.name not in repeats][:MOST_CASES]
        for finding in shown:
            case, worst = finding.case, finding.worst
            title = f"{finding.name}: {finding.status}, {finding.passed} passed  {case.file}:{case.line}"
            yield from self._wrapped(title, colour="yellow" if finding.status == "newly failing" else "red")
            details = {
                "input": case.question,
                "error" if worst.outcome == "error" else "check": "; ".join(worst.problems),
            }
            details |= {"reply": worst.reply, "passed": finding.passing_reply or ""}
            for label, text in details.items():
                if text:
                    yield from self._wrapped(" ".join(text.split()), f"  {label:<7}", most=4 if label == "error" else 2)
        if rest := [] if self._everything else [finding.name for finding in failing if finding not in shown]:
            yield from self._wrapped(f"{some(rest, 20)} (-v shows each)", "Also: ")
        if failing:
            yield Line("")

    def _list(self, title: str, items: Sequence[str], colour: str = "", most: int = MOST_LINES) -> Iterator[Line]:
        if title and items:
            yield from self._wrapped(title)
        shown = items if self._everything else items[:most]
        for item in shown:
            yield from self._wrapped(item, "  - ", colour, most=6)
        if len(items) > len(shown):
            yield Line(f"  ... and {len(items) - len(shown):,} more (-v shows all)")

    def _wrapped(self, text: str, label: str = "", colour: str = "", most: int | None = None) -> Iterator[Line]:
        most = None if self._everything else most
        text = for_console(visible(text[: 2 * most * self._width] if most else text))
        room = self._width - len(label) - 2  # less the bar that a line starting with :: is given
        lines = textwrap.wrap(text, room, max_lines=most, placeholder=" ...", break_on_hyphens=False)
        for number, line in enumerate(lines):
            yield Line((" " * len(label) if number else label) + line, colour)
