"""The user's own pytest command, pointed at a scratch copy."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from pytest_evalgate.explain.launch import Command
from pytest_evalgate.explain.scratch import ScratchCopy
from pytest_evalgate.pytest_plugin.paths import path_of
from pytest_evalgate.pytest_plugin.variants.start import (
    GUARD_VARIABLE,
    OUR_FOLDER,
    SERVER_OPTION,
    SURROUNDINGS,
    outside_libraries,
    surroundings,
)


def command_in_copy(config: pytest.Config, copy: ScratchCopy) -> Command:
    """The same options are passed on, since a fixture may read them."""
    in_copy = copy.in_copy
    original = copy.original
    environment, import_path = config.stash.get(SURROUNDINGS, None) or surroundings()
    # An editable install points at the original folder.
    folders = [Path(entry) for entry in outside_libraries(import_path) if Path(entry) != OUR_FOLDER.parent]
    in_the_project = [str(in_copy(folder)) for folder in folders if in_copy(folder) != folder]
    guard = {"protected": original.protected, "unprotected": original.unprotected, "read_only": original.read_only}
    changes = {
        "PYTHONPATH": os.pathsep.join(filter(None, [*in_the_project, environment.get("PYTHONPATH")])),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONBREAKPOINT": "0",
        "PWD": str(in_copy(config.invocation_params.dir)),
        GUARD_VARIABLE: json.dumps(guard, default=str),
    }
    node_modules = [str(folder) for folder in original.package_folders if folder.name == "node_modules"]
    if node_modules:
        changes["NODE_PATH"] = os.pathsep.join(filter(None, [*node_modules, environment.get("NODE_PATH")]))
    arguments = [sys.executable, "-P", "-m", "pytest", *_arguments(config, in_copy)]
    return Command(arguments, in_copy(config.invocation_params.dir), environment | changes)


def _arguments(config: pytest.Config, in_copy: Callable[[Path], Path]) -> Iterator[str]:
    for argument in map(str, config.invocation_params.args):
        if argument in config.option.file_or_dir:
            yield str(in_copy(path_of(config, argument)))
        elif argument != "--" and argument.partition("=")[0] != "--debug":
            yield argument

    yield from (SERVER_OPTION, "--capture=no", f"--rootdir={in_copy(config.rootpath)}")
    if config.inipath:
        yield from ("-c", str(in_copy(config.inipath)))
    if config.getoption("log_file", None):
        yield f"--log-file={os.devnull}"
    yield "--basetemp=evalgate-temp"  # inside the copy, so that it goes with it
    if hasattr(config.option, "numprocesses"):
        yield "--numprocesses=0"
    if hasattr(config.option, "no_cov"):
        yield "--no-cov"
