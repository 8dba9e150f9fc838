"""Where every model call comes in, from any HTTP library.

The interceptor finds out whose call it is. It then refuses the call, answers it from the cache, or has it sent.
"""

import os

from pytest_evalgate.llm.attempt import AttemptState, CallLog, ModelCall, Role, current_caller
from pytest_evalgate.llm.http import HttpResponse, Steps, is_already_intercepted
from pytest_evalgate.llm.request import ModelRequest
from pytest_evalgate.llm.response import Fault
from pytest_evalgate.llm.sending import CallSender, refusal

CHECK_CALLED_A_MODEL = "a check called a model, and a model is never the gate. Ask the judge with `rubric` instead."


class CallInterceptor:
    """One for each run. `running` holds the attempts that have started and not yet ended."""

    def __init__(self, sender: CallSender, running: set[AttemptState]) -> None:
        self.stop = sender.stop
        # Calls from the app's own threads, and those that outlive their attempt. They are metered, but not replayed.
        self.unowned = CallLog()
        self.has_seen_a_call = False
        self._sender = sender
        self._running = running
        self._process_id = os.getpid()

    @property
    def applies_here(self) -> bool:
        """Not to a request that is intercepted already, and not in a forked child.

        There, the threads that a call might wait for don't exist, and nothing recorded would reach the run.
        """
        return not is_already_intercepted() and os.getpid() == self._process_id

    def handle(self, request: ModelRequest, blocks_its_thread: bool) -> Steps:
        self.has_seen_a_call = True
        caller = current_caller()
        if caller and caller.role is Role.CHECK:
            caller.state.check_called_a_model = True
            return refusal(CHECK_CALLED_A_MODEL)
        if caller and caller.state.abandoned:
            return refusal("the attempt has timed out")

        attempt = caller.state if caller and not caller.state.log.closed else None
        overlaps = bool(self._sender.open_calls_of(attempt))
        call = ModelCall(request, attempt, caller.role if caller else Role.APP, self.unowned, overlaps)
        if attempt is None:
            call.possible_owners = list(self._running.copy())

        known = self._known_response(call)
        if known:
            call.prompt_cache = "unused"
            return known
        return (yield from self._sender.send(call, blocks_its_thread))

    def end_attempt(self, attempt: AttemptState) -> None:
        """The app has replied. Whatever its calls do from now on, the attempt did without it."""
        for call in self._sender.open_calls_of(attempt):
            if call.stream:
                call.stream.close_if_idle()
        attempt.log.close()

    def unexcused_fault_of_no_attempt(self) -> Fault | None:
        """An abandoned or rejected call is excused if every attempt that may have made it had an answer anyway."""
        for call in self.unowned.calls:
            if call.fault is None:
                continue
            if not call.fault.may_be_excused or not all(attempt.log.answers for attempt in call.possible_owners):
                return call.fault
        return None

    def _known_response(self, call: ModelCall) -> HttpResponse | None:
        """From the cache, or from a retry that we have made for the client already."""
        cached = self._sender.replay.find(call.request, call.attempt, call.slot)
        if cached:
            call.replayed(cached.reading, cached.seconds)
            return cached.response

        failure = call.log.take_retry_already_made(call.slot)
        if failure:
            call.failed(failure.fault)
            call.let_the_client_retry()
            return failure.response
        return None
