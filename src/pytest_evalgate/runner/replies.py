"""Turn whatever a target returned into a `TargetReply`, and tell which model call it came from.

A result in which no reply is known is an error that says what to return. A guess could check the prompt in place of the
reply.
"""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pytest_evalgate.llm.providers.wire_format import ModelResponse
from pytest_evalgate.llm.response import is_token_limit
from pytest_evalgate.matching.json_values import ABSENT, strings_in, value_at
from pytest_evalgate.project.reply import Reply, TargetReply, ToolCall
lazy from pytest_evalgate.runner.library_results import is_a_librarys_own, read_graph_state, text_of_chunk, unwrap

MAX_REPLY_LENGTH = 10_000_000  # characters
_TOO_LONG = f"the reply is longer than the limit of {MAX_REPLY_LENGTH:,} characters."
_WHAT_TO_RETURN = "Return the reply's text, a dict or a model of your own, or pytest_evalgate.Reply(text, data=...)."


class UnusableReply(Exception):
    """The target returned something that can't be checked."""


class UnknownResult(UnusableReply):
    """The app may be healthy, but we can't tell where in its result the reply is."""


def to_reply(returned: Any, reply_field: str | None = None, apps_package: str = "") -> TargetReply:
    if isinstance(returned, Enum):
        returned = returned.value
    if isinstance(returned, str):
        return TargetReply(_within_limit(returned))
    if isinstance(returned, Reply):
        return _normalised(returned)
    if returned is None:
        raise UnusableReply(f"the target returned None. {_WHAT_TO_RETURN}")
    if reply_field and value_at(returned, reply_field) is not ABSENT:
        return _normalised(Reply(data=returned))

    found = unwrap(returned)
    if isinstance(found, TargetReply):
        return found
    if found is not None:
        return to_reply(found.value, reply_field, apps_package)

    if isinstance(returned, Iterator):
        stream = TextStream()
        for piece in returned:
            stream.add(piece)
        return TargetReply(stream.text())
    return _from_structure(returned, reply_field, apps_package)


def _from_structure(returned: Any, reply_field: str | None, apps_package: str) -> TargetReply:
    is_an_object = isinstance(returned, BaseModel) or dataclasses.is_dataclass(returned)
    graph = read_graph_state(returned)
    if graph and reply_field and value_at(graph.whole, reply_field) is not ABSENT:
        return _normalised(Reply(data=graph.whole))
    if graph and graph.reply == {}:
        raise UnknownResult(f"the target returned a conversation that ends with the user's turn. {_WHAT_TO_RETURN}")
    if graph:
        reply = to_reply(graph.reply, reply_field, apps_package)
        return dataclasses.replace(reply, whole=graph.whole, other_output=graph.other_output)

    # An unknown library's result may hold the prompt too, so its fields are read only if one is named as the reply.
    is_the_apps_own = is_an_object and (reply_field is not None or not is_a_librarys_own(returned, apps_package))
    if is_the_apps_own or isinstance(returned, dict | list | tuple | int | float):
        return _normalised(Reply(data=returned))
    raise UnknownResult(f"the target returned {_type_name(returned)}, in which no reply is known. {_WHAT_TO_RETURN}")


def _type_name(value: Any) -> str:
    package = str(type(value).__module__).partition(".")[0]
    return type(value).__name__ if package == "builtins" else f"{package}'s {type(value).__name__}"


def _normalised(reply: Reply) -> TargetReply:
    if not isinstance(reply.text, str):
        raise UnusableReply(f"Reply.text must be text, not {type(reply.text).__name__}. Use Reply(data=...).")
    data = to_jsonable_python(reply.data)
    text = reply.text
    has_only_data = not text and data not in (None, {}, [])
    if has_only_data:
        text = json.dumps(data, ensure_ascii=False)
    tool_calls = None
    if reply.tool_calls is not None:
        tool_calls = tuple(map(_to_tool_call, reply.tool_calls))
    is_structured = has_only_data and isinstance(data, dict | list)
    return TargetReply(_within_limit(text), data, tool_calls, is_structured)


def _to_tool_call(call: ToolCall | Mapping[str, Any] | str) -> ToolCall:
    if isinstance(call, str):
        return ToolCall(call)
    if not isinstance(call, ToolCall):
        call = ToolCall(call["name"], call.get("arguments", {}))
    if isinstance(call.arguments, str):
        return ToolCall(call.name, json.loads(call.arguments))
    return ToolCall(call.name, to_jsonable_python(call.arguments or {}))


def _within_limit(text: str) -> str:
    if len(text) > MAX_REPLY_LENGTH:
        raise UnusableReply(_TOO_LONG)
    return text


class TextStream:
    """Gathers a streamed reply, and stops one that never ends."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = 0

    def add(self, piece: object) -> None:
        text = piece if isinstance(piece, str) else text_of_chunk(piece)
        if text is None:
            raise UnknownResult(
                f"the target's stream gave {_type_name(piece)}. Yield the reply's text, or return the final result."
            )
        self._pieces.append(text)
        self._length += len(text) or 1  # an endless stream of empty pieces must reach the limit too
        if self._length > MAX_REPLY_LENGTH:
            raise UnusableReply(_TOO_LONG)

    def text(self) -> str:
        return "".join(self._pieces)


TELLING_LENGTH = 20  # letters and digits; fewer could be in a reply by chance
OPENING_LENGTH = 8


def was_cut_off(reply: TargetReply, answers: Sequence[ModelResponse]) -> bool:
    """Whether the reply itself was cut at a token limit. A router that asks for one token is cut too, which is fine."""
    if is_token_limit(reply.stop_reason):
        return True
    if not any(is_token_limit(answer.stop_reason) for answer in answers):
        return False
    texts = _texts_of([reply])
    for answer in reversed(answers):  # a later call may have gone on where an earlier one was cut
        if _is_the_source(_letters_and_digits(answer.text), texts):
            return is_token_limit(answer.stop_reason)
    # The model may have spent all its tokens on reasoning, which leaves the app to make something up.
    last = answers[-1]
    return is_token_limit(last.stop_reason) and not last.text.strip()


def uses_part_of_a_stream(replies: Sequence[TargetReply], part: ModelResponse) -> bool:
    """Whether the app stopped reading because it had enough, and not because it gave up."""
    if part.tool_calls:
        return True
    received = _letters_and_digits(part.text)
    texts = _texts_of(replies)
    if len(received) < OPENING_LENGTH:  # so few letters could be in any apology
        return any(text.startswith(received) or text in received for text in texts)
    return any(received[:OPENING_LENGTH] in text or text in received for text in texts)


def _is_the_source(answer: str, reply_texts: Sequence[str]) -> bool:
    if not answer:
        return False
    if len(answer) < TELLING_LENGTH:
        return any(text.endswith(answer) for text in reply_texts)
    opening = answer[:TELLING_LENGTH]
    ending = answer[-TELLING_LENGTH:]
    return any(opening in text or ending in text or answer.startswith(text) for text in reply_texts)


def _texts_of(replies: Sequence[TargetReply]) -> list[str]:
    texts: list[str] = []
    for reply in replies:
        texts += map(_letters_and_digits, (reply.text, *strings_in(reply.data)))
    return [text for text in texts if text]


def _letters_and_digits(text: str) -> str:
    without_tags = re.sub(r"<[^<>]{0,100}>", "", text)
    return re.sub(r"[\W_]+", "", without_tags).lower()
