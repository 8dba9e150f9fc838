"""Where the case files are. Imports nothing heavy."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path, PurePath

DEFAULT_PATTERNS = ("evals/*.jsonl",)
DATA_SUFFIXES = {".jsonl", ".ndjson", ".jsonlines", ".json", ".txt", ".csv", ".tsv", ".yaml", ".yml"}
SIDE_FILE_PREFIXES = ("._", ".#")  # of macOS and Emacs
PEEK_BYTES = 65_536


def case_files(root: Path, patterns: Iterable[str]) -> list[Path]:
    found = set()
    for pattern in patterns:
        any_letter_case = re.sub(r"(?i)\.jsonl$", ".[jJ][sS][oO][nN][lL]", pattern)
        for path in root.glob(any_letter_case):
            if not path.is_dir() and not path.name.startswith(SIDE_FILE_PREFIXES):
                found.add(Path(os.path.normpath(path)))
    return sorted(found)


def eval_folders(root: Path, patterns: Iterable[str]) -> set[Path]:
    """The folders that the patterns name before their first wildcard."""
    folders = set()
    for pattern in patterns:
        fixed_parts = takewhile(_has_no_wildcard, PurePath(pattern).parent.parts)
        folders.add(Path(os.path.normpath(root.joinpath(*fixed_parts))))
    return folders


def _has_no_wildcard(part: str) -> bool:
    return not any(sign in part for sign in "*?[")


def unread_files(root: Path, patterns: Sequence[str], field_groups: Sequence[Iterable[str]]) -> list[Path]:
    """Files beside the suite that match no pattern, yet name a field from each group, as a case would."""
    beside: set[Path] = set()
    for folder in eval_folders(root, patterns):
        if folder == root:
            beside.update(folder.glob("*"))
        else:
            beside.update(folder.glob("**/*"))
    candidates = sorted(beside - set(case_files(root, patterns)))
    return [path for path in candidates if _looks_like_cases(path, field_groups)]


def _looks_like_cases(path: Path, field_groups: Sequence[Iterable[str]]) -> bool:
    if path.suffix.lower() not in DATA_SUFFIXES or not path.is_file() or path.name.startswith("."):
        return False
    with path.open("rb") as file:
        start = file.read(PEEK_BYTES)
    text = start.replace(b"\0", b"").decode(errors="ignore")  # good enough for UTF-16 too
    if '"$schema"' in text[:200]:
        return False
    return all(_names_a_field(text, fields) for fields in field_groups)


def _names_a_field(text: str, fields: Iterable[str]) -> bool:
    """Whether one of the fields stands in the text as a key or a column's header."""
    any_field = "|".join(map(re.escape, fields))
    return bool(re.search(rf"""(?m)(^|["'\s,;])({any_field})["']?[ ]*([:,;\t\r]|$)""", text))


def relative_name(path: Path, root: Path) -> str:
    """The path as messages and stored files give it."""
    return Path(os.path.relpath(path, root)).as_posix()
