"""The order of a run, from its plan to its reports.

pytest and the tests both go through `run`. It is a context manager because the caller has work of its own in the
middle: pytest runs the project's ordinary tests before the cases, and under xdist it must do so on the main thread.
`pytest-evalgate verdict` starts from stored evidence instead, and `judge_again` gives it the same ending.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from pytest_evalgate.gate.blocking_rules import needs_attempts
from pytest_evalgate.gate.evidence import Evidence, RunSummary, combine
from pytest_evalgate.gate.judged import RulingsUpdate, update_rulings
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.verdict import EXIT_OK, Verdict, as_proof_for, decide
from pytest_evalgate.project.project import Project
from pytest_evalgate.report import github
from pytest_evalgate.report.model import Report, build_report
from pytest_evalgate.run.evaluate import INTERRUPTED, Interrupted, Listener, evaluate
from pytest_evalgate.run.plan import recorded_rulings
from pytest_evalgate.run.record import PriceLoader, Recorder, merge_shards, write_reports
from pytest_evalgate.runner.targets import Target
from pytest_evalgate.store import git
from pytest_evalgate.store.baseline_file import format_baseline
from pytest_evalgate.store.database import Database
from pytest_evalgate.store.evidence_file import StoredRun
from pytest_evalgate.store.findings import Blame
from pytest_evalgate.store.folders import OutputFolder, cannot_write, write_atomically
from pytest_evalgate.store.history import History
from pytest_evalgate.util.errors import UsageError


class Run:
    """A run that is under way. Once it is over, `report` holds its result."""

    def __init__(self, project: Project, evidence: Evidence, recorder: Recorder) -> None:
        self.project = project
        self.plan = evidence.plan
        self.evidence = evidence
        self.tests_failed = 0  # the project's ordinary tests
        self.stopped: list[str] = []  # the caller's reasons why the run can't be trusted
        self.report: Report | None = None
        self.unwritten = ""  # why the reports or the baseline couldn't be written, unless the verdict says so
        self.is_published = False
        self._recorder = recorder

    def evaluate(self, target: Target, listeners: Sequence[Listener] = ()) -> None:
        """Call the app. Any thread may do this, once."""
        listeners = [self._recorder, *listeners]
        if not self.project.suite.has_tests:  # an import on another thread can break pytest's capture of the logs
            listeners.append(PriceLoader())
        try:
            self.evidence = evaluate(self.project, self.plan, target, listeners)
        except Interrupted as interrupted:
            self.evidence = interrupted.evidence
            raise KeyboardInterrupt from None
        except Exception:  # the attempts made so far still count
            attempts = tuple(self._recorder.attempts)
            self.evidence = Evidence(self.plan, attempts, RunSummary(len(attempts)))
            raise

    @property
    def needs_the_app(self) -> bool:
        return needs_attempts(self.plan)


@contextmanager
def run(
    project: Project,
    plan: RunPlan,
    shards_folder: Path | None = None,
    find_blame: Callable[[Evidence], Blame] | None = None,
) -> Iterator[Run]:
    """Open the run's files, let the caller `evaluate`, and then decide and publish, however that ended."""
    try:
        recorder = Recorder(project, plan.fresh)
        so_far = StoredRun(Evidence(plan, summary=RunSummary()), [])
        if shards_folder:
            so_far = merge_shards(plan, shards_folder)
        recorder.start(so_far)
    except OSError as error:
        raise UsageError(f"{cannot_write(error, project.output.path)}. A run needs that folder.") from None

    current = Run(project, so_far.evidence, recorder)
    try:
        yield current
    except BaseException:
        find_blame = None
        if not current.tests_failed:  # which is the usual cause, and has a message of its own
            current.stopped.append(INTERRUPTED)
        raise
    finally:
        with closing(recorder):
            _conclude(current, recorder, find_blame)


def _conclude(current: Run, recorder: Recorder, find_blame: Callable[[Evidence], Blame] | None) -> None:
    project = current.project
    from_the_caller = RunSummary(tests_failed=current.tests_failed, stopped=tuple(current.stopped))
    summary = combine([current.evidence.summary_so_far, from_the_caller, recorder.problems()])
    evidence = replace(current.evidence, summary=summary)
    says_what_is_unwritten = recorder.reason_to_stop() is not None

    verdict = decide(evidence)
    recorder.finish(evidence, verdict)

    blame = None
    if find_blame and verdict.name == "regressed":
        blame = find_blame(evidence)
        recorder.add_blame(blame)

    rulings = _updated_rulings(project, evidence, verdict, recorder)
    new_baseline = verdict.new_baseline
    if rulings and rulings.is_changed:  # they are written even if the pass rates stay as they were
        new_baseline = new_baseline or evidence.plan.baseline
    current.report = build_report(
        evidence, verdict, recorder.opinions, recorder.history, rulings, blame, new_baseline is not None
    )

    try:
        if new_baseline and rulings:
            write_atomically(project.baseline_path, format_baseline(new_baseline, rulings.rulings))
        write_reports(current.report, project.output)
        github.write_step_files(current.report)
        current.is_published = True
    except OSError as error:
        current.unwritten = "" if says_what_is_unwritten else cannot_write(error, project.output.path)


def _updated_rulings(
    project: Project, evidence: Evidence, verdict: Verdict, recorder: Recorder
) -> RulingsUpdate | None:
    """None unless this is an update that wasn't refused."""
    if not evidence.plan.mode.writes_baseline or verdict.reasons:
        return None
    old = recorded_rulings(project, evidence.plan)
    return update_rulings(evidence, recorder.opinions, old, project.settings.judge_name)


def judge_again(stored: StoredRun, output: OutputFolder, must_prove_the_commit: bool) -> Report:
    """Decide on stored evidence, and write its reports again. Nothing is called, and nothing else is written."""
    evidence = stored.evidence
    verdict = decide(evidence)
    if must_prove_the_commit and verdict.exit_status == EXIT_OK:
        checkout = git.checkout(output.path.parent)
        evidence = as_proof_for(evidence, checkout.commit, (checkout.committed_tree, checkout.tree))
        verdict = decide(evidence)

    with Database(output.database) if output.database.exists() else nullcontext() as database:
        history = History(database) if database else None
        was_written = verdict.new_baseline is not None
        report = build_report(evidence, verdict, stored.opinions, history, None, stored.blame, was_written)
    write_reports(report, output)
    return report
