"""The rules that can block a run. Each one that is broken gives a `Reason`, with what to do next.

There are three groups. Preflight rules need no attempt, and if one is broken the app is never called. Gap rules ask
whether the evidence is whole. Result rules ask how the app did, and errors alone never break one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from pytest_evalgate.gate.attempt import Attempt, Outcome, models_asked
from pytest_evalgate.gate.changes import NOW_FAILING
from pytest_evalgate.gate.edits import Change
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.hidden_errors import HiddenError, may_hide_an_error
from pytest_evalgate.gate.plan import EarlierFailure, RunPlan, estimate
from pytest_evalgate.gate.policy import CLEARING_ATTEMPTS, JUDGED, Group
from pytest_evalgate.gate.run_cost import change_in_run
from pytest_evalgate.gate.scores import GroupScore
from pytest_evalgate.util.wording import count, first_few, shell_word, unique

MAX_IDS_IN_A_COMMAND = 8
VARYING_ROWS = (
    "If you edited no test, make the tests' rows fixed (no date or random value), and have git ignore the files that "
    "they write."
)

# In order of precedence.
BlockingVerdict = Literal[
    "baseline-missing", "suite-changed", "policy-loosened", "over-budget", "regressed", "flaky", "incomplete"
]


class Reason(NamedTuple):
    """One broken rule."""

    verdict: BlockingVerdict
    rule: str
    message: str
    fix: str = ""
    command: str = ""  # to run, for the fix
    group: Group | None = None  # the score that it is about
    is_the_apps_fault: bool = False  # then the first advice is to fix the app, and `fix` is the alternative


def update_command(plan: RunPlan) -> str:
    return f"{plan.command} --evalgate-update"


def accept_command(plan: RunPlan, changes: Sequence[Change] = ()) -> str:
    """The command that updates with a reason, which names whatever these changes need named.

    It passes the base ref on, so that the reason also excuses what is weaker than there.
    """
    cases: list[str] = []
    groups = []
    for change in (*changes, *plan.unexcused_since_base):
        if change.needs == "named" or change.what == NOW_FAILING:
            cases += [name for name in change.cases if name in plan.cases]
            groups += [change.subject] if change.subject else []
    if len(set(cases)) > MAX_IDS_IN_A_COMMAND:
        cases = [f"category:{plan.cases[name].category}" for name in cases]
    naming = unique([*cases, *groups])
    reason = '"REASON"'
    if naming:
        reason = shell_word(f"REASON; {', '.join(naming)}")
    command = f"{update_command(plan)} --evalgate-accept={reason}"
    if plan.base:
        command += f" --evalgate-base={shell_word(plan.base.name_in_any_checkout)}"
    return command


def preflight_reasons(plan: RunPlan) -> list[Reason]:
    reasons: list[Reason] = []
    if plan.mode.uses_baseline:
        reasons += _against_baseline(plan)
    if plan.mode.judges_commit:
        reasons += _against_base_ref(plan)
    reasons += _against_budget(plan)
    return reasons


def needs_attempts(plan: RunPlan) -> bool:
    """Whether there is anything to learn from calling the app."""
    return plan.mode.calls_the_app and bool(plan.selected or plan.only_for_the_judge) and not preflight_reasons(plan)


def _against_baseline(plan: RunPlan) -> Iterator[Reason]:
    if plan.accept:
        return
    if plan.baseline:
        yield from _unrecorded_edits(plan)
    elif plan.baseline_fault:
        fix = "Check out main's copy of that file (or delete it, to start again), then:"
        yield Reason("baseline-missing", "baseline", plan.baseline_fault, fix, update_command(plan))
    elif not plan.mode.writes_baseline:
        message = "there is no baseline to compare with"
        yield Reason("baseline-missing", "baseline", message, "Record one, and commit it:", update_command(plan))


def _unrecorded_edits(plan: RunPlan) -> Iterator[Reason]:
    needs_a_reason = any(edit.lowers_bar for edit in plan.edits)
    command = accept_command(plan) if needs_a_reason else update_command(plan)
    record_it = "If you meant that, record it:"
    if needs_a_reason and any(case.is_a_test for case in plan.cases.values()):
        record_it = f"{VARYING_ROWS} {record_it}"
    for edit in plan.edits:
        if edit.cases and (edit.lowers_bar or not plan.mode.writes_baseline):
            yield Reason("suite-changed", "suite", edit.describe(), record_it, command)
        elif edit.lowers_bar:
            fix = "Undo that in the settings or on the command line. If you meant it, record the new settings:"
            yield Reason("policy-loosened", "policy", edit.describe(), fix, command)


def _against_base_ref(plan: RunPlan) -> Iterator[Reason]:
    if plan.base_fault:
        fix = "Fetch it with `fetch-depth: 0` in actions/checkout, or name it with --evalgate-base=REF."
        yield Reason("incomplete", "base", plan.base_fault, fix)
    if plan.base is None:
        return
    fix = f"Bring this branch and its baseline up to date with {plan.base.ref}, or give a reason:"
    for change in plan.unexcused_since_base:
        lack = "no reason that names it" if change.needs == "named" else "no reason for it"
        message = f"weaker than at {plan.base.ref}, with {lack}: {change.describe()}"
        if change.needs == "base":
            message = f"{change.describe()}, so nothing shows that this baseline is no weaker"
            fix = "If the base can't be mended, give a reason:"
        yield Reason("policy-loosened", "base", message, fix, accept_command(plan))


def _against_budget(plan: RunPlan) -> Iterator[Reason]:
    if plan.budget is None:
        return
    # The budget is for all the shards together.
    needed = estimate(plan, plan.cases if plan.mode.is_share else plan.selected).tokens
    if needed > plan.budget:
        message = f"the run is estimated at {needed:,} tokens, over the budget of {plan.budget:,}"
        yield Reason("over-budget", "budget", message, "Raise token_budget, or run fewer attempts.")


TESTS_RULE = "tests"
RUN_AGAIN = "Run again once that is fixed."


def gap_reasons(evidence: Evidence) -> Iterator[Reason]:
    yield from _ended_early(evidence)
    yield from _hidden_errors(evidence)
    yield from _errors(evidence)

    unmeasured = evidence.unmeasured_cases
    if unmeasured and not evidence.summary_so_far.tests_failed:
        message = f"no evidence, or too little, for {count(len(unmeasured), 'case')}: {first_few(unmeasured, 3)}"
        yield Reason("incomplete", "missing", message, RUN_AGAIN)

    plan = evidence.plan
    if plan.needs_whole_suite and not plan.mode.uses_baseline:
        of_all = f" of {len(plan.cases):,}" if plan.has_every_case else ""
        message = f"only {len(plan.selected):,}{of_all} cases are selected: this is no merge verdict"
        yield Reason("incomplete", "narrowed", message, "In CI, run --evalgate on the whole suite.")


def _ended_early(evidence: Evidence) -> Iterator[Reason]:
    summary = evidence.summary_so_far
    if not evidence.is_finished:
        yield Reason("incomplete", "unfinished", "the evidence is from a run that never finished", "Run again.")
    elif summary.tests_failed:
        message = f"{count(summary.tests_failed, 'ordinary test')} failed"
        if not evidence.attempts:
            message += ", so no case ran"
        yield Reason("incomplete", TESTS_RULE, message, "Fix that first.")
    elif summary.budget_spent:
        message = f"the budget of {evidence.plan.budget or 0:,} tokens was spent before the run was over"
        yield Reason("over-budget", "budget", message, "Raise token_budget, or find what made the calls cost more.")
    for message in summary.stopped:
        yield Reason("incomplete", "stopped", message, RUN_AGAIN)


def _hidden_errors(evidence: Evidence) -> Iterator[Reason]:
    """One reason for each rule, in the words of its first case."""
    first: dict[str, HiddenError] = {}
    cases_by_rule = defaultdict(list)
    for (name, _), error in sorted(evidence.hidden_errors.items()):
        first.setdefault(error.rule, error)
        cases_by_rule[error.rule].append(name)
    for rule, error in first.items():
        names = unique(cases_by_rule[rule])
        message = f"{error.message} ({count(len(names), 'case')}: {first_few(names, 3)})"
        command = accept_command(evidence.plan) if error.reason_excuses_it else ""
        yield Reason("incomplete", rule, message, error.fix, command)


def _errors(evidence: Evidence) -> Iterator[Reason]:
    errors = [attempt for attempt in evidence.attempts if attempt.outcome == Outcome.ERROR]
    if not errors:
        return
    message = f"errors in {count(len({attempt.case for attempt in errors}), 'case')}"
    causes = Counter(attempt.problems[0] for attempt in errors if attempt.problems)
    summary = evidence.summary_so_far
    already_explained = summary.stopped or summary.budget_spent
    if causes and not already_explained:
        commonest, _ = causes.most_common(1)[0]
        how_many = "all" if len(causes) == 1 else "such as"
        message += f", {how_many}: {commonest.splitlines()[0]}"
    fix = RUN_AGAIN
    ran_on_threads = [attempt for attempt in errors if not evidence.plan.cases[attempt.case].is_a_test]
    if any(attempt.traceback for attempt in ran_on_threads) and len(errors) < len(evidence.attempts):
        fix += " If the app can't serve several threads at once, try --evalgate-concurrency=1."
    yield Reason("incomplete", "errors", message, fix)


def failure_of(verdict: str, attempts: Iterable[Attempt]) -> EarlierFailure:
    """`attempts` are those of the cases that failed."""
    attempts = list(attempts)
    cases = {attempt.case for attempt in attempts}
    return EarlierFailure(verdict, tuple(sorted(cases)), tuple(sorted(models_asked(attempts))))


def standing_failures(evidence: Evidence) -> list[EarlierFailure]:
    return [failure for failure in evidence.plan.earlier if _stands(failure, evidence)]


def _stands(failure: EarlierFailure, evidence: Evidence) -> bool:
    """One model's failure isn't held against another."""
    if not failure.models:
        return True
    attempts: list[Attempt] = []
    for name in failure.cases:
        attempts += evidence.by_case.get(name, [])
    if not attempts:
        return not evidence.plan.mode.is_share  # the merge will have those cases
    return not models_asked(attempts).isdisjoint(failure.models)


EARLIER_FAILURE_RULE = "red-before"


def result_reasons(evidence: Evidence, groups: Sequence[GroupScore], ran_to_its_end: bool) -> Iterator[Reason]:
    """`ran_to_its_end`: no error, gap or critical failure stopped the sampling."""
    plan = evidence.plan
    for group in groups:
        if group.group.kind == "category" and evidence.failed_critical_cases:
            yield from _critical_failures(evidence, group)

    if ran_to_its_end:
        yield from _limits_of_nothing(evidence)
    if plan.mode.writes_baseline:
        yield from _unexplained_crashes(evidence)
        if not plan.is_whole_suite:
            return  # the limits are about whole categories
        if ran_to_its_end and not any(map(_gave_a_reply, evidence.attempts)):
            message = "no attempt gave a reply: such a baseline would pass anything"
            yield Reason("regressed", "no-reply", message, is_the_apps_fault=True)

    if ran_to_its_end:
        yield from _over_max_cost_rise(evidence)

    proven: list[Reason] = []
    unproven: list[Reason] = []
    is_under_a_floor = any(group.best_case < group.min_score for group in groups)
    may_be_accepted = not evidence.failed_critical_cases and not is_under_a_floor
    for group in groups:
        reasons = proven if group.is_proven_broken else unproven
        reasons += _under_min_score(group)
        reasons += _over_max_drop(plan, group, may_be_accepted)
    yield from proven
    if ran_to_its_end and not proven:  # so only the budget can have stopped the sampling
        yield from map(_left_unproven, unproven)


def _limits_of_nothing(evidence: Evidence) -> Iterator[Reason]:
    """A misspelt score would have no limit. With test functions, that can't be seen before they have run."""
    policy = evidence.plan.policy
    limited = {*policy.score, *([JUDGED.name] if policy.judge else [])}
    for name in evidence.plan.cases if limited else ():
        limited.difference_update(evidence.scores_of(name))
    for score in sorted(limited):
        message = f"the settings limit the {Group('score', score).label}, which no case gives"
        yield Reason("incomplete", "no-score", message, "Correct the score's name, or remove its limit.")


