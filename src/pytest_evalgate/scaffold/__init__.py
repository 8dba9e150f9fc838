"""`pytest-evalgate init`: what a project needs for its first green gate."""

import json
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path

from pytest_evalgate.errors import Refusal
from pytest_evalgate.project import parse_table
from pytest_evalgate.store import git
from pytest_evalgate.suite.files import DEFAULT_PATTERNS, case_files

OWNED = ("prompts/", "evals/", "pyproject.toml")
SETTINGS = """
[tool.evalgate]
target = "evals.target:answer"  # "package.module:function": takes a case's input, returns the reply
critical = [{critical}]  # categories that must pass every attempt
"""


def template(name: str) -> str:
    return Path(__file__).with_name(f"{name}.in").read_text(encoding="utf-8")


def add_to(root: Path) -> Iterator[str]:
    """Adds what is missing, and says what it did and what to do next."""
    folder = git.folder(root)
    top = root.parents[folder.count("/") - 1] if folder else root
    pyproject = root / "pyproject.toml"
    written = pyproject.read_bytes() if pyproject.exists() else b""
    table = parse_table(written, "pyproject.toml")
    starter = table is None and not case_files(root, DEFAULT_PATTERNS)

    files = {}
    if table is None:
        settings = SETTINGS.format(critical='"cancellation"' * starter).replace(
            "\n", "\r\n" if b"\r\n" in written else "\n"
        )
        addition = (settings if written.endswith(b"\n") else "\n" + settings if written else settings.lstrip()).encode()
        try:
            tomllib.loads((written + addition).decode("utf-8-sig"))
        except ValueError as error:
            raise Refusal(
                f"a table can't be appended to pyproject.toml ({error}). Add this by hand:{settings}"
            ) from None
        with pyproject.open("ab") as file:
            file.write(addition)
        yield "added    [tool.evalgate] to pyproject.toml"
        files[root / "evals/target.py"] = template("target.py")
    if starter:
        files[root / "evals/cases.jsonl"] = template("cases.jsonl")
    name = "-".join(["evalgate", *Path(folder).parts])
    files[top / f".github/workflows/{name}.yml"] = workflow(folder)
    # GitHub reads only the first CODEOWNERS that it finds, so a new one would switch off an old one.
    owners = [top / place / "CODEOWNERS" for place in (".github", ".", "docs")]
    owned = [*(f"/{folder}{path}".replace(" ", "\\ ") for path in OWNED), "/.github/"]
    files[next((path for path in owners if path.exists()), owners[0])] = template("CODEOWNERS") + "".join(
        f"{path} @YOUR-ORG/YOUR-TEAM\n" for path in owned
    )

    for path, text in files.items():
        shown = Path(os.path.relpath(path, root))
        if path.exists():
            yield f"kept     {shown.as_posix()}"
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            yield f"created  {shown.as_posix()}"
    yield template("steps.txt").format(owned=" ".join(owned))


def workflow(folder: str = "") -> str:
    """The gate job is the one that the example's pipeline uses."""
    job = template("gate-job.yml").replace(
        "PROJECT: .", f"PROJECT: {json.dumps(folder.rstrip('/')) if folder else '.'}"
    )
    return template("workflow.yml") + job
