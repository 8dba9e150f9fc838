"""`evidence.jsonl`: a header, the attempts as they arrive, any opinions, and a closing line if the run finished."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from pytest_evalgate.advice import Opinion
from pytest_evalgate.errors import Refusal
from pytest_evalgate.gate.evidence import Attempt, Closing, Evidence, Header

FORMAT = 1
_KINDS: dict[type, bytes] = {Attempt: b"attempt", Opinion: b"opinion", Closing: b"closing"}


class EvidenceWriter:
    def __init__(self, path: Path, header: Header) -> None:
        path.unlink(missing_ok=True)  # another run may still be writing to the old file
        self._file = path.open("wb")
        self._file.write(b'{"format":%d,"header":%b}\n' % (FORMAT, to_json(header)))
        self._file.flush()

    def write(self, records: Iterable[Attempt | Opinion | Closing]) -> None:
        self._file.writelines(b'{"%b":%b}\n' % (_KINDS[type(record)], to_json(record)) for record in records)
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def read_evidence(path: Path) -> tuple[Evidence, list[Opinion]]:
    records: dict[str, list[Any]] = {kind.decode(): [] for kind in _KINDS.values()}
    adapters: dict[str, TypeAdapter[Any]] = {kind.decode(): TypeAdapter(model) for model, kind in _KINDS.items()}
    number = 1
    try:
        with path.open("rb") as file:
            first = json.loads(file.readline())
            if first["format"] != FORMAT:
                raise Refusal(f"{path} has format {first['format']}, from another pytest-evalgate. Upgrade the plugin.")
            header = TypeAdapter(Header).validate_python(first["header"])
            for number, line in enumerate(file, 2):  # noqa: B007
                if line.endswith(b"\n"):  # a killed run may leave half a line
                    ((kind, record),) = json.loads(line).items()
                    records[kind].append(adapters[kind].validate_python(record))
    except OSError as error:
        raise Refusal(f"{path} can't be read ({error.strerror}). Run `pytest --evalgate` first.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Refusal(f"{path}:{number}: this is not evidence, or it is damaged. Run the evals again.") from None
    return Evidence(header, tuple(records["attempt"]), next(iter(records["closing"]), None)), records["opinion"]
