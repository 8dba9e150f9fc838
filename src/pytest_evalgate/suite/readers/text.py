"""From a file's bytes to its text."""

import re
from typing import NamedTuple

from pytest_evalgate.suite.readers.rows import BadFile
from pytest_evalgate.wording import line_at

# What spreadsheets and editors save. Only one is a Latin code page, as a few accents can't tell those apart.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = ("cp1252", "cp1251", "cp932", "gb18030", "cp949", "big5hkscs")


class Decoded(NamedTuple):
    """A file's text, with one kind of line end."""

    text: str
    code_page: str = ""  # if it isn't Unicode, so that the encoding is a guess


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
    return Decoded(text, "" if encoding in _UNICODE else encoding)
