"""`report.html`: one file that needs no network.

The page in `page/` is fixed, and draws its data with text nodes only, so no reply can become markup.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args
lazy from difflib import SequenceMatcher

from pydantic_core import to_json

from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.verdict import CaseStatus
from pytest_evalgate.report.cases import CaseResult
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.sections import moved_scores
from pytest_evalgate.report.text import clip

# Characters in all, so that a browser still opens the page.
MAX_FAILING_TEXT = 40_000_000
MAX_PASSING_TEXT = 4_000_000
MIN_TEXT = 200  # of each attempt
MAX_FALLS = 10  # of each score

_PAGE_FOLDER = Path(__file__).with_name("page")


class _Room(NamedTuple):
    """The characters that each attempt may take."""

    passing: int
    failing: int


def page_with(script: str, data: dict[str, Any]) -> Iterator[bytes]:
    """One file that needs no network, in pieces. `script` names the one that draws this data."""
    page = _read("page.html").replace(b"{{style}}", _read("style.css"))
    page = page.replace(b"{{script}}", _read("shared.js") + _read(f"{script}.js"))
    before, _, after = page.partition(b"{{data}}")
    yield before
    yield to_json(data).replace(b"<", b"\\u003c")
    yield after


def _read(name: str) -> bytes:
    return (_PAGE_FOLDER / name).read_bytes()


def render(report: Report) -> Iterator[bytes]:
    plan = report.evidence.plan
    about = [str(plan.date), (plan.commit or "")[:10], plan.target]
    room = _room(report.evidence.attempts)
    data = {
        "headline": report.headline,
        "blocked": report.is_blocked,
        "about": " \xb7 ".join(part for part in about if part),
        "explanations": [(it.title, _with_changes_marked(it.diff), it.detail, it.cases) for it in report.explanations],
        "reasons": [reason.message for reason in report.verdict.reasons],
        "steps": report.next_steps,
        "rows": [*report.score_rows, *report.named_score_rows],
        "summary": f"{report.score_change} {report.usage_text}".strip(),
        "warning": report.comparison.warning,
        "comparison": report.comparison.rows(),
        "history": report.past_runs,
        "isLastInHistory": _is_last_in_history(report),
        "moved": [(it.summary, it.falls[:MAX_FALLS]) for it in moved_scores(report.evidence, report.verdict)],
        "sections": [section for section in report.sections.shown() if section is not report.sections.scores],
        "statuses": get_args(CaseStatus),
        "blocking": [case.name for case in report.failing_cases if case.blocks],
        "cases": (_case(case, report, room) for case in report.cases),
        "opinions": report.opinions,
        "tests": [name for name, case in plan.cases.items() if case.is_a_test],
    }
    return page_with("run", data)


def _with_changes_marked(diff: Sequence[str]) -> list[list[tuple[str, bool]]]:
    """Each line as its words and spaces, with whether each is missing from the other side of the diff."""
    lines = [re.findall(r"\w+|.", line) for line in diff]
    places: dict[str, list[tuple[int, int]]] = {"-": [], "+": []}
    for row, words in enumerate(lines):
        places[words[0]] += [(row, column) for column in range(2, len(words))]  # after the sign and its space
    old, new = ([lines[row][column] for row, column in places[sign]] for sign in "-+")

    changed: set[tuple[int, int]] = set()
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(a=old, b=new).get_opcodes():
        if kind != "equal":
            changed.update(places["-"][old_start:old_end], places["+"][new_start:new_end])
    return [[(word, (row, column) in changed) for column, word in enumerate(words)] for row, words in enumerate(lines)]


def _is_last_in_history(report: Report) -> bool:
    evidence = report.evidence
    score = report.verdict.overall.score
    if not report.past_runs or score is None or evidence.plan.fresh or not evidence.scores_whole_suite:
        return False
    return report.past_runs[-1].score == float(score)


def _room(attempts: Sequence[Attempt]) -> _Room:
    """Passes are cut first, since people search the page for what went wrong."""
    passing = [_size(attempt) for attempt in attempts if attempt.outcome == Outcome.PASS]
    failing = [_size(attempt) for attempt in attempts if attempt.outcome != Outcome.PASS]
    return _Room(_fair_share(passing, MAX_PASSING_TEXT), _fair_share(failing, MAX_FAILING_TEXT))


def _fair_share(sizes: list[int], total: int) -> int:
    """The limit on each that keeps their sum within the total. What the short ones leave goes to the others."""
    for index, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - index)
        if size > share:
            return max(share, MIN_TEXT)
        total -= size
    return max(sizes, default=0)


def _size(attempt: Attempt) -> int:
    trace = attempt.trace
    if trace is None:
        return len(attempt.reply)
    texts = (attempt.reply, trace.data, trace.traceback, *trace.earlier_replies)
    return sum(map(len, texts)) + sum(len(call.name) + len(call.arguments) for call in trace.tool_calls)


def _case(case: CaseResult, report: Report, room: _Room) -> tuple[Any, ...]:
    """One case for the page. It is a list, since keys would double the page's size, and the script names the values."""
    recorded = report.evidence.plan.recorded.get(case.name)
    return (
        case.name,
        case.status,
        str(case.tally),
        str(recorded.tally) if recorded else "",
        case.info.category,
        case.where,
        case.info.turns or case.question,
        _attempts(case.attempts, room),
        case.earlier_passing_reply or None,
    )


def _attempts(attempts: Sequence[Attempt], room: _Room) -> list[tuple[Any, ...]]:
    """Those that went the same way are shown once, with the seconds that each took."""
    seconds = defaultdict(list)
    for attempt in attempts:
        seconds[_contents(attempt, room)].append(attempt.seconds)
    return [(times, *contents) for contents, times in seconds.items()]


def _contents(attempt: Attempt, room: _Room) -> tuple[Any, ...]:
    ending = "crash" if attempt.crashed else attempt.outcome
    scores = tuple(attempt.scores.items()) if attempt.scores else ()
    limit = room.passing if attempt.outcome == Outcome.PASS else room.failing
    if _size(attempt) <= limit:
        return ending, attempt.problems, attempt.reply, scores, attempt.trace
    earlier_replies = len(attempt.trace.earlier_replies) if attempt.trace else 0
    return ending, attempt.problems, clip(attempt.reply, limit), scores, None, earlier_replies
