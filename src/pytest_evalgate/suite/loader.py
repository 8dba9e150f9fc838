"""Read the suite from disk, and refuse all its faults at once."""

import datetime
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from pytest_evalgate.errors import Refusal, did_you_mean
from pytest_evalgate.suite import files
from pytest_evalgate.suite.case import CHECKS, Case, fingerprint
from pytest_evalgate.suite.names import RESERVED, category_name, marker_name, one_typo_apart
from pytest_evalgate.suite.settings import Settings
from pytest_evalgate.suite.strict import explain
from pytest_evalgate.text import some

LONGEST_QUARANTINE = 30  # days
_FIELDS = frozenset(Case.model_fields)
_HINTS = {
    "": ' If your files use other names, set rename = { NAME = "..." } or extra = ["NAME"] in [tool.evalgate].',
    "critical": " A category is made critical by `critical` in [tool.evalgate].",
    "skip": " A case can't be skipped. Remove it, or give it a `quarantine`.",
    "quarantine": ' Write {"reason": "...", "until": "YYYY-MM-DD"}.',
}


class Entry(NamedTuple):
    """A case in its place in the suite."""

    case: Case
    file: str  # relative to the project's root
    line: int
    critical: bool  # today: a quarantined case is not

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Suite:
    entries: dict[str, Entry]
    files: dict[Path, list[Entry]]
    notes: list[str]


def load_suite(root: Path, settings: Settings, today: datetime.date) -> Suite:
    problems = [
        f"pyproject.toml: rename maps '{old}' to '{new}', which is no case field.{did_you_mean(new, _FIELDS)}"
        " Your files' name goes on the left."
        for old, new in settings.rename.items()
        if new not in _FIELDS
    ]
    problems += [
        f"pyproject.toml: extra lists '{name}', which is a case field. Take it out, or use `rename`."
        for name in settings.extra
        if name in _FIELDS and name not in settings.rename
    ]
    if problems:
        raise Refusal(*problems)
    entries: dict[str, Entry] = {}
    by_file: dict[Path, list[Entry]] = {}
    for path in files.case_files(root, settings.cases):
        by_file[path] = list(_read_file(path, _relative(path, root), settings, today, problems))
        for entry in by_file[path]:
            if (first := entries.setdefault(entry.case.id, entry)) is not entry:
                problems.append(
                    f"{entry.where}: duplicate id '{entry.case.id}', also at {first.where}. Give it its own."
                )

    groups = [[*g, *(old for old, new in settings.rename.items() if new in g)] for g in (("input", "turns"), CHECKS)]
    strays = [
        f"{_relative(path, root)} looks like cases, but is not read. Make it a .jsonl file that `cases` matches "
        f"({', '.join(settings.cases)}), or move it out of the folder."
        for path in files.stray_files(root, settings.cases, *groups)
    ]
    # With patterns of their own, users may mean to leave a file out.
    chosen = settings.cases != files.DEFAULT_PATTERNS
    problems += [*_suite_problems(root, settings, entries, whole=not problems), *([] if chosen else strays)]
    if problems:
        raise Refusal(*problems)
    return Suite(entries, by_file, strays)


