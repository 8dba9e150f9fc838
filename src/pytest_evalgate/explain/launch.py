"""How to start the app in a scratch copy, and what is said to that process."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pytest_evalgate.explain.scratch import ScratchCopy
from pytest_evalgate.gate.attempt import Attempt, Call
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.runner.context import RunOptions


class Command(NamedTuple):
    """A process to start."""

    arguments: Sequence[str]
    folder: Path
    environment: Mapping[str, str]


Launch = Callable[[ScratchCopy], Command]


@dataclass(frozen=True)
class Request:
    """Make these attempts on the files as they are now. With none, only describe the custom checks."""

    jobs: Sequence[Job]
    options: RunOptions
    preload: Sequence[str] = ()  # libraries that an earlier variant imported
    secrets: Sequence[str] = ()  # to mask before a reply is cut to size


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
    stopped_write: str = ""  # the path of one of the user's own files, which the app tried to change
    has_loaded: bool = False  # the app has, and its attempts begin
    has_hung: bool = False  # set by the first process, which gave up waiting
    is_over_budget: bool = False
    is_last: bool = False
    takes_more: bool = False  # requests, after this one
