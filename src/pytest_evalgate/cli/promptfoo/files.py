"""Read the tests in a promptfoo config, or in a YAML, JSON, JSONL or CSV file of tests.

A config may name scripts and addresses. None is run or fetched: importing a file must be as safe as reading it.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pytest_evalgate.cli.promptfoo.assertions import assertion_in_cell
from pytest_evalgate.matching.json_values import ABSENT, strings_in, value_at
from pytest_evalgate.project.readers.json_files import read_jsonl
from pytest_evalgate.project.readers.rows import BadFile, BadRow, Row, decode, read_within_limit
from pytest_evalgate.project.readers.tables import read_table
from pytest_evalgate.project.readers.yaml_files import parse_yaml
from pytest_evalgate.util.errors import UsageError

DOCUMENT_SUFFIXES = (".yaml", ".yml", ".json")
TEST_SUFFIXES = (*DOCUMENT_SUFFIXES, ".jsonl", ".csv", ".tsv")


class Test(NamedTuple):
    """One of promptfoo's tests, as written."""

    where: str
    fields: dict[str, Any]


class PromptfooFiles:
    """A file's tests, with those of the files that it names."""

    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        self.default_test: dict[str, Any] = {}
        self.left_behind: list[str] = []
        self.guesses: list[str] = []  # a note on each file whose code page was guessed
        self._config: Any = {}
        self._being_read: set[Path] = set()
        try:
            self.tests = list(self._tests_in_file(path))
        except BadFile as error:
            raise UsageError(f"{path}:{error.row.line}: {error.row.problem}") from None

    def resolved(self, value: Any) -> Any:
        """What a `$ref` within the config points at. Any other value stays as it is."""
        reference = value.get("$ref") if isinstance(value, dict) else None
        if not isinstance(reference, str) or not reference.startswith("#/"):
            return value
        found = value_at(self._config, reference[2:].replace("/", "."))
        return value if found is ABSENT else found

    def path_in(self, reference: str) -> Path:
        return self.folder / reference.removeprefix("file://").replace("\\", "/")

    def read_text(self, path: Path) -> str:
        text, guess = decode(read_within_limit(path))
        if guess:
            self.guesses.append(guess.note(path.name))
        return text

    def load_document(self, path: Path) -> Any:
        if path.suffix.lower() not in DOCUMENT_SUFFIXES:
            raise BadFile(1, "it is not YAML or JSON.")
        text = self.read_text(path)
        if path.suffix.lower() != ".json":
            return next(iter(parse_yaml(text)), None) or []
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise BadFile(error.lineno, f"bad JSON ({error.msg}).") from None

    def prompts_text(self) -> str:
        """The config's prompts and providers, with the files that they name, for finding which variables they use."""
        texts = list(strings_in([self._config.get(key) for key in ("prompts", "providers", "targets")]))
        if isinstance(self._config.get("prompts"), dict):  # then its keys are the prompts
            texts += self._config["prompts"]
        return self.with_named_files(texts)

    def with_named_files(self, references: Iterable[str]) -> str:
        """The texts, and the contents of those that name files."""
        texts = list(references)
        for reference in texts.copy():
            pattern = re.sub(r":\w+$", "", reference.removeprefix("file://"))  # without the name of a function
            with suppress(OSError, ValueError, NotImplementedError, BadFile):  # then it is no file's name
                texts += [self.read_text(path) for path in self.folder.glob(pattern) if path.is_file()]
        return "\n".join(texts)

    def _tests_in_file(self, path: Path) -> Iterator[Test]:
        suffix = path.suffix.lower()
        if suffix not in TEST_SUFFIXES:
            raise BadFile(1, "only YAML, JSON, JSONL and CSV files are read, and no script is run.")
        if path.resolve() in self._being_read:
            raise BadFile(1, "the file names itself.")
        self._being_read.add(path.resolve())
        if suffix in DOCUMENT_SUFFIXES:
            yield from self._tests_in_document(self.load_document(path), path)
        elif suffix == ".jsonl":
            yield from self._tests_in_rows(read_jsonl(read_within_limit(path)), path)
        else:
            yield from self._tests_in_rows(_rows_of_table(self.read_text(path)), path)
        self._being_read.remove(path.resolve())

    def _tests_in_rows(self, rows: Iterator[Row | BadRow], path: Path) -> Iterator[Test]:
        for row in rows:
            if isinstance(row, Row):
                yield Test(f"{path.name}:{row.line}", row.fields)
            else:
                self.left_behind.append(f"{path.name}:{row.line}: the whole case: {row.problem}")

    def _tests_in_document(self, document: Any, path: Path) -> Iterator[Test]:
        if isinstance(document, dict) and document.keys() & {"tests", "prompts", "scenarios", "defaultTest"}:
            self._read_config(document, path)
            document = document.get("tests") or []
        items = document if isinstance(document, list) else [document]
        lines = getattr(items, "lines", None)
        for index, written in enumerate(items):
            where = f"{path.name}:{lines[index]}" if lines else f"{path.name}, test {index + 1}"
            item = self.resolved(written)
            if isinstance(item, dict) and isinstance(item.get("path"), str) and "vars" not in item:
                item = item["path"]  # of a generator
            if isinstance(item, dict):
                yield Test(where, item)
            else:
                yield from self._tests_named_by(str(item), where)

    def _read_config(self, config: dict[str, Any], path: Path) -> None:
        self._config = config
        default = self.resolved(config.get("defaultTest"))
        if isinstance(default, str):
            try:
                default = self.load_document(self.path_in(default))
            except (OSError, BadFile) as error:
                self.left_behind.append(f"{path.name}: defaultTest: {default} can't be read ({error})")
        if isinstance(default, dict):
            self.default_test = default
        for key in ("scenarios", "redteam", "extensions"):
            if config.get(key):
                self.left_behind.append(f"{path.name}: everything under `{key}`")

    def _tests_named_by(self, reference: str, where: str) -> Iterator[Test]:
        pattern = reference.removeprefix("file://").replace("\\", "/")
        if "://" in pattern or not pattern.lower().endswith(TEST_SUFFIXES):
            self.left_behind.append(f"{where}: the tests in {reference}: no script is run, and nothing is fetched")
            return
        paths = [Path(pattern)] if Path(pattern).is_absolute() else sorted(self.folder.glob(pattern))
        if not paths:
            self.left_behind.append(f"{where}: the tests in {reference}: there is no such file")
        for path in paths:
            try:
                yield from self._tests_in_file(path)
            except (OSError, BadFile) as error:
                self.left_behind.append(f"{where}: the tests in {path.name}: {error}")


def _rows_of_table(text: str) -> Iterator[Row | BadRow]:
    table = read_table(text, _count_special_columns)
    # A second column of the same name would hide the first.
    names = [f"{name}{index}" if name.startswith("__expected") else name for index, name in enumerate(table.header)]
    variables = [name for name in names if name and not name.startswith("__")]
    for row in table.rows(names):
        yield Row(row.line, _test_of_row(row.fields, variables)) if isinstance(row, Row) else row


def _count_special_columns(cells: Sequence[str]) -> int:
    return sum(bool(re.fullmatch(r"__[\w:\[\]]+", cell)) for cell in cells)


def _test_of_row(cells: dict[str, str], variables: Sequence[str]) -> dict[str, Any]:
    test: dict[str, Any] = {"vars": {name: cells.get(name, "") for name in variables}, "assert": [], "metadata": {}}
    for name, text in cells.items():
        if name.startswith("__expected"):
            test["assert"].append(assertion_in_cell(text))
        elif name.startswith("__metadata:"):
            test["metadata"][name.removeprefix("__metadata:")] = text
        elif name.startswith("__"):
            test[name.removeprefix("__")] = text
    return test
