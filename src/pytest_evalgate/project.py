"""Find the project that a run is about. Plain pytest runs use this, so it imports nothing heavy."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pytest_evalgate.errors import Refusal

NO_PROJECT = (
    "no [tool.evalgate] table in the nearest pyproject.toml. "
    "Name the project's folder, or run `pytest-evalgate init` in it."
)


class Project(NamedTuple):
    root: Path
    table: dict[str, Any]


def parse_table(content: bytes, where: str) -> dict[str, Any] | None:
    """The `[tool.evalgate]` table of a pyproject.toml, if it has one."""
    try:
        table = tomllib.loads(content.decode("utf-8-sig")).get("tool", {}).get("evalgate")
    except ValueError as error:
        raise Refusal(f"{where}: not valid UTF-8 TOML ({error}). Mend the file.") from None
    return table if isinstance(table, dict) else None


def nearest_pyproject(path: Path) -> Path | None:
    return next((file for folder in (path, *path.parents) if (file := folder / "pyproject.toml").is_file()), None)


def find_project(paths: Iterable[Path]) -> Project | None:
    """The project that holds these paths. The search stops at the nearest pyproject.toml, settings or not."""
    files = sorted({file for path in paths if (file := nearest_pyproject(path))})
    tables = {file.parent: parse_table(file.read_bytes(), str(file)) for file in files}
    projects = [Project(root, table) for root, table in tables.items() if table is not None]
    if len(projects) > 1:
        roots = " and ".join(str(project.root) for project in projects)
        raise Refusal(f"{roots} each have a [tool.evalgate] table. Run one project at a time.")
    return projects[0] if projects else None
