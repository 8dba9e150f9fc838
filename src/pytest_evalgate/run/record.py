"""What a run leaves in `.evalgate/`: its evidence, its history and its reports.

Evidence is written as it arrives, so a run that is killed leaves what it had. A critical failure is remembered at once,
so cancelling the job doesn't make it go away.
"""

import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from pydantic_core import to_json

from pytest_evalgate.gate.attempt import Attempt
from pytest_evalgate.gate.blocking_rules import blocks_for_certain, failure_of, preflight_reasons
from pytest_evalgate.gate.evidence import Evidence, RunSummary
from pytest_evalgate.gate.judged import Opinion
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.sampling import merge
from pytest_evalgate.gate.verdict import Verdict
from pytest_evalgate.llm.prices import BilledCall, price
from pytest_evalgate.project.project import Project
from pytest_evalgate.report import html, markdown
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.verdict_json import verdict_json
from pytest_evalgate.run.evaluate import Listener
from pytest_evalgate.runner.attempt import AttemptResult
from pytest_evalgate.store.database import Database
from pytest_evalgate.store.evidence_file import EvidenceWriter, Record, StoredRun, read_evidence
from pytest_evalgate.store.findings import Blame
from pytest_evalgate.store.folders import OutputFolder, cannot_write, write_atomically
from pytest_evalgate.store.history import History
from pytest_evalgate.util.stopping import Stop


def write_reports(report: Report, output: OutputFolder) -> None:
    write_atomically(output.summary, markdown.render(report))
    write_atomically(output.html_report, html.render(report))
    write_atomically(output.verdict, [to_json(verdict_json(report), indent=1), b"\n"])


class Recorder(Listener):
    """Holds the files in `.evalgate/` open for one run. Call `start`, `finish` and `close`, in that order."""

    def __init__(self, project: Project, fresh: bool) -> None:
        self._output = project.output
        self._output.create()
        self._open_files = ExitStack()
        self._database = None
        self.history = None
        if not fresh:
            self._database = self._open_files.enter_context(Database(self._output.database, check_integrity=False))
            self.history = History(self._database)
        self.attempts: list[Attempt] = []
        self.opinions: list[Opinion] = []
        self._write_error: Stop | None = None
        self._failure_is_remembered = False

    def start(self, so_far: StoredRun) -> None:
        """Write the plan at once, so that a run that dies in the ordinary tests leaves unfinished evidence."""
        self._plan = so_far.evidence.plan
        self._writer = self._open_files.enter_context(EvidenceWriter(self._output.evidence, self._plan))
        self._write(so_far.evidence.attempts)
        self.opinions_given(so_far.opinions)

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        attempts = [result.attempt for result in results]
        self.attempts += attempts
        self._write(attempts)
        if self.history is None:
            return
        # At once, so that cancelling the run doesn't make the failure go away.
        failed = [attempt for attempt in attempts if blocks_for_certain(self._plan, attempt)]
        for attempt in failed:
            self.history.debts.owe(self._plan, attempt.case)
        if failed and not self._failure_is_remembered:
            self.history.remember_failure(self._plan, failure_of("regressed", failed))
            self._failure_is_remembered = True

    def opinions_given(self, opinions: Sequence[Opinion]) -> None:
        self.opinions += opinions
        self._write(opinions)

    def reason_to_stop(self) -> Stop | None:
        return self._write_error

    def problems(self) -> RunSummary:
        """Whatever went wrong with the files."""
        return RunSummary(
            stopped=(self._write_error.message,) if self._write_error else (),
            notes=tuple(self._database.notes) if self._database and not self._write_error else (),
        )

    def finish(self, evidence: Evidence, verdict: Verdict) -> None:
        """Mark the evidence as whole, and add the run to the history."""
        self._write([evidence.summary_so_far])
        if self.history and evidence.attempts:
            self.history.record(evidence, verdict)

    def add_blame(self, blame: Blame) -> None:
        """Store what blame found, so that `pytest-evalgate verdict` can show it again."""
        self._write([blame])

    def close(self) -> None:
        self._open_files.close()

    def _write(self, records: Iterable[Record]) -> None:
        if self._write_error:
            return
        try:
            self._writer.write(records)
        except OSError as error:
            self._write_error = Stop(cannot_write(error, self._output.evidence))


def merge_shards(plan: RunPlan, folder: Path) -> StoredRun:
    if preflight_reasons(plan):  # no shard will have run
        return StoredRun(Evidence(plan, summary=RunSummary()), [])
    evidence_by_file = {}
    opinions = []
    for path in sorted(folder.rglob("*evidence*.jsonl")):
        if path.is_file():
            shard = read_evidence(path)
            evidence_by_file[str(path)] = shard.evidence
            opinions += [opinion for opinion in shard.opinions if opinion.case in plan.cases]
    return StoredRun(merge(plan, evidence_by_file), opinions)


class PriceLoader(Listener):
    """Loading the price list takes half a second of CPU, which is free while a batch's last calls are in flight."""

    def __init__(self) -> None:
        self._until_halfway = 0
        self._started = False

    def batch_started(self, attempts: int) -> None:
        self._until_halfway = attempts // 2

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        self._until_halfway -= len(results)
        if self._started or self._until_halfway >= 0:
            return
        for result in results:
            for call in result.attempt.calls:
                if not call.replayed:
                    self._started = True
                    threading.Thread(target=price, args=[BilledCall(call.model, call.tokens)], daemon=True).start()
                    return
