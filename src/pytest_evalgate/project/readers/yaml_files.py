"""YAML files, read into JSON's kinds of value.

YAML's own rules would turn `No`, `007`, `12:30` and dates into other things than the text that a case's author meant.
So PyYAML only composes the nodes, and their types are decided here.
"""

import re
from collections.abc import Iterable, Iterator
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
_PLAIN = "plain"  # the tag that we give to a value with no quotes and no tag of its own


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """Ten times as fast where PyYAML was built with libyaml. It only composes nodes, so it runs nothing."""

    def resolve(self, kind: type, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return _PLAIN
        return super().resolve(kind, value, implicit)


class ListWithLines(list[Any]):
    """A list that knows where each of its items starts."""

    def __init__(self, items: Iterable[Any], lines: list[int]) -> None:
        super().__init__(items)
        self.lines = lines


def read_yaml(text: str) -> Iterator[Row | BadRow]:
    for document in parse_yaml(text):
        if document is None:
            continue
        if not isinstance(document, list):
            check_wrapper(document)
            document = document["cases"]
        yield from rows_of_list(document, document.lines)


def parse_yaml(text: str) -> list[Any]:
    """The file's documents."""
    try:
        _refuse_deep_nesting(text)
        converter = _NodeConverter(text)
        return [converter.value_of(node) for node in yaml.compose_all(text, Loader=_Loader)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadFile(line, f"bad YAML ({error.problem}). {_likely_fix(text, line)}") from None
    except yaml.reader.ReaderError as error:
        line = line_at(text, max(text.find(chr(error.character)), 0))
        raise BadFile(line, f"bad YAML ({error.reason}). Delete that character.") from None


def _refuse_deep_nesting(text: str) -> None:
    """libyaml composes by recursion, and would crash the process."""
    depth = 0
    for event in yaml.parse(text, Loader=_Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise BadFile(_line_of(event), f"values are nested more than {MAX_DEPTH} deep. Flatten them.")


def _likely_fix(text: str, line: int) -> str:
    nearby = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    if re.search(r"^ *\t", nearby, re.MULTILINE):
        return "Indent with spaces, not tabs."
    if re.search(r"(^|[\s\[,])[*&]", nearby):
        return "If text starts with * or &, put it in quotes. Otherwise check the anchors and the indentation."
    if ":\xa0" in nearby:
        return "A no-break space follows a colon. Type a plain one."
    return "Check the indentation, and put text that holds ': ' in quotes."


class _NodeConverter:
    """Turns PyYAML's nodes into values. An alias is the very same node again, so each is converted once."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n") if _NUMBER_SIGN.search(text) else []
        self._converted: dict[yaml.Node, tuple[Any, int] | None] = {}  # the value and its size; None while under way
        self._size = 0  # in characters
        self._aliased_size = 0

    def value_of(self, node: yaml.Node) -> Any:
        if node in self._converted:
            return self._aliased(node)
        self._converted[node] = None
        size_before = self._size
        self._size += 1
        value: Any
        if isinstance(node, yaml.MappingNode):
            value = self._mapping(node)
        elif isinstance(node, yaml.SequenceNode):
            value = ListWithLines(map(self.value_of, node.value), lines=list(map(_line_of, node.value)))
        else:
            self._size += len(node.value)
            text = self._text_of(node)
            value = _typed(text) if node.tag == _PLAIN else text
        self._converted[node] = (value, self._size - size_before)
        return value

    def _aliased(self, node: yaml.Node) -> Any:
        converted = self._converted[node]
        if converted is None:
            raise BadFile(_line_of(node), "this value holds an alias of itself. If that is text, put it in quotes.")
        value, size = converted
        self._size += size
        self._aliased_size += size
        if self._aliased_size > MAX_ALIASED_SIZE:
            raise BadFile(_line_of(node), f"aliases stand for more than {MAX_ALIASED_SIZE:,} characters. Use fewer.")
        return value

    def _mapping(self, node: yaml.MappingNode) -> dict[str, Any]:
        inherited: dict[str, Any] = {}  # through `<<`
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise BadFile(_line_of(key_node), "a key must be text. Put a value that starts with { or [ in quotes.")
            key = self._text_of(key_node)
            self._size += len(key)
            if key in own:
                raise BadFile(_line_of(key_node), f'duplicate key "{key}". Keep one; several phrases go in one list.')
            if key == "<<":
                inherited = _merged(self.value_of(value_node), _line_of(key_node)) | inherited
            else:
                own[key] = self.value_of(value_node)
        return inherited | own

    def _text_of(self, node: Any) -> str:
        """Refuses text that YAML would silently cut short, such as `!important` or `order #17`."""
        end = node.end_mark
        if node.tag != _PLAIN and not node.style and not node.tag.endswith(":str"):
            raise BadFile(_line_of(node), f"'{node.tag}' is read as a YAML tag. Put the text in quotes.")
        if node.tag == _PLAIN and end.line < len(self._lines) and _NUMBER_SIGN.match(self._lines[end.line], end.column):
            raise BadFile(end.line + 1, "YAML takes the # for the start of a comment. Put the text in quotes.")
        return str(node.value)


def _line_of(node_or_event: Any) -> int:
    return int(node_or_event.start_mark.line) + 1


def _typed(text: str) -> Any:
    """Only what JSON would write as a number is one, so 007 stays text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return text


def _merged(sources: Any, line: int) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise BadFile(line, "`<<` takes the alias of an object. Correct it.")
        merged = source | merged
    return merged
