"""The life of one model call: replayed, refused, or sent, retried and stored.

It is written once, as a generator of the steps that block. `hook.py` performs them, sync or async.
"""

import time
from collections.abc import Collection, Generator
from concurrent.futures import Future
from typing import Any

from pytest_evalgate.calls.answer import Answer, Content
from pytest_evalgate.calls.faults import TRIES, Fault, fault_in, refusal, wait_before_retry
from pytest_evalgate.calls.pace import Pace
from pytest_evalgate.calls.request import BYTES_PER_TOKEN, PROVIDER_HOSTS, ModelRequest
from pytest_evalgate.calls.scope import Scope, current
from pytest_evalgate.calls.turnstile import Admitter, Turnstile
from pytest_evalgate.gate.baseline import Tokens
from pytest_evalgate.gate.evidence import Call
from pytest_evalgate.store.replies import Replies
from pytest_evalgate.text import excerpt, mask

# Wait for the future and give its result; sleep that long; or, for None, send the request and give the Answer.
Step = Future[bool] | float | None
Steps = Generator[Step, Any, Answer]

BUDGET_SPENT = "the token budget is spent"
CHECK_ASKED_A_MODEL = "a check called a model, and a model is never the gate. Ask the judge with `rubric` instead."


class Meter:
    def __init__(self, pace: Pace, budget: int | None, replies: Replies | None, hosts: Collection[str]) -> None:
        self.pace = pace
        self.turnstile: Admitter = Turnstile(pace, budget)
        self.running: set[Scope] = set()
        self.stray = Scope()  # for calls from threads that the app started itself
        self.halt: str | None = None  # why no further live call is made
        self.abandoned = False  # a thread may be stuck in the app
        self.unreplayed: set[str] = set()  # hosts that were metered only
        self._replies = replies
        self._hosts = {*PROVIDER_HOSTS, *hosts}

    def handle(self, request: ModelRequest, may_wait: bool) -> Steps:
        scope = own = current.get()
        if scope and scope.abandoned:
            return refusal("the attempt has timed out")
        if scope is None or scope.closed:  # a thread or task that the app keeps for itself
            own = None
            running = self.running.copy()
            scope = running.pop() if len(running) == 1 else self.stray
            for candidate in running:
                candidate.partly_seen = True
        if scope.role == "check":
            return _refuse(scope, request.digest, CHECK_ASKED_A_MODEL)
        slot = scope.take_slot(request.digest)
        replies = self._replies if own and self._may_replay(request) else None
        if replies and scope.key:
            if stored := replies.get(scope.key, slot):
                answer = Answer(200, stored[1], {"content-type": stored[0]})
                self._count(scope, request, Content(answer), seconds=None)
                return answer
            if scope.stored_before is None:
                scope.stored_before = replies.knows(scope.key)

        # It stands until the call succeeds: an app that gives up waiting may well hide that.
        scope.faults[slot] = Fault(f"the app replied before its call to {request.model} was answered")
        content = None
        try:
            answer, content = yield from self._live(scope, request, slot, may_wait)
        finally:
            # Among stray calls, the same request again may be another attempt's, and must not strike this out.
            if content is None and scope is not self.stray:
                scope.slots.discard(slot)
        if content and replies and scope.key and not _holds_secret(answer, content):
            replies.put(scope.key, slot, answer.content_type, answer.body)
        return answer

    def _may_replay(self, request: ModelRequest) -> bool:
        if self._replies and self._hosts.isdisjoint(request.hosts):
            self.unreplayed.add(request.hosts[0])
            return False
        return not request.stateful

    def _live(
        self, scope: Scope, request: ModelRequest, slot: str, may_wait: bool
    ) -> Generator[Step, Any, tuple[Answer, Content | None]]:
        """The last answer, with its content if it is whole."""
        tries = 0
        while True:
            ticket, fault, tokens = self.turnstile.enter(request, scope, may_wait), None, 0
            try:
                # Ended by the admission itself: a blocked event loop must not keep the deadline from running.
                scope.enter_queue()
                ticket.admitted.add_done_callback(lambda _: scope.leave_queue())
                admitted = yield ticket.admitted
                if not admitted and scope.role != "judge":
                    self.halt = self.halt or BUDGET_SPENT
                if not admitted or self.halt or scope.abandoned:
                    return _refuse(scope, slot, self.halt or BUDGET_SPENT), None
                sent = scope.sent = time.monotonic()
                answer: Answer = yield None
                content = Content(answer) if answer.status == 200 else None
                if content:  # one that was cut short is paid for, too
                    call = self._count(scope, request, content, time.monotonic() - sent)
                    tokens = call.tokens.total
                    if content.complete:
                        self._answered(request.model, sent, call.tokens.output)
                if (content and content.complete) or answer.status in (307, 308):  # the client follows a redirect
                    del scope.faults[slot]
                    return answer, content
                fault = scope.faults[slot] = fault_in(answer, request.model)
                if fault.fatal:
                    self.halt = self.halt or fault.message
            finally:
                others = self.turnstile.leave(ticket, tokens, pushback=bool(fault and fault.pushback))
            # Too many of our own calls at once is our doing, and each such refusal narrows the pace.
            tries += not (answer.status == 429 and others)
            if not fault.transient or tries >= TRIES:
                return answer, None
            with scope.queued():
                yield wait_before_retry(answer, tries)

    def _answered(self, model: str, sent: float, output_tokens: int) -> None:
        """Time that attempts spent behind our own calls in the provider's queue is time queued by us."""
        if self.pace.answered(model, time.monotonic() - sent, output_tokens):
            for scope in self.running.copy():
                if scope.sent > sent - self.pace.burst:
                    scope.held_up(since=scope.sent)

    def _count(self, scope: Scope, request: ModelRequest, content: Content, seconds: float | None) -> Call:
        """`seconds` is None for a replayed call."""
        tokens = content.tokens
        call = Call(
            excerpt(str(content.model or request.model), 200),
            tokens or Tokens(input=request.size, output=len(content.text) // BYTES_PER_TOKEN),
            round(seconds or 0.0, 4),
            replayed=seconds is None,
            guessed=tokens is None,
            changed=seconds is not None and bool(scope.stored_before),
        )
        (self.stray if scope.closed else scope).calls.append(call)
        if content.complete:
            scope.tool_calls += content.tool_calls
        return call


def _refuse(scope: Scope, slot: str, why: str) -> Answer:
    scope.faults[slot] = Fault(why)
    return refusal(why)


def _holds_secret(answer: Answer, content: Content) -> bool:
    """A stream may split a secret over several events, so the joined text is searched too."""
    text = answer.body.decode(errors="replace") + content.text
    return mask(text) != text
