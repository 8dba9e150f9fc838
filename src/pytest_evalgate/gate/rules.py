"""The reasons to block. Each says what happened and what to do next."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pytest_evalgate.gate.changes import Change, baseline_changes, case_changes, policy_changes
from pytest_evalgate.gate.estimate import estimate
from pytest_evalgate.gate.evidence import NO_CALL_SEEN, Evidence, Header
from pytest_evalgate.gate.sampling import clearly_broken
from pytest_evalgate.gate.scores import Standing
from pytest_evalgate.text import count, some

MEND = "Mend the app or its prompt."

# In order of precedence.
Blocked = Literal[
    "baseline-missing", "suite-changed", "policy-loosened", "over-budget", "regressed", "flaky", "incomplete"
]


class Reason(NamedTuple):
    verdict: Blocked
    rule: str
    message: str
    fix: str
    command: str = ""  # to run, for the fix
    category: str | None = None


def update_command(header: Header, accept: bool = False) -> str:
    return f"{header.command} --evalgate-update" + (' --evalgate-accept="REASON"' if accept else "")


def before_any_call(header: Header) -> list[Reason]:
    reasons = [] if header.kind == "focused" else [*_yardstick(header), *_against_base(header)]
    if header.budget is None:
        return reasons
    needed = estimate(header, header.cases if header.shard else header.selected).tokens
    if needed > header.budget:
        message = f"the run is estimated at {needed:,} tokens, over the budget of {header.budget:,}"
        reasons.append(Reason("over-budget", "budget", message, "Raise token_budget, or run fewer attempts."))
    return reasons


def _yardstick(header: Header) -> Iterator[Reason]:
    baseline, updating = header.baseline, header.kind == "update"
    if header.accept:
        return
    if baseline is None:
        if header.baseline_fault:
            fix = "Check out main's copy of that file (or delete it, to start anew), then:"
            yield Reason("baseline-missing", "baseline", header.baseline_fault, fix, update_command(header))
        elif not updating:
            message, fix = "there is no baseline to compare with", "Record one, and commit it:"
            yield Reason("baseline-missing", "baseline", message, fix, update_command(header))
        return
    edits = case_changes(baseline.cases, header.cases)
    loosened = [change for change in policy_changes(baseline.policy, header.policy, header.cases) if change.lowers]
    command = update_command(header, accept=any(change.lowers for change in edits + loosened))
    for change in edits:
        if change.lowers or not updating:
            yield Reason("suite-changed", "suite", change.describe(), "If that is meant, record it:", command)
    for change in loosened:
        fix = "Undo that in the settings or on the command line. If the settings are meant, record them:"
        yield Reason("policy-loosened", "policy", change.describe(), fix, command)


def changes_from_base(header: Header) -> list[Change]:
    if header.base is None or header.baseline is None:
        return []
    changes = baseline_changes(header.base.baseline, header.baseline)
    # The base's settings may be stricter than its baseline records.
    return list(dict.fromkeys([*changes, *policy_changes(header.base.policy, header.policy, header.cases)]))


def new_reasons(header: Header) -> list[str]:
    if header.base is None or header.baseline is None:
        return []
    return [entry.reason for entry in header.baseline.accepted if entry not in header.base.baseline.accepted]


def _against_base(header: Header) -> Iterator[Reason]:
    if header.base is None or new_reasons(header):
        return
    fix = f"Bring this branch up to date with {header.base.ref}, baseline and all, or give a reason:"
    for change in changes_from_base(header):
        if change.lowers:
            message = f"weaker than at {header.base.ref}, with no new reason: {change.describe()}"
            yield Reason("policy-loosened", "base", message, fix, update_command(header, accept=True))


def behaviour(evidence: Evidence, scopes: Sequence[Standing], finished: bool) -> Iterator[Reason]:
    """Critical misses and broken limits. Errors alone never cause one."""
    header, missed = evidence.header, set(evidence.critical_misses)
    for scope in scopes[1:]:
        critical = [name for name in scope.cases if header.cases[name].critical and name in evidence.tallies]
        flaky = [name for name in critical if evidence.tallies[name].flips]
        if any(name in missed and name not in flaky for name in critical):
            clean = sum(evidence.tallies[name].passes > 0 and name not in missed for name in critical)
            message = f"{scope.category}: {clean}/{len(critical)}, must be 100%"
            yield Reason("regressed", "critical", message, MEND, category=scope.category)
        if flaky:
            flips = [
                f"{name} passed {evidence.tallies[name].passes}/{evidence.tallies[name].attempts}" for name in flaky
            ]
            fix = "Firm up the prompt or the check, or quarantine the case."
            yield Reason("flaky", "flaky", f"{scope.category}: {some(flips)}", fix, category=scope.category)

    if header.kind == "update" and not header.whole_suite:
        return  # the limits are about whole categories
    if header.kind == "update" and finished and not any(a.reply or a.outcome == "pass" for a in evidence.attempts):
        yield Reason("regressed", "no-reply", "no attempt gave a reply: such a baseline would pass anything", MEND)
    for scope in scopes:
        # Where sampling broke off, noise that it would have settled must not be taken for a regression.
        if scope.headroom < 0 if finished else clearly_broken(scope):
            yield from _limits(header, scope, bool(missed))


def _limits(header: Header, scope: Standing, critical_miss: bool) -> Iterator[Reason]:
    label = scope.category or "overall"
    if scope.best < scope.floor:
        message = f"{label}: {float(scope.best):.2f}, under its floor of {float(scope.floor):g}"
        yield Reason("regressed", "category-floor", message, MEND, category=scope.category)
    if scope.baseline is not None and (drop := scope.baseline - scope.best) > scope.max_drop and not header.accept:
        margin = f" (+/-{scope.margin:.2f})" if scope.noise else ""
        message = f"{label}: down {float(drop):.2f}{margin} points, over the limit of {float(scope.max_drop):.4g}"
        fix = (
            (MEND, "") if critical_miss else (f"{MEND} If a lower score is meant:", update_command(header, accept=True))
        )
        yield Reason("regressed", "category-drop" if scope.category else "overall-drop", message, *fix, scope.category)


def memory(header: Header) -> Iterator[Reason]:
    if header.earlier:
        message = f"this same commit was {header.earlier[0]} before, and a re-run doesn't change that"
        fix = "Commit a change. For a rare miss that you have looked into:"
        yield Reason("flaky", "red-before", message, fix, update_command(header, accept=True))


def gaps(evidence: Evidence) -> Iterator[Reason]:
    """Why the evidence is less than whole."""
    closing, again = evidence.closing, "Run again once that is mended."
    if closing is None or closing.attempts != len(evidence.attempts):
        yield Reason("incomplete", "unfinished", "the evidence is from a run that never finished", "Run again.")
    elif closing.tests_failed:
        message = f"{count(closing.tests_failed, 'ordinary test')} failed"
        yield Reason(
            "incomplete", "tests", message + ("" if evidence.attempts else ", so no case ran"), "Mend that first."
        )
    elif closing.budget_spent:
        message = f"the budget of {evidence.header.budget or 0:,} tokens was spent before the run was over"
        yield Reason("over-budget", "budget", message, "Raise token_budget, or find what made the calls dearer.")
    for why in closing.stopped if closing else ():
        yield Reason("incomplete", "stopped", why, again)

    if evidence.blind:
        fix = "Check the API key, and that the app hides no failed call. If it is right, "
        known = evidence.header.baseline and evidence.header.baseline.cases.keys() & evidence.tallies
        fix += "delete the baseline and record anew:" if known else "say why:"
        yield Reason("incomplete", "no-calls", NO_CALL_SEEN, fix, update_command(evidence.header, accept=True))
    elif evidence.errors:
        causes = Counter(a.problems[0] for a in evidence.attempts if a.outcome == "error" and a.problems)
        message = f"errors in {count(len(evidence.errors), 'case')}"
        if causes and not (closing and (closing.stopped or closing.budget_spent)):
            message += f", {'all' if len(causes) == 1 else 'such as'}: {causes.most_common(1)[0][0].splitlines()[0]}"
        yield Reason("incomplete", "errors", message, again)
    if evidence.unmeasured and not (closing and closing.tests_failed):
        message = f"no evidence, or too little, for {count(len(evidence.unmeasured), 'case')}"
        yield Reason("incomplete", "missing", f"{message}: {some(evidence.unmeasured, 3)}", again)
