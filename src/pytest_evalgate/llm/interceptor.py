"""Where every model call comes in. It finds out whose call it is, and refuses it, replays it or sends it."""

import os

from pytest_evalgate.llm.attempt import AttemptState, CallRecord, Role, RunningAttempts, UnownedCalls, current_caller
from pytest_evalgate.llm.http import HttpResponse, Steps, is_already_intercepted
from pytest_evalgate.llm.request import ModelRequest
from pytest_evalgate.llm.sending import CallServices, LiveCall, refusal

CHECK_CALLED_A_MODEL = "a check called a model, and a model is never the gate. Ask the judge with `rubric` instead."


class CallInterceptor:
    """One for each run, whichever HTTP libraries the app uses."""

    def __init__(self, services: CallServices, running: RunningAttempts) -> None:
        self.services = services
        self.unowned = UnownedCalls()
        self._running = running
        self._process_id = os.getpid()

    @property
    def applies_here(self) -> bool:
        """Not to a request that is intercepted already, and not in a forked child.

        There, the threads that a call might wait for don't exist, and nothing recorded would reach the run.
        """
        return not is_already_intercepted() and os.getpid() == self._process_id

    def handle(self, request: ModelRequest, blocks_its_thread: bool) -> Steps:
        caller = current_caller()
        if caller and caller.role is Role.CHECK:
            caller.state.record_call_from_check()
            return refusal(CHECK_CALLED_A_MODEL)
        if caller and caller.state.abandoned:
            return refusal("the attempt has timed out")

        state = caller.state if caller and not caller.state.log.closed else None
        record = CallRecord(request, state, self.unowned, overlaps=self.services.open_calls.has_any_of(state))
        if state is None:
            self.unowned.record_possible_owners(record.slot, self._running.now())
        known = self._known_response(request, state, record)
        if known:
            _count_call(request, state, fills_prompt_cache=False)
            return known
        call = LiveCall(request, state, caller.role if caller else Role.APP, record, self.services)
        _count_call(request, state, call.uses_prompt_cache)
        return (yield from call.steps(blocks_its_thread))

    def end_attempt(self, state: AttemptState) -> None:
        """The app has replied. Whatever its calls do from now on, the attempt did without it."""
        self.services.open_calls.close_idle_streams(state)
        state.log.close()

    def _known_response(
        self, request: ModelRequest, state: AttemptState | None, record: CallRecord
    ) -> HttpResponse | None:
        """From the cache, or from a retry that we have made for the client already."""
        cached = self.services.replay.find(request, state, record.slot)
        if cached:
            record.replayed(cached.reading, cached.seconds)
            return cached.response
        failure = record.log.take_retry_already_made(record.slot)
        if failure:
            record.failed(failure.fault)
            record.let_the_client_retry()
            return failure.response
        return None


def _count_call(request: ModelRequest, state: AttemptState | None, fills_prompt_cache: bool) -> None:
    if state and not request.wire_format.is_auxiliary:
        state.record_call_begun(fills_prompt_cache)