def _over_max_cost_rise(evidence: Evidence) -> Iterator[Reason]:
    plan = evidence.plan
    limit = plan.policy.max_cost_rise
    if limit is None or plan.accept or plan.mode.is_share:
        return
    change = change_in_run(evidence)
    if change and change.is_clearly_over(limit):
        message = f"cost: up {change.percent:,.0f}%, over the limit of {limit:g}% ({change.describe()})"
        fix = "Find what made the calls cost more. If you meant to accept that:"
        yield Reason("regressed", "cost", message, fix, accept_command(plan))


def _left_unproven(reason: Reason) -> Reason:
    message = f"{reason.message}, but the budget is too small to tell that from chance"
    fix = "Raise token_budget, so that the run can take more samples."
    return Reason("over-budget", reason.rule, message, fix, group=reason.group)


def unnamed_drops(plan: RunPlan, changes: Sequence[Change]) -> Iterator[Reason]:
    """The cases may have been changed and the prompt forgotten."""
    fix = "To record that, put the case's id, category:NAME or score:NAME into the reason:"
    for change in changes:
        if change.needs == "named":
            command = accept_command(plan, changes)
            yield Reason("regressed", "edited-case", change.describe(), fix, command, is_the_apps_fault=True)


def _gave_a_reply(attempt: Attempt) -> bool:
    return bool(attempt.reply) or attempt.outcome == Outcome.PASS


