"""Helpers for pytest's command line: its paths, its `-m` expression and its usage errors.

Ordinary runs use them too, so this imports nothing heavy.
"""

import os
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import takewhile
from pathlib import Path

import pytest

from pytest_evalgate.project.locate import relative_name
from pytest_evalgate.util import process
from pytest_evalgate.util.errors import UsageError
lazy from pytest_evalgate.report.text import console_text
lazy from pytest_evalgate.util.masking import mask


@contextmanager
def as_pytest_usage_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(console_text(mask(str(error)))) from None


def has_path_arguments(config: pytest.Config) -> bool:
    """Whether the user named paths, as opposed to `testpaths` or the current folder."""
    return config.args_source is pytest.Config.ArgsSource.ARGS


def how_to_select_all(config: pytest.Config) -> str:
    expression = config.option.markexpr
    if expression and not any(expression in str(argument) for argument in config.invocation_params.args):
        return f'pytest\'s addopts has -m "{expression}". Add -m "" to undo that, or take it out.'
    return "Check -m, -k, --lf, --deselect and the paths."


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


def registered_markers(config: pytest.Config) -> set[str]:
    names = set()
    for line in config.getini("markers"):  # such as "name(argument): description"
        signature, _, _ = line.partition(":")
        name, _, _ = signature.partition("(")
        names.add(name.strip())
    return names


def register_markers(config: pytest.Config, names: Iterable[str]) -> None:
    for name in sorted(set(names) - registered_markers(config)):
        config.addinivalue_line("markers", f"{name}: eval cases (pytest-evalgate)")


def wanted_markers(expression: str) -> set[str]:
    """The names that a `-m` expression asks for: those under an even number of `not`s."""
    wanted = set()
    open_brackets = [False]  # whether each is negated; the first stands for the whole expression
    negated = False
    for token in re.findall(r"[()]|[^\s()]+", expression):
        if token == "not":
            negated = not negated
            continue
        if token == "(":
            open_brackets.append(negated)
        elif token == ")":
            if len(open_brackets) > 1:
                open_brackets.pop()
        elif token not in ("and", "or") and not negated:
            wanted.add(token)
        negated = open_brackets[-1]
    return wanted


def without_assertion_rewriting() -> AbstractContextManager[None]:
    """pytest would rewrite each of our modules, and consider rewriting each of an SDK's thousands."""
    return process.without_import_hook("AssertionRewritingHook")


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
