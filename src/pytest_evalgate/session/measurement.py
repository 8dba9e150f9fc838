"""Make the attempts that sampling asks for, write them down as they arrive, then ask the judge."""

import threading
from collections.abc import Callable, Mapping
from contextlib import closing

from pytest_evalgate.advice import Opinion
from pytest_evalgate.calls.prices import price
from pytest_evalgate.gate.evidence import Attempt, Call, Evidence, Header
from pytest_evalgate.gate.sampling import Job, first_jobs, further_jobs
from pytest_evalgate.report.findings import must_pass
from pytest_evalgate.report.progress import Progress
from pytest_evalgate.runner.bench import Attempter, Bench
from pytest_evalgate.runner.engine import Engine
from pytest_evalgate.store.evidence_file import EvidenceWriter
from pytest_evalgate.suite.loader import Entry


class Measurement:
    def __init__(self, header: Header, writer: EvidenceWriter, progress: Progress, most_failures: int | None) -> None:
        self.attempts: list[Attempt] = []
        self.printed: dict[str, list[tuple[str, str]]] = {}  # pytest's report sections, by case
        self.opinions: list[Opinion] = []
        self.judge_calls: dict[str, tuple[Call, ...]] = {}
        self.stopped: list[str] = []
        self._header, self._writer, self._progress, self._most_failures = header, writer, progress, most_failures
        self._failed: set[str] = set()
        self._pricing = False
        self.on_critical_miss: Callable[[], None] | None = None  # called once

    def sample(self, attempter: Attempter, bench: Bench) -> None:
        jobs = first_jobs(self._header)
        while jobs and self._make(attempter, jobs):
            # With the calls that belong to no attempt, or it would seem that none was seen.
            jobs, _ = further_jobs(Evidence(self._header, tuple(self.attempts), bench.closing()))

    def _make(self, attempter: Attempter, jobs: list[Job]) -> bool:
        """Whether all of them were made."""
        due = len(self.attempts) + len(jobs)
        self._progress.begin(len(jobs))
        with closing(attempter(jobs)) as batches:
            for results in batches:
                attempts = [result.attempt for result in results]
                self.attempts += attempts
                self._writer.write(attempts)
                self._progress.add(attempts)
                for attempt, printed in results:
                    self._note(attempt, printed)
                if due - len(self.attempts) < len(jobs) / 2:
                    self._load_prices(attempts)
                if self._most_failures and len(self._failed) >= self._most_failures and len(self.attempts) < due:
                    self.stopped.append("the run stopped early, as -x or --maxfail asked")
                    break
        return len(self.attempts) == due

    def _note(self, attempt: Attempt, printed: Mapping[str, str]) -> None:
        if attempt.outcome == "error" or (attempt.outcome == "miss" and must_pass(self._header, attempt.case)):
            self._failed.add(attempt.case)
        # With no call seen, it may yet turn out to be a missing key that the app hid.
        sure = attempt.calls or not self._header.baseline_models
        if attempt.outcome == "miss" and self._header.cases[attempt.case].critical and sure and self.on_critical_miss:
            self.on_critical_miss()
            self.on_critical_miss = None
        if printed and attempt.number >= 0:
            sections = [(f"Captured {stream} attempt {attempt.number + 1}", text) for stream, text in printed.items()]
            self.printed.setdefault(attempt.case, []).extend(sections)

    def _load_prices(self, attempts: list[Attempt]) -> None:
        """That takes half a second of CPU, which is free while the last calls are in flight."""
        if not self._pricing and (live := [call for a in attempts for call in a.calls if not call.replayed]):
            self._pricing = True
            threading.Thread(target=price, args=(live[0].model, live[0].tokens), daemon=True).start()

    def judge(self, bench: Bench, entries: Mapping[str, Entry]) -> None:
        """Last of all, so that the judge never spends budget that the verdict needed."""
        cases, settings = self._header.cases, bench.settings
        first = {a.case: a for a in self.attempts if cases[a.case].judged and a.number == 0 and a.outcome != "error"}
        if not first or not settings.judge or self.stopped or bench.meter.halt:
            return
        from pytest_evalgate.runner.judge import Judging

        self._progress.begin(len(first), "the judge")
        with closing(Judging(settings.judge.model, entries, first, bench.epoch)) as judging:
            jobs = [Job(name, 0) for name in first]
            for results in Engine(judging, bench.meter, settings.timeout).in_threads(jobs):
                self._progress.add(others=len(results))
                self.opinions += [result.opinion for result in results]
                self.judge_calls |= {result.opinion.case: result.calls for result in results}
            unasked = (job for job in jobs if job.case not in self.judge_calls)
            self.opinions += [
                judging.skipped(job, judging.scope(job), str(bench.meter.halt)).opinion for job in unasked
            ]
        self.opinions.sort(key=lambda opinion: opinion.case)
        self._writer.write(self.opinions)