def _unexplained_crashes(evidence: Evidence) -> Iterator[Reason]:
    """Once recorded, a crash would pass for an expected failure."""
    plan = evidence.plan
    if plan.accept:
        return
    crashing = []
    for name, attempts in evidence.by_case.items():
        is_on_record = name in plan.recorded and plan.recorded[name].crashes
        if all(attempt.crashed for attempt in attempts) and not is_on_record and not plan.cases[name].critical:
            crashing.append(name)
    if crashing:
        crashing.sort()
        example = evidence.by_case[crashing[0]][0].problems[0].splitlines()[0]
        message = f"the app always crashes in {count(len(crashing), 'case')} ({first_few(crashing)}): {example}"
        yield Reason(
            "regressed", "crash", message, "To record the crash anyway:", accept_command(plan), is_the_apps_fault=True
        )


def _critical_failures(evidence: Evidence, group: GroupScore) -> Iterator[Reason]:
    critical = {}
    for name in group.cases:
        if evidence.plan.cases[name].critical and name in evidence.tallies:
            critical[name] = evidence.tallies[name]

    if any(tally.failures and not tally.passes for tally in critical.values()):
        passing = sum(1 for tally in critical.values() if tally.passes and not tally.failures)
        which = "" if group.label in evidence.plan.policy.critical else " critical cases"
        message = f"{group.label}: {passing}/{len(critical)}{which}, must be 100%"
        yield Reason("regressed", "critical", message, group=group.group, is_the_apps_fault=True)

    flaky = [f"{name} passed {tally}" for name, tally in critical.items() if tally.is_flaky]
    if flaky:
        fix = (
            "Make the prompt clearer or the check less narrow, or quarantine the case. If it was a rare slip, "
            f"{CLEARING_ATTEMPTS} fresh attempts that all pass clear it: the next commit or update makes them."
        )
        if not evidence.plan.policy.confirm_failures:
            fix += " With confirm_failures = true, a lone failure gets them in the same run."
        yield Reason("flaky", "flaky", f"{group.label}: {first_few(flaky)}", fix, group=group.group)


