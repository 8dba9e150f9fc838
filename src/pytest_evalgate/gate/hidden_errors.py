"""Attempts that look like passes or failures, but whose model calls show that the app hid something.

They count as errors. Most of these rules compare with the baseline, and a reason records the change.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Attempt, Call, Outcome, model_calls, models_asked
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.policy import JUDGED
from pytest_evalgate.util.wording import count, first_few

AttemptsByCase = Mapping[str, Sequence[Attempt]]
AttemptId = tuple[str, int]  # the case and the number

CHECK_FOR_HIDDEN_FAULT = "Check the API key, and that the app hides no failed call. If the change is meant, say why:"


class HiddenError(NamedTuple):
    """Why an attempt can't be trusted."""

    rule: str
    message: str
    fix: str = CHECK_FOR_HIDDEN_FAULT
    reason_excuses_it: bool = True


NO_CALL = HiddenError("no-calls", "no model call was intercepted, but the app made one when the baseline was recorded")
APPS_OWN_CACHE = HiddenError(
    "app-cache",
    "a repeat gave an earlier reply again with no model call, so it is not a new sample",
    fix="Turn the app's own cache off while evals run. In DSPy, that is dspy.LM(..., cache=False).",
    reason_excuses_it=False,
)


NO_TOOLS = HiddenError(
    "no-tools",
    "must_not_call can't be decided: no model call in this run offered or called any tool",
    fix="The app may run its tools in another way. Return Reply(text, tool_calls=[...]) with those that ran.",
    reason_excuses_it=False,
)


def find_hidden_errors(plan: RunPlan, by_case: AttemptsByCase, calls: Sequence[Call]) -> dict[AttemptId, HiddenError]:
    """`calls` are all of the app's, with those that belong to no attempt."""
    return _missing_scores(plan, by_case) | _missing_calls(plan, by_case, model_calls(calls))


def scores_given(plan: RunPlan, attempts: Sequence[Attempt]) -> set[str]:
    """The names of the scores that these attempts recorded. Rulings are a score only if they count."""
    given = {score for attempt in attempts for score in attempt.scores or ()}
    return given if plan.policy.judge else given - {JUDGED.name}


def _missing_scores(plan: RunPlan, by_case: AttemptsByCase) -> dict[AttemptId, HiddenError]:
    """A test function that passes without its score may have left out the very step that the score is about."""
    found = {}
    for name, attempts in by_case.items():
        case = plan.cases[name]
        if not case.is_a_test:
            continue
        expected = set() if plan.mode.judges_commit else scores_given(plan, attempts)
        if not plan.accept:
            expected.update(case.scores, [JUDGED.name] if case.gives_its_own_ruling else [])
        for attempt in attempts:
            missing = sorted(expected.difference(attempt.scores or ()))
            if missing and attempt.outcome == Outcome.PASS:
                what = "its ruling" if missing[0] == JUDGED.name else f"the score '{missing[0]}'"
                fix = "Have it record that whenever it passes. If it is never to do so again, say why:"
                found[name, attempt.number] = HiddenError("no-score", f"a test passed without recording {what}", fix)
    return found


def _missing_calls(plan: RunPlan, by_case: AttemptsByCase, calls: Sequence[Call]) -> dict[AttemptId, HiddenError]:
    if not calls and not plan.baseline_needs_a_model:
        return {}
    vanished = _vanished_models(plan, by_case, calls)
    has_no_tools = len(by_case) == len(plan.cases) and not any(call.has_tools for call in calls)
    found = {}
    for name, attempts in by_case.items():
        for attempt in attempts:
            if attempt.outcome == Outcome.ERROR:
                continue
            error = _repeats_a_cached_reply(plan, attempt, attempts) or fewer_calls_than_recorded(plan, attempt)
            if error is None and not calls and _needed_some_call(plan, attempt):
                error = NO_CALL
            if error is None and has_no_tools and attempt.bans_tools_by_its_calls and attempt.outcome == Outcome.PASS:
                error = NO_TOOLS
            if error is None and not _stopped_early(plan, attempt):
                error = vanished.get(name)
            if error:
                found[name, attempt.number] = error
    return found


