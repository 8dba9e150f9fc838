"""A table as spreadsheets save it: any usual separator, a title above the header, and empty rows and cells."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from pytest_evalgate import process
from pytest_evalgate.suite.readers.rows import BadFile, BadRow, Row

SEPARATORS = ",;\t|"
ROWS_TO_SEARCH = 50  # for the header
MAX_CELL_LENGTH = 10_000_000

_SEPARATOR_LINE = re.compile(r'\A"?sep=."?.*')  # for Excel

# How much a row looks like the header. 0 is not at all.
HeaderScore = Callable[[Sequence[str]], int]


class _Record(NamedTuple):
    """A row of the table that isn't empty."""

    line: int
    cells: list[str]


class Table(NamedTuple):
    """The columns' names as written, and the rows below them."""

    header_line: int
    header: list[str]
    records: list[_Record]

    def rows(self, names: Sequence[str], skipping: Collection[str] = ()) -> Iterator[Row | BadRow]:
        """With these names for the columns, and without the empty cells."""
        for line, cells in self.records:
            fields = {}
            strays = []
            for column, cell in enumerate(cells):
                if not cell:
                    continue
                if column < len(names) and names[column]:
                    fields[names[column]] = cell
                elif column > 0 or not cell.isdigit():  # pandas numbers the rows in a first column with no name
                    strays.append(column + 1)
            for name in skipping:
                fields.pop(name, None)
            if strays:
                yield BadRow(line, f"column {strays[0]} has no name. Name it, or quote text that holds the separator.")
            elif fields:
                yield Row(line, fields)


def read_table(text: str, score: HeaderScore) -> Table:
    text = _SEPARATOR_LINE.sub("", text)
    with process.csv_cells_up_to(MAX_CELL_LENGTH):
        separator, header_line = _find_header(text, score)
        records = [record for record in _records(text, separator, strict=True) if record.line >= header_line]
    if not records:
        return Table(1, [], [])
    return Table(header_line, records[0].cells, records[1:])


def _find_header(text: str, score: HeaderScore) -> tuple[str, int]:
    """The separator and the line of the best header. With none, the first row is taken, cut into the most cells."""
    candidates = []
    for separator in SEPARATORS:
        for line, cells in islice(_records(text[:1_000_000], separator, strict=False), ROWS_TO_SEARCH):
            candidates.append(((score(cells), -line, len(cells)), separator, line))
    if not candidates:
        return ",", 1
    _, separator, line = max(candidates, key=lambda candidate: candidate[0])
    return separator, line


def _records(text: str, separator: str, strict: bool) -> Iterator[_Record]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                yield _Record(line, stripped)
            line = reader.line_num + 1
    except csv.Error as error:
        fix = "Put the whole cell in quotes, and double each quote inside it."
        raise BadFile(line, f"this row can't be read ({error}). {fix}") from None
