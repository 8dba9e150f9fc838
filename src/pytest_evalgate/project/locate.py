"""Find the project that a run is about, and its case files.

Plain pytest runs use this to decide that they have nothing to do with evals. So it imports nothing heavy, and validates
nothing.
"""

import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from pytest_evalgate.util.errors import UsageError


class ProjectLocation(NamedTuple):
    """A project's folder, and its `[tool.evalgate]` table as written."""

    root: Path
    table: dict[str, Any]


def parse_table(content: bytes, file_name: str) -> dict[str, Any] | None:
    """The `[tool.evalgate]` table of a pyproject.toml, if it has one."""
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{file_name}: not valid UTF-8 TOML ({error}). Fix the file.") from None
    table = document.get("tool", {}).get("evalgate")
    if not isinstance(table, dict):
        return None
    return table


def nearest_pyproject(path: Path) -> Path | None:
    for folder in (path, *path.parents):
        file = folder / "pyproject.toml"
        if file.is_file():
            return file
    return None


def find_project(paths: Iterable[Path]) -> ProjectLocation | None:
    """The project that holds these paths. The search stops at the nearest pyproject.toml, settings or not."""
    files = {nearest_pyproject(path) for path in paths}
    found = []
    for file in sorted(filter(None, files)):
        table = parse_table(file.read_bytes(), str(file))
        if table is not None:
            found.append(ProjectLocation(file.parent, table))
    if not found:
        return None
    if len(found) > 1:
        roots = " and ".join(str(location.root) for location in found)
        raise UsageError(f"{roots} each have a [tool.evalgate] table. Run one project at a time.")
    return found[0]


DEFAULT_PATTERNS = ("evals/*.jsonl",)
DATA_SUFFIXES = {".jsonl", ".ndjson", ".jsonlines", ".json", ".txt", ".csv", ".tsv", ".yaml", ".yml"}
SIDE_FILE_PREFIXES = ("._", ".#", "~$")  # of macOS, Emacs and Excel
PEEK_BYTES = 65_536


def case_files(root: Path, patterns: Iterable[str]) -> list[Path]:
    found = set()
    for pattern in patterns:
        for path in root.glob(re.sub(r"\.[a-zA-Z]+$", _in_any_letter_case, pattern)):
            is_a_side_file = path.name.startswith(SIDE_FILE_PREFIXES) or path.name in ("conftest.py", "__init__.py")
            is_a_side_file |= is_python(path) and not is_python(pattern)  # `evals/*` never makes cases of tests
            if not path.is_dir() and not is_a_side_file and not _is_a_baseline(path):
                found.add(Path(os.path.normpath(path)))
    return sorted(found)


def with_forward_slashes(path: str) -> str:
    """Settings that were written on Windows must work everywhere."""
    return path.replace("\\", "/")


def _in_any_letter_case(suffix: re.Match[str]) -> str:
    return "." + "".join(f"[{letter.lower()}{letter.upper()}]" for letter in suffix[0][1:])


_BASELINES_START = re.compile(rb'[^{]{0,3}\{\s*"format": \d+,\s*"(score|commit)":')


def _is_a_baseline(path: Path) -> bool:
    """`evals/*.json` would take it for cases."""
    if path.suffix.lower() != ".json" or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return path.name == "baseline.json" or _BASELINES_START.match(file.read(300)) is not None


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
    for folder in eval_folders(root, [pattern for pattern in patterns if not is_python(pattern)]):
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
    if '"$schema"' in text[:200] or path.name.startswith(SIDE_FILE_PREFIXES) or _is_a_baseline(path):
        return False
    return all(_names_a_field(text, fields) for fields in field_groups)


def _names_a_field(text: str, fields: Iterable[str]) -> bool:
    """Whether one of the fields stands in the text as a key or a column's header."""
    last_parts = (re.escape(field.rpartition(".")[2]) for field in fields)
    any_field = "|".join(part.replace("_", "[ _-]?") for part in last_parts)
    return bool(re.search(rf"""(?im)(^|["'\s,;|{{.])({any_field})["']?[ ]*([:,;|\t\r]|$)""", text))


def relative_name(path: Path, root: Path) -> str:
    """The path as messages and stored files give it."""
    try:
        return Path(os.path.relpath(path, root)).as_posix()
    except ValueError:  # on Windows, it is on another drive
        return path.as_posix()


def is_python(path_or_pattern: Path | str) -> bool:
    return str(path_or_pattern).endswith(".py")


def written_patterns(location: ProjectLocation) -> list[str]:
    """`cases` from the table itself, as an ordinary run must not wait for the settings to be validated."""
    written = location.table.get("cases") or DEFAULT_PATTERNS
    patterns = written if isinstance(written, list | tuple) else [written]
    return [with_forward_slashes(str(pattern)) for pattern in patterns]


def written_case_files(location: ProjectLocation, only_python: bool = False) -> list[Path]:
    patterns = written_patterns(location)
    try:
        return case_files(location.root, filter(is_python, patterns) if only_python else patterns)
    except ValueError, NotImplementedError:  # a bad pattern is refused when evals run
        return []
