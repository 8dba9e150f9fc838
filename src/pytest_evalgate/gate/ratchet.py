"""What an update measures and records. The bar rises by itself, and falls only with a stated reason."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from pytest_evalgate.gate.baseline import Acceptance, Baseline, Line, ModelUse, Tokens
from pytest_evalgate.gate.changes import Change, baseline_changes, case_changes
from pytest_evalgate.gate.evidence import CaseInfo, Evidence
from pytest_evalgate.gate.policy import Policy
from pytest_evalgate.gate.sampling import flipped, per_round


def yardstick_changed(old: Baseline, cases: Mapping[str, CaseInfo], policy: Policy) -> bool:
    return old.policy != policy or bool(case_changes(old.cases, cases))


def to_measure(old: Baseline | None, cases: Mapping[str, CaseInfo], policy: Policy) -> tuple[str, ...]:
    """After an edit, only new and edited cases: measuring the others again could launder a regression."""
    if old is None or not yardstick_changed(old, cases, policy):
        return tuple(cases)
    touched = {name for change in case_changes(old.cases, cases) for name in change.cases}
    return tuple(name for name in cases if name in touched)


def next_baseline(evidence: Evidence) -> tuple[Baseline | None, list[Change]]:
    """The baseline that an unblocked update writes, or None to leave the old one, and how the two differ."""
    header, old = evidence.header, evidence.header.baseline
    new = Baseline(header.policy, header.lines | _lines(evidence), header.commit, _models(evidence))
    edited = old is not None and yardstick_changed(old, header.cases, header.policy)
    if old and edited:
        new = replace(new, commit=old.commit, models=old.models or new.models)
    if old is None:
        changes = [Change("added", False, header.selected)]
    else:
        changes = baseline_changes(old, new)
        new = replace(new, accepted=old.accepted)
        if new.score < old.score and not (edited or header.accept):
            return None, changes  # or small drops would pile up
    if header.accept:
        waived = [change.describe(most=1000) for change in changes if change.lowers]
        acceptance = Acceptance(header.accept, header.date, (*waived, "stored replies"))
        new = replace(new, accepted=(*new.accepted, acceptance))
    return new, changes


def _lines(evidence: Evidence) -> dict[str, Line]:
    weights, lines = per_round(evidence), {}
    judge_calls = evidence.closing.judge_calls if evidence.closing else {}
    # Calls from the app's own threads belong to no attempt, but the next estimate must cover them.
    shared = sum(call.tokens.total for call in evidence.closing.other_calls) if evidence.closing else 0
    for name, tally in evidence.tallies.items():
        case, attempts = evidence.header.cases[name], evidence.by_case[name]
        lines[name] = Line(
            case.category,
            case.digest,
            tally.attempts,
            tally.passes,
            tokens=round(sum(a.tokens for a in attempts) / len(attempts) + shared / len(evidence.attempts)),
            judge_tokens=sum(call.tokens.total for call in judge_calls.get(name, ())),
            per_round=weights[name] if name in weights and flipped(evidence, name) else 1,
            quarantine=case.quarantine,
        )
    return lines


def _models(evidence: Evidence) -> dict[str, ModelUse]:
    used = defaultdict(list)
    for call in evidence.app_calls:
        used[call.model].append(call.tokens)
    return {model: ModelUse(len(calls), Tokens.mean(calls)) for model, calls in sorted(used.items())}
