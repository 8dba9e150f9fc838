"""The report for a step summary or a pull request comment.

GitHub drops one that is too long, so each part has a size in bytes that it must fit.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

from pytest_evalgate.report.blame import Explanation
from pytest_evalgate.report.cases import CaseResult, with_status
from pytest_evalgate.report.figures import ComparisonRow, ScoreRow, problems_first
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.next_steps import NextStep
from pytest_evalgate.report.text import clip, markdown_text, one_line

# The bytes that each part may take. Together they stay under GitHub's 65,000 for a comment.
FAILING_CASES_BYTES = 16_000
BLAME_BYTES = 4_000
SCORE_TABLE_BYTES = 8_000
FLAKY_CASES_BYTES = 6_000
REASONS_BYTES = 6_000
COMPARISON_BYTES = 500
LIST_BYTES = 3_800
MAX_CELL_LENGTH = 400  # characters
LONG_TABLE_ROWS = 50
MAX_DIFF_LINES = 8


def render(report: Report) -> str:
    mark = ":x:" if report.is_blocked else ":white_check_mark:"
    newly_fixed = [f"{case.name}: {case.passing_reply}" for case in with_status(report.cases, "newly fixed")]
    warning = report.comparison.warning
    parts = [
        f"## {mark} evalgate: {report.headline}",
        _within(BLAME_BYTES, map(_explanation, report.explanations), len(report.explanations)),
        f":warning: **{markdown_text(warning)}**" if warning else "",
        _bullets([reason.message for reason in report.verdict.reasons], REASONS_BYTES),
        _within(LIST_BYTES, map(_next_step, report.next_steps), len(report.next_steps)),
        _score_table(report.score_rows, report.named_score_rows),
        markdown_text(f"{report.score_change} {report.baseline_text}".strip()),
        _table(ComparisonRow._fields, report.comparison.rows(), COMPARISON_BYTES),
        _titled("Failing cases", _failing_table(report)),
        _titled("Flaky cases", _flaky_table(report)),
        _titled("Newly fixed", _bullets(newly_fixed, LIST_BYTES)),
    ]
    for section in report.sections.shown():
        parts.append(_titled(section.title, _bullets(section.items, LIST_BYTES)))
    parts.append(markdown_text(clip(report.usage_text, MAX_CELL_LENGTH)))
    return "\n\n".join(part for part in parts if part) + "\n"


def _explanation(explanation: Explanation) -> str:
    """The diff is an indented code block, which no text can break out of."""
    title = f"**{markdown_text(clip(explanation.title, MAX_CELL_LENGTH))}**" if explanation.title else ""
    diff = "\n".join(f"    {one_line(clip(line.expandtabs(4), 200))}" for line in explanation.diff[:MAX_DIFF_LINES])
    parts = [title, diff, markdown_text(clip(explanation.detail, 2 * MAX_CELL_LENGTH))]
    return "\n\n".join(part for part in parts if part) + "\n"


def _next_step(step: NextStep) -> str:
    if not step.command:
        return f"{markdown_text(step.advice)}\n"
    return f"{markdown_text(step.advice)}\n\n    {one_line(step.command)}\n"


def _score_table(pass_rates: list[ScoreRow], named: list[ScoreRow]) -> str:
    rows = [*pass_rates, *named]
    if len(pass_rates) >= LONG_TABLE_ROWS:
        *categories, overall = pass_rates
        rows = [overall, *named, *problems_first(categories)]
    return _table(ScoreRow._fields, rows, SCORE_TABLE_BYTES)


def _failing_table(report: Report) -> str:
    rows = [_case_cells(case) for case in report.failing_cases if case.status != "flaky" and not case.slipped]
    return _table(("case", "input", "failed check", "reply", "last passing reply"), rows, FAILING_CASES_BYTES)


def _flaky_table(report: Report) -> str:
    flaky = [case for case in report.cases if case.tally.is_flaky]
    flaky.sort(key=lambda case: case.status != "flaky")  # those that block come first
    rows = [_case_cells(case) for case in flaky]
    return _table(("case", "input", "failed check", "a failing reply", "a passing reply"), rows, FLAKY_CASES_BYTES)


def _case_cells(case: CaseResult) -> list[str]:
    title = f"{case.name}\n{case.summary}\n{case.where}"
    problems = "\n".join(case.worst.problems)
    if case.worst.crashed:
        problems = f"crash: {clip(problems, 150)}\n{case.worst.traceback[-230:]}"
    return [title, case.question, problems, case.worst.reply, case.passing_reply]


def _bullets(items: Sequence[str], max_bytes: int) -> str:
    lines = (f"- {markdown_text(clip(item, 2 * MAX_CELL_LENGTH))}" for item in items)
    return _within(max_bytes, lines, len(items))


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]], max_bytes: int) -> str:
    if not rows:
        return ""
    head = _table_row(columns) + "\n|" + " --- |" * len(columns)
    return _within(max_bytes, chain([head], map(_table_row, rows)), len(rows) + 1)


def _table_row(cells: Sequence[str]) -> str:
    escaped = [markdown_text(clip(cell, MAX_CELL_LENGTH)) for cell in cells]
    return f"| {' | '.join(escaped)} |"


def _within(max_bytes: int, lines: Iterable[str], total_lines: int) -> str:
    """As many lines as fit, and how many were left out. The others are never even escaped."""
    kept = []
    used = 0
    for line in lines:
        used += len(line.encode(errors="replace")) + 1
        if used > max_bytes:
            break
        kept.append(line)
    if len(kept) < total_lines:
        kept.append(f"\n... and {total_lines - len(kept):,} more, in report.html.")
    return "\n".join(kept)


def _titled(title: str, body: str) -> str:
    if not body:
        return ""
    return f"### {markdown_text(clip(title, 200))}\n\n{body}"
