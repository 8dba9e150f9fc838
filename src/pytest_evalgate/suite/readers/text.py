"""From a file's bytes to its text."""

import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pytest_evalgate.masking import quote
from pytest_evalgate.suite.readers.rows import BadFile
from pytest_evalgate.wording import line_at, unique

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
    import chardet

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
