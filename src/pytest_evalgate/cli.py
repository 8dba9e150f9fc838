"""The `pytest-evalgate` command."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path

from pytest_evalgate.errors import Refusal
from pytest_evalgate.project import nearest_pyproject
from pytest_evalgate.report.escape import block
from pytest_evalgate.store.folder import Folder

USAGE_ERROR = 4  # as in pytest
_COLOURS = {"red": 31, "green": 32, "yellow": 33, "cyan": 36}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pytest-evalgate", description="The gate itself is `pytest --evalgate`.")
    commands = parser.add_subparsers(required=True)
    for command in (init, verdict, flakes, schema):
        sub = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        sub.set_defaults(command=command)
        if command is not schema:
            sub.add_argument("folder", nargs="?", type=Path, default=Path(), help="the project (default: this one)")
        if command is verdict:
            sub.add_argument("-v", "--verbose", action="store_true", help="show every failing case")
    arguments = vars(parser.parse_args(argv))
    try:
        if not arguments.get("folder", Path()).is_dir():
            raise Refusal(f"{arguments['folder']} is not a folder.")
        return int(arguments.pop("command")(**arguments))
    except (Refusal, OSError) as refusal:
        print(block(f"pytest-evalgate: {refusal}"), file=sys.stderr)
        return USAGE_ERROR


def init(folder: Path) -> int:
    """Add settings, a starter case file, the workflow and CODEOWNERS to a project. Overwrites nothing."""
    from pytest_evalgate.scaffold import add_to

    print(block("\n".join(add_to(folder.resolve()))))
    return 0


def verdict(folder: Path, verbose: bool) -> int:
    """Judge the stored evidence again, with no app and no model, and write the reports anew."""
    from pytest_evalgate.gate.verdict import TRY_AGAIN, decide
    from pytest_evalgate.report import terminal
    from pytest_evalgate.report.files import build_report, write_reports
    from pytest_evalgate.store.database import Database
    from pytest_evalgate.store.evidence_file import read_evidence
    from pytest_evalgate.store.history import History

    stored = _stored(folder)
    try:
        evidence, opinions = read_evidence(stored.evidence)
    except Refusal as refusal:
        stored.verdict.unlink(missing_ok=True)
        print(block(f"evalgate: incomplete: {refusal}"))
        return TRY_AGAIN
    with closing(Database(stored.store)) if stored.store.exists() else nullcontext() as database:
        report = build_report(evidence, decide(evidence), opinions, History(database) if database else None)
    write_reports(report, stored)
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for text, colour in terminal.render(report, shutil.get_terminal_size().columns, verbose):
        print(f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m" if colour and coloured else text)
    return report.verdict.exit_status


def flakes(folder: Path) -> int:
    """List the cases that flip, across the stored runs."""
    from tabulate import tabulate

    from pytest_evalgate.store.database import Database
    from pytest_evalgate.store.history import History
    from pytest_evalgate.text import count

    stored = _stored(folder)
    if not stored.store.exists():
        print("No run is stored here yet. Hunt flakes with: pytest --evalgate-repeat=5")
        return 0
    with closing(Database(stored.store)) as database:
        history = History(database)
        found, runs = sorted(history.flakes(), key=lambda f: f.passes / (f.passes + f.misses)), history.runs()
    rows = [(f.case, f"{f.passes}/{f.passes + f.misses}", f.runs, f.seen) for f in found]
    table = [tabulate(rows, ("case", "passed", "runs", "flipped"), "presto", disable_numparse=True)] if rows else []
    print(
        block(
            "\n".join([*database.notes, *table, f"{count(len(found), 'case')} flipped in {count(runs, 'stored run')}."])
        )
    )
    return 0


def schema() -> int:
    """Print the JSON Schema of a case, for editors."""
    import json

    from pytest_evalgate.suite.case import Case

    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | Case.model_json_schema(), indent=2))
    return 0


def _stored(folder: Path) -> Folder:
    folder = folder.resolve()
    pyproject = None if Folder(folder).path.is_dir() else nearest_pyproject(folder)
    return Folder(pyproject.parent if pyproject else folder)
