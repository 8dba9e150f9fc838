"""`--evalgate-blame`: which edit of the change broke the cases.

This gathers what the search needs, and turns what it found into a `Blame`. It runs after the verdict and can't alter
it, so whatever goes wrong here becomes a note.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_evalgate.explain.app_process import Launch
from pytest_evalgate.explain.blame_search import BlameSearch, BrokenCase, Finding
from pytest_evalgate.explain.change import FileChanges, Start, read_change, starts_to_try
from pytest_evalgate.explain.hunks import Hunk
from pytest_evalgate.explain.relevance import clues_of
from pytest_evalgate.explain.sampler import UNCHANGED, Sampler, SearchStopped, Variant
from pytest_evalgate.explain.variants import Allowance, VariantRunner
from pytest_evalgate.gate.attempt import Attempt, Outcome, live_tokens
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.policy import JUDGED
from pytest_evalgate.gate.scores import group_scores
from pytest_evalgate.gate.statistics import Tally, tally_of
from pytest_evalgate.gate.verdict import Fall, broken_cases, fallen_cases
from pytest_evalgate.project.project import Project
from pytest_evalgate.store.findings import Answer, Blame, BlamedEdit, Cause
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import excerpt
from pytest_evalgate.util.wording import first_few

MIN_ATTEMPTS_ALLOWED = 100
MAX_TIMEOUTS = 5  # that blame waits for
MAX_EDIT_LENGTH = 2_000  # characters that are kept of each side


def find_blame(
    project: Project, evidence: Evidence, base_ref: str | None, launch: Launch, show_progress: Callable[[str], None]
) -> Blame:
    """Whatever goes wrong ends up in the notes, since the verdict must still be given."""
    try:
        broken = set(broken_cases(evidence))
        falls = {name: fall for name, fall in fallen_cases(group_scores(evidence)).items() if name not in broken}
        cases = _broken_cases(project, evidence, broken, falls)
        if evidence.plan.commit is None:
            raise UsageError("it takes the old files from git, and this project has no commit")
        with VariantRunner(project, evidence.plan, launch, _allowance(evidence), show_progress) as runner:
            runner.cases_to_judge = {name for name, fall in falls.items() if fall.score == JUDGED.name}
            _check_that_the_copy_runs(runner, next(iter(cases)))
            for start in starts_to_try(project, evidence.plan, base_ref, runner.opened):
                change = read_change(project, start.commit, runner.opened)
                if project.custom_checks:
                    change = _without_edits_to_checks(change, runner)
                blame = _search(change, start, project, cases, runner, falls)
                if list(blame.unexplained) != ["outside this change"] or blame.causes:
                    break
            return _with_no_false_acquittal(replace(blame, effort=runner.effort), change)
    except (UsageError, SearchStopped, OSError) as error:
        return Blame(notes=(excerpt(f"Blame can't run: {str(error).rstrip('.')}.", 1000),))
    except KeyboardInterrupt:
        return Blame(notes=("Blame was interrupted.",))


class _ScoresAsOutcomes(NamedTuple):
    """A sampler for which a case whose score fell fails while it is nearer its new value than its old."""

    sampler: Sampler
    falls: Mapping[str, Fall]

    def sample(self, variant: Variant, cases: Sequence[str]) -> list[Attempt]:
        return [_by_its_score(attempt, self.falls.get(attempt.case)) for attempt in self.sampler.sample(variant, cases)]


def _by_its_score(attempt: Attempt, fall: Fall | None) -> Attempt:
    if fall is None or attempt.outcome == Outcome.ERROR:
        return attempt
    is_broken = 2 * attempt.value_of(fall.score) < fall.before + fall.now
    return replace(attempt, outcome=Outcome.FAIL if is_broken else Outcome.PASS)


def _broken_cases(
    project: Project, evidence: Evidence, broken: Collection[str], falls: Mapping[str, Fall]
) -> dict[str, BrokenCase]:
    cases = {}
    for name in project.suite.entries:  # in the order of the files
        if name not in broken and name not in falls:
            continue
        recorded = evidence.plan.recorded[name]
        cases[name] = BrokenCase(
            clues=clues_of(project, name),
            before=Tally(passes=recorded.attempts) if name in falls else recorded.tally,
            now=tally_of(_by_its_score(attempt, falls.get(name)) for attempt in evidence.by_case[name]),
            critical=evidence.plan.cases[name].critical,
        )
    if not cases:
        raise UsageError("no case that passed in the baseline fails now")
    return cases


def _allowance(evidence: Evidence) -> Allowance:
    plan = evidence.plan
    first_round = sum(plan.repeat if plan.cases[name].critical else plan.per_round(name) for name in plan.selected)
    tokens = None if plan.budget is None else plan.budget - live_tokens(evidence.all_calls)
    return Allowance(attempts=max(MIN_ATTEMPTS_ALLOWED, first_round), tokens=tokens, timeouts=MAX_TIMEOUTS)


def _check_that_the_copy_runs(runner: VariantRunner, name: str) -> None:
    """Make sure that the app works in the copy. That also shows which files it reads."""
    for _ in range(2):
        (attempt,) = runner.sample(UNCHANGED, [name])
        if attempt.outcome != Outcome.ERROR:
            return
    raise UsageError(f"the app doesn't work in a copy of the project: {attempt.problems[0]}")


def _with_no_false_acquittal(blame: Blame, change: FileChanges) -> Blame:
    """The cases may have been broken by the very part of the change that stayed."""
    unexplained = dict(blame.unexplained)
    if not change.not_undone or "outside this change" not in unexplained:
        return blame
    unexplained["not proven"] = (*unexplained.get("not proven", ()), *unexplained.pop("outside this change"))
    note = f"Blame can't undo the change to {first_few(change.not_undone)}, so look there first."
    return replace(blame, unexplained=unexplained, notes=(*blame.notes, note))


def _search(
    change: FileChanges,
    start: Start,
    project: Project,
    cases: Mapping[str, BrokenCase],
    runner: VariantRunner,
    falls: Mapping[str, Fall],
) -> Blame:
    search = BlameSearch(change, cases, _ScoresAsOutcomes(runner, falls), runner.opened, runner.attempts_left)
    notes = []
    try:
        search.run()
    except SearchStopped as stop:
        notes.append(f"Blame stopped early: {stop}.")

    unexplained: dict[Answer, tuple[str, ...]] = defaultdict(tuple)
    for name, answer in search.answers.items():
        unexplained["not proven" if runner.out_of_reach else answer] += (name,)
    if "not proven" in unexplained and runner.last_error and not notes:
        notes.append(f"Some of blame's attempts were errors, such as: {runner.last_error}.")
    if unexplained:
        notes += _why_some_are_unexplained(change, runner)
    return Blame(
        since=start.name,
        edits=len(change.hunks),
        causes=tuple(_cause(finding, list(cases)) for finding in search.findings),
        unexplained=dict(unexplained),
        passing_replies=search.passing_replies,
        notes=tuple(notes),
    )


def _without_edits_to_checks(change: FileChanges, runner: VariantRunner) -> FileChanges:
    """An older check might pass a case whose reply is as wrong as ever."""
    checks_now = runner.custom_checks_in(UNCHANGED)

    def keeps_the_checks(hunks: list[Hunk]) -> bool:
        return runner.custom_checks_in(change.reverting(hunks)) == checks_now

    if keeps_the_checks(change.hunks):
        return change
    kept = []
    for file in change.texts:
        hunks = [hunk for hunk in change.hunks if hunk.file == file]
        if keeps_the_checks(hunks):
            kept += hunks
        else:
            kept += [hunk for hunk in hunks if keeps_the_checks([hunk])]
    dropped_files = {hunk.file for hunk in change.hunks if hunk not in kept}
    old_prose = {file: text for file, text in change.old_prose.items() if file not in dropped_files}
    # Outside a conftest.py, the app may use what a check does, such as a constant.
    shared_files = sorted(file for file in dropped_files if not file.endswith("conftest.py"))
    return FileChanges(kept, change.texts, old_prose, [*change.not_undone, *shared_files])


def _why_some_are_unexplained(change: FileChanges, runner: VariantRunner) -> Iterator[str]:
    if runner.out_of_reach:
        yield f"Blame {runner.why_out_of_reach()}"
    elif change.texts and runner.opened.isdisjoint(change.texts):
        yield f"The app was not seen to read any changed file ({first_few(change.texts)})."


def _cause(finding: Finding, all_cases: list[str]) -> Cause:
    edits = []
    for hunk in finding.hunks:
        before = excerpt(hunk.before, MAX_EDIT_LENGTH)
        edits.append(BlamedEdit(hunk.file, hunk.line, before, excerpt(hunk.after, MAX_EDIT_LENGTH)))
    fixed = set(finding.cases)
    return Cause(tuple(edits), tuple(name for name in all_cases if name in fixed), finding.proof)
