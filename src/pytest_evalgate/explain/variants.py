"""Try cases on variants of the project's files. This is the real `Sampler`.

Each variant is written into a scratch copy, where the app starts afresh, because apps read their prompts at import. It
also holds a search to its budget, and stops one whose app only gives errors.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from pytest_evalgate.explain.app_process import AppProcess, Launch, Message, Patience, Request
from pytest_evalgate.explain.sampler import AppFailed, SearchStopped, Variant
from pytest_evalgate.explain.scratch import MAX_BYTES, Original, ScratchCopy
from pytest_evalgate.gate.attempt import Attempt, Outcome, live_tokens
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.project.digest import fingerprint
from pytest_evalgate.project.locate import relative_name
from pytest_evalgate.project.project import Project
from pytest_evalgate.project.settings import UrlTarget
from pytest_evalgate.runner.context import RunOptions, cache_epoch, cache_file
from pytest_evalgate.store.findings import Effort
from pytest_evalgate.util import process
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import known_secrets, learn_secret
from pytest_evalgate.util.stopping import BUDGET_SPENT
from pytest_evalgate.util.wording import first_few

MAX_AT_ONCE = 8  # variants, each with a copy and a process of its own
AT_ONCE_WITHOUT_A_MODEL = 2
MAX_ERRORS_IN_A_ROW = 30  # variants in which no attempt passed or failed


class Allowance(NamedTuple):
    """The most that a search may use."""

    attempts: int = 1_000_000_000
    tokens: int | None = None
    timeouts: int = 1_000_000_000  # variants that hang the app


class VariantRunner:
    """A `Sampler` that any thread may use. Its attempts reach neither the evidence nor the history."""

    def __init__(
        self,
        project: Project,
        plan: RunPlan,
        launch: Launch,
        allowance: Allowance,
        show_progress: Callable[[str], None],
    ) -> None:
        if isinstance(project.settings.target, UrlTarget) and not project.suite.has_tests:
            raise UsageError("the target is a URL, so no edit to these files would reach the app.")
        self.opened: set[str] = set()  # the project's files that the app has read
        self.out_of_reach: set[str] = set()  # edited files that it read from the user's own folder all the same
        self.cases_to_judge: set[str] = set()
        self.effort = Effort()
        self.last_error = ""

        self._project = project
        self._original = Original(project.root, project.settings.read_only)
        self._patience = Patience(project.settings.timeout)
        self._plan = plan
        self._cache_file = cache_file(project, plan)
        self._launch = launch
        self._allowance = allowance
        self._show_progress = show_progress
        self._stage = ""
        self._lock = threading.Lock()
        self._clean_up = ExitStack()
        self._processes: list[AppProcess] = []
        self._idle: list[AppProcess] = []
        self._samples_taken: Counter[tuple[str, str]] = Counter()  # by variant and case
        self._libraries: set[str] = set()
        self._errors_in_a_row = 0
        self._timeouts = 0
        self._stop: SearchStopped | None = None

    def __enter__(self) -> Self:
        self._clean_up.enter_context(process.terminations_as_interrupts())  # a cancelled job must clean up too
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:
            self._interrupt()
        self._clean_up.close()

    def _interrupt(self) -> None:
        for app in self._processes:
            app.interrupt()

    @property
    def attempts_left(self) -> int:
        return self._allowance.attempts - self.effort.attempts

    def why_out_of_reach(self) -> str:
        return (
            f"can't edit {first_few(sorted(self.out_of_reach))}: it works on a copy of the project, but the app reads "
            "the original. Have the app find the file from its own `__file__`, or by a relative path."
        )

    def sample(self, variant: Variant, cases: Sequence[str]) -> list[Attempt]:
        if not cases:
            return []
        request = self._request(variant, cases)
        made: dict[Job, Attempt] = {}
        problem = "its process ended"
        has_hung = False
        for message in self._ask(variant, request):
            made |= {Job(attempt.case, attempt.number): attempt for attempt in message.attempts}
            problem = message.problem or problem
            has_hung |= message.has_hung
        attempts = [
            made.get(job) or Attempt(*job, Outcome.ERROR, (problem,), timed_out=has_hung) for job in request.jobs
        ]
        self._stop_after_too_many_errors(attempts)
        if self._stop:
            raise self._stop
        return attempts

    def custom_checks_in(self, variant: Variant) -> str:
        """A hash of them, or nothing if they can't be loaded."""
        return "".join(message.custom_checks for message in self._ask(variant, Request((), RunOptions())))

    def for_each[Item](self, function: Callable[[Item], None], items: Sequence[Item]) -> None:
        """Several at once, where that is safe."""
        pool = ThreadPoolExecutor(self._most_at_once())
        try:
            for done, _ in enumerate(pool.map(function, items), 1):
                self._stage = f", {done:,}/{len(items):,} edits in this step"
        except BaseException:
            self._stop = self._stop or SearchStopped("it was interrupted")
            self._interrupt()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
            self._stage = ""

    def _most_at_once(self) -> int:
        settings = self._project.settings
        # Processes can't see what the others spend, and a fixture may take a port or a database for itself.
        if self._allowance.tokens is not None or settings.target is None or self._project.suite.has_tests:
            return 1
        waits = self.effort.tokens or any(case.cost or case.tokens for case in self._plan.recorded.values())
        copies_that_fit = MAX_BYTES // max(self._original.size, 1)
        most = min(MAX_AT_ONCE if waits else AT_ONCE_WITHOUT_A_MODEL, copies_that_fit)
        return most if settings.concurrency == "auto" else min(most, settings.concurrency)

    def _request(self, variant: Variant, cases: Sequence[str]) -> Request:
        budget = self._allowance.tokens
        if budget is not None:
            budget = max(0, budget - self.effort.tokens)
        if self._stop:
            raise self._stop
        if len(cases) > self.attempts_left:
            raise SearchStopped(f"it may make {self._allowance.attempts:,} attempts")

        # Each sample has its own place in the cache, or five samples would be one.
        name = fingerprint(dict(variant))
        jobs = []
        with self._lock:
            for case in cases:
                jobs.append(Job(case, self._samples_taken[name, case]))
                self._samples_taken[name, case] += 1
            libraries = sorted(self._libraries)
        epoch = f"{cache_epoch(self._plan)} variant {name}"
        options = RunOptions(budget, self._cache_file, epoch, len(jobs) > 1, self._plan.calls_per_attempt)
        options = options._replace(asks_the_judge=not self.cases_to_judge.isdisjoint(cases))
        return Request(jobs, options, libraries, known_secrets())

    def _ask(self, variant: Variant, request: Request) -> Iterator[Message]:
        with self._free_process() as app:
            for message in app.ask(variant, request):
                self._take_note(message, variant, app.copy)
                yield message

    @contextmanager
    def _free_process(self) -> Iterator[AppProcess]:
        with self._lock:
            if not self._idle:
                self._processes.append(AppProcess(ScratchCopy(self._original), self._launch, self._patience))
                self._clean_up.callback(self._processes[-1].close)
                self._idle.append(self._processes[-1])
            app = self._idle.pop()
        try:
            yield app
        finally:
            self._idle.append(app)

    def _take_note(self, message: Message, variant: Variant, copy: ScratchCopy) -> None:
        calls = [call for attempt in message.attempts for call in attempt.calls]
        tokens = live_tokens([*calls, *message.other_calls])
        from_the_original = copy.names_in_original(message.opened)
        for secret in message.secrets:
            learn_secret(secret)
        with self._lock:
            self.effort = Effort(self.effort.attempts + len(message.attempts), self.effort.tokens + tokens)
            self.opened |= copy.names_in_copy(message.opened) | from_the_original
            self.out_of_reach |= from_the_original.intersection(variant)
            self._libraries.update(message.imported)
            if message.stopped_write:
                self._stop = AppFailed(self._why_a_write_was_stopped(Path(message.stopped_write)))
            if message.is_over_budget:
                self._stop = SearchStopped(BUDGET_SPENT.message)
            self._show_progress(f"{self.effort.attempts:,} attempts{self._stage}, {self.effort.tokens:,} tokens")

    def _why_a_write_was_stopped(self, path: Path) -> str:
        name = relative_name(path, self._original.root)
        if any(path.is_relative_to(folder) for folder in self._original.read_only):
            return f"the app tried to write {name}, which `read_only` lists. That was stopped. Take it off the list"
        return (
            f"the app tried to write {name} in your project, and not in the copy. The write was stopped. "
            "Have the app find that file from its own `__file__`, or by a relative path"
        )

    def _stop_after_too_many_errors(self, attempts: Sequence[Attempt]) -> None:
        self._timeouts += any(attempt.timed_out for attempt in attempts)
        if self._timeouts >= self._allowance.timeouts and not self._stop:
            self._stop = AppFailed(f"the app timed out {self._timeouts} times, so undoing an edit may hang it")
        errors = [attempt for attempt in attempts if attempt.outcome == Outcome.ERROR]
        if errors:
            self.last_error = errors[-1].problems[0].rstrip(".")
        if len(errors) < len(attempts):
            self._errors_in_a_row = 0
            return
        self._errors_in_a_row += 1
        if self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW and not self._stop:
            self._stop = AppFailed(
                f"{MAX_ERRORS_IN_A_ROW} variants in a row gave only errors, such as: {self.last_error}"
            )
