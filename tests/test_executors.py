"""The two ways to run jobs, with a fake clock."""

import threading
from collections import defaultdict

import pytest
from support.files import rows

from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.llm.attempt import AttemptState
from pytest_evalgate.runner.context import RunContext, RunOptions
from pytest_evalgate.runner.executors import MainThreadExecutor, ThreadExecutor
from pytest_evalgate.util.stopping import Stop


class Runner:
    """Each job calls `work(name)`, and its result says how it ended."""

    def __init__(self, clock, work):
        self.clock = clock
        self.work = work

    def new_state(self, job):
        return AttemptState(clock=self.clock)

    def run(self, job, state):
        self.work(job.case)
        return f"{job.case} done"

    def timed_out(self, job, state):
        return f"{job.case} timed out"


class HeldJobs:
    """Work that goes on until the test releases it."""

    def __init__(self):
        self.started = threading.Semaphore(0)
        self.releases = defaultdict(threading.Event, {name: threading.Event() for name in "abc"})

    def __call__(self, name):
        self.started.release()
        self.releases[name].wait(60)

    def wait_until_started(self, count):
        assert all(self.started.acquire(timeout=60) for _ in range(count))


def jobs(names):
    return [Job(name, 0) for name in names]


def next_results(arrivals):
    return next(results for results in arrivals if results)


def all_results(arrivals):
    return [result for results in arrivals for result in results]


@pytest.fixture
def context(app, clock):
    app.settings(timeout=2, concurrency=2)
    app.cases(rows("hours", 1))
    return RunContext(app.load(), RunOptions(), clock=clock)


@pytest.fixture
def held():
    held = HeldJobs()
    yield held
    for release in held.releases.values():
        release.set()


def test_a_late_job_is_reported_once_and_its_thread_is_replaced(context, clock, held):
    arrivals = ThreadExecutor(Runner(clock, held), context).run(jobs("abc"))
    assert next(arrivals) == []
    held.wait_until_started(2)
    clock.advance(2.1)
    assert sorted(next_results(arrivals)) == ["a timed out", "b timed out"]
    for release in held.releases.values():
        release.set()
    assert all_results(arrivals) == ["c done"]


def test_a_slow_neighbour_does_not_stretch_a_deadline(context, clock, held):
    arrivals = ThreadExecutor(Runner(clock, held), context).run(jobs("ab"))
    next(arrivals)
    held.wait_until_started(2)
    clock.advance(1.2)
    held.releases["a"].set()
    assert next_results(arrivals) == ["a done"]
    clock.advance(0.9)
    assert all_results(arrivals) == ["b timed out"]


def test_after_the_stop_signal_running_jobs_finish_and_no_other_starts(context, clock, held):
    arrivals = ThreadExecutor(Runner(clock, held), context).run(jobs("abc"))
    next(arrivals)
    held.wait_until_started(2)
    context.stop.set(Stop("enough"))
    for release in held.releases.values():
        release.set()
    assert sorted(all_results(arrivals)) == ["a done", "b done"]


def test_closing_abandons_the_running_jobs(context, clock, held):
    arrivals = ThreadExecutor(Runner(clock, held), context).run(jobs("abc"))
    next(arrivals)
    held.wait_until_started(2)
    running = context.running.copy()
    arrivals.close()
    assert [state.abandoned for state in running] == [True, True]


@pytest.mark.parametrize("executor", [ThreadExecutor, MainThreadExecutor])
def test_a_bug_in_the_runner_is_raised_not_lost(context, clock, executor):
    with pytest.raises(ZeroDivisionError):
        all_results(executor(Runner(clock, lambda name: 1 / 0), context).run(jobs("a")))


def test_on_the_main_thread_a_job_that_ends_late_is_a_timeout(context, clock):
    seconds = {"a": 2.1, "b": 1.9}
    executor = MainThreadExecutor(Runner(clock, lambda name: clock.advance(seconds[name])), context)
    assert all_results(executor.run(jobs("ab"))) == ["a timed out", "b done"]


def test_the_first_attempt_sets_the_app_up_before_the_others_start(app):
    set_ups = []

    def answer(text):
        if "done" not in set_ups:
            set_ups.append("begun")
            sum(number for number in range(2_000_000))  # other threads get turns meanwhile
            set_ups.append("done")
        return "ok"

    app.answer = answer
    app.cases(rows("hours", 8))
    assert (app.focused().status, set_ups) == (0, ["begun", "done"])
