"""The subcommands of `pytest-evalgate`, and their arguments.

What only one subcommand needs is imported lazily, so that the others start quickly. Its docstring is its help text.
"""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

lazy from tabulate import tabulate

from pytest_evalgate.project.locate import nearest_pyproject
from pytest_evalgate.report.text import console_line, console_text
from pytest_evalgate.store.folders import OutputFolder
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.wording import count
lazy from pytest_evalgate.cli.init import add_to_project
lazy from pytest_evalgate.cli.promptfoo.command import import_promptfoo
lazy from pytest_evalgate.gate.verdict import EXIT_TRY_AGAIN
lazy from pytest_evalgate.project.case import Case
lazy from pytest_evalgate.report import terminal
lazy from pytest_evalgate.report.text import Layout
lazy from pytest_evalgate.run.run import judge_again
lazy from pytest_evalgate.store.database import Database
lazy from pytest_evalgate.store.evidence_file import read_evidence
lazy from pytest_evalgate.store.history import History

EXIT_USAGE_ERROR = 4  # as in pytest
_COLOUR_CODES = {"red": 31, "green": 32, "yellow": 33, "cyan": 36}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    command = arguments.pop("command")
    try:
        if "folder" in arguments and not arguments["folder"].is_dir():
            raise UsageError(f"{arguments['folder']} is not a folder.")
        return int(command(**arguments))
    except (UsageError, OSError) as error:
        print(console_text(f"pytest-evalgate: {error}"), file=sys.stderr)
        return EXIT_USAGE_ERROR


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pytest-evalgate", description="The gate itself is `pytest --evalgate`.")
    subcommands = parser.add_subparsers(required=True)

    def add(command: Callable[..., int], takes_folder: bool = True) -> argparse.ArgumentParser:
        subparser = subcommands.add_parser(
            command.__name__.rstrip("_"), help=command.__doc__, description=command.__doc__
        )
        subparser.set_defaults(command=command)
        if takes_folder:
            subparser.add_argument("folder", nargs="?", type=Path, default=Path(), help="the project (default: here)")
        return subparser

    add(init)
    add(verdict).add_argument("-v", "--verbose", action="store_true", help="show every failing case")
    add(flakes)
    add(import_, takes_folder=False).add_argument("file", type=Path, help="a promptfoo config, or a file of tests")
    add(schema, takes_folder=False)
    return parser


def init(folder: Path) -> int:
    """Add settings, a starter case file, the workflow and CODEOWNERS to a project. Overwrites nothing."""
    print(console_text("\n".join(add_to_project(folder.resolve()))))
    return 0


def verdict(folder: Path, verbose: bool) -> int:
    """Judge the stored evidence again, with no app and no model, and write the reports again."""
    output = _find_output(folder)
    try:
        stored = read_evidence(output.evidence)
    except UsageError as error:
        output.verdict.unlink(missing_ok=True)
        print(console_text(f"evalgate: incomplete: {error}"))
        return EXIT_TRY_AGAIN

    report = judge_again(stored, output, must_prove_the_commit=bool(os.environ.get("CI")))
    for line in terminal.render(report, Layout(shutil.get_terminal_size().columns, verbose)):
        print(_coloured(line.text, line.colour))
    return report.verdict.exit_status


def import_(file: Path) -> int:
    """Turn promptfoo tests into a new file in evals/. Runs no script, and overwrites nothing."""
    imported = import_promptfoo(file, Path.cwd())
    for line in imported.lines:
        print(console_line(line))
    return 0 if imported.cases else 1


def flakes(folder: Path) -> int:
    """List the cases that both passed and failed in the stored runs."""
    output = _find_output(folder)
    if not output.database.exists():
        print("No run is stored here yet. Hunt flakes with: pytest --evalgate-repeat=5")
        return 0
    with Database(output.database) as database:
        history = History(database)
        flaky = sorted(history.flaky_cases(), key=lambda case: case.tally.passes / case.tally.attempts)
        runs = history.run_count()

    lines = list(database.notes)
    if flaky:
        columns = {
            "case": [case.case for case in flaky],
            "passed": [str(case.tally) for case in flaky],
            "runs": [str(case.runs) for case in flaky],
            "flaky": [case.where for case in flaky],
        }
        if any(case.models for case in flaky):
            columns["models"] = [", ".join(case.models) for case in flaky]
        lines.append(tabulate(columns, "keys", "presto", disable_numparse=True))
    lines.append(f"{count(len({case.case for case in flaky}), 'flaky case')} in {count(runs, 'stored run')}.")
    print(console_text("\n".join(lines)))
    return 0


def schema() -> int:
    """Print the JSON Schema of a case, for editors."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    print(json.dumps(dialect | Case.model_json_schema(), indent=2))
    return 0


def _find_output(folder: Path) -> OutputFolder:
    """The `.evalgate/` in this folder, or else that of the project around it."""
    here = OutputFolder(folder.resolve())
    pyproject = nearest_pyproject(folder.resolve())
    if here.path.is_dir() or pyproject is None:
        return here
    return OutputFolder(pyproject.parent)


def _coloured(text: str, colour: str) -> str:
    if not colour or not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{_COLOUR_CODES[colour]}m{text}\x1b[0m"
