"""Decide whether this pytest run is to run evals. Imports nothing heavy until it is."""

import atexit
import gc
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import pytest

from pytest_evalgate.errors import Refusal
from pytest_evalgate.project import NO_PROJECT, Project, find_project
from pytest_evalgate.store.folder import Folder
from pytest_evalgate.suite import files
from pytest_evalgate.suite.names import RESERVED, marker_name, wanted_markers

STARTERS = {f"--evalgate{name}" for name in ("", "-update", "-repeat", "-plan", "-shard", "-merge", "-accept")}
_LOOKS_ONLY = (
    "collectonly",
    "setuponly",
    "setupplan",
    "showfixtures",
    "show_fixtures_per_test",
    "markers",
    "cacheshow",
)


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        from pytest_evalgate.report.escape import block
        from pytest_evalgate.text import mask

        raise pytest.UsageError(block(mask(str(refusal)))) from None


def looks_only(options: Namespace) -> bool:
    """Whether pytest is to run no test."""
    return any(getattr(options, name, None) for name in _LOOKS_ONLY)


def forget_last_run(project: Project, options: Namespace) -> None:
    if looks_only(options) or options.evalgate_plan:
        Folder(project.root).verdict.unlink(missing_ok=True)
    else:
        Folder(project.root).forget_last_run()


def forget_early(config: pytest.Config) -> None:
    options = config.known_args_namespace
    paths = [path_of(config, str(arg)) for arg in options.file_or_dir or ["."]]
    with suppress(Refusal, OSError):
        if "PYTEST_XDIST_WORKER" not in os.environ and not options.help and (project := find_project(paths)):
            forget_last_run(project, options)


def consider(config: pytest.Config, options: Sequence[str]) -> None:
    named = config.args_source is pytest.Config.ArgsSource.ARGS
    paths = [path_of(config, arg) for arg in config.args] if named else [config.invocation_params.dir]
    # An option that only tunes a run may sit in addopts, and must not start one from there.
    typed = [option for option in options if any(str(arg).startswith(option) for arg in config.invocation_params.args)]
    asked = not STARTERS.isdisjoint(options)
    with as_usage_error():
        try:
            project = find_project(paths)
        except Refusal:
            if not (asked or typed):
                return
            raise
        if project is None:
            if asked or typed:
                raise Refusal(NO_PROJECT)
            return
        names_evals = named and any(_is_eval_path(project, path) for path in paths)
        by_marker = bool(config.option.markexpr) and _selects_by_marker(config, project, paths if named else [])
        if asked or names_evals or by_marker:
            _collect_garbage_less_often(config)
            from pytest_evalgate.session.start import start

            start(config, project, names_evals, required=bool(asked or typed or names_evals))
        elif typed:
            raise Refusal(f"{typed[0]} starts no eval by itself. Add --evalgate, or select cases with -m or a path.")


def _collect_garbage_less_often(config: pytest.Config) -> None:
    """An SDK's import and a large suite make many objects that stay. Scanning them was a quarter of a run."""
    config.add_cleanup(partial(gc.set_threshold, *gc.get_threshold()))
    config.add_cleanup(gc.unfreeze)
    gc.set_threshold(100_000)
    atexit.register(gc.disable)  # skips the first of Python's scans at exit; the later ones still finalise everything


def path_of(config: pytest.Config, arg: str) -> Path:
    return Path(os.path.normpath(config.invocation_params.dir / arg.partition("::")[0]))


def arguments_for(config: pytest.Config, wanted: Iterable[Path], given: Sequence[str] = ()) -> list[str]:
    """What to add to the given arguments for pytest to collect these files.

    pytest can't take [ or :: in a path, so such a file gets a folder above it. None lies inside another argument,
    since pytest 8 would then drop the rest of the outer one.
    """
    relative = (Path(os.path.relpath(path, config.invocation_params.dir)).parts for path in wanted)
    args = [str(Path(*takewhile(lambda part: "[" not in part and "::" not in part, parts))) for parts in relative]
    paths = {arg: path_of(config, arg) for arg in args}
    outer = {path_of(config, arg) for arg in given}
    every = {*outer, *paths.values()}
    return [arg for arg, path in paths.items() if path not in outer and every.isdisjoint(path.parents)]


def known_markers(config: pytest.Config) -> set[str]:
    return {line.partition(":")[0].partition("(")[0].strip() for line in config.getini("markers")}


def register_markers(config: pytest.Config, names: Iterable[str]) -> None:
    for name in sorted({*names} - known_markers(config)):
        config.addinivalue_line("markers", f"{name}: eval cases (pytest-evalgate)")


def _strings(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value]) if isinstance(item, str | int)]


def _patterns(project: Project) -> Sequence[str]:
    return _strings(project.table.get("cases")) or files.DEFAULT_PATTERNS


def _case_files(project: Project) -> list[Path]:
    try:
        return files.case_files(project.root, _patterns(project))
    except (ValueError, NotImplementedError):  # a bad pattern is refused when evals run
        return []


def _is_eval_path(project: Project, path: Path) -> bool:
    if path == project.root or path.suffix == ".py":
        return False
    inside = any(path.is_relative_to(f) for f in files.eval_folders(project.root, _patterns(project)) - {project.root})
    if path.is_dir():
        return inside and (any(f.is_relative_to(path) for f in _case_files(project)) or not any(path.rglob("*.py")))
    return path in _case_files(project) or (inside and path.suffix.lower() in files.DATA_SUFFIXES)


def _selects_by_marker(config: pytest.Config, project: Project, within: Sequence[Path]) -> bool:
    """Reads what it can and refuses nothing: a broken case file must not fail an ordinary run."""
    names = {"critical", *_strings(project.table.get("critical"))}
    rename = project.table.get("rename") if isinstance(project.table.get("rename"), dict) else None
    case_files = _case_files(project)
    for path in case_files:
        with suppress(Refusal):
            for _, line in files.read_lines(path):
                with suppress(Refusal):
                    row = files.parse_line(line)
                    row = {str(rename.get(name, name)): value for name, value in row.items()} if rename else row
                    names.update(_strings(row.get("category") or path.stem), _strings(row.get("tags")))
    markers = set(map(marker_name, names)) - RESERVED - {""}
    register_markers(config, markers)  # --strict-markers also checks the names in -m
    in_reach = not within or any(file.is_relative_to(path) for file in case_files for path in within)
    return in_reach and not markers.isdisjoint(wanted_markers(config.option.markexpr))
