"""Load the suite from disk, and report all of its problems at once.

Besides each case, it checks the whole: duplicate ids, a misspelt critical category, a file that looks like cases but
isn't read. Each of those would leave the gate weaker than its owner thinks.
"""

import datetime
import glob
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from pytest_evalgate.matching.json_values import strings_in
from pytest_evalgate.project import locate
from pytest_evalgate.project.case import CASE_FIELDS, CHECKS, NESTED_FIELDS, Case
from pytest_evalgate.project.digest import fingerprint
from pytest_evalgate.project.names import (
    RESERVED_MARKERS,
    category_name,
    marker_name,
    one_typo_apart,
    singular_and_plural,
)
from pytest_evalgate.project.readers.case_file import CaseFileReader
from pytest_evalgate.project.readers.rows import BadRow, has_a_guessed_letter
from pytest_evalgate.project.settings import Settings
from pytest_evalgate.project.validation import as_tuple, explain, without_nulls
from pytest_evalgate.util.errors import UsageError, did_you_mean
from pytest_evalgate.util.masking import quote
from pytest_evalgate.util.wording import first_few, unique

MAX_QUARANTINE_DAYS = 30
# A file may have one of these for a purpose of its own, and hand it to the target through `extra`.
_MAY_BE_EXTRA = ("critical", "reference", "must_call_in_order")
_KNOWN_NAMES = (*CASE_FIELDS, "reason", "until", "name", "arguments")
_HINTS = {
    "": ' If your files use other names, set rename = { NAME = "..." } or extra = ["NAME"] in [tool.evalgate].',
    "skip": " A case can't be skipped. Remove it, or give it a `quarantine`.",
    "quarantine": ' Write {"reason": "...", "until": "YYYY-MM-DD"}.',
}


class Entry(NamedTuple):
    """A case, with its place in the suite."""

    case: Case
    file: str  # relative to the project's root
    line: int
    critical: bool  # today: a quarantined case is not
    code: Callable[[], str] | None = None  # of a test function: describes it, for its digest

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Suite:
    """Every case of a project."""

    entries: dict[str, Entry]  # by the case's id
    files: dict[Path, list[Entry]]
    notes: list[str]
    problems: list[str]  # a suite with any can't be run
    labels: set[str]  # every category and tag, also those of the cases that have a problem
    test_files: Sequence[Path] = ()  # the case files whose test functions only pytest can collect
    is_whole: bool = True  # not if pytest left some of those out

    @property
    def all_files(self) -> list[Path]:
        return [*self.files, *self.test_files]

    @cached_property
    def has_tests(self) -> bool:
        return any(entry.code for entry in self.entries.values())


def load_suite(root: Path, settings: Settings, today: datetime.date) -> Suite:
    suite = read_suite(root, settings, today)
    if suite.problems:
        raise UsageError(*suite.problems)
    return suite


def read_suite(root: Path, settings: Settings, today: datetime.date) -> Suite:
    """As much of the suite as can be read, with all of its problems."""
    problems = list(_renaming_problems(settings))
    if problems:
        return Suite({}, {}, [], problems, set())

    labels: set[str] = set()

    entries: dict[str, Entry] = {}
    entries_by_file = {}
    notes = []
    case_files = locate.case_files(root, settings.cases)
    test_files = list(filter(locate.is_python, case_files))
    for path in filterfalse(locate.is_python, case_files):
        name = locate.relative_name(path, root)
        reader = CaseFileReader(path, settings.renaming)
        file_entries, file_problems = _load_file(reader, name, settings, today, labels)
        if reader.guess:
            notes.append(reader.guess.note(name))
        entries_by_file[path] = file_entries
        problems += file_problems
        for entry in file_entries:
            first = entries.setdefault(entry.case.id, entry)
            if first is not entry:
                problems.append(
                    f"{entry.where}: duplicate id '{entry.case.id}', also at {first.where}. "
                    "Give it its own, or delete the case if it is a repeat."
                )

    every_line_was_read = not problems
    problems += _misspelt_categories(settings, entries)
    if every_line_was_read and not test_files:  # otherwise, what seems absent may be on a bad line, or in a test
        problems += _absences(root, settings, entries)

    unread = _unread_files(root, settings)
    if settings.cases == locate.DEFAULT_PATTERNS:  # with patterns of their own, users may mean to leave a file out
        problems += unread
    return Suite(entries, entries_by_file, notes + unread, problems, labels, test_files)


