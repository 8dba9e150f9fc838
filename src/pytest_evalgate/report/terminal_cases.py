"""Cases in the terminal: each kind of failure once, with the reply from before beside the new one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytest_evalgate.gate.attempt import Outcome
from pytest_evalgate.gate.status import BLOCKING
from pytest_evalgate.report.cases import CaseResult, with_status
from pytest_evalgate.report.difference import from_the_difference
from pytest_evalgate.report.layout import Layout, Line
from pytest_evalgate.report.model import Report
from pytest_evalgate.wording import first_few

# -v lifts these limits.
ENOUGH_LINES = 12  # no further case is begun after this many
MAX_LAST_LINES = 4  # of a traceback, or of what a case printed
MAX_OTHER_NAMES = 12

Printed = Mapping[str, Sequence[tuple[int, str, str]]]  # by case: the attempt's number, the stream and the text


def case_lines(report: Report, layout: Layout, printed: Printed) -> list[Line]:
    writer = _CaseWriter(report, layout, printed)
    lines: list[Line] = []
    if layout.verbose:
        failing = {case.name for case in report.failing_cases}
        others = with_status(report.cases, "tolerated", "newly fixed", "passed")
        for case in [*reversed([case for case in others if case.name not in failing]), *report.failing_cases]:
            lines += writer.case(case)
        return lines

    left_out = []
    for first, *alike in _by_problem(report.failing_cases):
        if len(lines) >= ENOUGH_LINES:
            left_out += [first, *alike]
            continue
        lines += writer.case(first)
        lines += writer.detail("same", first_few([case.name for case in alike], MAX_OTHER_NAMES))
    if left_out:
        names = first_few([case.name for case in left_out], MAX_OTHER_NAMES)
        lines += layout.wrapped(f"{names} (-v shows each)", label="Also: ", max_lines=2)
    return lines


def _by_problem(cases: Sequence[CaseResult]) -> list[list[CaseResult]]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.status, case.worst.problems].append(case)
    return list(groups.values())


class _CaseWriter:
    """Lays out one case at a time."""

    def __init__(self, report: Report, layout: Layout, printed: Printed) -> None:
        self._report = report
        self._layout = layout
        self._printed = printed

    def case(self, case: CaseResult) -> Iterator[Line]:
        attempt = case.worst
        colour = "green" if attempt.outcome == Outcome.PASS else "yellow"
        heading = f"{case.name}: {case.status}, {case.pass_count} passed  {case.where}"
        yield from self._layout.wrapped(heading, colour="red" if case.status in BLOCKING else colour)
        yield from self.detail("input", case.info.question)

        kind = "crash" if attempt.crashed else "check"
        yield from self.detail("error" if attempt.outcome == Outcome.ERROR else kind, "; ".join(attempt.problems), 4)
        yield from self._last_lines("", [line for line in attempt.traceback.splitlines() if line.strip(" ^~")])
        yield from self._replies(case)
        for number, stream, text in self._printed.get(case.name, ()):
            if number == attempt.number:
                yield from self._last_lines(stream, text.splitlines())

    def _replies(self, case: CaseResult) -> Iterator[Line]:
        earlier_replies = case.worst.trace.earlier_replies if case.worst.trace else ()
        for number, text in enumerate(earlier_replies, 1):
            if any(problem.endswith(f"(turn {number})") for problem in case.worst.problems):
                yield from self.detail(f"turn {number}", text)

        reply = " ".join(case.worst.reply.split())
        passing = " ".join((case.passing_reply or self._report.last_passing_replies.get(case.name, "")).split())
        if case.worst.outcome == Outcome.PASS or passing in ("", reply):
            yield from self.detail("reply", reply, 3)
            return
        if not self._layout.verbose:
            passing, reply = from_the_difference(passing, reply)
        yield from self.detail("passed" if case.tally.passes else "before", passing)
        yield from self.detail("failed" if case.tally.passes else "now", reply)

    def _last_lines(self, label: str, lines: Sequence[str]) -> Iterator[Line]:
        for line in lines if self._layout.verbose else lines[-MAX_LAST_LINES:]:
            yield from self.detail(label, line)
            label = ""

    def detail(self, label: str, text: str, max_lines: int = 2) -> Iterator[Line]:
        yield from self._layout.wrapped(" ".join(text.split()), label=f"  {label:<7}", max_lines=max_lines)
