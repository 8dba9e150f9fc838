"""`--evalgate-coverage`: which edits to the prompt no case would notice."""

from collections.abc import Callable, Mapping, Sequence

from pytest_evalgate.errors import UsageError
from pytest_evalgate.explain.controls import Controls
from pytest_evalgate.explain.coverage_search import CoverageSearch, Result
from pytest_evalgate.explain.fisher import Samples
from pytest_evalgate.explain.launch import Launch
from pytest_evalgate.explain.mutants import Mutant
from pytest_evalgate.explain.prompt_files import prompts_among, read_prompts
from pytest_evalgate.explain.relevance import clues_of
from pytest_evalgate.explain.sampler import AppFailed, SearchStopped
from pytest_evalgate.explain.variants import Allowance, VariantRunner
from pytest_evalgate.findings import Coverage, TriedEdit
from pytest_evalgate.gate.attempt import Outcome
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.masking import excerpt, with_secrets_blanked
from pytest_evalgate.project import Project
from pytest_evalgate.wording import first_few, line_at

MAX_SENTENCE_LENGTH = 2_000  # characters that are kept


def measure_coverage(
    project: Project, plan: RunPlan, files: Sequence[str], launch: Launch, show_progress: Callable[[str], None]
) -> Coverage:
    """With no `files`, the app's own. Raises a `UsageError` if the edits can't reach the app."""
    if files:
        read_prompts(project, files)  # so that a bad file is refused before any call
    with VariantRunner(project, plan, launch, Allowance(tokens=plan.budget), show_progress) as runner:
        controls = Controls(runner, _recorded_samples(plan))
        try:
            _try_unchanged(plan, controls)
        except SearchStopped as stop:
            raise UsageError(f"coverage can't run: {stop}.") from None

        texts, mutants = read_prompts(project, files or prompts_among(runner.opened, project))
        clues = {name: clues_of(project, name) for name in sorted(plan.selected)}
        search = CoverageSearch(mutants, texts, clues, controls, runner)
        notes = []
        has_failed = False
        try:
            unused = [file for file in texts if not search.any_case_needs(file)]
            _refuse_if_out_of_reach(runner)
            if unused:
                notes.append(_why_unused(unused))
            if len(unused) == len(texts):
                raise UsageError(notes[0])
            texts = {file: text for file, text in texts.items() if file not in unused}
            mutants = [mutant for mutant in mutants if mutant.splice.file in texts]
            search.run(mutants, runner.for_each)
        except SearchStopped as stop:
            notes.append(f"Coverage stopped early: {stop}. The edits that it hadn't finished with are unsure.")
            has_failed = isinstance(stop, AppFailed)

        _refuse_if_out_of_reach(runner)
        if runner.last_error and not has_failed:
            notes.append(f"Some attempts were errors, which count for nothing, such as: {runner.last_error}.")
        left_out = [name for name in sorted(clues) if not controls.mostly_passes(name)]
        if left_out:
            notes.append(f"These cases seldom or never passed, and were left out: {first_few(left_out)}.")
        texts = {file: with_secrets_blanked(text) for file, text in texts.items()}
        edits = tuple(_tried_edit(mutant, search.results[mutant], texts) for mutant in mutants)
        return Coverage(texts, edits, tuple(notes), runner.effort, has_failed)


def _recorded_samples(plan: RunPlan) -> dict[str, Samples]:
    return {name: Samples(case.passes, case.attempts - case.passes) for name, case in plan.recorded.items()}


def _try_unchanged(plan: RunPlan, controls: Controls) -> None:
    """It also shows which files the app opens."""
    attempts = controls.probe({name: plan.cases[name].category for name in sorted(plan.selected)})
    if attempts and all(attempt.outcome == Outcome.ERROR for attempt in attempts):
        raise UsageError(f"coverage can't run, as the app fails in a copy of the project: {attempts[0].problems[0]}")
    if not controls.usable(plan.selected):
        raise UsageError("coverage can't run, as no selected case passes with the prompt as it is.")


def _why_unused(files: Sequence[str]) -> str:
    return (
        f"No case fails with {first_few(files)} emptied, so coverage left it out. Either no case depends on it, "
        "or the app gets that text from elsewhere, such as an index, a service or an installed package."
    )


def _refuse_if_out_of_reach(runner: VariantRunner) -> None:
    if runner.out_of_reach:
        raise UsageError(f"coverage {runner.why_out_of_reach()}")


def _tried_edit(mutant: Mutant, result: Result, texts: Mapping[str, str]) -> TriedEdit:
    text = texts[mutant.splice.file]
    return TriedEdit(
        file=mutant.splice.file,
        line=line_at(text, mutant.start),
        sentence=excerpt(mutant.sentence, MAX_SENTENCE_LENGTH),
        kind=mutant.kind,
        start=mutant.start,
        end=mutant.end,
        before=excerpt(" ".join(text[mutant.start : mutant.end].split()), MAX_SENTENCE_LENGTH),
        after="" if mutant.kind == "deletion" else mutant.splice.text,
        result=result.result,
        case=result.case,
    )
