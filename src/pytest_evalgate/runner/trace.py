"""What an attempt did besides its last reply: its tool calls, earlier replies, data and traceback.

Tool calls come both from the model calls and from what the target returned. What the evidence keeps is masked and cut
to size.
"""

import traceback
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from pytest_evalgate.gate.attempt import Trace, TracedToolCall
from pytest_evalgate.llm.attempt import CallLog
from pytest_evalgate.project.reply import TargetReply, ToolCall
from pytest_evalgate.util.masking import excerpt, quote
from pytest_evalgate.util.user_code import is_in_a_library


def with_all_tool_calls(replies: Sequence[TargetReply], log: CallLog) -> list[TargetReply]:
    """The replies, with those of every turn in the last one."""
    *earlier, last = replies
    return [*earlier, replace(last, tool_calls=_if_sure(replies, log.tool_calls, log))]


def with_own_tool_calls(replies: Sequence[TargetReply], log: CallLog, turn_ends: Sequence[int]) -> list[TargetReply]:
    """The replies, each with those of its turn. `turn_ends` counts the intercepted ones after each turn."""
    completed = []
    for reply, (start, end) in zip(replies, pairwise([0, *turn_ends]), strict=True):
        completed.append(replace(reply, tool_calls=_if_sure([reply], log.tool_calls[start:end], log)))
    return completed


def tool_calls_by_turn(
    replies: Sequence[TargetReply], intercepted: Sequence[ToolCall], turn_ends: Sequence[int]
) -> list[tuple[int, ToolCall]]:
    """Each with its turn, from 1. That is 0 outside a conversation, and for a first turn that never ended."""
    if not turn_ends:
        return [(0, call) for call in known_tool_calls(replies, intercepted)]
    numbered = []
    for index, (start, end) in enumerate(pairwise([0, *turn_ends, len(intercepted)])):
        numbered += [(index + 1, call) for call in known_tool_calls(replies[index : index + 1], intercepted[start:end])]
    return numbered


def _if_sure(
    replies: Sequence[TargetReply], intercepted: Sequence[ToolCall], log: CallLog
) -> tuple[ToolCall, ...] | None:
    """None unless the replies or the intercepted calls are sure to name them all."""
    replies_know = all(reply.tool_calls is not None for reply in replies)
    if not replies_know and not log.knows_all_tool_calls:
        return None
    return tuple(known_tool_calls(replies, intercepted))


def known_tool_calls(replies: Sequence[TargetReply], intercepted: Sequence[ToolCall]) -> list[ToolCall]:
    """A call that is both intercepted and in a reply counts once. Replies that name them all give their order."""
    returned = []
    only_returned = []
    only_intercepted = list(intercepted)
    for reply in replies:
        for call in reply.tool_calls or ():
            returned.append(call)
            if call in only_intercepted:
                only_intercepted.remove(call)
            else:
                only_returned.append(call)
    return [*intercepted, *only_returned] if only_intercepted else returned


MAX_TEXT = 8_000  # characters of the last reply, of its data, of a traceback or of printed output
MAX_EARLIER_REPLY = 2_000
MAX_ARGUMENTS = 1_000
MAX_ITEMS = 100  # earlier replies, and tool calls
MAX_FRAMES = 10

_OUR_FOLDER = str(Path(__file__).parent.parent)


def build_trace(
    replies: Sequence[TargetReply], tool_calls: Sequence[tuple[int, ToolCall]], error: BaseException | None, given: str
) -> Trace | None:
    """None if there is nothing to keep. Each tool call comes with its turn. `given` is a recorded input."""
    data = replies[-1].data if replies else None
    if len(replies) < 2 and data is None and not tool_calls and error is None and not given:
        return None
    return Trace(
        earlier_replies=tuple(excerpt(reply.text, MAX_EARLIER_REPLY) for reply in replies[:-1][:MAX_ITEMS]),
        tool_calls=tuple(_traced(call, turn) for turn, call in tool_calls[:MAX_ITEMS]),
        data="" if data is None else quote(data, MAX_TEXT),
        traceback=excerpt(_apps_frames(error), MAX_TEXT) if error else "",
        input=excerpt(given, MAX_TEXT),
    )


def _traced(call: ToolCall, turn: int) -> TracedToolCall:
    return TracedToolCall(excerpt(str(call.name), 200), quote(call.arguments, MAX_ARGUMENTS), turn)


def _apps_frames(error: BaseException) -> str:
    """From the project's first frame to its last. The libraries below it count only for a crash."""
    frames = [it for it in traceback.extract_tb(error.__traceback__) if not it.filename.startswith(_OUR_FOLDER)]
    own = [index for index, frame in enumerate(frames) if not is_in_a_library(frame.filename)]
    if own:
        is_a_crash = isinstance(error, Exception) and not isinstance(error, AssertionError)
        frames = frames[own[0] : None if is_a_crash else own[-1] + 1]
    return "".join(traceback.format_list(frames[-MAX_FRAMES:]))
