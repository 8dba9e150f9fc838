"""Keep users' text plain text, and fit it to a terminal.

A reply may hold anything: terminal escapes, workflow commands, Markdown or a mention. Every report passes it through
these functions.
"""

import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_MARKDOWN_SYNTAX = re.compile(
    r"""
      [\\`*\[\]~$<>&|@\n]
    | (?<![^\W_])_ | _(?![^\W_])    # an underscore, unless it is inside a word
    | \#(?=[\w\#])                  # an issue number or a heading
    | :(?=//) | (?<=www)\.          # an address, which would become a link
    """,
    re.IGNORECASE | re.VERBOSE,
)
# What would start a list or a heading.
_MARKDOWN_LINE_START = re.compile(r"^\s*(\d*)([-+#=]|(?<=\d)[.)](?= ))")
_ENTITIES = {
    "<": "&lt;",
    ">": "&gt;",
    "&": "&amp;",
    "|": "&#124;",
    ":": "&#58;",
    ".": "&#46;",
    "\n": "<br>",
    # A zero-width space keeps GitHub from seeing a mention or an issue number.
    "@": "@&#8203;",
    "#": "#&#8203;",
}


def one_line(text: str) -> str:
    """The text with its control characters spelt out, line breaks included."""
    text = _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return text.replace("##[", "## [")  # that starts a workflow command anywhere in a line


def console_line(text: str) -> str:
    """One line that the console can encode, and that doesn't start with a workflow command."""
    line = one_line(text)
    if not line.isascii():
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        line = line.encode(encoding, "backslashreplace").decode(encoding)
    if line.lstrip().startswith("::"):
        line = line.replace("::", "| ::", 1)
    return line


def console_text(text: str) -> str:
    """Any number of lines for the terminal."""
    return "\n".join(map(console_line, text.expandtabs(4).splitlines()))


def markdown_text(text: str) -> str:
    """Inline text, safe in a table cell or after a list marker."""
    lines = text.replace("\r\n", "\n").split("\n")
    escaped = _MARKDOWN_SYNTAX.sub(_escape_syntax, "\n".join(map(one_line, lines)))
    if len(escaped) <= 1:
        return escaped
    return _MARKDOWN_LINE_START.sub(r"\1\\\2", escaped)


def _escape_syntax(match: re.Match[str]) -> str:
    return _ENTITIES.get(match[0], "\\" + match[0])


def clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit - 3]}..."


MIN_WIDTH = 40
MAX_LIST_ITEMS = 8


class Line(NamedTuple):
    """One line of output."""

    text: str
    colour: str = ""


class Layout:
    """Wraps text and cuts it short. With `-v`, nothing is cut."""

    def __init__(self, width: int, verbose: bool = False) -> None:
        self.width = max(width, MIN_WIDTH)
        self.verbose = verbose

    def wrapped(self, text: str, label: str = "", colour: str = "", max_lines: int | None = None) -> Iterator[Line]:
        """The label goes before the first line, and the others are indented to match."""
        if self.verbose:
            max_lines = None
        if max_lines:  # wrapping is slow, so what can't be shown is cut first
            text = text[: 2 * max_lines * self.width]
        room = self.width - len(label) - 2  # a line that starts with :: gets two more characters
        lines = textwrap.wrap(console_line(text), room, max_lines=max_lines, placeholder=" ...", break_on_hyphens=False)
        for line in lines:
            yield Line(console_line(label + line), colour)
            label = " " * len(label)

    def bullets(self, items: Sequence[str], colour: str = "", max_items: int = MAX_LIST_ITEMS) -> Iterator[Line]:
        shown = items if self.verbose else items[:max_items]
        for item in shown:
            yield from self.wrapped(item, label="  - ", colour=colour, max_lines=6)
        if len(shown) < len(items):
            yield Line(f"  ... and {len(items) - len(shown):,} more (-v shows all)")
