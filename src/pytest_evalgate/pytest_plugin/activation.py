"""Decide whether this pytest run is to run evals. Imports nothing heavy until it is.

The settings and cases are not validated yet: a broken case file must not fail an ordinary run.
"""

import os
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pytest

from pytest_evalgate.project import locate as files
from pytest_evalgate.project.locate import ProjectLocation, find_project
from pytest_evalgate.project.names import RESERVED_MARKERS, marker_name
from pytest_evalgate.pytest_plugin.arguments import (
    as_pytest_usage_error,
    has_path_arguments,
    path_of,
    register_markers,
    wanted_markers,
)
from pytest_evalgate.store.folders import OutputFolder, cannot_write
from pytest_evalgate.util import process
from pytest_evalgate.util.errors import UsageError

_LISTING_OPTIONS = (
    "collectonly",
    "setuponly",
    "setupplan",
    "showfixtures",
    "show_fixtures_per_test",
    "markers",
    "cacheshow",
)


def only_lists(options: Namespace) -> bool:
    """Whether pytest is to run no test."""
    return any(getattr(options, name, None) for name in _LISTING_OPTIONS)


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
    """For before pytest has read all its options. Anything that goes wrong here is reported later."""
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
        by_path = any(_is_eval_path(location, path) for path in paths)
        by_marker = _marker_selects_cases(config, location, paths)
        if by_option or by_path or by_marker:
            _start(config, location, by_path, cases_required=expects_evals or by_path)
        elif typed_options:
            raise UsageError(
                f"{typed_options[0]} starts no eval by itself. Add --evalgate, or select cases with -m or a path."
            )


def _start(config: pytest.Config, location: ProjectLocation, by_path: bool, cases_required: bool) -> None:
    until_pytest_ends = ExitStack()
    config.add_cleanup(until_pytest_ends.close)
    process.keep_output_despite_stuck_threads()
    from pytest_evalgate.pytest_plugin.arguments import without_assertion_rewriting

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
    eval_folders = files.eval_folders(location.root, _patterns(location)) - {location.root}
    in_eval_folder = any(path.is_relative_to(folder) for folder in eval_folders)
    if not path.is_dir():
        return path in _case_files(location) or (in_eval_folder and path.suffix.lower() in files.DATA_SUFFIXES)
    if not in_eval_folder:
        return False
    holds_cases = any(file.is_relative_to(path) for file in _case_files(location))
    return holds_cases or not any(path.rglob("*.py"))


def _marker_selects_cases(config: pytest.Config, location: ProjectLocation, paths: Sequence[Path]) -> bool:
    if not config.option.markexpr:
        return False
    case_files = _case_files(location)
    markers = _case_markers(location, case_files)
    register_markers(config, markers)  # --strict-markers also checks the names in -m
    if paths and not any(file.is_relative_to(path) for file in case_files for path in paths):
        return False
    return bool(markers & wanted_markers(config.option.markexpr))


def _case_markers(location: ProjectLocation, case_files: Sequence[Path]) -> set[str]:
    from pytest_evalgate.project.readers.case_file import CaseFileReader
    from pytest_evalgate.project.readers.renaming import Renaming, dotted_names
    from pytest_evalgate.project.readers.rows import Row

    rename = {}
    if isinstance(location.table.get("rename"), dict):
        rename = {theirs: str(ours) for theirs, ours in dotted_names(location.table["rename"]).items()}
    renaming = Renaming(rename, _strings(location.table.get("extra")))
    names = {"critical", *_strings(location.table.get("critical"))}
    for path in case_files:
        for row in CaseFileReader(path, renaming).rows():
            if isinstance(row, Row):
                names.update(_strings(row.fields["category"]))
                names.update(_strings(row.fields.get("tags")))
    return set(map(marker_name, names)) - RESERVED_MARKERS - {""}


def _patterns(location: ProjectLocation) -> Sequence[str]:
    written = _strings(location.table.get("cases"))
    return [files.with_forward_slashes(pattern) for pattern in written] or files.DEFAULT_PATTERNS


def _case_files(location: ProjectLocation) -> list[Path]:
    try:
        return files.case_files(location.root, _patterns(location))
    except (ValueError, NotImplementedError):  # a bad pattern is refused when evals run
        return []


def _strings(value: Any) -> list[str]:
    """The names in a value that should be one name or a list of them."""
    items = value if isinstance(value, list) else [value]
    return [str(item) for item in items if isinstance(item, str | int)]
