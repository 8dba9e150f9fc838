"""One run from header to reports, with its files in `.evalgate/`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from pytest_evalgate.advice import Opinion
from pytest_evalgate.errors import Refusal
from pytest_evalgate.gate import shards
from pytest_evalgate.gate.estimate import own_budget
from pytest_evalgate.gate.evidence import Closing, Evidence, Header, combine
from pytest_evalgate.gate.rules import before_any_call
from pytest_evalgate.gate.verdict import decide
from pytest_evalgate.report import github
from pytest_evalgate.report.files import build_report, write_reports
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.progress import Progress
from pytest_evalgate.runner.bench import Attempter, Bench
from pytest_evalgate.session.collection import Collection
from pytest_evalgate.session.header import replay_epoch
from pytest_evalgate.session.measurement import Measurement
from pytest_evalgate.store.baseline_file import format_baseline
from pytest_evalgate.store.database import Database
from pytest_evalgate.store.evidence_file import EvidenceWriter, read_evidence
from pytest_evalgate.store.folder import Folder, write_whole
from pytest_evalgate.store.history import History
from pytest_evalgate.store.replies import Replies
from pytest_evalgate.text import excerpt


class Run:
    def __init__(self, project: Collection, header: Header, notes: list[str], progress: Progress) -> None:
        self._project, self._folder = project, Folder(project.root)
        self._folder.create()
        self._database = None if project.options.fresh else Database(self._folder.store)
        self._history = History(self._database) if self._database else None
        if self._history and header.kind not in ("focused", "update"):
            header = replace(header, earlier=self._history.red_verdicts(header.state))
        self.closings = [Closing(0, notes=tuple(notes))]
        self.tests_failed = 0
        self.abandoned = False

        folder = project.options.merge if project.options.merge and not before_any_call(header) else None
        merged, opinions = _read_shards(header, folder) if folder else (Evidence(header), [])
        self.closings += [replace(merged.closing, attempts=0)] if merged.closing else []
        self.header = merged.header
        self._writer = EvidenceWriter(self._folder.evidence, self.header)
        self._writer.write([*merged.attempts, *opinions])
        self.measurement = Measurement(self.header, self._writer, progress, project.config.getoption("maxfail"))
        if self._history:  # at once, so that cancelling the run doesn't make the miss go away
            self.measurement.on_critical_miss = partial(self._history.remember_red, self.header, "regressed")
        self.measurement.attempts += merged.attempts
        self.measurement.opinions += opinions

    @cached_property
    def measures(self) -> bool:
        return bool(self.header.selected) and self.header.kind != "merge" and not before_any_call(self.header)

    @property
    def replays(self) -> bool:
        return bool(self._database and self._project.settings.replay_days and self.header.kind != "focused")

    def measure(self, attempter: Callable[[Bench], AbstractContextManager[Attempter]]) -> None:
        settings, header = self._project.settings, self.header
        replies = Replies(self._database, settings.replay_days) if self._database and self.replays else None
        bench = Bench(settings, own_budget(header), replies, replay_epoch(header.baseline, header.accept))
        try:
            with bench:
                try:
                    with attempter(bench) as attempt:
                        self.measurement.sample(attempt, bench)
                finally:
                    self.closings.append(bench.closing())  # now, since nothing that befalls the judge may count
                self.measurement.judge(bench, self._project.suite.entries)
        except Refusal as refusal:
            self.measurement.stopped.append(excerpt(str(refusal), 1000))
        finally:
            self.abandoned = bench.meter.abandoned

    @cached_property
    def report(self) -> Report:
        """Closes the evidence and decides. Nothing is measured after this."""
        measured = self.measurement
        attempts, notes = tuple(measured.attempts), tuple(self._database.notes) if self._database else ()
        own = Closing(
            len(attempts), self.tests_failed, tuple(measured.stopped), judge_calls=measured.judge_calls, notes=notes
        )
        closing = combine([own, *self.closings])
        self._writer.write([closing])
        self._writer.close()
        evidence = Evidence(self.header, attempts, closing)
        verdict = decide(evidence)
        if self._history and attempts:
            self._history.record(evidence, verdict)
        report = build_report(evidence, verdict, measured.opinions, self._history)
        if self._database:
            self._database.close()
        return report

    def publish(self) -> None:
        verdict = self.report.verdict
        if verdict.new_baseline:
            write_whole(self._project.root / self._project.settings.baseline, format_baseline(verdict.new_baseline))
        summary = write_reports(self.report, self._folder)
        github.append("GITHUB_OUTPUT", f"verdict={verdict.name}\n")
        github.append("GITHUB_STEP_SUMMARY", f"\n{summary}")


def _read_shards(header: Header, folder: Path) -> tuple[Evidence, list[Opinion]]:
    found = {str(path): read_evidence(path) for path in sorted(folder.rglob("*evidence*.jsonl")) if path.is_file()}
    opinions = [opinion for _, theirs in found.values() for opinion in theirs if opinion.case in header.cases]
    return shards.merge(header, {where: evidence for where, (evidence, _) in found.items()}), opinions