def entry_for_a_test(
    name: str, fields: dict[str, Any], line: int, code: Callable[[], str], settings: Settings, today: datetime.date
) -> Entry:
    """`name` is the test's id, and `fields` are those of a case."""
    file = name.partition("::")[0]
    try:
        case = _case_from(without_nulls(fields))
        _check_markers(case, settings)
        _check_quarantine(case, today)
    except UsageError as error:
        raise UsageError(*(f"{file}:{line}: {problem}" for problem in error.problems)) from None
    return Entry(case.model_copy(update={"id": name}), file, line, _is_critical(case, settings, today), code)


def with_tests(suite: Suite, tests: Sequence[Entry], is_whole: bool, root: Path, settings: Settings) -> Suite:
    """The suite with the test functions that pytest collected. Only now can it be checked as a whole."""
    entries = suite.entries | {entry.case.id: entry for entry in tests}
    problems = list(_misspelt_categories(settings, entries))
    if is_whole:
        problems += _absences(root, settings, entries)
    if problems:
        raise UsageError(*problems)
    return replace(suite, entries=entries, is_whole=is_whole)


def _renaming_problems(settings: Settings) -> Iterator[str]:
    for theirs, ours in settings.rename.items():
        field, dot, _ = ours.partition(".")
        if field not in (NESTED_FIELDS if dot else CASE_FIELDS):
            yield (
                f"pyproject.toml: rename maps '{theirs}' to '{ours}', which is not a case field."
                f"{did_you_mean(ours, CASE_FIELDS)} The name in your files goes on the left."
            )
    for name in settings.extra:
        is_their_own = name in settings.rename or name in _MAY_BE_EXTRA
        if name in CASE_FIELDS and not is_their_own:
            yield f"pyproject.toml: extra lists '{name}', which is a case field. Take it out, or use `rename`."


def _load_file(
    reader: CaseFileReader, name: str, settings: Settings, today: datetime.date, labels: set[str]
) -> tuple[list[Entry], list[str]]:
    """The file's good cases, and the problems of the others. It adds their categories and tags to `labels`."""
    entries = []
    problems = []
    for row in reader.rows():
        if isinstance(row, BadRow):
            problems.append(f"{name}:{row.line}: {row.problem}")
            continue
        labels.update(map(str, (row.fields["category"], *as_tuple(row.fields.get("tags") or ()))))
        try:
            case = _validate(row.fields, settings)
            _check_markers(case, settings)
            _check_quarantine(case, today)
            if reader.guess:
                refuse_guessed_bans(case)
        except UsageError as error:
            problems += [f"{name}:{row.line}: {problem}" for problem in error.problems]
        else:
            entries.append(Entry(case, name, row.line, _is_critical(case, settings, today)))
    return entries, problems


def _validate(fields: dict[str, Any], settings: Settings) -> Case:
    if None in fields.values():
        fields = _without_nulls(fields)
    if "id" not in fields:
        fields["id"] = _derived_id(fields)
    case = _case_from(fields)
    settings.refuse_if_unmeasured(case)
    return case


def _case_from(fields: dict[str, Any]) -> Case:
    try:
        return Case.model_validate(fields)
    except ValidationError as error:
        raise UsageError(*explain(error, _KNOWN_NAMES, _HINTS)) from None


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = without_nulls(fields)
    if "input" in fields and "turns" not in kept:  # null is a JSON value, so it may be the input
        kept["input"] = fields["input"]
    return kept


def _derived_id(fields: dict[str, Any]) -> str:
    """The input's first words, and a hash that tells it from similar inputs."""
    question = fields.get("turns") or fields.get("input")
    if isinstance(fields.get("turns"), list):  # editing a turn's checks leaves the id as it is
        question = [turn.get("input") if isinstance(turn, dict) else turn for turn in fields["turns"]] or question
    first_words = ""
    if isinstance(question, str):
        words = re.findall(r"\w+", category_name(question[:200]))
        first_words = "-".join(words[:4])[:32]
    identity = [question, fields.get("metadata") or {}]
    if fields.get("reference"):  # generated suites ask one question of several documents
        identity.append(fields["reference"])
    digest = fingerprint(identity)
    return f"{first_words or 'case'}-{digest[:12]}"


def refuse_guessed_bans(case: Case) -> None:
    """Refuse a ban that a guessed code page may have misread.

    A required phrase that is misread fails in plain sight, but a ban would just pass.
    """
    for checks in (case, *case.checked_turns):
        tools = [text for tool in checks.must_not_call for text in (tool.name, *strings_in(tool.arguments))]
        for ban in (*checks.must_not_contain, *checks.must_not_match, *tools):
            if has_a_guessed_letter(ban):
                raise UsageError(
                    f"the file is not Unicode, so the ban {quote(ban, 60)} may be misread and never match. "
                    'Save the file as UTF-8 (in Excel: "CSV UTF-8").'
                )


