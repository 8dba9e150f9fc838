"""Write one model call into the right log as it goes along."""

import json
from dataclasses import replace

from pytest_evalgate.gate.attempt import Call, CallOutcome
from pytest_evalgate.gate.tokens import Billing, Tokens
from pytest_evalgate.llm.attempt_state import AttemptState
from pytest_evalgate.llm.call_log import LoggedCall
from pytest_evalgate.llm.faults import Fault, abandoned
from pytest_evalgate.llm.prices import billing_host
from pytest_evalgate.llm.providers.wire_format import ModelResponse
from pytest_evalgate.llm.reading import Reading
from pytest_evalgate.llm.request import BYTES_PER_TOKEN, ModelRequest
from pytest_evalgate.llm.unowned import UnownedCalls
from pytest_evalgate.masking import excerpt, holds_a_secret

MAX_USAGE_LENGTH = 2_000  # characters


class CallRecord:
    """The call counts as abandoned from the start, since an app that gives up waiting may well hide that."""

    def __init__(
        self, request: ModelRequest, state: AttemptState | None, unowned: UnownedCalls, overlaps: bool
    ) -> None:
        self.log = state.log if state else unowned.log
        self.slot = self.log.take_slot(request.digest)
        self._request = request
        self._is_owned = state is not None
        self._unowned = unowned
        self._overlaps = overlaps
        self._model = excerpt(request.model, 200)
        self._entry = self._unanswered(abandoned(self._model), self._call_with_no_usage())
        self._position = self.log.add(self._entry)

    @property
    def is_first(self) -> bool:
        return self._position == 0

    @property
    def call(self) -> Call:
        return self._entry.call

    def replayed(self, reading: Reading, seconds_saved: float | None) -> None:
        call = self._call_for(reading.answer, reading.outcome or CallOutcome.ANSWERED, seconds=0.0)
        call = replace(call, replayed=True, changed=False, seconds_saved=seconds_saved)
        self._write(LoggedCall(self.slot, call, reading.answer))

    def answered(self, answer: ModelResponse, outcome: CallOutcome, seconds: float) -> bool:
        """Returns False if the attempt was over by then."""
        if (answer.tool_calls or answer.may_lack_tool_calls) and not self._is_owned:
            self._unowned.record_tool_call(self.slot)
        return self._write(LoggedCall(self.slot, self._call_for(answer, outcome, seconds), answer))

    def failed(self, fault: Fault, billed_part: ModelResponse | None = None, seconds: float = 0.0) -> None:
        """`billed_part` is for a call that a model had begun to work on."""
        call = self._call_with_no_usage(seconds)
        if billed_part:
            call = self._call_for(billed_part, fault.outcome, seconds)
        self._write(self._unanswered(fault, call))

    def given_up(self, was_in_flight: bool) -> None:
        """An outage on an earlier try stays an outage."""
        if self._entry.fault and self._entry.fault.outcome == CallOutcome.ABANDONED and was_in_flight:
            self.failed(self._entry.fault, billed_part=ModelResponse())

    def let_the_client_retry(self) -> None:
        # Among unowned calls, the same request again may be another attempt's, and must not make up for this fault.
        if self._is_owned and self._entry.fault:
            self.log.free_slot(self.slot)

    def withdraw(self) -> None:
        """The request turned out to be no model call."""
        self._entry = LoggedCall(self.slot, self._call_with_no_usage())
        self.log.remove(self._position)

    def redirected(self) -> None:
        """The client follows it with a new request, which is the one that counts."""
        self._write(LoggedCall(self.slot, replace(self._entry.call, outcome=CallOutcome.REDIRECTED)))

    def _unanswered(self, fault: Fault, call: Call) -> LoggedCall:
        return LoggedCall(self.slot, replace(call, outcome=fault.outcome), fault=fault)

    def _call_with_no_usage(self, seconds: float = 0.0) -> Call:
        is_auxiliary = self._request.wire_format.is_auxiliary
        return Call(self._model, Tokens(), round(seconds, 4), auxiliary=is_auxiliary, overlapped=self._overlaps)

    def _billing(self, answer: ModelResponse) -> Billing:
        usage = json.dumps(answer.usage, separators=(",", ":")) if answer.tokens and answer.usage else ""
        if len(usage) > MAX_USAGE_LENGTH or holds_a_secret(usage):
            usage = ""
        return Billing(self._request.wire_format.name, billing_host(self._request.host), usage)

    def _call_for(self, answer: ModelResponse, outcome: CallOutcome, seconds: float) -> Call:
        model = excerpt(str(answer.model or self._model), 200)
        guess = Tokens(input=self._request.size.input_tokens, output=len(answer.all_text) // BYTES_PER_TOKEN)
        return Call(
            model=model,
            tokens=answer.tokens or guess,
            seconds=round(seconds, 4),
            guessed=answer.tokens is None,
            changed=self.log.had_cached_responses and not self._request.wire_format.is_auxiliary,
            outcome=outcome,
            stop_reason=excerpt(answer.stop_reason, 100),
            requested_model="" if model == self._model else self._model,
            auxiliary=self._request.wire_format.is_auxiliary,
            overlapped=self._overlaps,
            billing=self._billing(answer),
            has_tools=self._request.offers_tools or bool(answer.tool_calls),
        )

    def _write(self, entry: LoggedCall) -> bool:
        self._entry = entry
        in_time = self.log.update(self._position, entry)
        if not in_time and entry.call.was_served:  # it is still paid for, though its attempt did without it
            self._unowned.log.add(LoggedCall(self.slot, entry.call))
        return in_time
