"""Which part of a reply is what the app's user would read.

Reasoning and retrieved text often hold the very phrase that a case requires, so required text is looked for in one
field only. Bans search everything. Where that field can't be told, the result names the problem instead of guessing.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_evalgate.matching.json_values import ABSENT, json_in, strings_in, value_at
from pytest_evalgate.project.reply import TargetReply
from pytest_evalgate.util.masking import excerpt
from pytest_evalgate.util.wording import first_few

REPLY_NAMES = frozenset({"answer", "output", "reply", "response", "result", "text", "content", "message"})
# What the app was given or looked up. Even the only text field is not the reply if it is one of these, beside others.
_INPUT_NAME = re.compile(r"context|source|document|input|question|prompt|reasoning|thinking|thought", re.IGNORECASE)

_LEADING_REASONING = re.compile(r"(?:\s*+<(think|thinking)>.*?(?:</\1>|\Z))++\s*", re.DOTALL | re.IGNORECASE)
# Some chat templates put the opening tag into the prompt, so the reply has only the closing one.
_CLOSING_TAG = re.compile(r"</think(?:ing)?>\n\s*")


class ReplyText(NamedTuple):
    """The texts that one reply's checks read."""

    said: str  # where required text must be
    searched_for_bans: list[str]
    field: str = ""  # the path that `said` comes from
    problem: str = ""  # why it isn't known what was said; `said` is then the whole JSON


class _Field(NamedTuple):
    """A value in a structured reply."""

    path: tuple[str, ...]
    value: Any

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def is_named_as_reply(self) -> bool:
        return all(key.lower() in REPLY_NAMES for key in self.path)


def without_reasoning(text: str) -> str:
    """The text after a leading <think> block."""
    if "<" not in text:
        return text
    block = _LEADING_REASONING.match(text)
    if block:
        return text[block.end() :]
    closing_tag = _CLOSING_TAG.search(text)
    if closing_tag and "<think" not in text[: closing_tag.start()]:
        return text[closing_tag.end() :]
    return text


def reply_text(reply: TargetReply, reply_field: str | None) -> ReplyText:
    found = _own_text(reply, reply_field)
    if reply_field or not reply.other_output:
        return found
    return found._replace(searched_for_bans=[*found.searched_for_bans, *reply.other_output])


def fields_named_as_reply(data: dict[str, Any]) -> dict[str, str]:
    """The texts that a structure keeps under a name such as `answer`, by their paths."""
    return {
        field.name: field.value
        for field in _candidate_fields(data, path=())
        if field.is_named_as_reply and isinstance(field.value, str)
    }


def _own_text(reply: TargetReply, reply_field: str | None) -> ReplyText:
    if reply.is_structured:
        return _from_structure(reply.data, reply.text, reply_field)
    said = without_reasoning(reply.text)
    if reply_field:  # JSON text is read as a structure only on request
        data = json_in(said)
        if isinstance(data, dict | list) and said.lstrip().startswith(("{", "[", "```")):
            reasoning = reply.text.removesuffix(said)
            found = _from_structure(data, said, reply_field)
            return found._replace(searched_for_bans=[reasoning, *found.searched_for_bans])
    return ReplyText(said, [reply.text])


def _from_structure(data: Any, whole_json: str, reply_field: str | None) -> ReplyText:
    # The strings by themselves too, since a regular expression may look for a quote, a line break or a start.
    everything = [whole_json, *strings_in(data)]
    if reply_field == "":
        return ReplyText(whole_json, everything)

    if reply_field:
        value = value_at(data, reply_field)
        if value is ABSENT:
            problem = f"the reply has no '{reply_field}' (see `reply_field`): {excerpt(whole_json, 200)}"
            return ReplyText(whole_json, [], reply_field, problem)
        return ReplyText(without_reasoning(_as_text(value)), [_as_text(value)], reply_field)

    candidates = list(_candidate_fields(data, path=()))
    chosen = _the_reply_among(candidates, has_other_fields=len(data) > 1)
    if chosen:
        return ReplyText(without_reasoning(_as_text(chosen.value)), everything, chosen.name)
    names = first_few([field.name for field in candidates]) or "none"
    problem = (
        f"it isn't clear which field is the reply (the text fields are: {names}). "
        'Set reply_field = "NAME" in [tool.evalgate], or reply_field = "" for the whole JSON.'
    )
    return ReplyText(whole_json, everything, problem=problem)


def _candidate_fields(data: Any, path: tuple[str, ...]) -> Iterator[_Field]:
    """The text fields. A field that is named as the reply counts even if it is null, a number or a list."""
    children = data.items() if isinstance(data, dict) else enumerate(data)
    for key, value in children:
        field = _Field((*path, str(key)), value)
        if isinstance(value, dict):
            yield from _candidate_fields(value, field.path)
        elif isinstance(value, str) or (field.is_named_as_reply and not isinstance(value, bool)):
            yield field


def _the_reply_among(candidates: list[_Field], has_other_fields: bool) -> _Field | None:
    if len(candidates) == 1:
        is_an_input = has_other_fields and _INPUT_NAME.match(candidates[0].path[0])
        return None if is_an_input else candidates[0]
    named = [field for field in candidates if field.is_named_as_reply]
    named_texts = [field for field in named if isinstance(field.value, str)]
    preferred = named_texts or named
    if len(preferred) == 1:
        return preferred[0]
    return None


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and value and all(isinstance(item, dict) and "type" in item for item in value):
        texts = [item["text"] for item in value if item["type"] == "text" and isinstance(item.get("text"), str)]
        if texts:  # a message's blocks, which may include thinking
            return "".join(texts)
    return json.dumps(value, ensure_ascii=False)
