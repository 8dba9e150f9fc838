"""`pytest-evalgate init`: add what a project needs for its first passing gate.

It fills in the files in `templates/` to fit the project. It never overwrites anything, so it is safe to run again.
"""

import json
import re
import shlex
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from string import Template

import yaml

from pytest_evalgate.cli.dependencies import Dependencies, read_dependencies
from pytest_evalgate.project.locate import (
    DEFAULT_PATTERNS,
    ProjectLocation,
    case_files,
    parse_table,
    relative_name,
    written_case_files,
)
from pytest_evalgate.store import git
from pytest_evalgate.util.errors import UsageError

INSTALL_COMMANDS = {"pip": "pip install", "poetry": "pipx install poetry && poetry install"}


_PROMPT_FOLDER = re.compile(
    r"(?![.]|.*(site-packages|node_modules)/)([^/]+/)*?([\w-]+[_-])?prompts?([_-]\w+)?/", re.IGNORECASE
)


class _Template(Template):
    """Workflows are full of dollar signs."""

    delimiter = "%%"


def template(name: str) -> str:
    return (Path(__file__).with_name("templates") / f"{name}.in").read_text(encoding="utf-8")


def _triggers(branch: str) -> str:
    """A branch named `1.10` or `on` is quoted, or YAML would read a number or a boolean."""
    is_text = re.fullmatch(r"[a-z][\w./-]*", branch) and yaml.safe_load(branch) == branch
    return _Template(template("workflow.yml")).substitute(branch=branch if is_text else json.dumps(branch))


def _check_name(folder: str, own_workflow: Path) -> str:
    """A required check is known by its job's name alone, so no other workflow's job may have the same."""
    name = re.sub(r"[^\w-]", "-", "-".join(["gate", *Path(folder).parts]), flags=re.ASCII)
    others = [file.read_text(errors="replace") for file in own_workflow.parent.glob("*.y*ml") if file != own_workflow]
    is_taken = re.search(rf"""^ +({name}:|name: *["']?{name}["']?)\s*(#.*)?$""", "\n".join(others), re.MULTILINE)
    return f"eval{name}" if is_taken else name


def gate_job(dependencies: Dependencies, folder: str = "", check: str = "gate") -> str:
    """`folder` is the project's, from the top of the repository."""
    keys = [f"{key}: ${{{{ secrets.{key} || 'placeholder-without-secrets' }}}}" for key in dependencies.keys]
    if "AWS_BEARER_TOKEN_BEDROCK" in dependencies.keys:
        keys.append("AWS_DEFAULT_REGION: ${{ vars.AWS_REGION || 'us-east-1' }}")
    return _Template(template("gate-job.yml")).substitute(
        check=check,
        project=json.dumps(folder.rstrip("/")) if folder else ".",
        set_up=_set_up_steps(dependencies).rstrip(),
        keys="\n          ".join(keys),
        run=_run_prefix(dependencies),
    )


def _set_up_steps(dependencies: Dependencies) -> str:
    if dependencies.tool == "uv":
        return template("set-up-uv.yml")
    return _Template(template("set-up-python.yml")).substitute(
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        install=f"{INSTALL_COMMANDS[dependencies.tool]} {shlex.join(dependencies.options)}",
    )


def _run_prefix(dependencies: Dependencies) -> str:
    if dependencies.tool == "uv":
        return shlex.join(["uv", "run", *dependencies.options]) + " "
    if dependencies.tool == "poetry":
        return "poetry run "
    return ""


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
    table = parse_table(content, "pyproject.toml")
    if table is None:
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
    owned = _owned_patterns(root, folder, ProjectLocation(root, table or {}))
    workflow = repository / f".github/workflows/{workflow_name}.yml"
    check = _check_name(folder, workflow)
    new_files[workflow] = _triggers(git.default_branch(root)) + gate_job(dependencies, folder, check)
    new_files[_codeowners_path(repository)] = _codeowners(owned)

    for path, text in new_files.items():
        if path.exists():
            yield f"kept     {relative_name(path, root)}"
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            yield f"created  {relative_name(path, root)}"
    yield template("first-steps.txt" if table is None else "first-steps-with-settings.txt").rstrip()
    steps = template("steps.txt")
    yield steps.format(owned=" ".join(owned), check=check, keys=" ".join(dependencies.keys)).rstrip()
    if re.search(rb"""addopts\s*=\s*(\[[^]]*|.*)["' ]-m""", content):
        yield '     pytest\'s addopts has -m. If that deselects your cases, add -m "" to these'
        yield "     commands and to the workflow's."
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


def _owned_patterns(root: Path, folder: str, location: ProjectLocation) -> list[str]:
    files = git.tracked_files(root) | git.untracked_files(root) or {f"{path.name}/" for path in root.glob("*/")}
    prompt_folders = {match[0] for name in files if not name.startswith("..") and (match := _PROMPT_FOLDER.match(name))}
    case_folders = {f"{relative_name(file.parent, root)}/" for file in written_case_files(location)}
    folders = [path for path in prompt_folders | case_folders if not path.startswith(("evals/", "."))]
    paths = [*sorted(folders), "evals/", "pyproject.toml"]
    patterns = [f"/{folder}{path}".replace(" ", "\\ ") for path in paths]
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
