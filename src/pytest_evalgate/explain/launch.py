"""How to start the app in a scratch copy, and what is said to that process."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Attempt, Call
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.runner.context import RunOptions


class Command(NamedTuple):
    """A process to start."""

    arguments: Sequence[str]
    folder: Path
    environment: Mapping[str, str]


# Given a function that finds a path's place in the copy.
Launch = Callable[[Callable[[Path], Path]], Command]


@dataclass(frozen=True)
class Request:
    """Make these attempts on the files as they are now. With none, only describe the custom checks."""

    jobs: Sequence[Job]
    options: RunOptions
    preload: Sequence[str] = ()  # libraries that an earlier variant imported


@dataclass(frozen=True)
class Message:
    """One line of JSON from the process. It sends a last one when it is ready, and after each request."""

    attempts: tuple[Attempt, ...] = ()
    other_calls: tuple[Call, ...] = ()  # that belong to no attempt
    opened: tuple[str, ...] = ()  # the real paths of files that were read
    imported: tuple[str, ...] = ()  # libraries that are worth preloading
    secrets: tuple[str, ...] = ()  # such as those of a .env file, which a prompt may quote
    custom_checks: str = ""  # a hash of their source
    problem: str = ""  # why attempts are missing
    is_over_budget: bool = False
    is_last: bool = False
    takes_more: bool = False  # requests, after this one
