"""How `evaluate` tells its caller what is happening."""

from collections.abc import Sequence

from pytest_evalgate.opinion import Opinion
from pytest_evalgate.runner.attempt import AttemptResult
from pytest_evalgate.stopping import Stop


class Listener:
    """Hears about a run, on the thread that called `evaluate`. Each method does nothing until it is overridden."""

    def batch_started(self, attempts: int) -> None:
        """This many attempts are about to be made: the first round, or further samples."""

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        """Called several times a second, even if nothing has finished."""

    def judging_started(self, cases: int) -> None:
        """The attempts are over, and the judge is about to be asked."""

    def opinions_given(self, opinions: Sequence[Opinion]) -> None:
        """Called several times a second, even if the judge has said nothing."""

    def reason_to_stop(self) -> Stop | None:
        """Asked while attempts remain. A reason ends the run without waiting for them."""
        return None


class Listeners(Listener):
    """Tells several listeners, in order."""

    def __init__(self, *listeners: Listener) -> None:
        self._listeners = listeners

    def batch_started(self, attempts: int) -> None:
        for listener in self._listeners:
            listener.batch_started(attempts)

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        for listener in self._listeners:
            listener.attempts_finished(results)

    def judging_started(self, cases: int) -> None:
        for listener in self._listeners:
            listener.judging_started(cases)

    def opinions_given(self, opinions: Sequence[Opinion]) -> None:
        for listener in self._listeners:
            listener.opinions_given(opinions)

    def reason_to_stop(self) -> Stop | None:
        for listener in self._listeners:
            reason = listener.reason_to_stop()
            if reason:
                return reason
        return None
