"""One budget for every worker: each asks the controller's limiter before each live call."""

import itertools
from contextlib import suppress
from typing import Any

from pytest_evalgate.llm.limiter import Limiter, Ticket
from pytest_evalgate.llm.request import CallSize
from pytest_evalgate.pytest_plugin.xdist.channel import CHANNEL_CLOSED, Channel


class RemoteLimiter:
    """The worker's end. Tickets cross the channel as numbers."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._next_number = itertools.count()
        self._numbers: dict[Ticket, int] = {}
        self._undecided: dict[int, Ticket] = {}
        channel.setcallback(self._receive, endmarker=None)

    def enter(self, size: CallSize, owner: object, may_wait: bool) -> Ticket:
        ticket = Ticket(size, owner)
        number = next(self._next_number)
        self._numbers[ticket] = number
        self._undecided[number] = ticket
        self._channel.send({"enter": number, "size": tuple(size), "may_wait": may_wait})
        return ticket

    def leave(self, ticket: Ticket, tokens: int = 0, overloaded: bool = False) -> int:
        number = self._numbers.pop(ticket, None)
        if number is not None:
            with suppress(*CHANNEL_CLOSED):
                self._channel.send({"leave": number, "tokens": tokens})
        return 0

    def release_all(self, owner: object) -> None:
        for ticket in self._numbers.copy():
            if ticket.owner is owner:
                self.leave(ticket)

    def _receive(self, message: tuple[int, bool] | None) -> None:
        if message is None:  # the controller is gone
            for number in self._undecided.copy():
                self._receive((number, False))
            return
        number, admitted = message
        self._undecided.pop(number).admitted.set_result(admitted)


class LimiterServer:
    """The controller's end, for one worker."""

    def __init__(self, channel: Channel, limiter: Limiter) -> None:
        self._channel = channel
        self._limiter = limiter
        self._tickets: dict[int, Ticket] = {}

    def start(self) -> None:
        self._channel.setcallback(self._receive, endmarker=None)

    def _receive(self, message: dict[str, Any] | None) -> None:
        if message is None:  # the worker is gone
            for ticket in self._tickets.values():
                self._limiter.leave(ticket)
        elif "leave" in message:
            self._limiter.leave(self._tickets.pop(message["leave"]), message["tokens"])
        else:
            number = message["enter"]
            ticket = self._limiter.enter(CallSize(*message["size"]), self, message["may_wait"])
            self._tickets[number] = ticket
            ticket.admitted.add_done_callback(lambda admitted: self._send_decision(number, admitted.result()))

    def _send_decision(self, number: int, admitted: bool) -> None:
        with suppress(*CHANNEL_CLOSED):
            self._channel.send((number, admitted))
