"""A YAML file, read into JSON's kinds of value. `No`, `007`, `12:30` and dates are text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from pytest_evalgate.project.readers.rows import BadFile, BadRow, Row, check_wrapper, rows_of_list
from pytest_evalgate.util.wording import line_at

MAX_DEPTH = 200
MAX_ALIASED_SIZE = 50_000_000  # characters that aliases may stand for: a few lines can stand for billions

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,99})")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,99})\.[0-9]+([eE][-+]?[0-9]{1,2})?")
_NUMBER_SIGN = re.compile(r" +#[0-9]")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast, where PyYAML was built with it


class ListWithLines(list[Any]):
    """A list that knows where each of its items starts."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[int] = []


def read_yaml(text: str) -> Iterator[Row | BadRow]:
    for document in parse_yaml(text):
        if document is None:
            continue
        if not isinstance(document, list):
            check_wrapper(document)
            document = document["cases"]
        yield from rows_of_list(document, document.lines)


def parse_yaml(text: str) -> list[Any]:
    """The file's documents. They are built from the parser's events, which is quick and runs nothing."""
    builder = _Builder(text)
    try:
        for event in yaml.parse(text, Loader=_Loader):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadFile(line, f"bad YAML ({error.problem}). {_likely_fix(text, line)}") from None
    except yaml.reader.ReaderError as error:
        line = line_at(text, max(text.find(chr(error.character)), 0))
        raise BadFile(line, f"bad YAML ({error.reason}). Delete that character.") from None
    return builder.documents


def _likely_fix(text: str, line: int) -> str:
    nearby = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    if re.search(r"^ *\t", nearby, re.MULTILINE):
        return "Indent with spaces, not tabs."
    if ":\xa0" in nearby:
        return "A no-break space follows a colon. Type a plain one."
    return "Check the indentation, and put text that holds ': ' in quotes."


@dataclass
class _Open:
    """A list or an object whose end is yet to come."""

    value: Any
    line: int
    anchor: str | None
    size_at_start: int
    key: str | None = None  # whose value is next
    inherited: dict[str, Any] | None = None  # through `<<`


class _Builder:
    """Turns events into values."""

    def __init__(self, text: str) -> None:
        self.documents: list[Any] = []
        self._lines = text.split("\n") if _NUMBER_SIGN.search(text) else []
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int]] = {}  # the value, and its size
        self._size = 0
        self._aliased_size = 0

    def take(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value) + 1
            self._add(self._scalar(event), line, event.anchor, len(event.value) + 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) >= MAX_DEPTH:
                raise BadFile(line, f"values are nested more than {MAX_DEPTH} deep. Flatten them.")
            empty: Any = {} if isinstance(event, yaml.MappingStartEvent) else ListWithLines()
            self._open.append(_Open(empty, line, event.anchor, self._size))
            self._size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = self._open.pop()
            value = closed.inherited | closed.value if closed.inherited else closed.value
            self._add(value, closed.line, closed.anchor, self._size - closed.size_at_start)
        elif isinstance(event, yaml.AliasEvent):
            self._add(self._aliased(str(event.anchor), line), line, None, 0)

    def _scalar(self, event: Any) -> Any:
        text = event.value
        is_plain = event.implicit[0]  # with no quotes and no tag
        if not is_plain:
            if event.tag and not event.style and not event.tag.endswith(":str"):
                raise BadFile(
                    event.start_mark.line + 1, f"'{event.tag}' is read as a YAML tag. Put the text in quotes."
                )
            return text
        end = event.end_mark
        if self._lines and end.line < len(self._lines) and _NUMBER_SIGN.match(self._lines[end.line], end.column):
            raise BadFile(end.line + 1, "YAML takes the # for the start of a comment. Put the text in quotes.")
        parent = self._open[-1] if self._open else None
        if parent and isinstance(parent.value, dict) and parent.key is None:
            return text  # a key
        return _typed(text)

    def _aliased(self, anchor: str, line: int) -> Any:
        if anchor not in self._anchors:
            raise BadFile(line, f"*{anchor} names no finished anchor. If it is text, put it in quotes.")
        value, size = self._anchors[anchor]
        self._size += size
        self._aliased_size += size
        if self._aliased_size > MAX_ALIASED_SIZE:
            raise BadFile(line, f"aliases stand for more than {MAX_ALIASED_SIZE:,} characters. Use fewer.")
        return value

    def _add(self, value: Any, line: int, anchor: str | None, size: int) -> None:
        if anchor:
            self._anchors[anchor] = (value, size)
        if not self._open:
            self.documents.append(value)
            return
        parent = self._open[-1]
        if isinstance(parent.value, ListWithLines):
            parent.value.append(value)
            parent.value.lines.append(line)
        elif parent.key is None:
            parent.key = _new_key(value, parent.value, line)
        elif parent.key == "<<":
            parent.inherited = _merged(value, line) | (parent.inherited or {})
            parent.key = None
        else:
            parent.value[parent.key] = value
            parent.key = None


def _typed(text: str) -> Any:
    """Only what JSON would write as a number is one, so 007 stays text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return text


def _new_key(key: Any, others: dict[str, Any], line: int) -> str:
    if not isinstance(key, str):
        raise BadFile(line, "a key must be text. Put a value that starts with { or [ in quotes.")
    if key in others:
        raise BadFile(line, f'duplicate key "{key}". Keep one; several phrases go in one list.')
    return key


def _merged(sources: Any, line: int) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise BadFile(line, "`<<` takes the alias of an object. Correct it.")
        merged = source | merged
    return merged
