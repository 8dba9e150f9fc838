"""Gather what is known before the first call: the cases, the policy, the baseline, the base ref and the history.

This is where files and git are read for the gate, which is pure.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

from pytest_evalgate.gate.baseline import Baseline, CaseName, suite_hash
from pytest_evalgate.gate.judged import Ruling
from pytest_evalgate.gate.plan import MODES, CaseInfo, Kind, RunPlan
from pytest_evalgate.gate.policy import JUDGED
from pytest_evalgate.gate.renames import under_todays_names
from pytest_evalgate.gate.sampling import share
from pytest_evalgate.gate.update import cases_to_measure, is_for_an_edit
from pytest_evalgate.project.digest import case_meaning, fingerprint
from pytest_evalgate.project.loader import Entry
from pytest_evalgate.project.locate import relative_name
from pytest_evalgate.project.project import Project
from pytest_evalgate.run.base import FoundBase, find_base_ref
from pytest_evalgate.store import git
from pytest_evalgate.store.baseline_file import NewerFormat, parse_baseline
from pytest_evalgate.store.database import Database
from pytest_evalgate.store.history import History
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import excerpt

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
    """Reads the baseline and the history, and asks git."""
    settings = project.settings
    mode = MODES[request.kind]
    meaning_of = partial(_meaning, project, project.describe_checks())
    cases = {name: _case_info(entry, meaning_of(name), project) for name, entry in project.suite.entries.items()}
    policy = settings.policy(request.repeat)
    baseline, baseline_fault = _read_baseline(project, will_overwrite=mode.writes_baseline)
    checkout = git.checkout(project.root)

    notes = list(project.suite.notes)
    if settings.judge is None and any(map(project.rubric_of, cases)):
        notes.append(NO_JUDGE)
    found = FoundBase()
    if mode.judges_commit or (mode.writes_baseline and request.base):
        found = find_base_ref(project, request.base, request.baseline_is_overridden)
    notes += found.notes

    meaning_of_the_latest = lru_cache(maxsize=1)(meaning_of)  # a case is tried against many lines in a row

    def digest_under(name: str, other: CaseName) -> str:
        return fingerprint(meaning_of_the_latest(name) | other._asdict())

    base = found.base
    if base and base.baseline:
        base = replace(base, baseline=under_todays_names(base.baseline, cases, digest_under))

    plan = RunPlan(
        kind=request.kind,
        date=project.today,
        policy=policy,
        repeat=request.repeat or settings.repeat,
        cases=cases,
        selected=_cases_asked_for(request, cases),
        baseline=baseline and under_todays_names(baseline, cases, digest_under),
        baseline_fault=baseline_fault,
        base=base,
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
        has_modified_files=checkout.tree != checkout.committed_tree,
        state=_state(checkout, settings.describe_target(), baseline, cases),
        target=settings.describe_target(),
        target_is_overridden=request.target_is_overridden,
        command_folder=request.command_folder,
        command_options=request.command_options,
        folder=checkout.folder,
        notes=tuple(notes),
        has_every_case=project.suite.is_whole,
    )
    if project.suite.has_tests:
        plan = _with_what_tests_record(plan, project)

    plan = _with_history(plan, project)
    return _with_cases_to_measure(plan, project) if mode.writes_baseline else plan


def _with_what_tests_record(plan: RunPlan, project: Project) -> RunPlan:
    """A test function names its scores only as it runs. So it is expected to give those that the baseline has."""
    cases = dict(plan.cases)
    advice = recorded_rulings(project, plan)
    for name, case in plan.cases.items():
        line = plan.baseline.cases.get(name) if plan.baseline else None
        if not case.is_a_test or line is None or line.digest != case.digest:
            continue
        scores = [score for score in line.scores or () if score != JUDGED.name]
        was_ruled_on = name in advice or JUDGED.name in (line.scores or ())
        gives_its_own_ruling = was_ruled_on and not project.rubric_of(name)
        if plan.policy.judge and (gives_its_own_ruling or case.judged):
            scores.append(JUDGED.name)
        cases[name] = replace(case, scores=tuple(scores), gives_its_own_ruling=gives_its_own_ruling)
    return replace(plan, cases=cases)


def _with_cases_to_measure(plan: RunPlan, project: Project) -> RunPlan:
    plan = replace(plan, keeps_samples="samples" not in project.settings.model_fields_set and is_for_an_edit(plan))
    selected = cases_to_measure(plan)
    covered = plan.cases.keys() if plan.policy.judge else {*selected, *comparable_rulings(project, plan)}
    lacking_a_ruling = tuple(name for name, case in plan.cases.items() if case.judged and name not in covered)
    return replace(plan, selected=selected, only_for_the_judge=lacking_a_ruling)


def _with_history(plan: RunPlan, project: Project) -> RunPlan:
    if plan.fresh or not project.output.database.exists():
        return plan
    with Database(project.output.database) as database:
        history = History(database)
        gains = history.unrecorded_gains(plan) if plan.mode.can_allow_merge else []
        return replace(
            plan,
            earlier=history.earlier_failures(plan.state) if plan.mode.judges_commit else (),
            debts=history.debts.of(plan),
            unrecorded_gains=tuple(gain for gain in gains if git.is_an_ancestor(project.root, gain.commit)),
            notes=(*plan.notes, *database.notes),
        )


def _cases_asked_for(request: RunRequest, cases: Mapping[str, CaseInfo]) -> tuple[str, ...]:
    if request.shard:
        return share(cases, request.shard)
    if request.selected is None:
        return tuple(cases)
    return request.selected


def _state(checkout: git.Checkout, target: str, baseline: Baseline | None, cases: Mapping[str, CaseInfo]) -> str | None:
    """What a failed verdict is remembered by."""
    if not checkout.tree:
        return None
    waivers = baseline.accepted if baseline else ()  # the baseline may be untracked
    reasons = [reason for (reason, _), _ in groupby(waivers, lambda waiver: (waiver.reason, waiver.date))]
    return fingerprint([checkout.tree, checkout.folder, target, fingerprint(reasons), suite_hash(cases)])


def recorded_rulings(project: Project, plan: RunPlan) -> dict[str, Ruling]:
    """By today's names of the cases."""
    written = project.recorded_rulings()
    rulings = {}
    for name, line in plan.baseline.cases.items() if plan.baseline else ():
        ruling = written.get(line.renamed_from.id if line.renamed_from else name)
        if ruling:
            rulings[name] = ruling._replace(digest=line.digest)
    return rulings


