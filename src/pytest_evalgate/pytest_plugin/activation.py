"""Decide whether this pytest run is to run evals.

It imports nothing heavy until it has to, and a broken case file must not fail an ordinary run. A run that does start
deletes the last one's verdict first, so that nobody takes it for this run's.
"""

import os
import re
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import filterfalse
from pathlib import Path

import pytest

from pytest_evalgate.project import locate
from pytest_evalgate.project.locate import ProjectLocation, find_project
from pytest_evalgate.project.names import category_of_a_file, marker_name
from pytest_evalgate.pytest_plugin.arguments import (
    as_pytest_usage_error,
    has_path_arguments,
    only_lists,
    path_of,
    register_markers,
    registered_markers,
    wanted_markers,
    without_assertion_rewriting,
)
from pytest_evalgate.pytest_plugin.which_tests import MARKER
from pytest_evalgate.store.folders import OutputFolder, cannot_write, delete_leftovers
from pytest_evalgate.util import process
from pytest_evalgate.util.errors import UsageError


def delete_last_run(project_root: Path, options: Namespace) -> None:
    if options.evalgate_coverage or options.evalgate_serve_variants:  # they leave the verdict alone
        return
    output = OutputFolder(project_root)
    try:
        if only_lists(options) or options.evalgate_plan:
            output.verdict.unlink(missing_ok=True)
        else:
            output.delete_last_run()
    except OSError as error:
        raise UsageError(f"{cannot_write(error, output.path)}. A run needs that folder.") from None


def delete_last_run_early(config: pytest.Config) -> None:
    """Delete the last run before pytest has read all its options. Anything that goes wrong is reported later."""
    options = config.known_args_namespace
    if "PYTEST_XDIST_WORKER" in os.environ or options.help:
        return
    paths = [path_of(config, str(argument)) for argument in options.file_or_dir or ["."]]
    with suppress(UsageError, OSError):
        location = find_project(paths)
        if location:
            delete_last_run(location.root, options)


# The other options only tune a run.
STARTING_OPTIONS = {
    "--evalgate",
    "--evalgate-update",
    "--evalgate-repeat",
    "--evalgate-plan",
    "--evalgate-shard",
    "--evalgate-merge",
    "--evalgate-accept",
    "--evalgate-coverage",
}
NO_PROJECT = (
    "no [tool.evalgate] table in the nearest pyproject.toml. "
    "Name the project's folder, or run `pytest-evalgate init` in it."
)


def start_if_asked(config: pytest.Config, given_options: Sequence[str]) -> None:
    """Evals start from one of our options, from the path of a case file, or from a category in `-m`."""
    by_option = any(option in STARTING_OPTIONS for option in given_options)
    # An option that only tunes a run may sit in addopts, where it says nothing about this run.
    typed_options = [option for option in given_options if _was_typed(config, option)]
    expects_evals = by_option or bool(typed_options)
    paths = [path_of(config, argument) for argument in config.args] if has_path_arguments(config) else []

    with as_pytest_usage_error():
        location = _find_project(paths or [config.invocation_params.dir], must_exist=expects_evals)
        if location is None:
            return
        by_data_path = any(_is_eval_path(location, path) for path in paths)
        by_path = by_data_path or any(_holds_only_case_tests(location, path) for path in paths)
        by_marker = _marker_selects_cases(config, location, paths)
        if by_option or by_path or by_marker:
            # With `cases_marker`, a path may select only the ordinary tests of a case file.
            may_be_mixed = "cases_marker" in location.table and not by_data_path
            _start(config, location, by_path, cases_required=expects_evals or (by_path and not may_be_mixed))
        elif typed_options:
            raise UsageError(
                f"{typed_options[0]} starts no eval by itself. Add --evalgate, or select cases with -m or a path."
            )


def _start(config: pytest.Config, location: ProjectLocation, by_path: bool, cases_required: bool) -> None:
    until_pytest_ends = ExitStack()
    config.add_cleanup(until_pytest_ends.close)
    process.keep_output_despite_stuck_threads()
    if not hasattr(config, "workerinput"):  # first of all, so that no usage error leaves an old verdict behind
        delete_last_run(location.root, config.option)
        delete_leftovers()
    with without_assertion_rewriting():
        from pytest_evalgate.pytest_plugin.startup import start

        start(config, location, by_path, cases_required, until_pytest_ends)
    until_pytest_ends.enter_context(process.heap_frozen())


def _was_typed(config: pytest.Config, option: str) -> bool:
    return any(str(argument).startswith(option) for argument in config.invocation_params.args)


def _find_project(paths: Sequence[Path], must_exist: bool) -> ProjectLocation | None:
    try:
        location = find_project(paths)
    except UsageError:
        if must_exist:
            raise
        return None
    if location is None and must_exist:
        raise UsageError(NO_PROJECT)
    return location


def _is_eval_path(location: ProjectLocation, path: Path) -> bool:
    if path == location.root or path.suffix == ".py":
        return False
    eval_folders = locate.eval_folders(location.root, locate.written_patterns(location)) - {location.root}
    in_eval_folder = any(path.is_relative_to(folder) for folder in eval_folders)
    if not path.is_dir():
        return path in locate.written_case_files(location) or (
            in_eval_folder and path.suffix.lower() in locate.DATA_SUFFIXES
        )
    if not in_eval_folder:
        return False
    data_files = filterfalse(locate.is_python, locate.written_case_files(location))
    return any(file.is_relative_to(path) for file in data_files) or not any(path.rglob("*.py"))


def _holds_only_case_tests(location: ProjectLocation, path: Path) -> bool:
    """Whether it is a case file of test functions, or a folder with such files and no other test."""
    files = [it for it in locate.written_case_files(location, only_python=True) if it.is_relative_to(path)]
    if not files or not path.is_dir():
        return bool(files)
    if path == location.root or "cases_marker" in location.table:  # any of the files may hold other tests
        return False
    return {*path.rglob("test*.py"), *path.rglob("*_test.py")} <= set(files)


def _marker_selects_cases(config: pytest.Config, location: ProjectLocation, paths: Sequence[Path]) -> bool:
    expression = config.option.markexpr
    wanted = wanted_markers(expression)
    # An expression such as "not slow" selects no case, and is common in addopts. It shouldn't cost a look at them.
    if not wanted and wanted_markers(f"not ({expression})") <= registered_markers(config):
        return False

    with without_assertion_rewriting():
        from pytest_evalgate.project.project import markers_in_project

    markers = markers_in_project(location) | (wanted & _words_in_case_tests(location))
    register_markers(config, markers)  # --strict-markers also checks the names in -m
    if paths and not any(file.is_relative_to(path) for file in locate.written_case_files(location) for path in paths):
        return False
    return bool(markers & wanted)


def _words_in_case_tests(location: ProjectLocation) -> set[str]:
    """All that may be a marker of a test function that is a case. Only collection can tell, and that comes later."""
    words = set()
    for file in locate.written_case_files(location, only_python=True):
        source = file.read_text(errors="replace")
        words |= {MARKER, str(location.table.get("cases_marker")), marker_name(category_of_a_file(file.stem))}
        words.update(re.findall(r"\bmark\.(\w+)", source))
        words.update(map(marker_name, re.findall(r"""["']([\w -]{1,60})(?=["'])""", source)))
    return words
