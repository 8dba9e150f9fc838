"""`pytest-evalgate init`: what a project needs for its first passing gate."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path

from pytest_evalgate.errors import UsageError
from pytest_evalgate.locate import parse_table
from pytest_evalgate.scaffold.dependencies import read_dependencies
from pytest_evalgate.scaffold.workflow import template, workflow
from pytest_evalgate.store import git
from pytest_evalgate.suite.files import DEFAULT_PATTERNS, case_files, relative_name

OWNED_PATHS = ("prompts/", "evals/", "pyproject.toml")
SETTINGS = """\
[tool.evalgate]
target = "evals.target:answer"  # "package.module:function": takes a case's input, returns the reply
critical = {critical}  # categories that must pass every attempt
"""


def add_to_project(root: Path) -> Iterator[str]:
    """Add what is missing. Yields what was done, and what to do next."""
    new_files = {}
    pyproject = root / "pyproject.toml"
    content = pyproject.read_bytes() if pyproject.exists() else b""
    if parse_table(content, "pyproject.toml") is None:
        new_files[root / "evals/target.py"] = template("target.py")
        critical = []
        if not case_files(root, DEFAULT_PATTERNS):
            new_files[root / "evals/cases.jsonl"] = template("cases.jsonl")
            critical = ["cancellation"]
        _append_settings(pyproject, content, SETTINGS.format(critical=json.dumps(critical)))
        yield "added    [tool.evalgate] to pyproject.toml"

    dependencies = read_dependencies(root)
    folder = git.folder_in_repository(root)
    repository = git.top_folder(root)
    workflow_name = "-".join(["evalgate", *Path(folder).parts])
    owned = _owned_patterns(folder)
    new_files[repository / f".github/workflows/{workflow_name}.yml"] = workflow(dependencies, folder)
    new_files[_codeowners_path(repository)] = _codeowners(owned)

    for path, text in new_files.items():
        if path.exists():
            yield f"kept     {relative_name(path, root)}"
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            yield f"created  {relative_name(path, root)}"
    yield template("steps.txt").format(owned=" ".join(owned), keys=" ".join(dependencies.keys)).rstrip()
    if not dependencies.lists_the_plugin:
        place = "requirements.txt" if dependencies.tool == "pip" else "the dev dependencies"
        yield f"  6. So that the workflow can install it, add this to {place}:"
        yield "     pytest-evalgate @ git+URL   (its git URL: it is not on PyPI)"
        if dependencies.tool == "pip" and not (root / "requirements.txt").exists():
            yield "     There is no such file yet. Create it, with the app's own dependencies too."


def _append_settings(pyproject: Path, content: bytes, settings: str) -> None:
    addition = settings
    if content.endswith(b"\n"):
        addition = "\n" + addition
    elif content:
        addition = "\n\n" + addition
    if b"\r\n" in content:
        addition = addition.replace("\n", "\r\n")
    try:
        tomllib.loads(content.decode("utf-8-sig") + addition)
    except ValueError as error:
        problem = f"a table can't be appended to pyproject.toml ({error}). Add this by hand:\n{settings}"
        raise UsageError(problem) from None
    with pyproject.open("ab") as file:
        file.write(addition.encode())


def _owned_patterns(folder: str) -> list[str]:
    patterns = [f"/{folder}{path}".replace(" ", "\\ ") for path in OWNED_PATHS]
    return [*patterns, "/.github/"]


def _codeowners_path(repository: Path) -> Path:
    """GitHub reads only the first CODEOWNERS that it finds, so a new one would switch off an old one."""
    for place in (".github", ".", "docs"):
        path = repository / place / "CODEOWNERS"
        if path.exists():
            return path
    return repository / ".github/CODEOWNERS"


def _codeowners(patterns: list[str]) -> str:
    return template("CODEOWNERS") + "".join(f"{pattern} @YOUR-ORG/YOUR-TEAM\n" for pattern in patterns)
