"""The one way into case files. It gives each case's fields under our names.

Whatever the kind of file, the same cases come out, so moving them from one kind to another changes no digest.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from pytest_evalgate.project.readers.json_files import read_json, read_jsonl
from pytest_evalgate.project.readers.renaming import Renaming
from pytest_evalgate.project.readers.rows import BadFile, BadRow, Guess, Row, decode, read_within_limit
from pytest_evalgate.project.readers.tables import read_case_table, value_of_cell
from pytest_evalgate.util.errors import UsageError
lazy from pytest_evalgate.project.readers.yaml_files import read_yaml

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
YAML_SUFFIXES = (".yaml", ".yml")

_STARTS_WITH_AN_OBJECT_LINE = re.compile(
    rb'(\xef\xbb\xbf)?\s*\{(?![^\r\n]*"cases"\s*:\s*\[)[^\r\n]*\}[ \t]*([\r\n]|\Z)'
)


class CaseFileReader:
    """Reads one file. Reading goes on after a bad line, so that every problem can be listed at once."""

    def __init__(self, path: Path, renaming: Renaming) -> None:
        self.guess: Guess | None = None  # once it is read, if the file isn't Unicode
        self._path = path
        self._renaming = renaming
        self._is_table = False

    def rows(self) -> Iterator[Row | BadRow]:
        try:
            for row in self._rows_as_written():
                yield self._with_our_names(row) if isinstance(row, Row) else row
        except OSError as error:
            yield BadRow(1, f"can't be read ({error.strerror}). Fix or remove it.")
        except BadFile as error:
            yield error.row

    def _rows_as_written(self) -> Iterator[Row | BadRow]:
        content = read_within_limit(self._path)
        suffix = self._path.suffix.lower()
        if suffix not in (*TABLE_SUFFIXES, *YAML_SUFFIXES, ".json"):
            return read_jsonl(content)
        if suffix in (".json", ".txt") and _STARTS_WITH_AN_OBJECT_LINE.match(content):  # exporters name JSONL so
            return read_jsonl(content)

        text, self.guess = decode(content)
        if suffix in YAML_SUFFIXES:
            return read_yaml(text)
        if suffix in TABLE_SUFFIXES:
            self._is_table = True
            return read_case_table(text, self._renaming)
        return read_json(text)

    def _with_our_names(self, row: Row) -> Row | BadRow:
        fields = dict(row.fields)  # YAML's aliases share their objects
        try:
            if self._is_table:
                fields = self._renaming.apply(fields, value_of_cell)
            elif self._renaming.names or self._renaming.extra:
                fields = self._renaming.apply(fields)
        except UsageError as error:
            return BadRow(row.line, str(error))
        if fields.get("category") is None:
            fields["category"] = self._path.stem
        return Row(row.line, fields)
