"""Earlier runs: their verdicts and scores, the flaky cases, and each case's last passing reply."""

import json
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Attempt, Outcome
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.verdict import REMEMBERED_VERDICTS, Verdict
from pytest_evalgate.store.database import SECONDS_A_DAY, Database

MAX_RUNS = 200
FAILURE_MEMORY_DAYS = 90


class PastRun(NamedTuple):
    """A run that scored the whole suite."""

    at: float  # seconds since 1970
    verdict: str
    score: float


class FlakyCase(NamedTuple):
    """A case that both passed and failed in the stored runs."""

    case: str
    passes: int
    attempts: int
    runs: int
    where: str  # how close together the two outcomes were


class _CaseInRun(NamedTuple):
    """How one case did in one run."""

    state: str | None
    passes: int
    failures: int


class History:
    """Reads and writes every table of the database but the response cache."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, evidence: Evidence, verdict: Verdict) -> None:
        self._record_run(evidence, verdict)
        self._database.write_many("INSERT OR REPLACE INTO last_passes VALUES (?, ?, ?)", _passing_replies(evidence))
        self._database.write("DELETE FROM runs WHERE id <= (SELECT max(id) FROM runs) - ?", MAX_RUNS)
        self._database.write("DELETE FROM reds WHERE at < ?", time.time() - FAILURE_MEMORY_DAYS * SECONDS_A_DAY)
        if verdict.name in REMEMBERED_VERDICTS:
            self.remember_failure(evidence.plan, verdict.name)

    def _record_run(self, evidence: Evidence, verdict: Verdict) -> None:
        plan = evidence.plan
        outcomes = {}
        for name, attempts in evidence.by_case.items():
            # A replayed attempt is the same sample again.
            live = [attempt.outcome for attempt in attempts if not _is_replayed(attempt)]
            if live:
                outcomes[name] = (plan.cases[name].digest, live.count(Outcome.PASS), live.count(Outcome.FAIL))
        packed = zlib.compress(json.dumps(outcomes).encode(), level=1)
        score = None
        if evidence.scores_whole_suite and verdict.overall.score is not None:
            score = float(verdict.overall.score)
        statement = "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)"
        self._database.write(statement, time.time(), plan.kind, verdict.name, plan.state, score, packed)

    def remember_failure(self, plan: RunPlan, verdict: str) -> None:
        if plan.mode.judges_commit and plan.state and not plan.earlier:
            self._database.write("INSERT OR REPLACE INTO reds VALUES (?, ?, ?)", plan.state, verdict, time.time())

    def failed_verdicts(self, state: str | None) -> tuple[str, ...]:
        rows = self._database.read("SELECT verdict FROM reds WHERE state = ?", state)
        return tuple(verdict for (verdict,) in rows)

    def past_runs(self, limit: int = 40) -> list[PastRun]:
        """The latest ones, oldest first."""
        query = "SELECT at, verdict, score FROM runs WHERE score IS NOT NULL ORDER BY id DESC LIMIT ?"
        return [PastRun(*row) for row in reversed(self._database.read(query, limit))]

    def last_passing_replies(self, plan: RunPlan, names: Iterable[str]) -> dict[str, str]:
        query = "SELECT reply FROM last_passes WHERE name = ? AND digest = ?"
        replies = {}
        for name in names:
            for (reply,) in self._database.read(query, name, plan.cases[name].digest):
                replies[name] = reply
        return replies

    def run_count(self) -> int:
        [(runs,)] = self._database.read("SELECT count(*) FROM runs")
        return int(runs)

    def flaky_cases(self) -> Iterator[FlakyCase]:
        for name, runs in self._runs_by_case().items():
            where = _where_outcomes_differ(runs)
            if where:
                passes = sum(run.passes for run in runs)
                failures = sum(run.failures for run in runs)
                yield FlakyCase(name, passes, passes + failures, len(runs), where)

    def _runs_by_case(self) -> dict[str, list[_CaseInRun]]:
        runs: dict[str, list[_CaseInRun]] = defaultdict(list)
        digests: dict[str, str] = {}
        for state, packed in self._database.read("SELECT state, outcomes FROM runs ORDER BY id"):
            outcomes = json.loads(zlib.decompress(packed))
            for name, (digest, passes, failures) in outcomes.items():
                if digests.get(name) != digest:  # an edited case starts again
                    digests[name] = digest
                    runs[name].clear()
                if passes or failures:
                    runs[name].append(_CaseInRun(state, passes, failures))
        return runs


def _is_replayed(attempt: Attempt) -> bool:
    return attempt.answers > 0 and all(call.replayed for call in attempt.calls if call.is_answer)


def _passing_replies(evidence: Evidence) -> Iterator[tuple[str, str, str]]:
    """The name, the digest and the first passing reply of each case that has one."""
    for name, attempts in evidence.by_case.items():
        for attempt in attempts:
            if attempt.outcome == Outcome.PASS:
                yield name, evidence.plan.cases[name].digest, attempt.reply
                break


def _where_outcomes_differ(runs: list[_CaseInRun]) -> str | None:
    if any(run.passes and run.failures for run in runs):
        return "within a run"
    passed_on = {run.state for run in runs if run.state and run.passes}
    failed_on = {run.state for run in runs if run.state and run.failures}
    if passed_on & failed_on:
        return "on one commit"
    # Between two known commits, a change of outcome is a regression or a fix.
    for earlier, later in pairwise(runs):
        if earlier.state is None and later.state is None and bool(earlier.passes) != bool(later.passes):
            return "between runs; the code may have changed"
    return None
