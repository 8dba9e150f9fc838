"""What every reader gives."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Row(NamedTuple):
    """One case as its file has it, not yet validated."""

    line: int
    fields: dict[str, Any]


class BadRow(NamedTuple):
    """A line that can't be read, and why."""

    line: int
    problem: str


class BadFile(Exception):
    """Nothing from this line on can be read."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.row = BadRow(line, problem)


def rows_of_list(items: Sequence[Any], lines: Sequence[int]) -> Iterator[Row | BadRow]:
    for item, line in zip(items, lines, strict=True):
        if isinstance(item, dict):
            yield Row(line, item)
        else:
            yield BadRow(line, "this is not a case. Write each one as an object with `input` and a check.")
