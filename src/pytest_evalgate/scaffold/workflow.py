"""The GitHub workflow that `init` writes, fitted to the project."""

import json
import shlex
import sys
from pathlib import Path
from string import Template

from pytest_evalgate.scaffold.dependencies import Dependencies

INSTALL_COMMANDS = {"pip": "pip install", "poetry": "pipx install poetry && poetry install"}


class _Template(Template):
    """Workflows are full of dollar signs."""

    delimiter = "%%"


def template(name: str) -> str:
    return Path(__file__).with_name(f"{name}.in").read_text(encoding="utf-8")


def workflow(dependencies: Dependencies, folder: str) -> str:
    return template("workflow.yml") + gate_job(dependencies, folder)


def gate_job(dependencies: Dependencies, folder: str = "") -> str:
    """`folder` is the project's, from the top of the repository."""
    keys = [f"{key}: ${{{{ secrets.{key} || 'placeholder-without-secrets' }}}}" for key in dependencies.keys]
    if "AWS_BEARER_TOKEN_BEDROCK" in dependencies.keys:
        keys.append("AWS_DEFAULT_REGION: ${{ vars.AWS_REGION || 'us-east-1' }}")
    return _Template(template("gate-job.yml")).substitute(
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
