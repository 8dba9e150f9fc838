"""What the evidence keeps of an attempt besides its last reply, masked and cut to size."""

import traceback
from collections.abc import Sequence
from pathlib import Path

from pytest_evalgate.gate.attempt import Trace, TracedToolCall
from pytest_evalgate.masking import excerpt, quote
from pytest_evalgate.suite.reply import TargetReply, ToolCall

MAX_TEXT = 8_000  # characters of the last reply, of its data, of a traceback or of printed output
MAX_EARLIER_REPLY = 2_000
MAX_ARGUMENTS = 1_000
MAX_ITEMS = 100  # earlier replies, and tool calls
MAX_FRAMES = 10

_OUR_FOLDER = str(Path(__file__).parent.parent)


def build_trace(
    replies: Sequence[TargetReply], tool_calls: Sequence[tuple[int, ToolCall]], error: BaseException | None
) -> Trace | None:
    """None if there is nothing to keep. Each tool call comes with its turn."""
    data = replies[-1].data if replies else None
    if len(replies) < 2 and data is None and not tool_calls and error is None:
        return None
    return Trace(
        earlier_replies=tuple(excerpt(reply.text, MAX_EARLIER_REPLY) for reply in replies[:-1][:MAX_ITEMS]),
        tool_calls=tuple(_traced(call, turn) for turn, call in tool_calls[:MAX_ITEMS]),
        data="" if data is None else quote(data, MAX_TEXT),
        traceback=excerpt(_apps_frames(error), MAX_TEXT) if error else "",
    )


def _traced(call: ToolCall, turn: int) -> TracedToolCall:
    return TracedToolCall(excerpt(str(call.name), 200), quote(call.arguments, MAX_ARGUMENTS), turn)


def _apps_frames(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    outside_evalgate = [frame for frame in frames if not frame.filename.startswith(_OUR_FOLDER)]
    return "".join(traceback.format_list(outside_evalgate[-MAX_FRAMES:]))
