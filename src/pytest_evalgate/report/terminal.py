"""The report for a terminal: one screen, with the cause first and the verdict last.

Each kind of failure is shown once, with the reply from before beside the new one. `-v` lifts every limit.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tabulate import tabulate

from pytest_evalgate.gate.attempt import Outcome
from pytest_evalgate.gate.verdict import BLOCKING
from pytest_evalgate.report.cases import CaseResult, from_the_difference, with_status
from pytest_evalgate.report.figures import ComparisonRow, ScoreRow, problems_first
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.text import Layout, Line, clip, console_line
from pytest_evalgate.util.wording import first_few

# -v lifts these limits.
ENOUGH_LINES = 12  # no further case is begun after this many
MAX_LAST_LINES = 4  # of a traceback, or of what a case printed
MAX_OTHER_NAMES = 12

Printed = Mapping[str, Sequence[tuple[int, str, str]]]  # by case: the attempt's number, the stream and the text


def case_lines(report: Report, layout: Layout, printed: Printed) -> list[Line]:
    lines: list[Line] = []
    if layout.verbose:
        failing = {case.name for case in report.failing_cases}
        others = with_status(report.cases, "tolerated", "newly fixed", "passed")
        for case in [*reversed([case for case in others if case.name not in failing]), *report.failing_cases]:
            lines += _case(case, layout, printed)
        return lines

    left_out = []
    for first, *alike in _by_problem(report.failing_cases):
        if len(lines) >= ENOUGH_LINES:
            left_out += [first, *alike]
            continue
        lines += _case(first, layout, printed)
        lines += _detail(layout, "same", first_few([case.name for case in alike], MAX_OTHER_NAMES))
    if left_out:
        names = first_few([case.name for case in left_out], MAX_OTHER_NAMES)
        lines += layout.wrapped(f"{names} (-v shows each)", label="Also: ", max_lines=2)
    return lines


def _by_problem(cases: Sequence[CaseResult]) -> list[list[CaseResult]]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.status, case.worst.problems].append(case)
    return list(groups.values())


def _case(case: CaseResult, layout: Layout, printed: Printed) -> Iterator[Line]:
    attempt = case.worst
    colour = "green" if attempt.outcome == Outcome.PASS else "yellow"
    heading = f"{case.name}: {case.summary}  {case.where}"
    yield from layout.wrapped(heading, colour="red" if case.status in BLOCKING else colour)
    yield from _detail(layout, "input", case.question)
    yield from _detail(layout, case.kind_of_problem, case.problem, max_lines=4)
    yield from _last_lines(layout, "", [line for line in attempt.traceback.splitlines() if line.strip(" ^~")])
    yield from _replies(case, layout)
    for number, stream, text in printed.get(case.name, ()):
        if number == attempt.number:
            yield from _last_lines(layout, stream, text.splitlines())


def _replies(case: CaseResult, layout: Layout) -> Iterator[Line]:
    for turn, text in case.failed_earlier_replies.items():
        yield from _detail(layout, f"turn {turn}", text)

    reply = " ".join(case.worst.reply.split())
    passing = " ".join(case.passing_reply.split())
    if case.worst.outcome == Outcome.PASS or passing in ("", reply):
        yield from _detail(layout, "reply", reply, max_lines=3)
        return
    if not layout.verbose:
        passing, reply = from_the_difference(passing, reply)
    yield from _detail(layout, "passed" if case.tally.passes else "before", passing)
    yield from _detail(layout, "failed" if case.tally.passes else "now", reply)


def _last_lines(layout: Layout, label: str, lines: Sequence[str]) -> Iterator[Line]:
    for line in lines if layout.verbose else lines[-MAX_LAST_LINES:]:
        yield from _detail(layout, label, line)
        label = ""


def _detail(layout: Layout, label: str, text: str, max_lines: int = 2) -> Iterator[Line]:
    return layout.wrapped(" ".join(text.split()), label=f"  {label:<7}", max_lines=max_lines)


# -v lifts these limits.
MAX_REASONS = 30
MAX_TABLE_ROWS = 16
MAX_ROWS_IF_BLOCKED = 5  # in a longer table, the categories that didn't move are left out
MAX_DIFF_LINES = 8

TABLE_WIDTH_WITHOUT_CATEGORY = 58
ROW_COLOURS = {"ok": "", "accepted": "yellow", "not recorded": "yellow", "undecided": "yellow"}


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
    for title, diff, detail, _ in report.explanations:
        yield from layout.wrapped(title, colour="red")
        shown = diff if layout.verbose else diff[:MAX_DIFF_LINES]
        for line in shown:
            colour = "red" if line.startswith("-") else "green"
            yield from layout.wrapped(line[2:].expandtabs(4), label=f"  {line[:2]}", colour=colour, max_lines=3)
        if len(shown) < len(diff):
            yield Line(f"  ... and {len(diff) - len(shown):,} more lines (-v shows all)")
        yield from layout.wrapped(detail, label="  " if title else "", colour="" if title else "yellow")


def _score_table(report: Report, layout: Layout) -> Iterator[Line]:
    if not report.score_rows and not report.named_score_rows:
        return
    categories = report.score_rows[:-1]
    shown = categories if layout.verbose else _rows_that_matter(categories, report.is_blocked)
    rows = [*shown, *report.score_rows[-1:], *report.named_score_rows]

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
    if report.evidence.plan.mode.writes_baseline and not report.is_blocked:
        yield from layout.wrapped(report.baseline_text)


def _verdict(report: Report, layout: Layout) -> Iterator[Line]:
    colour = "red" if report.is_blocked else "green"
    yield from layout.wrapped(report.comparison.warning, colour="yellow")
    yield from layout.wrapped(f"evalgate: {report.headline}", colour=colour)
    yield from layout.bullets([reason.message for reason in report.verdict.reasons], colour, MAX_REASONS)
    for step in report.next_steps:
        yield from layout.wrapped(step.advice)
        if step.command:  # never wrapped, so that it can be copied
            yield Line(console_line(f"  {step.command}"), "cyan")
