"""Between pytest's path arguments and files on disk. Imports nothing heavy."""

import os
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

import pytest

from pytest_evalgate.suite.files import relative_name


def has_path_arguments(config: pytest.Config) -> bool:
    """Whether the user named paths, as opposed to `testpaths` or the current folder."""
    return config.args_source is pytest.Config.ArgsSource.ARGS


def path_of(config: pytest.Config, argument: str) -> Path:
    file, _, _ = argument.partition("::")
    return Path(os.path.normpath(config.invocation_params.dir / file))


def arguments_to_collect(config: pytest.Config, files: Iterable[Path], given: Sequence[str] = ()) -> list[str]:
    """What to add to the given arguments for pytest to collect these files.

    None lies inside another argument, since pytest 8 would then drop the rest of the outer one.
    """
    wanted = {}
    for file in files:
        argument = _argument_for(config, file)
        wanted[argument] = path_of(config, argument)
    given_paths = {path_of(config, argument) for argument in given}
    all_paths = given_paths | set(wanted.values())

    arguments = []
    for argument, path in wanted.items():
        if path not in given_paths and all_paths.isdisjoint(path.parents):
            arguments.append(argument)
    return arguments


def _argument_for(config: pytest.Config, file: Path) -> str:
    """pytest can't take [ or :: in a path, so such a file gets the folder above it."""
    parts = Path(relative_name(file, config.invocation_params.dir)).parts
    usable_parts = takewhile(lambda part: "[" not in part and "::" not in part, parts)
    return str(Path(*usable_parts))
