"""Lines of text for a terminal of a given width."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_evalgate.report.escape import console_line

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
