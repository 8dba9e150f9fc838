"""One budget for every xdist worker: each asks the controller's turnstile before each live call."""

from contextlib import suppress
from dataclasses import astuple
from itertools import count
from typing import Any

from pytest_evalgate.calls.request import ModelRequest
from pytest_evalgate.calls.turnstile import Admitter, Ticket

GONE = (EOFError, OSError)  # what a channel raises once its other end has closed


class RemoteTurnstile:
    """The worker's end."""

    def __init__(self, channel: Any) -> None:
        self._channel, self._numbers = channel, count()
        self._open: dict[Ticket, int] = {}
        self._waiting: dict[int, Ticket] = {}
        channel.setcallback(self._hear, endmarker=None)

    def enter(self, request: ModelRequest, owner: object, may_wait: bool) -> Ticket:
        ticket, number = Ticket(request, owner), next(self._numbers)
        self._open[ticket], self._waiting[number] = number, ticket
        self._channel.send(("enter", number, (astuple(request), may_wait)))
        return ticket

    def leave(self, ticket: Ticket, tokens: int, pushback: bool) -> int:
        if (number := self._open.pop(ticket, None)) is not None:
            with suppress(*GONE):
                self._channel.send(("leave", number, tokens))
        return 0

    def write_off(self, owner: object) -> None:
        for ticket in self._open.copy():
            if ticket.owner is owner:
                self.leave(ticket, 0, pushback=False)

    def _hear(self, message: tuple[int, bool] | None) -> None:
        for number, admitted in [message] if message else [(number, False) for number in self._waiting.copy()]:
            self._waiting.pop(number).admitted.set_result(admitted)


def serve_turnstile(channel: Any, turnstile: Admitter) -> None:
    """The controller's end."""
    tickets: dict[int, Ticket] = {}

    def tell(number: int, admitted: bool) -> None:
        with suppress(*GONE):
            channel.send((number, admitted))

    def hear(message: tuple[str, int, Any] | None) -> None:
        if message is None:  # the worker is gone
            for ticket in tickets.values():
                turnstile.leave(ticket, 0, pushback=False)
            return
        verb, number, detail = message
        if verb == "leave":
            turnstile.leave(tickets.pop(number), detail, pushback=False)
        else:
            tickets[number] = turnstile.enter(ModelRequest(*detail[0]), channel, may_wait=detail[1])
            tickets[number].admitted.add_done_callback(lambda future: tell(number, future.result()))

    channel.setcallback(hear, endmarker=None)
