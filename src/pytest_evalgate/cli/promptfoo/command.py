"""Write the imported cases into a new file, and say what happened.

It never overwrites a file. Whatever couldn't be carried over is listed, so that no test is lost unnoticed.
"""

import json
from pathlib import Path
from typing import NamedTuple

from pytest_evalgate.cli.promptfoo.cases import Converter
from pytest_evalgate.cli.promptfoo.files import PromptfooFiles
from pytest_evalgate.project import locate
from pytest_evalgate.project.case import Case
from pytest_evalgate.project.loader import refuse_guessed_bans
from pytest_evalgate.project.locate import find_project, nearest_pyproject
from pytest_evalgate.project.names import RESERVED_MARKERS, marker_name
from pytest_evalgate.project.settings import Settings, load_settings
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.wording import count, unique


class Imported(NamedTuple):
    """The number of cases written, and what to tell the user."""

    cases: int
    lines: list[str]


def import_promptfoo(source: Path, folder: Path) -> Imported:
    """`folder` is in the project."""
    pyproject = nearest_pyproject(folder)
    root = pyproject.parent if pyproject else folder
    location = find_project([folder])
    settings = load_settings(location.table if location else {}, "pyproject.toml")

    name = marker_name(source.stem.removeprefix("promptfooconfig"))[:40]
    if not name or name in (*RESERVED_MARKERS, "critical"):  # it is the cases' category
        name = "promptfoo"
    target = root / "evals" / f"{name}.jsonl"
    shown = locate.relative_name(target, folder)
    if target.exists():
        raise UsageError(f"{shown} exists already, and is left as it is. Rename or delete it, and import again.")

    promptfoo_files = PromptfooFiles(source)
    converter = Converter(promptfoo_files, name, settings)
    cases = list(converter.cases.values())
    lines = unique(promptfoo_files.guesses)
    if promptfoo_files.guesses:
        for case in cases:
            refuse_guessed_bans(Case.model_validate(case))
    if converter.left_behind:
        lines += ["Not carried over:", *(f"  {line}" for line in unique(converter.left_behind)), ""]
    if not cases:
        return Imported(0, [*lines, f"{source} has no test that makes a case, so nothing was written."])

    target.parent.mkdir(exist_ok=True)
    with target.open("x", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.writelines(json.dumps(case, ensure_ascii=False) + "\n" for case in cases)
    lines += [f"Wrote {count(len(cases), 'case')} to {shown}."]
    lines += _next_steps(settings, is_read=target in locate.case_files(root, settings.cases))
    if settings.judge is None and any("rubric" in case for case in cases):
        lines.append("Set `judge` in [tool.evalgate] to have the rubrics answered.")
    return Imported(len(cases), lines)


def _next_steps(settings: Settings, is_read: bool) -> list[str]:
    steps = []
    if settings.target is None:
        steps.append("Prompts and providers are not imported. Point `target` in [tool.evalgate] at your app.")
    if not is_read:
        steps.append("Add the file to `cases` in [tool.evalgate].")
    return [*steps, "Then record the baseline: pytest --evalgate-update"]
