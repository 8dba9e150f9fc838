"""`evidence.jsonl`: the plan, the attempts and opinions as they arrive, and the summary if the run finished.

It is one record a line, so that whatever a killed run had written can still be read.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter
from pydantic_core import to_json

from pytest_evalgate.gate.attempt import Attempt
from pytest_evalgate.gate.evidence import Evidence, RunSummary
from pytest_evalgate.gate.judged import Opinion
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.store.findings import Blame
from pytest_evalgate.store.migrations import migrate_plan
from pytest_evalgate.util.errors import UsageError

FORMAT = 3
# After the first line, each is an object with one of these keys.
_KEYS: dict[type, str] = {Attempt: "attempt", Opinion: "opinion", RunSummary: "closing", Blame: "blame"}

Record = Attempt | Opinion | RunSummary | Blame


class StoredRun(NamedTuple):
    """The contents of an evidence file."""

    evidence: Evidence
    opinions: list[Opinion]
    blame: Blame | None = None


class EvidenceWriter:
    """Flushes each write, so that a run that is killed leaves what it had."""

    def __init__(self, path: Path, plan: RunPlan) -> None:
        path.unlink(missing_ok=True)  # another run may still be writing to the old file
        self._file = path.open("wb")
        self._file.writelines([to_json({"format": FORMAT, "header": plan}), b"\n"])
        self._file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # it has nothing left to write, unless a write has already failed
            self._file.close()

    def write(self, records: Iterable[Record]) -> None:
        for record in records:
            key = _KEYS[type(record)]
            self._file.write(to_json({key: record}) + b"\n")
        self._file.flush()


def read_evidence(path: Path) -> StoredRun:
    adapters: dict[str, TypeAdapter[Any]] = {key: TypeAdapter(record_type) for record_type, key in _KEYS.items()}
    records: dict[str, list[Any]] = {key: [] for key in adapters}
    line_number = 1
    try:
        with path.open("rb") as file:
            plan = _read_plan(file.readline(), path)
            for line in file:
                line_number += 1
                if line.endswith(b"\n"):  # a killed run may leave half a line
                    key, record = json.loads(line).popitem()
                    records[key].append(adapters[key].validate_python(record))
    except OSError as error:
        raise UsageError(f"{path} can't be read ({error.strerror}). Run `pytest --evalgate` first.") from None
    except ValueError, LookupError, TypeError, AttributeError:
        raise UsageError(
            f"{path}:{line_number}: this is not evidence, or it is damaged. Run the evals again."
        ) from None
    summary = records["closing"][0] if records["closing"] else None
    blame = records["blame"][0] if records["blame"] else None
    return StoredRun(Evidence(plan, tuple(records["attempt"]), summary), records["opinion"], blame)


def _read_plan(line: bytes, path: Path) -> RunPlan:
    first = json.loads(line)
    if first["format"] not in (1, 2, FORMAT):
        raise UsageError(f"{path} has format {first['format']}, from another pytest-evalgate. Upgrade the plugin.")
    migrate_plan(first["header"], first["format"])
    return TypeAdapter(RunPlan).validate_python(first["header"])
