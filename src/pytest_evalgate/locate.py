"""Find the project that a run is about. Plain pytest runs use this, so it imports nothing heavy."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pytest_evalgate.errors import UsageError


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
