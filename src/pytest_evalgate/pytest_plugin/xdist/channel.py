"""What the controller and a worker say to each other, over a channel of xdist's own gateway.

1. The worker sends how many of its ordinary tests failed.
2. The controller sends the `RunOptions`, and a second channel for the limiter. Or it closes the channel.
3. The controller sends a `Job`, and the worker answers with a `JobReply`. This repeats.
4. The controller sends None, and the worker answers with its `RunSummary`.
"""

from typing import Any, NamedTuple

from pytest_evalgate.runner.attempt import AttemptResult
from pytest_evalgate.stopping import Stop

Channel = Any  # execnet's
WORKER_INPUT_KEY = "evalgate_channel"
CHANNEL_CLOSED = (EOFError, OSError)  # what a channel raises once its other end is gone


class JobReply(NamedTuple):
    """The attempt, if the worker made it, and the worker's stop signal."""

    result: AttemptResult | None
    stop: Stop | None
