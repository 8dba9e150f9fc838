"""`--evalgate-coverage`: which edits to the prompt no case would notice.

This chooses the prompt files, and makes sure that editing them reaches the app. Otherwise every sentence would look
unprotected. `coverage_search.py` does the trying.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from pytest_evalgate.explain.app_process import Launch
from pytest_evalgate.explain.coverage_search import Controls, CoverageSearch, Result
from pytest_evalgate.explain.mutants import DATA_SUFFIXES, Mutant, mutants_of
from pytest_evalgate.explain.relevance import clues_of
from pytest_evalgate.explain.sampler import AppFailed, SearchStopped, read_text
from pytest_evalgate.explain.sentences import is_prose
from pytest_evalgate.explain.variants import Allowance, VariantRunner
from pytest_evalgate.gate.attempt import Outcome
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.project.locate import relative_name
from pytest_evalgate.project.project import Project
from pytest_evalgate.project.settings import ModelTarget
from pytest_evalgate.store import git
from pytest_evalgate.store.findings import Coverage, TriedEdit
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import excerpt, learn_secrets_in, with_secrets_blanked
from pytest_evalgate.util.wording import first_few, line_at

MAX_FILE_BYTES = 1_000_000
MAX_EDITS = 5_000
_NO_PROMPT = re.compile("readme|licen[cs]e|changelog|requirements|package", re.IGNORECASE)
NAME_A_FILE = "Name the prompt with --evalgate-coverage=FILE. It may be a string in a Python or settings file."


def named_files(project: Project, written: Iterable[str], current_folder: Path) -> list[str]:
    """Each is a file or a folder of prompts, from the current folder or else from the project's."""
    root = project.root.resolve()
    names = []
    for text in written:
        path = (current_folder / text if (current_folder / text).exists() else root / text).resolve()
        if not path.exists():
            raise UsageError(f"--evalgate-coverage: there is no file '{text}'.")
        if path == root or not path.is_relative_to(git.top_folder(root)):
            raise UsageError(f"--evalgate-coverage: '{text}' is not a prompt inside the project. {NAME_A_FILE}")
        paths = (
            [it for it in sorted(path.rglob("*")) if it.is_file() and is_prose(it.name)] if path.is_dir() else [path]
        )
        names += [relative_name(file, root) for file in paths]
    for name in filter(project.is_part_of_the_suite, names):
        raise UsageError(f"--evalgate-coverage: {name} is part of the cases, which coverage never edits.")
    return names


def prompts_among(opened: Collection[str], project: Project) -> list[str]:
    """The tracked text files among these, without the code, the cases and the settings."""
    tracked = git.tracked_files(project.root)
    prompts = []
    for name in sorted(set(opened) - {"pyproject.toml"}):
        if project.is_part_of_the_suite(name):
            continue
        is_text = is_prose(name) or name.lower().endswith(DATA_SUFFIXES)
        if is_text and (name in tracked or not tracked) and (project.root / name).is_file():
            prompts.append(name)
    return prompts


def likely_prompts(project: Project) -> list[str]:
    """For a plan, which can't run the app to see what it opens: the last run's files, or else a guess from names."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return prompts_among(
            {edit["file"] for edit in json.loads(project.output.coverage.read_bytes())["edits"]}, project
        )
    if isinstance(project.settings.target, ModelTarget):
        return [project.settings.target.system_file]
    own_files = [name for name in git.tracked_files(project.root) if not name.startswith("../")]
    sources = [project.root / name for name in own_files if name.endswith(".py")]
    code = "\n".join(read_text(path) for path in sources if path.is_file())
    likely = []
    for name in own_files:
        file_name = PurePath(name).name
        is_named_in_code = f'{file_name}"' in code or f"{file_name}'" in code
        if ("prompt" in name.lower() or is_named_in_code) and not _NO_PROMPT.match(file_name):
            likely.append(name)
    return prompts_among(likely, project)


def read_prompts(project: Project, names: Sequence[str]) -> tuple[dict[str, str], list[Mutant]]:
    """The text of each file that has something to edit, and the edits."""
    texts = {}
    mutants: list[Mutant] = []
    for name in dict.fromkeys(names):
        path = project.root / name
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(
                f"coverage edits files of up to {MAX_FILE_BYTES:,} bytes, and {name} is larger. {NAME_A_FILE}"
            )
        text = read_text(path)
        if "\0" in text:
            raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8. {NAME_A_FILE}")
        learn_secrets_in(text)
        own_mutants = list(mutants_of(name, with_secrets_blanked(text)))
        if own_mutants:
            texts[name] = text
            mutants += own_mutants
        if len(mutants) > MAX_EDITS:
            raise UsageError(
                f"coverage tries up to {MAX_EDITS:,} edits, and {first_few(texts)} hold more. {NAME_A_FILE}"
            )
    if not mutants:
        found = f"no sentence to edit in {first_few(names)}" if names else "no tracked prompt file that the app opens"
        raise UsageError(f"coverage found {found}. {NAME_A_FILE}")
    return texts, mutants


MAX_SENTENCE_LENGTH = 2_000  # characters that are kept


def measure_coverage(
    project: Project, plan: RunPlan, files: Sequence[str], launch: Launch, show_progress: Callable[[str], None]
) -> Coverage:
    """With no `files`, the app's own. Raises a `UsageError` if the edits can't reach the app."""
    if files:
        read_prompts(project, files)  # so that a bad file is refused before any call
    with VariantRunner(project, plan, launch, Allowance(tokens=plan.budget), show_progress) as runner:
        controls = Controls(runner, {name: case.tally for name, case in plan.recorded.items()})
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


def _try_unchanged(plan: RunPlan, controls: Controls) -> None:
    """Make sure that some case passes in the copy. That also shows which files the app opens."""
    kinds = {}
    for name in sorted(plan.selected):  # each test function may reach another prompt
        case = plan.cases[name]
        kinds[name] = name.partition("[")[0] if case.is_a_test else case.category
    attempts = controls.probe(kinds)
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
