"""Earlier runs: their verdicts and scores, the flaky cases, and each case's last passing reply.

Remembered failures keep a re-run from turning a blocked commit green. The rest is only for reports.
"""

import json
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Attempt, Outcome, models_asked
from pytest_evalgate.gate.baseline import suite_hash
from pytest_evalgate.gate.blocking_rules import EARLIER_FAILURE_RULE, failure_of
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import EarlierFailure, RunPlan, UnrecordedGain
from pytest_evalgate.gate.statistics import Tally, mean_score, tally_of
from pytest_evalgate.gate.verdict import REMEMBERED_VERDICTS, Verdict
from pytest_evalgate.store.database import SECONDS_A_DAY, Database
from pytest_evalgate.store.debts import Debts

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
    tally: Tally
    runs: int
    where: str  # how close together the two outcomes were
    models: tuple[str, ...]  # that it asked for in those runs


class _CaseInRun(NamedTuple):
    """How one case did in one run."""

    state: str | None
    tally: Tally
    models: frozenset[str]


class History:
    """Reads and writes every table of the database but the response cache."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.debts = Debts(database)

    def record(self, evidence: Evidence, verdict: Verdict) -> None:
        self._record_run(evidence, verdict)
        self._record_gains(evidence.plan, verdict)
        self.debts.record(evidence)
        self._database.write_many("INSERT OR REPLACE INTO last_passes VALUES (?, ?, ?)", _passing_replies(evidence))
        self._database.write("DELETE FROM runs WHERE id <= (SELECT max(id) FROM runs) - ?", MAX_RUNS)
        self._database.write("DELETE FROM reds WHERE at < ?", time.time() - FAILURE_MEMORY_DAYS * SECONDS_A_DAY)
        has_failed_anew = any(
            reason.verdict in REMEMBERED_VERDICTS and reason.rule != EARLIER_FAILURE_RULE for reason in verdict.reasons
        )
        if verdict.name in REMEMBERED_VERDICTS and has_failed_anew:
            self.remember_failure(evidence.plan, failure_of(verdict.name, _failing_attempts(evidence, verdict)))

    def _record_run(self, evidence: Evidence, verdict: Verdict) -> None:
        plan = evidence.plan
        outcomes = {}
        for name, attempts in evidence.by_case.items():
            # A replayed attempt is the same sample again.
            live = tally_of(attempt for attempt in attempts if not attempt.was_replayed)
            if live.attempts:
                outcomes[name] = (plan.cases[name].digest, live.passes, live.failures, *sorted(models_asked(attempts)))
        packed = zlib.compress(json.dumps(outcomes).encode(), level=1)
        score = None
        if evidence.scores_whole_suite and verdict.overall.score is not None:
            score = float(verdict.overall.score)
        statement = "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)"
        self._database.write(statement, time.time(), plan.kind, verdict.name, plan.state, score, packed)

    def _record_gains(self, plan: RunPlan, verdict: Verdict) -> None:
        if not verdict.clearly_better or plan.commit is None or plan.has_modified_files:
            return
        for group in (verdict.overall, *verdict.scores):
            if group.is_clearly_better:
                row = (plan.commit, _baselines_name(plan), group.label, float(group.best_case), time.time())
                self._database.write("INSERT OR REPLACE INTO gains VALUES (?, ?, ?, ?, ?)", *row)
        self._database.write("DELETE FROM gains WHERE at < ?", time.time() - FAILURE_MEMORY_DAYS * SECONDS_A_DAY)

    def unrecorded_gains(self, plan: RunPlan, limit: int = 10) -> list[UnrecordedGain]:
        """The latest runs that were clearly better than this same baseline."""
        if not self._database.read("SELECT 1 FROM gains LIMIT 1"):  # naming a large baseline takes a while
            return []
        query = "SELECT commit_id, label, score FROM gains WHERE baseline = ? ORDER BY at DESC LIMIT ?"
        return [UnrecordedGain(*row) for row in self._database.read(query, _baselines_name(plan), limit)]

    def remember_failure(self, plan: RunPlan, failure: EarlierFailure) -> None:
        if plan.mode.judges_commit and plan.state:
            row = (plan.state, failure.verdict, time.time(), json.dumps(failure.cases), json.dumps(failure.models))
            self._database.write("INSERT OR REPLACE INTO reds VALUES (?, ?, ?, ?, ?)", *row)

    def earlier_failures(self, state: str | None) -> tuple[EarlierFailure, ...]:
        """The latest first."""
        rows = self._database.read("SELECT verdict, cases, models FROM reds WHERE state = ? ORDER BY at DESC", state)
        failures = []
        for verdict, cases, models in rows:
            failures.append(EarlierFailure(verdict, tuple(json.loads(cases)), tuple(json.loads(models))))
        return tuple(failures)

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
        for name, all_runs in self._runs_by_case().items():
            for models, runs in _apart_by_model(all_runs):
                where = _where_outcomes_differ(runs)
                if where:
                    tally = reduce(Tally.plus, (run.tally for run in runs))
                    yield FlakyCase(name, tally, len(runs), where, tuple(sorted(models)))

    def _runs_by_case(self) -> dict[str, list[_CaseInRun]]:
        runs: dict[str, list[_CaseInRun]] = defaultdict(list)
        digests: dict[str, str] = {}
        for state, packed in self._database.read("SELECT state, outcomes FROM runs ORDER BY id"):
            outcomes = json.loads(zlib.decompress(packed))
            for name, (digest, passes, failures, *models) in outcomes.items():
                if digests.get(name) != digest:  # an edited case starts again
                    digests[name] = digest
                    runs[name].clear()
                if passes or failures:
                    runs[name].append(_CaseInRun(state, Tally(passes, failures), frozenset(models)))
        return runs


def _baselines_name(plan: RunPlan) -> str:
    """Two runs' scores can be compared if this is the same."""
    groups = plan.baseline.values if plan.baseline else {}
    scores = [float(mean_score(values.values())) for group, values in groups.items() if group.kind != "category"]
    return f"{suite_hash(plan.cases)} {scores} {plan.target}"


