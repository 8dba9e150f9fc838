"""Delete what the last run left, so that nobody takes it for this run's. Imports nothing heavy."""

import os
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_evalgate.errors import UsageError
from pytest_evalgate.locate import find_project
from pytest_evalgate.pytest_plugin.paths import path_of
from pytest_evalgate.store.folder import OutputFolder, cannot_write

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
