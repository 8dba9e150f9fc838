"""The command line, checked."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_evalgate.errors import Refusal
from pytest_evalgate.project import Project
from pytest_evalgate.suite.settings import MOST_REPEATS, Settings, is_url, load_settings
from pytest_evalgate.text import mask


@dataclass(frozen=True)
class Options:
    gate: bool
    update: bool
    plan: bool
    fresh: bool
    repeat: int | None
    accept: str
    base: str | None
    shard: tuple[int, int] | None
    merge: Path | None
    hunts_critical: bool  # a flake hunt with nothing selected


def read_options(config: pytest.Config, names_evals: bool) -> Options:
    given = config.option
    if sum([bool(given.evalgate_update), given.evalgate_shard is not None, given.evalgate_merge is not None]) > 1:
        raise Refusal("--evalgate-update, --evalgate-shard and --evalgate-merge don't go together. Give one.")
    if given.evalgate_accept is not None and not (given.evalgate_update and given.evalgate_accept.strip()):
        raise Refusal('--evalgate-accept takes a reason and an update: --evalgate-update --evalgate-accept="REASON".')
    if given.evalgate_accept == "REASON":
        raise Refusal("--evalgate-accept: replace REASON with why the bar is to be lower. Reviewers will read it.")
    repeat = _number(given.evalgate_repeat)
    if repeat is not None and not (isinstance(repeat, int) and 1 <= repeat <= MOST_REPEATS):
        raise Refusal(f"--evalgate-repeat must be a whole number from 1 to {MOST_REPEATS:,}.")
    shard = None if given.evalgate_shard is None else _shard(given.evalgate_shard)
    merge = None if given.evalgate_merge is None else config.invocation_params.dir / given.evalgate_merge
    selects = names_evals or given.markexpr or given.keyword or getattr(given, "lf", False)
    gate = bool(given.evalgate or shard or merge or (given.evalgate_plan and not selects and repeat is None))
    return Options(
        gate=gate,
        update=bool(given.evalgate_update),
        plan=bool(given.evalgate_plan),
        fresh=bool(given.evalgate_fresh),
        repeat=repeat,
        accept=" ".join(mask(given.evalgate_accept or "").encode(errors="replace").decode().split()),
        base=given.evalgate_base,
        shard=shard,
        merge=merge,
        hunts_critical=repeat is not None and not (gate or given.evalgate_update or selects),
    )


def read_settings(config: pytest.Config, project: Project) -> Settings:
    """The project's settings, with the command line's overrides."""
    given, settings = config.option, load_settings(project.table, "pyproject.toml")
    target, written = given.evalgate_target, project.table.get("target")
    if target and is_url(target) and isinstance(written, dict) and "url" in written:
        target = written | {"url": target}  # the same service at another address
    overrides = {
        "target": target,
        "token_budget": _number(given.evalgate_budget),
        "concurrency": _number(given.evalgate_concurrency),
        "baseline": given.evalgate_baseline and str(config.invocation_params.dir / given.evalgate_baseline),
    }
    overrides = {name: value for name, value in overrides.items() if value is not None}
    return load_settings(project.table | overrides, "the command line") if overrides else settings


def _number(text: str | None) -> Any:
    """The text itself if it is no number, for the caller to refuse."""
    try:
        return None if text is None else int(text)
    except ValueError:
        return text


def _shard(text: str) -> tuple[int, int]:
    if (match := re.fullmatch(r"(\d{1,4})/(\d{1,4})", text)) and 1 <= int(match[1]) <= int(match[2]):
        return int(match[1]), int(match[2])
    raise Refusal("--evalgate-shard takes I/N with I from 1 to N, such as 2/4.")
