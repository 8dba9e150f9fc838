"""What became of each case, in the words that every report uses."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Literal, NamedTuple

from pytest_evalgate.gate.baseline import Line
from pytest_evalgate.gate.evidence import Attempt, CaseInfo, Evidence, Header, Tally

# The most urgent first.
Status = Literal["failed", "flaky", "error", "newly failing", "tolerated", "newly fixed", "passed", "not run"]
BLOCKING: tuple[Status, ...] = ("failed", "flaky", "error")


class Finding(NamedTuple):
    name: str
    status: Status
    case: CaseInfo
    tally: Tally
    attempts: list[Attempt]

    @property
    def worst(self) -> Attempt:
        """The attempt that explains the status."""
        wanted = "error" if self.status == "error" else "miss"
        return next((attempt for attempt in self.attempts if attempt.outcome == wanted), self.attempts[0])

    @property
    def passing_reply(self) -> str | None:
        return next((attempt.reply for attempt in self.attempts if attempt.outcome == "pass"), None)

    @property
    def passed(self) -> str:
        return f"{self.tally.passes}/{self.tally.attempts}"


def findings(evidence: Evidence) -> list[Finding]:
    """In the order of the files, whatever order the cases ran in."""
    header, by_case = evidence.header, evidence.by_case
    found = (
        Finding(name, _status(header, name, tally), header.cases[name], tally, by_case.get(name, []))
        for name, tally in evidence.tallies.items()
    )
    return sorted(found, key=lambda finding: (finding.case.file, finding.case.line))


def repeated_errors(found: Iterable[Finding]) -> set[str]:
    """The cases whose error an earlier case has told already."""
    errors = [finding for finding in found if finding.status == "error"]
    first = {finding.worst.problems: finding.name for finding in reversed(errors)}
    return {finding.name for finding in errors} - {*first.values()}


def must_pass(header: Header, name: str) -> bool:
    return header.kind == "focused" or header.cases[name].critical


def _status(header: Header, name: str, tally: Tally) -> Status:
    if tally.misses and must_pass(header, name):
        return "flaky" if tally.passes else "failed"
    if tally.errors:
        return "error"
    line = header.lines.get(name)
    if tally.misses:
        news = _worse(tally, line) if line else header.kind == "update"  # an update shows the misses that it records
        return "newly failing" if news else "tolerated"
    if not tally.passes:
        return "not run"
    return "newly fixed" if line and 2 * line.passes < line.attempts else "passed"


def _worse(tally: Tally, line: Line) -> bool:
    """A case that was unsteady already must lose half its attempts to count as news."""
    return line.passes == line.attempts or Fraction(*line.share) - Fraction(tally.passes, tally.attempts) >= 0.5
