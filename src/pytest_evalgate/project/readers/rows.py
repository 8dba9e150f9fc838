"""What all readers share: the rows that they give, and the way from a file's bytes to its text.

A bad line becomes a `BadRow` instead of an exception, so that one run can list every problem.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

lazy import chardet
lazy import jiter

from pytest_evalgate.project.case import CASE_FIELDS
from pytest_evalgate.util.masking import quote
from pytest_evalgate.util.wording import line_at, unique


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


MAX_FILE_BYTES = 500_000_000

# What spreadsheets and editors save: Unicode, or one of the Windows code pages.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = (*(f"cp{number}" for number in range(1250, 1259)), "cp874", "cp932", "gb18030", "cp949", "big5hkscs")

_WORD_OUTSIDE_ASCII = re.compile(r"[A-Za-z]{0,20}[^\0-\x7f]\w{0,20}")
# In the wrong code page, a letter may be read as a sign: the Polish "pe\u0142ny" becomes "pe\xb3ny".
_GUESSED_LETTER = re.compile(r"[^\W\d_\0-\x7f]|[^\W\d_][\xa1-\xff]|[\xa1-\xff][^\W\d_]")


class Guess(NamedTuple):
    """How a file that isn't Unicode was read."""

    code_page: str
    words: list[str]  # the first few with a character outside ASCII, for the user to check

    def note(self, file_name: str) -> str:
        words = ", ".join(quote(word, 60) for word in self.words)
        return (
            f"{file_name} is not Unicode, and was read as {self.code_page}, which gives {words}. "
            "If that is wrong, save it as UTF-8."
        )


class Decoded(NamedTuple):
    """A file's text, with one kind of line end."""

    text: str
    guess: Guess | None = None


def read_within_limit(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadFile(1, f"the file is over the limit of {MAX_FILE_BYTES:,} bytes. Let the target load big inputs.")
    return path.read_bytes()


def decode(content: bytes) -> Decoded:
    found = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_UNICODE + _CODE_PAGES, compat_names=False
    )
    encoding = found["encoding"] or "utf-8"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        raise BadFile(content.count(b"\n", 0, error.start) + 1, "this is not text. Save the file as UTF-8.") from None
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if text.lstrip().startswith("```"):
        raise BadFile(1, "this is a Markdown code fence. Delete it, and the one at the end.")
    conflict = re.search(r"^<{7} ", text, re.MULTILINE)
    if conflict:
        raise BadFile(line_at(text, conflict.start()), "this is a merge conflict marker. Finish the merge.")
    if encoding in _UNICODE:
        return Decoded(text)
    words = [match[0] for match in islice(_WORD_OUTSIDE_ASCII.finditer(text), 100)]
    return Decoded(text, Guess(encoding, unique(words)[:3]))


def has_a_guessed_letter(text: str) -> bool:
    """Whether this text, from a file whose code page was guessed, may not be what its author typed."""
    return bool(_GUESSED_LETTER.search(text))


def parse_json(content: bytes) -> Any:
    """Raises a `ValueError` for NaN too, and for a duplicate key, which would hide a check."""
    return jiter.from_json(content, allow_inf_nan=False, catch_duplicate_keys=True)


_HARMLESS = {"id", "note", "metadata"}  # as labels of the file


def check_wrapper(document: Any) -> None:
    """Its other keys are not read, so none may look as if it applied to the cases."""
    if isinstance(document, dict) and ("tests" in document or "defaultTest" in document) and "cases" not in document:
        raise BadFile(1, "this looks like a promptfoo file. Convert it with `pytest-evalgate import FILE`.")
    if not isinstance(document, dict) or not isinstance(document.get("cases"), list):
        raise BadFile(1, "this is no list of cases. Write a list, or put one under the key `cases`.")
    for key, value in document.items():
        if value is not None and key in (*CASE_FIELDS, "every_case") and key not in _HARMLESS:
            raise BadFile(1, f"'{key}' has no effect beside `cases`. Put it into each case, or use the settings.")
