"""The report for a step summary or a pull request comment."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from pytest_evalgate.report.escape import clip, markdown, visible
from pytest_evalgate.report.findings import Finding
from pytest_evalgate.report.model import Report, Row

# The bytes that each kind of section may take. Together they stay under GitHub's 65,000 for a comment.
FAILING, TABLE, REASONS, OTHER = 20_000, 8_000, 6_000, 3_500
CELL = 400  # characters


def render(report: Report) -> str:
    flaky = [finding for finding in report.findings if finding.tally.flips]
    failing = [finding for finding in report.failing if finding.status != "flaky"]
    fixed = report.with_status("newly fixed")
    mark = ":x:" if report.verdict.exit_status else ":white_check_mark:"
    sections = [
        f"## {mark} evalgate: {report.headline}",
        _list("", [reason.message for reason in report.verdict.reasons], REASONS),
        _cut(_steps(report), len(report.next_steps), OTHER),
        _table("", Row._fields, _rows(report), len(report.rows), TABLE),
        markdown(report.drop),
        _table(
            "Failing cases",
            ("case", "input", "failed check", "reply", "last passing reply"),
            ([*_story(f), f.worst.reply, report.last_passes.get(f.name, "")] for f in failing),
            len(failing),
            FAILING,
        ),
        _table(
            "Flaky cases",
            ("case", "input", "failed check", "a missing reply", "a passing reply"),
            (
                [*_story(f), f.worst.reply, f.passing_reply or ""]
                for f in sorted(flaky, key=lambda f: f.status != "flaky")
            ),
            len(flaky),
            REASONS,
        ),
        _list("Newly fixed", [f"{f.name}: {f.passing_reply}" for f in fixed], OTHER),
        _list("In quarantine", report.quarantined, OTHER),
        _list(report.yardstick_title, report.yardstick, REASONS),
        _list(report.advice[0], report.advice[1] or ["no objection"] * bool(report.opinions), OTHER),
        _list("Notes", report.notes, OTHER),
        markdown(clip(report.spend, CELL)),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _rows(report: Report) -> Iterator[Row]:
    """What is wrong comes first, in case the table is cut."""
    rows = report.rows
    yield from rows if len(rows) < 50 else [rows[-1], *sorted(rows[:-1], key=lambda row: row.verdict == "ok")]


def _story(finding: Finding) -> list[str]:
    case = finding.case
    title = f"{finding.name}\n{finding.status}, {finding.passed} passed\n{case.file}:{case.line}"
    return [title, case.question, "\n".join(finding.worst.problems)]


def _steps(report: Report) -> Iterator[str]:
    for step in report.next_steps:
        yield markdown(step.advice) + (f"\n\n    {visible(step.command)}\n" if step.command else "\n")


def _list(title: str, items: Sequence[str], room: int) -> str:
    return _titled(title, _cut((f"- {markdown(clip(item, 2 * CELL))}" for item in items), len(items), room))


def _table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], total: int, room: int) -> str:
    lines = (f"| {' | '.join(markdown(clip(cell, CELL)) for cell in row)} |" for row in rows)
    head = f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}"
    return _titled(title, _cut(chain([head], lines), total + 1, room)) if total else ""


def _cut(lines: Iterable[str], total: int, room: int) -> str:
    kept = []
    for line in lines:
        room -= len(line.encode(errors="replace")) + 1
        if room < 0:
            break
        kept.append(line)
    if len(kept) < total:
        kept.append(f"\n... and {total - len(kept):,} more, in report.html.")
    return "\n".join(kept)


def _titled(title: str, body: str) -> str:
    return f"### {markdown(clip(title, 200))}\n\n{body}" if title and body else body
