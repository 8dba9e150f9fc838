"""Gather what is known before the first call: the cases, the policy, the baseline and the base ref.

This is where files and git are read for the gate, which is pure. The base ref is read because anyone could delete the
baseline and record a lower one.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_evalgate.gate.baseline import Baseline, suite_hash
from pytest_evalgate.gate.plan import MODES, BaseRef, CaseInfo, Kind, RunPlan
from pytest_evalgate.gate.policy import Policy
from pytest_evalgate.gate.sampling import share
from pytest_evalgate.gate.update import cases_to_measure
from pytest_evalgate.project.check_source import check_source
from pytest_evalgate.project.digest import case_digest, fingerprint
from pytest_evalgate.project.loader import Entry
from pytest_evalgate.project.locate import parse_table, relative_name
from pytest_evalgate.project.project import Project
from pytest_evalgate.project.settings import Settings, load_settings
from pytest_evalgate.store import git
from pytest_evalgate.store.baseline_file import NewerFormat, parse_baseline
from pytest_evalgate.store.git import github_base
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import excerpt


class FoundBase(NamedTuple):
    """The base, if there is one to hold this run to."""

    base: BaseRef | None = None
    notes: tuple[str, ...] = ()
    fault: str = ""  # there is one, but it can't be read


def find_base_ref(project: Project, ref: str | None, baseline_is_overridden: bool) -> FoundBase:
    if ref is not None:
        commit = git.resolve_commit(project.root, ref)
        if commit is None:
            raise UsageError(f"--evalgate-base: git knows no commit '{ref}' here. Fetch it, or correct the name.")
        return _read_base(project, ref, commit, baseline_is_overridden)

    base = github_base(project.root)
    if base is None:
        return FoundBase()
    if base.commit is None:
        named = f" ({base.ref})" if base.ref else ""
        return FoundBase(fault=f"the base of this change{named} is not in this clone, so its baseline can't be read")
    return _read_base(project, base.ref, base.commit, baseline_is_overridden)


def _read_base(project: Project, ref: str, commit: str, baseline_is_overridden: bool) -> FoundBase:
    base_settings = _settings_at(project, commit)
    # The base's own path too, or moving the file would look like a first adoption.
    paths = [project.settings.baseline]
    if base_settings and baseline_is_overridden:
        paths.append(base_settings.baseline)
    elif base_settings:
        paths.insert(0, base_settings.baseline)

    notes = []
    for path in paths:
        name = relative_name(project.root / path, project.root)
        try:
            baseline = parse_baseline(git.file_at(project.root, commit, name) or b"", f"{ref}:{name}")
        except UsageError as error:
            notes.append(f"{error}.")
            continue
        if baseline:
            policy = base_settings.policy() if base_settings else baseline.policy
            return FoundBase(BaseRef(ref, baseline, policy, commit), tuple(notes))
    notes.append(f"{ref} has no usable baseline, so this counts as a first adoption.")
    return FoundBase(notes=tuple(notes))


def _settings_at(project: Project, commit: str) -> Settings | None:
    content = git.file_at(project.root, commit, "pyproject.toml") or b""
    try:
        table = parse_table(content, "pyproject.toml")
        if table is None:
            return None
        return load_settings(table, "pyproject.toml")
    except UsageError:
        return None


NO_JUDGE = 'Rubrics were skipped: there is no judge. Set judge = { model = "..." } in [tool.evalgate].'


@dataclass(frozen=True)
class RunRequest:
    """What the user asked for."""

    kind: Kind
    selected: tuple[str, ...] | None = None  # None is the whole suite
    repeat: int | None = None
    accept: str = ""
    base: str | None = None
    shard: tuple[int, int] | None = None
    fresh: bool = False
    needs_whole_suite: bool = False
    baseline_is_overridden: bool = False
    target_is_overridden: bool = False
    command_folder: str = ""
    command_options: tuple[str, ...] = ()


def plan_run(project: Project, request: RunRequest) -> RunPlan:
    """Reads the baseline and asks git, but writes nothing."""
    settings = project.settings
    mode = MODES[request.kind]
    cases = _case_infos(project)
    policy = settings.policy(request.repeat)
    baseline, baseline_fault = _read_baseline(project, will_overwrite=mode.writes_baseline)
    checkout = git.checkout(project.root)
    selected = _cases_to_run(request, cases, baseline, policy)

    notes = list(project.suite.notes)
    if settings.judge is None and any(map(project.rubric_of, cases)):
        notes.append(NO_JUDGE)
    found = FoundBase()
    if mode.judges_commit or (mode.writes_baseline and request.base):
        found = find_base_ref(project, request.base, request.baseline_is_overridden)
    notes += found.notes

    return RunPlan(
        kind=request.kind,
        date=project.today,
        policy=policy,
        repeat=request.repeat or settings.repeat,
        cases=cases,
        selected=selected,
        only_for_the_judge=_lacking_a_ruling(project, cases, selected) if mode.writes_baseline else (),
        baseline=baseline,
        baseline_fault=baseline_fault,
        base=found.base,
        base_fault=found.fault,
        accept=request.accept,
        hunt=request.repeat is not None and not mode.uses_baseline,
        fresh=request.fresh,
        needs_whole_suite=request.needs_whole_suite,
        budget=settings.token_budget,
        estimated_tokens=settings.estimated_tokens,
        shard=request.shard,
        commit=checkout.commit,
        tree=checkout.tree,
        state=_state(checkout, settings.describe_target(), baseline, cases),
        target=settings.describe_target(),
        target_is_overridden=request.target_is_overridden,
        command_folder=request.command_folder,
        command_options=request.command_options,
        folder=checkout.folder,
        notes=tuple(notes),
    )


def _cases_to_run(
    request: RunRequest, cases: Mapping[str, CaseInfo], baseline: Baseline | None, policy: Policy
) -> tuple[str, ...]:
    if MODES[request.kind].writes_baseline:
        return cases_to_measure(baseline, cases, policy, request.accept)
    if request.shard:
        return share(cases, request.shard)
    if request.selected is None:
        return tuple(cases)
    return request.selected


def _state(checkout: git.Checkout, target: str, baseline: Baseline | None, cases: Mapping[str, CaseInfo]) -> str | None:
    """What a failed verdict is remembered by."""
    if not checkout.tree:
        return None
    reasons = [entry.reason for entry in baseline.accepted] if baseline else []  # the baseline may be untracked
    return fingerprint([checkout.tree, checkout.folder, target, fingerprint(reasons), suite_hash(cases)])


def comparable_rulings(project: Project, cases: Mapping[str, CaseInfo]) -> dict[str, bool]:
    """What the baseline has from today's judge on today's cases."""
    judge = project.settings.judge
    if judge is None:
        return {}
    comparable = {}
    for name, ruling in project.recorded_rulings().items():
        if name in cases and ruling.digest == cases[name].digest and ruling.judge == judge.name:
            comparable[name] = ruling.passed
    return comparable


def _lacking_a_ruling(project: Project, cases: Mapping[str, CaseInfo], selected: Sequence[str]) -> tuple[str, ...]:
    covered = {*selected, *comparable_rulings(project, cases)}
    return tuple(name for name, case in cases.items() if case.judged and name not in covered)


def _case_infos(project: Project) -> dict[str, CaseInfo]:
    sources = {name: check_source(check) for name, check in project.custom_checks.items()}
    return {name: _case_info(entry, sources, project) for name, entry in project.suite.entries.items()}


def _case_info(entry: Entry, check_sources: Mapping[str, str], project: Project) -> CaseInfo:
    settings = project.settings
    case = entry.case
    question = " / ".join(case.turn_inputs) or case.input
    if not isinstance(question, str):
        question = json.dumps(question, ensure_ascii=False)
    quarantine = case.quarantine
    return CaseInfo(
        category=case.category,
        digest=case_digest(case, check_sources, settings.reply_field, settings.every_case),
        critical=entry.critical,
        file=entry.file,
        line=entry.line,
        question=excerpt(question, 1000),
        judged=settings.judge is not None and bool(project.rubric_of(case.id)),
        quarantine=quarantine.until if quarantine else None,
        quarantine_reason=excerpt(quarantine.reason, 200) if quarantine else "",
        marked_critical=case.critical,
        turns=tuple(excerpt(turn, 1000) for turn in case.turn_inputs),
    )


def _read_baseline(project: Project, will_overwrite: bool) -> tuple[Baseline | None, str]:
    """The baseline, or why a file that exists can't be read."""
    name = relative_name(project.baseline_path, project.root)
    try:
        return parse_baseline(project.baseline_path.read_bytes(), name), ""
    except FileNotFoundError:
        return None, ""
    except OSError as error:
        return None, f"{name} can't be read ({error.strerror})"
    except UsageError as error:
        if will_overwrite and isinstance(error, NewerFormat):
            raise
        return None, str(error)
