"""JSON Lines and JSON files.

Most of this is messages: each usual way to get JSON wrong has one that names the cause and the fix.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_evalgate.project.readers.rows import BadFile, BadRow, Row, check_wrapper, parse_json, rows_of_list
from pytest_evalgate.util.errors import UsageError

MAX_LINE_BYTES = 10_000_000
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
ONE_OBJECT_A_LINE = "Write one whole JSON object on each line."


class WrongLayout(UsageError):
    """The file isn't JSON Lines at all, so its other lines would only repeat the complaint."""


def read_jsonl(content: bytes) -> Iterator[Row | BadRow]:
    for number, line in _numbered_lines(content):
        try:
            yield Row(number, _parse_line(line))
        except WrongLayout as error:
            raise BadFile(number, str(error)) from None
        except UsageError as error:
            yield BadRow(number, str(error))


def _numbered_lines(content: bytes) -> Iterator[tuple[int, bytes]]:
    """The lines that aren't blank. Bytes split at CR and LF alone, never at U+2028."""
    for number, raw in enumerate(content.splitlines(), 1):
        line = raw.removeprefix(BYTE_ORDER_MARK).strip()
        if line:
            yield number, line


def _parse_line(line: bytes) -> dict[str, Any]:
    if b"\0" in line[:4]:
        raise WrongLayout("the file is UTF-16 or UTF-32. Save it as UTF-8.")
    if len(line) > MAX_LINE_BYTES:
        raise UsageError(
            f"the line has {len(line):,} bytes; the limit is {MAX_LINE_BYTES:,}. Let the target load big inputs."
        )
    if line.startswith(b"["):
        raise WrongLayout(f"this is a JSON array. {ONE_OBJECT_A_LINE} Or name the file .json, and add it to `cases`.")
    try:
        value = parse_json(line)
    except ValueError as error:
        raise _explain(line, str(error).replace("line 1 ", "")) from None
    if not isinstance(value, dict):
        raise UsageError(f"this is not a JSON object. {ONE_OBJECT_A_LINE}")
    return value


def _explain(line: bytes, error: str) -> UsageError:
    try:
        text = line.decode()
    except UnicodeDecodeError:
        return WrongLayout("the file is not UTF-8. Save it as UTF-8.")
    if text.startswith("```"):
        return UsageError("this is a Markdown code fence. Delete the line.")
    if text.startswith(("#", "//", "/*")):
        return UsageError("this is a comment, which JSON doesn't have. Move it into a case's `note`.")
    if text.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return UsageError("this is a merge conflict marker. Finish the merge.")
    if text.startswith("{") and text.endswith(("{", "[", ",")) and "EOF" in error:
        return WrongLayout(
            f"this object is pretty-printed over several lines. {ONE_OBJECT_A_LINE} `jq -c .` converts a file."
        )
    if "duplicate key" in error:
        return UsageError(f"{error.removeprefix('Detected ')}. Keep one; several phrases go in one list.")
    if "invalid escape" in error:
        return UsageError(f"bad JSON ({error}). Double each backslash, as in \\\\d.")
    if "recursion limit" in error:
        return UsageError("values are nested more than 200 deep. Flatten them.")
    if text.endswith("},") and "trailing characters" in error:
        return UsageError("bad JSON: a comma follows the object. Delete it.")
    has_other_quotes = re.search(r"[{,:\[]\s*['\u2018\u201c\u201d\u201e]", text)
    if has_other_quotes and ("must be a string" in error or "value" in error):
        return UsageError(f"bad JSON ({error}). JSON needs straight double quotes, not single or curly ones.")
    return UsageError(f"bad JSON ({error}). {ONE_OBJECT_A_LINE}")


_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_decode_from = json.JSONDecoder().raw_decode


def read_json(text: str) -> Iterator[Row | BadRow]:
    if not text.strip():
        return
    document = _parse(text)
    start = _next_value(text, 0)
    if not isinstance(document, list):
        check_wrapper(document)
        document = document["cases"]
        start = _start_of_cases(text, start)
    yield from rows_of_list(document, _lines_of_items(text, start))


def _parse(text: str) -> Any:
    try:
        return parse_json(text.encode())
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = max(int(place[1]), 1) if place else 1
        if text.split("\n")[line - 1].lstrip().startswith(("#", "//", "/*")):
            raise BadFile(line, "this is a comment, which JSON doesn't have. Move it into a case's `note`.") from None
        raise BadFile(line, f"bad JSON ({error}). Correct it.") from None


def _next_value(text: str, position: int) -> int:
    gap = _BETWEEN_VALUES.match(text, position)
    return gap.end() if gap else position


def _start_of_cases(text: str, opening_brace: int) -> int:
    position = opening_brace + 1
    while True:
        key, position = _decode_from(text, _next_value(text, position))
        position = _next_value(text, position)
        if key == "cases":
            return position
        _, position = _decode_from(text, position)


def _lines_of_items(text: str, opening_bracket: int) -> list[int]:
    """No parser gives these, so the list is read a second time."""
    lines = []
    line = 1
    counted_to = 0
    position = _next_value(text, opening_bracket + 1)
    while text[position] != "]":
        line += text.count("\n", counted_to, position)
        counted_to = position
        lines.append(line)
        _, end = _decode_from(text, position)
        position = _next_value(text, end)
    return lines