def _failing_attempts(evidence: Evidence, verdict: Verdict) -> Iterator[Attempt]:
    """The attempts of the cases that the verdict is most likely about. A rise in cost is about them all."""
    for statuses in (("failed", "flaky"), ("newly failing",), ("tolerated",), ("passed",)):
        names = [name for name, status in verdict.case_statuses.items() if status in statuses]
        for name in names:
            yield from evidence.by_case[name]
        if names:
            return


def _apart_by_model(runs: list[_CaseInRun]) -> Iterator[tuple[frozenset[str], list[_CaseInRun]]]:
    """Runs belong together if they share a model, or asked for none."""
    groups: set[frozenset[str]] = set()
    for models in {run.models for run in runs}:
        overlapping = {group for group in groups if group & models}
        groups -= overlapping
        groups.add(models.union(*overlapping))
    for group in sorted(groups, key=sorted):
        yield group, [run for run in runs if run.models & group or run.models == group]


def _passing_replies(evidence: Evidence) -> Iterator[tuple[str, str, str]]:
    """The name, the digest and the first passing reply of each case that has one."""
    for name, attempts in evidence.by_case.items():
        for attempt in attempts:
            if attempt.outcome == Outcome.PASS:
                yield name, evidence.plan.cases[name].digest, attempt.reply
                break


def _where_outcomes_differ(runs: list[_CaseInRun]) -> str | None:
    if any(run.tally.is_flaky for run in runs):
        return "within a run"
    passed_on = {run.state for run in runs if run.state and run.tally.passes}
    failed_on = {run.state for run in runs if run.state and run.tally.failures}
    if passed_on & failed_on:
        return "on one commit"
    # Between two known commits, a change of outcome is a regression or a fix.
    for earlier, later in pairwise(runs):
        if earlier.state is None and later.state is None and bool(earlier.tally.passes) != bool(later.tally.passes):
            return "between runs; the code may have changed"
    return None