def _check_markers(case: Case, settings: Settings) -> None:
    for name in (case.category, *case.tags):
        marker = marker_name(name)
        if marker == "critical" and case.category not in settings.critical and not case.critical:
            raise UsageError(
                f"'{name}' doesn't make a case critical. "
                'Give it "critical": true, or list its category under `critical` in the settings.'
            )
        if marker in RESERVED_MARKERS or not marker:
            raise UsageError(f"'{name}' can't be a pytest marker for cases. Choose another category or tag.")


def _check_quarantine(case: Case, today: datetime.date) -> None:
    if case.quarantine is None:
        return
    latest = today + datetime.timedelta(days=MAX_QUARANTINE_DAYS)
    if case.quarantine.until > latest:
        raise UsageError(f"a quarantine lasts at most {MAX_QUARANTINE_DAYS} days. Set `until` to {latest} or earlier.")


def _is_critical(case: Case, settings: Settings, today: datetime.date) -> bool:
    in_quarantine = case.quarantine is not None and today <= case.quarantine.until
    return (case.critical or case.category in settings.critical) and not in_quarantine


def _misspelt_categories(settings: Settings, entries: Mapping[str, Entry]) -> Iterator[str]:
    """A typo in a category's name would take a case out of a critical category."""
    categories = {entry.case.category for entry in entries.values()}
    probably_meant = {}
    for category in categories - {*settings.critical, *settings.category}:
        for critical in settings.critical:
            is_near = one_typo_apart(category, critical) or singular_and_plural(category, critical)
            if critical in categories and is_near:
                probably_meant[category] = critical
    for entry in entries.values():
        category = entry.case.category
        if category in probably_meant:
            yield (
                f"{entry.where}: category '{category}' is one typo or a plural away from the critical "
                f"'{probably_meant[category]}'. "
                f'Correct it, or add a [tool.evalgate.category."{category}"] table if it is meant.'
            )


def _absences(root: Path, settings: Settings, entries: Mapping[str, Entry]) -> Iterator[str]:
    """Cases, files and categories that the settings count on, but that aren't there."""
    if not entries:
        patterns = ", ".join(settings.cases) or "[]"
        yield f"no cases in {patterns} under {root}. Add some, or run `pytest-evalgate init`."
        return
    for pattern in settings.cases:
        if not locate.case_files(root, [pattern]):
            yield f"pyproject.toml: no file matches the `cases` pattern '{pattern}'. Correct or remove it."

    if not any(entry.code for entry in entries.values()):  # what a test records is known only once it has run
        yield from _limits_of_nothing(settings, entries)
    categories = {entry.case.category for entry in entries.values()}
    with_a_critical_case = {entry.case.category for entry in entries.values() if entry.critical}
    for name in unique([*settings.critical, *settings.category]):
        if name not in categories:
            hint = did_you_mean(name, categories) or f" The suite has: {first_few(sorted(categories), 12)}."
            yield f"pyproject.toml: no case has the category '{name}'.{hint}"
        elif name in settings.critical and name not in with_a_critical_case:
            yield f"pyproject.toml: every case of the critical '{name}' is in quarantine. Keep at least one out of it."


def _limits_of_nothing(settings: Settings, entries: Mapping[str, Entry]) -> Iterator[str]:
    scores = {name for entry in entries.values() for name in settings.scores_of(entry.case)}
    for name in sorted(settings.score.keys() - scores):
        yield f"pyproject.toml: no case has the score '{name}'.{did_you_mean(name, scores)}"
    if settings.counting_judge and not any(settings.rubric_of(entry.case) for entry in entries.values()):
        yield "pyproject.toml: max_judged_drop limits nothing, as no case has a rubric. Add one, or remove it."


def _unread_files(root: Path, settings: Settings) -> list[str]:
    field_groups = [_with_their_names(("input", "turns"), settings)]
    measures = [*CHECKS, "scores", *(["rubric"] if settings.counting_judge else [])]
    if not (settings.every_case and any(getattr(settings.every_case, name) for name in measures)):
        field_groups.append(_with_their_names(measures, settings))
    patterns_in_use = [pattern for pattern in settings.cases if locate.case_files(root, [pattern])]
    messages = []
    for path in locate.unread_files(root, settings.cases, field_groups):
        name = locate.relative_name(path, root)
        patterns = json.dumps([*patterns_in_use, glob.escape(name)], ensure_ascii=False)
        messages.append(
            f"{name} looks like cases, but is not read. Set cases = {patterns} in [tool.evalgate], "
            "or move it out of the folder."
        )
    return messages


def _with_their_names(our_names: Collection[str], settings: Settings) -> list[str]:
    their_names = [theirs for theirs, ours in settings.rename.items() if ours.partition(".")[0] in our_names]
    return [*our_names, *their_names]