def _relative(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def _read_file(path: Path, name: str, settings: Settings, today: datetime.date, problems: list[str]) -> Iterator[Entry]:
    stem, number = path.stem, 1
    try:
        for number, line in files.read_lines(path):
            try:
                case = _case(files.parse_line(line), stem, settings)
                yield Entry(case, name, number, _is_critical(case, settings, today))
            except files.WrongLayout:
                raise
            except Refusal as refusal:
                problems += (f"{name}:{number}: {problem}" for problem in refusal.problems)
    except Refusal as refusal:
        problems.append(f"{name}:{number}: {refusal}")


def _case(written: dict[str, Any], stem: str, settings: Settings) -> Case:
    row = _renamed(written, settings) if settings.rename or settings.extra else written
    if None in row.values():  # exporters write null for a field that a case doesn't use
        row = {name: value for name, value in row.items() if value is not None or name not in _FIELDS}
        if "input" in written and "turns" not in row:
            row.setdefault("input", None)
    row.setdefault("category", stem)
    if "id" not in row:
        row["id"] = _derived_id(row)
    try:
        return Case.model_validate(row)
    except ValidationError as error:
        raise Refusal(*explain(error, [*_FIELDS, "reason", "until", "name", "arguments"], _HINTS)) from None


def _renamed(written: dict[str, Any], settings: Settings) -> dict[str, Any]:
    row: dict[str, Any] = {}
    extra = {}
    for name, value in written.items():
        new = settings.rename.get(name, name)
        if name in settings.extra:
            extra[name] = value
        elif row.get(new) is None:
            row[new] = value
        elif value is not None:
            raise Refusal(f"two fields mean '{new}' after `rename`. Keep one.")
    if extra and isinstance(metadata := row.get("metadata") or {}, dict):
        if both := [name for name in extra if name in metadata]:
            raise Refusal(f"'{both[0]}' is both a field and in `metadata`. Keep one.")
        row["metadata"] = metadata | extra
    return row


def _derived_id(row: dict[str, Any]) -> str:
    asked = row.get("turns") or row.get("input")
    words = re.findall(r"\w+", category_name(asked[:200]))[:4] if isinstance(asked, str) else []
    return f"{'-'.join(words)[:32] or 'case'}-{fingerprint([asked, row.get('metadata') or {}])[:12]}"


def _is_critical(case: Case, settings: Settings, today: datetime.date) -> bool:
    critical = case.category in settings.critical
    for name in (case.category, *case.tags):
        marker = marker_name(name)
        if marker == "critical" and not critical:
            raise Refusal(f"'{name}' doesn't make a case critical. List its category under `critical` in the settings.")
        if marker in RESERVED or not marker:
            raise Refusal(f"'{name}' can't be a pytest marker of ours. Choose another category or tag.")
    if case.quarantine is None:
        return critical
    if case.quarantine.until > (latest := today + datetime.timedelta(LONGEST_QUARANTINE)):
        raise Refusal(f"a quarantine lasts at most {LONGEST_QUARANTINE} days. Set `until` to {latest} or earlier.")
    return critical and case.quarantine.until < today


def _suite_problems(root: Path, settings: Settings, entries: dict[str, Entry], whole: bool) -> Iterator[str]:
    """Faults of the suite as a whole. What seems absent counts only if every line could be read."""
    categories = {entry.case.category for entry in entries.values()}
    lookalikes = {
        name: critical
        for name in categories - {*settings.critical, *settings.category}
        for critical in settings.critical
        if one_typo_apart(name, critical)
    }
    for entry in entries.values():
        if (name := entry.case.category) in lookalikes and lookalikes[name] in categories:
            yield (
                f"{entry.where}: category '{name}' is one typo away from the critical '{lookalikes[name]}'. "
                f'Correct it, or add a [tool.evalgate.category."{name}"] table if it is meant.'
            )
    if not whole:
        return
    if not entries:
        yield f"no cases in {', '.join(settings.cases) or '[]'} under {root}. Add some, or run `pytest-evalgate init`."
        return
    for pattern in settings.cases:
        if not files.case_files(root, [pattern]):
            yield f"pyproject.toml: no file matches the `cases` pattern '{pattern}'. Correct or remove it."
    in_force = {entry.case.category for entry in entries.values() if entry.critical}
    for name in dict.fromkeys([*settings.critical, *settings.category]):
        if name not in categories:
            hint = did_you_mean(name, categories) or f" The suite has: {some(sorted(categories), 12)}."
            yield f"pyproject.toml: no case has the category '{name}'.{hint}"
        elif name in settings.critical and name not in in_force:
            yield f"pyproject.toml: every case of the critical '{name}' is in quarantine. Keep at least one in force."
