"""The report for a terminal: one screen, with the cause first and the verdict last."""

from collections.abc import Iterator, Sequence

from tabulate import tabulate

from pytest_evalgate.report.comparison import ComparisonRow
from pytest_evalgate.report.escape import clip, console_line
from pytest_evalgate.report.layout import Layout, Line
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.score_table import ScoreRow, problems_first
from pytest_evalgate.report.terminal_cases import Printed, case_lines

# -v lifts these limits.
MAX_REASONS = 30
MAX_TABLE_ROWS = 16
MAX_ROWS_IF_BLOCKED = 5  # in a longer table, the categories that didn't move are left out
MAX_DIFF_LINES = 8

TABLE_WIDTH_WITHOUT_CATEGORY = 58
ROW_COLOURS = {"ok": "", "accepted": "yellow", "undecided": "yellow"}


def render(report: Report, layout: Layout, printed: Printed | None = None) -> list[Line]:
    paragraphs = [
        list(_explanations(report, layout)),
        list(_score_table(report, layout)),
        list(_comparison_table(report)),
        case_lines(report, layout, printed or {}),
        list(_sections(report, layout)),
    ]
    lines = []
    for paragraph in filter(None, paragraphs):
        lines += [*paragraph, Line("")]
    return [*lines, *_verdict(report, layout)]


def _explanations(report: Report, layout: Layout) -> Iterator[Line]:
    for title, diff, detail in report.explanations:
        yield from layout.wrapped(title, colour="red")
        shown = diff if layout.verbose else diff[:MAX_DIFF_LINES]
        for line in shown:
            colour = "red" if line.startswith("-") else "green"
            yield from layout.wrapped(line[2:].expandtabs(4), label=f"  {line[:2]}", colour=colour, max_lines=3)
        if len(shown) < len(diff):
            yield Line(f"  ... and {len(diff) - len(shown):,} more lines (-v shows all)")
        yield from layout.wrapped(detail, label="  " if title else "", colour="" if title else "yellow")


def _score_table(report: Report, layout: Layout) -> Iterator[Line]:
    if not report.score_rows:
        return
    *categories, overall = report.score_rows
    shown = categories if layout.verbose else _rows_that_matter(categories, report.is_blocked)
    rows = [*shown, overall]

    name_width = max(12, layout.width - TABLE_WIDTH_WITHOUT_CATEGORY)
    cells = [row._replace(category=clip(console_line(row.category), name_width)) for row in rows]
    alignment = ("left", "right", "right", "left", "left")
    table = tabulate(cells, ScoreRow._fields, "presto", colalign=alignment, disable_numparse=True)
    header, rule, *body = table.splitlines()
    yield Line(header)
    yield Line(rule)
    for text, row in zip(body, rows, strict=True):
        yield Line(console_line(text), ROW_COLOURS.get(row.verdict, "red"))

    left_out = set(categories) - set(shown)
    if left_out:
        state = ", ok and unchanged" if all(map(_is_unchanged, left_out)) else ""
        yield Line(f" ... and {len(left_out):,} more{state} (-v shows all)")


def _rows_that_matter(rows: list[ScoreRow], is_blocked: bool) -> Sequence[ScoreRow]:
    if is_blocked and len(rows) > MAX_ROWS_IF_BLOCKED:
        rows = [row for row in rows if not _is_unchanged(row)]
    if len(rows) > MAX_TABLE_ROWS:
        return problems_first(rows)[:MAX_TABLE_ROWS]
    return rows


def _is_unchanged(row: ScoreRow) -> bool:
    return row.verdict == "ok" and row.baseline == row.now


def _comparison_table(report: Report) -> Iterator[Line]:
    rows = report.comparison.rows()
    if rows:
        alignment = ("left", "right", "right", "right")
        table = tabulate(rows, ComparisonRow._fields, "presto", colalign=alignment, disable_numparse=True)
        yield from map(Line, table.splitlines())


def _sections(report: Report, layout: Layout) -> Iterator[Line]:
    for section in report.sections.shown():
        yield from layout.wrapped(f"{section.title}:")
        yield from layout.bullets(section.items, colour="yellow" if section.is_warning else "")
    if report.evidence.attempts:
        yield from layout.wrapped(f"{report.score_change} {report.usage_text}".strip())


def _verdict(report: Report, layout: Layout) -> Iterator[Line]:
    colour = "red" if report.is_blocked else "green"
    yield from layout.wrapped(report.comparison.warning, colour="yellow")
    yield from layout.wrapped(f"evalgate: {report.headline}", colour=colour)
    yield from layout.bullets([reason.message for reason in report.verdict.reasons], colour, MAX_REASONS)
    for step in report.next_steps:
        yield from layout.wrapped(step.advice)
        if step.command:  # never wrapped, so that it can be copied
            yield Line(console_line(f"  {step.command}"), "cyan")
