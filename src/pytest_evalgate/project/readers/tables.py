"""Tables as spreadsheets save them, and the cases in them.

Any usual separator, a title above the header, and empty rows are all fine. An unknown column is refused, since it may
be a misspelt check.
"""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from pytest_evalgate.project.case import CASE_FIELDS, NESTED_FIELDS, PATTERN_CHECKS, PHRASE_CHECKS, TOOL_CHECKS
from pytest_evalgate.project.readers.renaming import Renaming
from pytest_evalgate.project.readers.rows import BadFile, BadRow, Row, parse_json
from pytest_evalgate.util import process
from pytest_evalgate.util.errors import UsageError, did_you_mean
from pytest_evalgate.util.masking import quote
from pytest_evalgate.util.wording import first_few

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
        """The rows, with these names for the columns, and without their empty cells."""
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


_YES_OR_NO = dict.fromkeys(("true", "yes", "y", "x", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|ERROR!)")
# Columns that people keep for each other, by their bare names. Any other unknown one may be meant as a check.
_FOR_PEOPLE = re.compile(
    r"notes|(remark|comment|description|owner|author|reviewer|status|priority|source|ticket|link)s?"
    r"|(date)?(added|created|updated|reviewed)(by|on|at)?|date"
)
# A comma, semicolon or bar that may be meant to separate phrases. Between digits, it is part of a number.
_MAYBE_A_SEPARATOR = re.compile(r"[;|\u060c\u061b\u3001\uff1b]|(?<!\d)[,\uff0c]|[,\uff0c](?!\d)")
_THOUSANDS = re.compile(r"\d{1,3}([,. ]\d{3})+")


def read_case_table(text: str, renaming: Renaming) -> Iterator[Row | BadRow]:
    """The cells are still text."""
    columns = _Columns([*CASE_FIELDS, *renaming.extra, *renaming.names])
    table = read_table(text, columns.count_known)
    if not table.records:
        return
    names = [columns.name_of(written) or written for written in table.header]
    ours = {renaming.names.get(name, name).partition(".")[0] for name in names}
    if ours.isdisjoint(("input", "turns")):
        raise BadFile(table.header_line, _no_input_column(table.header))
    for name in names:
        if name and names.count(name) > 1:
            raise BadFile(table.header_line, f"two columns mean '{name}'. Keep one, with one phrase a line.")

    for_people = [name for name in names if not columns.name_of(name) and _FOR_PEOPLE.fullmatch(_bare(name))]
    rows = list(table.rows(names, skipping=for_people))
    in_use: set[str] = set()
    for row in rows:
        if isinstance(row, Row):
            in_use.update(row.fields)
    unknown = [name for name in names if name in in_use and not columns.name_of(name)]
    if unknown:  # a misspelt check must not be skipped
        yield from (BadRow(table.header_line, _unknown_column(name)) for name in unknown)
    else:
        yield from rows


def _no_input_column(header: Sequence[str]) -> str:
    if any(name.startswith("__expected") for name in header):
        return "this looks like a promptfoo file. Convert it with `pytest-evalgate import FILE`."
    return (
        f"no column is named `input`. This row has: {first_few([name[:40] for name in header if name], 8)}. "
        'Add a header, or set rename = { "YOUR COLUMN" = "input" } in [tool.evalgate].'
    )


def _unknown_column(name: str) -> str:
    quoted = json.dumps(name[:100], ensure_ascii=False)
    return (
        f"unknown column {quoted}.{did_you_mean(name[:100], CASE_FIELDS)} "
        f'Set rename = {{ {quoted} = "..." }} or extra = [{quoted}] in [tool.evalgate].'
    )


class _Columns:
    """Recognises a column's name in any letter case, and with any spaces, hyphens or underscores."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = {_bare(name): name for name in known}

    def name_of(self, written: str) -> str | None:
        if _bare(written) in self._known:
            return self._known[_bare(written)]
        field, dot, key = written.partition(".")
        field = _bare(field)
        if not dot or field not in NESTED_FIELDS:
            return None
        return f"{field}.{key.strip().lower() if field == 'quarantine' else key.strip()}"

    def count_known(self, cells: Sequence[str]) -> int:
        return len({self.name_of(cell[:200]) for cell in cells} - {None})


def _bare(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def value_of_cell(field: str, text: str) -> Any:
    """`field` is our name for the cell's column."""
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise UsageError(f"{field}: the cell holds the spreadsheet error {text}. Correct its formula.")
    name, dot, _ = field.partition(".")
    if dot:
        return _json_or_text(text) if name in ("fields", "checks") else _structure_or_text(text)
    convert = _CONVERTERS.get(name)
    try:
        return convert(text) if convert else text
    except ValueError as error:
        raise UsageError(f"{field}: the cell is not valid JSON ({error}). JSON needs straight double quotes.") from None


def _json(text: str) -> Any:
    return parse_json(text.encode())


def _json_or_text(text: str) -> Any:
    try:
        return _json(text)
    except ValueError:
        return text


def _structure_or_text(text: str) -> Any:
    """Numbers stay text, so that 007 keeps its zeros."""
    return _json_or_text(text) if text.startswith(("{", "[")) else text


def _items(text: str, may_be_objects: bool = False) -> Any:
    """A JSON list, or one item a line."""
    if re.match(r'\[\s*["\u201c\u201e{]', text) and text.endswith("]"):
        return _json(text)
    listed = _structure_or_text(text)
    if isinstance(listed, list) or (may_be_objects and isinstance(listed, dict)):
        return listed
    lines = _lines(text)
    if may_be_objects:
        return [_json(line) if line.startswith("{") else line for line in lines]
    return lines[0] if len(lines) == 1 else lines


def _banned_phrases(text: str) -> Any:
    """Read as one phrase, a list such as `peanut, walnut` would ban neither."""
    phrases = _items(text)
    if isinstance(phrases, list) and not text.startswith("[") and any(line.endswith((",", ";")) for line in phrases):
        phrases = " ".join(phrases)  # a list with separators, which was broken into lines
    is_pythons_list = text.startswith("['")  # which has a message of its own
    if isinstance(phrases, str) and _MAYBE_A_SEPARATOR.search(phrases) and not is_pythons_list:
        several = [part.strip() for part in _MAYBE_A_SEPARATOR.split(phrases) if part.strip()]
        raise UsageError(
            f"must_not_contain: this may be one phrase or several. For several, put one on each line of the cell, "
            f"or write {quote(several)}. For one, write {quote([phrases])}."
        )
    return phrases


def _patterns(text: str) -> Any:
    """`[12]` is a character class, and not a list."""
    listed = _structure_or_text(text)
    if isinstance(listed, list) and all(isinstance(item, str) for item in listed):
        return listed
    if re.fullmatch(r'\[\s*".+"\s*\]', text, re.DOTALL):
        raise ValueError("in a JSON list, each backslash is doubled")
    lines = _lines(text)
    return lines[0] if len(lines) == 1 else lines


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _tags(text: str) -> Any:
    return _items(text if text.startswith("[") else re.sub("[,;]", "\n", text))


def _count(text: str) -> Any:
    digits = unicodedata.normalize("NFKC", text)
    if _THOUSANDS.fullmatch(digits) and not re.fullmatch(r"\d+[,.]000", digits):  # 60.000 may be sixty
        digits = re.sub(r"\D", "", digits)
    if re.fullmatch(r"\d+([,.]0{1,2})?|\d(\.\d+)?[eE]\+?\d\d?", digits):
        return float(digits.replace(",", "."))
    return text


def _yes_or_no(text: str) -> Any:
    return _YES_OR_NO.get(text.lower(), text)


_CONVERTERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(PHRASE_CHECKS, _items),
    **dict.fromkeys(PATTERN_CHECKS, _patterns),
    **dict.fromkeys((*TOOL_CHECKS, "turns"), partial(_items, may_be_objects=True)),
    **dict.fromkeys(("fields", "json_schema", "checks", "scores", "metadata", "quarantine"), _json),
    **dict.fromkeys(("input", "equals"), _structure_or_text),
    "must_not_contain": _banned_phrases,
    "tags": _tags,
    "max_words": _count,
    "critical": _yes_or_no,
}