def _under_min_score(group: GroupScore) -> Iterator[Reason]:
    if group.best_case < group.min_score:
        message = f"{group.label}: {float(group.best_case):.2f}, under its min_score of {float(group.min_score):g}"
        yield Reason("regressed", f"{group.group.kind}-floor", message, group=group.group, is_the_apps_fault=True)


def _over_max_drop(plan: RunPlan, group: GroupScore, may_be_accepted: bool) -> Iterator[Reason]:
    if group.drop <= group.limit or plan.accept:
        return
    amount = f"{float(group.drop):.2f}"
    if group.score != group.best_case:  # errors and missing attempts count as passes
        amount = f"at least {amount}"
    elif group.standard_error:
        amount += f" (+/-{group.margin:.2f})"
    message = f"{group.label}: down {amount} points, over the limit of {float(group.limit):.4g}"
    rule = f"{group.group.kind}-drop"
    if not may_be_accepted:
        yield Reason("regressed", rule, message, group=group.group, is_the_apps_fault=True)
    else:
        fix = "If you meant to accept a lower score:"
        yield Reason("regressed", rule, message, fix, accept_command(plan), group.group, is_the_apps_fault=True)


def earlier_failure_reasons(evidence: Evidence) -> Iterator[Reason]:
    for failure in standing_failures(evidence)[:1]:
        message = f"this same commit, with the same files, was {failure.verdict} before. A re-run doesn't change that"
        fix = "Change a file that git tracks. For a rare failure that you have looked into:"
        yield Reason("flaky", EARLIER_FAILURE_RULE, message, fix, accept_command(evidence.plan))


def blocks_for_certain(plan: RunPlan, attempt: Attempt) -> bool:
    """Whether this one attempt fails the commit, whatever the rest of the run brings."""
    if attempt.outcome != Outcome.FAIL or not plan.cases[attempt.case].critical or plan.may_confirm(attempt.case):
        return False
    return not may_hide_an_error(plan, attempt)
