"""Categories and tags as pytest markers. Imports nothing heavy."""

import re
from collections.abc import Iterable

import pytest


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
