"""Where case files are, and their lines as JSON. Imports nothing heavy."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any

from pytest_evalgate.errors import Refusal

DEFAULT_PATTERNS = ("evals/*.jsonl",)
LONGEST_LINE = 10_000_000  # bytes
DATA_SUFFIXES = {".jsonl", ".ndjson", ".jsonlines", ".json", ".txt", ".csv", ".tsv", ".yaml", ".yml"}
ONE_A_LINE = "Write one whole JSON object on each line."


def case_files(root: Path, patterns: Iterable[str]) -> list[Path]:
    found: set[Path] = set()
    for pattern in patterns:
        found.update(root.glob(re.sub(r"(?i)\.jsonl$", ".[jJ][sS][oO][nN][lL]", pattern)))
    # "._" and ".#" are the side files of macOS and Emacs.
    return sorted(Path(os.path.normpath(p)) for p in found if not p.is_dir() and not p.name.startswith(("._", ".#")))


def eval_folders(root: Path, patterns: Iterable[str]) -> set[Path]:
    """The folders that the patterns name before their first wildcard."""
    fixed = (takewhile(lambda part: not set(part) & set("*?["), PurePath(p).parent.parts) for p in patterns)
    return {Path(os.path.normpath(root.joinpath(*parts))) for parts in fixed}


def stray_files(root: Path, patterns: Sequence[str], *field_groups: Iterable[str]) -> list[Path]:
    """Files beside the suite that match no pattern, yet name a field from each group as a case would."""
    keys = [rf"""(?m)(^|["'\s,;])({"|".join(map(re.escape, g))})["']?[ ]*([:,;\t\r]|$)""" for g in field_groups]
    beside = {p for folder in eval_folders(root, patterns) for p in folder.glob("*" if folder == root else "**/*")}
    stray = []
    for path in sorted(beside - set(case_files(root, patterns))):
        if path.suffix.lower() in DATA_SUFFIXES and path.is_file() and not path.name.startswith("."):
            with path.open("rb") as file:
                start = file.read(65_536).replace(b"\0", b"").decode(errors="ignore")
            if all(re.search(key, start) for key in keys) and '"$schema"' not in start[:200]:
                stray.append(path)
    return stray


def read_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """The numbered lines that aren't blank. Bytes split at CR and LF alone, never at U+2028."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Refusal(f"can't be read ({error.strerror}). Mend or remove it.") from None
    if b"\0" in content[:4]:
        raise Refusal("the file is UTF-16 or UTF-32. Save it as UTF-8.")
    for number, raw in enumerate(content.splitlines(), 1):
        if line := raw.removeprefix(b"\xef\xbb\xbf").strip():
            yield number, line


class WrongLayout(Refusal):
    """The file isn't JSON Lines at all, so its other lines would only repeat the complaint."""


def parse_line(line: bytes) -> dict[str, Any]:
    import jiter

    if len(line) > LONGEST_LINE:
        raise Refusal(
            f"the line has {len(line):,} bytes; the limit is {LONGEST_LINE:,}. Let the target load big inputs."
        )
    if line.startswith(b"["):
        raise WrongLayout(f"this is a JSON array. {ONE_A_LINE} `jq -c '.[]'` converts a file.")
    try:
        row = jiter.from_json(line, allow_inf_nan=False, catch_duplicate_keys=True)
    except ValueError as error:
        raise _explain(line, str(error).replace("line 1 ", "")) from None
    if not isinstance(row, dict):
        raise Refusal(f"this is not a JSON object. {ONE_A_LINE}")
    return row


def _explain(line: bytes, error: str) -> Refusal:
    try:
        text = line.decode()
    except UnicodeDecodeError:
        return WrongLayout("the file is not UTF-8. Save it as UTF-8.")
    if text.startswith("```"):
        return Refusal("this is a Markdown code fence. Delete the line.")
    if text.startswith(("#", "//", "/*")):
        return Refusal("this is a comment, which JSON doesn't have. Move it into a case's `note`.")
    if text.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return Refusal("this is a merge conflict marker. Finish the merge.")
    if text.startswith("{") and text.endswith(("{", "[", ",")) and "EOF" in error:
        return WrongLayout(f"this object is pretty-printed over several lines. {ONE_A_LINE} `jq -c .` converts a file.")
    if "duplicate key" in error:
        return Refusal(f"{error.removeprefix('Detected ')}. Keep one; several phrases go in one list.")
    if "invalid escape" in error:
        return Refusal(f"bad JSON ({error}). Double each backslash, as in \\\\d.")
    if "recursion limit" in error:
        return Refusal("values are nested more than 200 deep. Flatten them.")
    if text.endswith("},") and "trailing characters" in error:
        return Refusal("bad JSON: a comma follows the object. Delete it.")
    if re.search(r"[{,:\[]\s*['\u2018\u201c\u201d\u201e]", text) and ("must be a string" in error or "value" in error):
        return Refusal(f"bad JSON ({error}). JSON needs straight double quotes, not single or curly ones.")
    return Refusal(f"bad JSON ({error}). {ONE_A_LINE}")
