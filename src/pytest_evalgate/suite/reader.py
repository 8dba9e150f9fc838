"""The one reader of case files. It gives each case's fields under our names. Imports nothing heavy."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pytest_evalgate.errors import UsageError
from pytest_evalgate.suite import jsonl


class Row(NamedTuple):
    """One case as its file has it, not yet validated."""

    line: int
    fields: dict[str, Any]


class BadRow(NamedTuple):
    """A line that can't be read, and why."""

    line: int
    problem: str


def read_rows(path: Path, rename: Mapping[str, str], extra: Collection[str]) -> Iterator[Row | BadRow]:
    """Reading goes on after a bad line, so that every problem can be listed at once."""
    try:
        content = path.read_bytes()
    except OSError as error:
        yield BadRow(1, f"can't be read ({error.strerror}). Fix or remove it.")
        return
    for number, line in jsonl.numbered_lines(content):
        try:
            fields = jsonl.parse_line(line)
            if rename or extra:
                fields = _renamed(fields, rename, extra)
        except jsonl.WrongLayout as error:
            yield BadRow(number, str(error))
            return
        except UsageError as error:
            yield BadRow(number, str(error))
        else:
            if fields.get("category") is None:
                fields["category"] = path.stem
            yield Row(number, fields)


def _renamed(written: dict[str, Any], rename: Mapping[str, str], extra: Collection[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    extra_values = {}
    for name, value in written.items():
        our_name = rename.get(name, name)
        if name in extra:
            extra_values[name] = value
        elif fields.get(our_name) is None:
            fields[our_name] = value
        elif value is not None:
            raise UsageError(f"two fields mean '{our_name}' after `rename`. Keep one.")

    metadata = fields.get("metadata") or {}
    if extra_values and isinstance(metadata, dict):
        for name in extra_values:
            if name in metadata:
                raise UsageError(f"'{name}' is both a field and in `metadata`. Keep one.")
        fields["metadata"] = metadata | extra_values
    return fields