def comparable_rulings(project: Project, plan: RunPlan) -> dict[str, bool]:
    """What the baseline has from today's judge on today's cases."""
    judge = project.settings.judge_name
    comparable = {}
    for name, ruling in recorded_rulings(project, plan).items():
        if name in plan.cases and ruling.digest == plan.cases[name].digest and ruling.judge == judge:
            comparable[name] = ruling.passed
    return comparable


def _meaning(project: Project, check_sources: Mapping[str, str], name: str) -> dict[str, Any]:
    entry = project.suite.entries[name]
    if entry.code:  # its input only shows its row, and the settings add no check to it
        return case_meaning(entry.case, {}) | {"input": fingerprint(entry.code())}
    return case_meaning(entry.case, check_sources, project.settings.reply_field, project.settings.every_case)


def _case_info(entry: Entry, meaning: dict[str, Any], project: Project) -> CaseInfo:
    settings = project.settings
    case = entry.case
    question = " / ".join(case.turn_inputs) or case.input
    if not isinstance(question, str):
        question = json.dumps(question, ensure_ascii=False)
    quarantine = case.quarantine
    is_a_test = entry.code is not None
    judged = settings.judge is not None and bool(project.rubric_of(case.id))
    scores = () if is_a_test else settings.scores_of(case)
    return CaseInfo(
        category=case.category,
        digest=fingerprint(meaning),
        content=fingerprint(meaning | CaseName("", "")._asdict()) if entry.critical else "",
        critical=entry.critical,
        file=entry.file,
        line=entry.line,
        question=excerpt(question, 1000),
        judged=judged,
        has_checks=is_a_test or settings.has_checks(case),
        is_a_test=is_a_test,
        scores=(*scores, *([JUDGED.name] if judged and settings.counting_judge else [])),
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