def _is_held_to_recorded_calls(plan: RunPlan) -> bool:
    """Another target, such as the deployed service, makes its calls elsewhere."""
    return not plan.accept and not plan.target_is_overridden


def _stopped_early(plan: RunPlan, attempt: Attempt) -> bool:
    """A test function stops at its first failed assert, which may come before it asks its own judge."""
    return plan.cases[attempt.case].is_a_test and attempt.outcome == Outcome.FAIL


def _repeats_a_cached_reply(plan: RunPlan, attempt: Attempt, same_case: Sequence[Attempt]) -> HiddenError | None:
    if model_calls(attempt.calls):
        return None
    # In any order, since repeats run at the same time.
    live_replies = [other.reply for other in same_case if other.answers]
    if attempt.reply:
        return APPS_OWN_CACHE if attempt.reply in live_replies else None
    # We see a test function's reply only in its model calls, unless it records one.
    is_a_passing_test = plan.cases[attempt.case].is_a_test and attempt.outcome == Outcome.PASS
    return APPS_OWN_CACHE if is_a_passing_test and live_replies else None


def fewer_calls_than_recorded(plan: RunPlan, attempt: Attempt) -> HiddenError | None:
    recorded = plan.recorded.get(attempt.case)
    if recorded is None or not _is_held_to_recorded_calls(plan):
        return None
    if recorded.answers and not attempt.answers:
        return NO_CALL

    unanswered = next((call for call in attempt.calls if call.may_be_excused), None)
    if unanswered is None:
        return None
    what = f"the call to {unanswered.asked_for} was {unanswered.outcome}"
    if recorded.answers is None:
        if plan.mode.writes_baseline:
            return None
        return HiddenError("fewer-answers", f"{what}, and the baseline doesn't say how many answers the case needs")
    if attempt.answers < recorded.answers:
        got = count(attempt.answers, "answer")
        return HiddenError("fewer-answers", f"{what}, so the app got {got} where the baseline has {recorded.answers}")
    return None


def _needed_some_call(plan: RunPlan, attempt: Attempt) -> bool:
    """Whether a case must have needed a model, in a run that had no call at all.

    This is for a case whose own calls the baseline couldn't count, as they came from the app's own threads.
    """
    if not plan.mode.uses_baseline or not _is_held_to_recorded_calls(plan):
        return False
    recorded = plan.recorded.get(attempt.case)
    if recorded is None:  # a few new cases may pass with none, but not a whole suite
        return plan.is_whole_suite or attempt.outcome == Outcome.FAIL
    return recorded.answers is None


def _vanished_models(plan: RunPlan, by_case: AttemptsByCase, calls: Sequence[Call]) -> dict[str, HiddenError]:
    """The cases that always asked a model which now gets no request at all, with none in its place."""
    if not plan.baseline or not plan.mode.uses_baseline or not _is_held_to_recorded_calls(plan):
        return {}
    if len(by_case) < len(plan.cases):
        return {}
    asked_now = {call.asked_for for call in calls}
    new_models = asked_now - set(plan.baseline.requested_models)

    found = {}
    for name, recorded in plan.recorded.items():
        vanished = [model for model in recorded.always_asked if model not in asked_now]
        if not vanished:
            continue
        stand_ins = new_models.intersection(models_asked(by_case[name]))
        as_many_answers = all(attempt.answers >= (recorded.answers or 0) for attempt in by_case[name])
        if len(stand_ins) >= len(vanished) or (stand_ins and as_many_answers):
            continue
        message = f"no request went to {first_few(vanished)}, which the app always asked when the baseline was recorded"
        found[name] = HiddenError("model-vanished", message)
    return found


def may_hide_an_error(plan: RunPlan, attempt: Attempt) -> bool:
    """Whether the rest of the run could yet show that this attempt is an error."""
    if not attempt.answers:
        return plan.baseline_needs_a_model
    if fewer_calls_than_recorded(plan, attempt):
        return True
    recorded = None if _stopped_early(plan, attempt) else plan.recorded.get(attempt.case)
    return recorded is not None and not models_asked([attempt]).issuperset(recorded.always_asked)
