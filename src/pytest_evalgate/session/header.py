"""Gather what is known before the first call: the suite, the policy, the baseline and the base ref."""

import json
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pytest_evalgate.errors import Refusal
from pytest_evalgate.gate.baseline import Baseline, suite_hash
from pytest_evalgate.gate.evidence import Base, CaseInfo, Header, Kind
from pytest_evalgate.gate.policy import CategoryLimits, Policy
from pytest_evalgate.gate.ratchet import to_measure
from pytest_evalgate.gate.shards import share
from pytest_evalgate.project import parse_table
from pytest_evalgate.runner.targets import describe
from pytest_evalgate.session.collection import Collection
from pytest_evalgate.store import git
from pytest_evalgate.store.baseline_file import NewerFormat, parse_baseline
from pytest_evalgate.suite.case import fingerprint
from pytest_evalgate.suite.loader import Entry
from pytest_evalgate.suite.settings import Settings, load_settings
from pytest_evalgate.suite.sources import check_source
from pytest_evalgate.text import excerpt, mask


def build_header(project: Collection, notes: list[str]) -> Header:
    root, settings, options = project.root, project.settings, project.options
    sources = {name: check_source(check) for name, check in project.own_checks.items()}
    cases = {name: _info(entry, sources, settings) for name, entry in project.suite.entries.items()}
    kind, policy = _kind(project), _policy(settings, options.repeat)
    baseline, fault = _read_baseline(root, settings, kind)
    selected = tuple(project.selected)
    if kind == "update":
        selected = to_measure(baseline, cases, policy)
    elif options.shard:
        selected = share(cases, options.shard)
    checkout, target = git.checkout(root), mask(describe(settings.target))
    state = [checkout.tree, checkout.folder, target, replay_epoch(baseline)]
    if settings.judge is None and any(entry.case.rubric for entry in project.suite.entries.values()):
        notes.append('Rubrics were skipped: there is no judge. Set judge = { model = "..." } in [tool.evalgate].')
    return Header(
        kind=kind,
        date=project.today,
        policy=policy,
        repeat=options.repeat or settings.repeat,
        cases=cases,
        selected=selected,
        baseline=baseline,
        baseline_fault=fault,
        base=_base(project, notes) if kind not in ("update", "focused") else None,
        accept=options.accept,
        hunt=kind == "focused" and options.repeat is not None,
        needs_whole_suite=options.gate and bool(os.environ.get("CI")),
        budget=settings.token_budget,
        estimated_tokens=settings.estimated_tokens,
        shard=options.shard,
        commit=checkout.commit,
        state=checkout.tree and fingerprint([*state, suite_hash(cases)]),
        target=target,
        command=_command(project),
        folder=checkout.folder,
    )


def replay_epoch(baseline: Baseline | None, accept: str = "") -> str:
    """Changes with each accepted reason, which starts replay afresh."""
    reasons = [entry.reason for entry in baseline.accepted] if baseline else []
    return fingerprint(reasons + [accept] * bool(accept))


def _kind(project: Collection) -> Kind:
    options, whole = project.options, len(project.selected) == len(project.suite.entries)
    kind: Kind | None = "update" if options.update else "shard" if options.shard else "merge" if options.merge else None
    if kind and not whole:
        raise Refusal(
            f"--evalgate-{kind} needs the whole suite, but {len(project.selected):,} of "
            f"{len(project.suite.entries):,} cases are selected. Leave out -m, -k, --lf, --deselect and case paths."
        )
    return kind or ("gate" if options.gate and whole else "focused")


def _policy(settings: Settings, repeat: int | None = None) -> Policy:
    tables = {
        name: CategoryLimits(table.min_score, table.max_drop) for name, table in sorted(settings.category.items())
    }
    return Policy(
        tuple(sorted({*settings.critical})),
        min(settings.repeat, repeat or settings.repeat),  # fewer attempts loosen it; more are for this run only
        settings.max_overall_drop,
        settings.max_category_drop,
        tables,
    )


def _info(entry: Entry, sources: Mapping[str, str], settings: Settings) -> CaseInfo:
    case = entry.case
    asked = " / ".join(case.turns) or case.input
    return CaseInfo(
        category=case.category,
        digest=case.digest(sources),
        critical=entry.critical,
        file=entry.file,
        line=entry.line,
        question=excerpt(asked if isinstance(asked, str) else json.dumps(asked, ensure_ascii=False), 1000),
        judged=bool(case.rubric and settings.judge),
        quarantine=case.quarantine.until if case.quarantine else None,
        quarantine_reason=excerpt(case.quarantine.reason, 200) if case.quarantine else "",
    )


def _read_baseline(root: Path, settings: Settings, kind: Kind) -> tuple[Baseline | None, str]:
    name = os.path.relpath(root / settings.baseline, root)
    try:
        return parse_baseline((root / settings.baseline).read_bytes(), name), ""
    except FileNotFoundError:
        return None, ""
    except OSError as error:
        return None, f"{name} can't be read ({error.strerror})"
    except Refusal as refusal:
        if kind == "update" and isinstance(refusal, NewerFormat):
            raise
        return None, str(refusal)


def _base(project: Collection, notes: list[str]) -> Base | None:
    root, ref = project.root, project.options.base
    if ref is None and not os.environ.get("GITHUB_EVENT_NAME", "").startswith("pull_request"):
        return None
    if (commit := git.resolve(root, "HEAD^1" if ref is None else ref)) is None:
        if ref is not None:
            raise Refusal(f"--evalgate-base: git knows no commit '{ref}' here. Fetch it, or correct the name.")
        notes.append(
            "The base, HEAD^1, can't be read, so the baseline was not held to it. Check out with fetch-depth: 2."
        )
        return None
    ref, theirs = ref or "HEAD^1", None
    with suppress(Refusal):
        table = parse_table(git.file_at(root, commit, "pyproject.toml") or b"", "")
        theirs = None if table is None else load_settings(table, "")
    # The base's own path too, or moving the file would pass for a first adoption.
    paths = [theirs.baseline] if theirs else []
    paths.insert(0 if project.config.option.evalgate_baseline else 1, project.settings.baseline)
    for path in (Path(os.path.relpath(root / path, root)).as_posix() for path in paths):
        try:
            if baseline := parse_baseline(git.file_at(root, commit, path) or b"", f"{ref}:{path}"):
                return Base(ref, baseline, _policy(theirs) if theirs else baseline.policy)
        except Refusal as refusal:
            notes.append(f"{refusal}.")
    notes.append(f"{ref} has no usable baseline, so this counts as a first adoption.")
    return None


def _command(project: Collection) -> str:
    config = project.config
    words = ["pytest"]
    if project.root != config.invocation_params.dir:
        words.append(os.path.relpath(project.root, config.invocation_params.dir))
    if config.option.evalgate_baseline:
        words.append(f"--evalgate-baseline={config.option.evalgate_baseline}")
    if config.option.evalgate_target:
        words.append(f"--evalgate-target={mask(describe(project.settings.target))}")
    return shlex.join(words)
