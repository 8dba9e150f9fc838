"""The `--evalgate` options, checked and turned into a request for a run.

A gate run on part of the suite becomes a focused run here, so that a selection can never give a merge verdict.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_evalgate.gate.plan import Kind
from pytest_evalgate.project.locate import ProjectLocation, relative_name, with_forward_slashes
from pytest_evalgate.project.project import Project
from pytest_evalgate.project.settings import MAX_REPEAT, is_url
from pytest_evalgate.pytest_plugin.arguments import how_to_select_all
from pytest_evalgate.run.plan import RunRequest
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import mask


@dataclass(frozen=True)
class Options:
    """The `--evalgate` options that say what kind of run this is."""

    asked_kind: Kind  # a gate run on part of the suite becomes a focused one
    plan_only: bool
    fresh: bool
    repeat: int | None
    accept: str
    base: str | None
    shard: tuple[int, int] | None
    merge_folder: Path | None
    hunts_critical_cases: bool  # a flake hunt with nothing selected
    blame: bool
    coverage: bool
    coverage_files: tuple[str, ...]  # none for those that the app opens


def read_options(config: pytest.Config, by_path: bool) -> Options:
    given = config.option
    repeat = _repeat(given.evalgate_repeat)
    has_selection = bool(by_path or given.markexpr or given.keyword or getattr(given, "lf", False))
    kind = _asked_kind(config, is_narrowed=has_selection or repeat is not None)
    merge_folder = None
    if given.evalgate_merge is not None:
        merge_folder = config.invocation_params.dir / given.evalgate_merge
    return Options(
        asked_kind=kind,
        plan_only=bool(given.evalgate_plan),
        fresh=bool(given.evalgate_fresh),
        repeat=repeat,
        accept=_reason(given.evalgate_accept, is_update=bool(given.evalgate_update)),
        base=given.evalgate_base,
        shard=_shard(given.evalgate_shard),
        merge_folder=merge_folder,
        hunts_critical_cases=repeat is not None and kind == "focused" and not has_selection,
        blame=bool(given.evalgate_blame),
        coverage=bool(given.evalgate_coverage),
        coverage_files=tuple(filter(None, given.evalgate_coverage or ())),
    )


def _asked_kind(config: pytest.Config, is_narrowed: bool) -> Kind:
    given = config.option
    kinds: list[Kind] = []
    if given.evalgate_update:
        kinds.append("update")
    if given.evalgate_shard is not None:
        kinds.append("shard")
    if given.evalgate_merge is not None:
        kinds.append("merge")
    if given.evalgate_coverage:
        if kinds or given.evalgate or given.evalgate_repeat is not None:
            raise UsageError("--evalgate-coverage is a run of its own. Leave out the option that starts the other one.")
        return "focused"
    if len(kinds) > 1:
        raise UsageError("--evalgate-update, --evalgate-shard and --evalgate-merge don't go together. Give one.")
    if kinds:
        return kinds[0]
    if given.evalgate or (given.evalgate_plan and not is_narrowed):
        return "gate"
    return "focused"


def _reason(text: str | None, is_update: bool) -> str:
    if text is None:
        return ""
    if not is_update or not text.strip():
        raise UsageError(
            '--evalgate-accept takes a reason and an update: --evalgate-update --evalgate-accept="REASON".'
        )
    if text.partition(";")[0] == "REASON":
        raise UsageError("--evalgate-accept: replace REASON with why the bar is to be lower. Reviewers will read it.")
    encodable = mask(text).encode(errors="replace").decode()
    return " ".join(encodable.split())


def _repeat(text: str | None) -> int | None:
    if text is None:
        return None
    repeat = _number_or_text(text)
    if not isinstance(repeat, int) or not 1 <= repeat <= MAX_REPEAT:
        raise UsageError(f"--evalgate-repeat must be a whole number from 1 to {MAX_REPEAT:,}.")
    return repeat


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError("--evalgate-shard takes I/N with I from 1 to N, such as 2/4.")
    return int(match[1]), int(match[2])


def _number_or_text(text: str) -> int | str:
    try:
        return int(text)
    except ValueError:
        return text


def setting_overrides(config: pytest.Config, location: ProjectLocation) -> dict[str, Any]:
    """The settings that the command line replaces. They are validated with the others."""
    given = config.option
    overrides: dict[str, Any] = {}
    if given.evalgate_target is not None:
        overrides["target"] = _target(given.evalgate_target, written=location.table.get("target"))
    if given.evalgate_budget is not None:
        overrides["token_budget"] = _number_or_text(given.evalgate_budget)
    if given.evalgate_concurrency is not None:
        overrides["concurrency"] = _number_or_text(given.evalgate_concurrency)
    if given.evalgate_baseline is not None:
        overrides["baseline"] = given.evalgate_baseline and str(config.invocation_params.dir / given.evalgate_baseline)
    return overrides


def _target(given: str, written: Any) -> Any:
    if is_url(given) and isinstance(written, dict) and "url" in written:
        return written | {"url": given}  # the same service at another address
    return given


def run_request(config: pytest.Config, options: Options, project: Project, selected: Collection[str]) -> RunRequest:
    kind = options.asked_kind
    total = len(project.suite.entries)
    if len(selected) < total or not project.suite.is_whole:
        if kind not in ("gate", "focused"):
            which = f"{len(selected):,} of {total:,} cases are" if project.suite.is_whole else "only a part is"
            raise UsageError(
                f"--evalgate-{kind} needs the whole suite, but {which} selected. {how_to_select_all(config)}"
            )
        kind = "focused"
    started_in = config.invocation_params.dir
    return RunRequest(
        kind=kind,
        selected=tuple(selected),
        repeat=options.repeat,
        accept=options.accept,
        base=options.base,
        shard=options.shard,
        fresh=options.fresh,
        needs_whole_suite=options.asked_kind == "gate" and bool(os.environ.get("CI")),
        baseline_is_overridden=bool(config.option.evalgate_baseline),
        target_is_overridden=bool(config.option.evalgate_target),
        command_folder="" if project.root == started_in else relative_name(project.root, started_in),
        command_options=_options_to_repeat(config, project),
    )


def _options_to_repeat(config: pytest.Config, project: Project) -> tuple[str, ...]:
    """Those that a suggested command needs, to reach the same cases, baseline and target."""
    words = []
    if any(word.startswith("-m") for word in config.getini("addopts")) and not config.option.markexpr:
        words += ["-m", ""]  # the user has undone the marker in addopts
    if config.option.evalgate_baseline:
        words.append(f"--evalgate-baseline={with_forward_slashes(config.option.evalgate_baseline)}")
    if config.option.evalgate_target:
        words.append(f"--evalgate-target={project.settings.describe_target()}")
    return tuple(words)
