"""What a project's own files say about how it is installed, and which providers it calls.

`init` needs both to write a workflow that runs the first time. These are guesses, and the user reviews the result.
"""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pytest_evalgate.store import git
from pytest_evalgate.util.wording import unique

PLUGIN = re.compile(r"pytest[-_.]evalgate", re.IGNORECASE)
REQUIREMENTS_FILES = (
    "requirements.txt",
    *("requirements-dev.txt", "requirements_dev.txt", "requirements/dev.txt", "dev-requirements.txt"),
    *("requirements-test.txt", "requirements_test.txt", "requirements/test.txt", "test-requirements.txt"),
)
ENV_EXAMPLES = (".env.example", ".env.sample", ".env.template")

# Each key, and a word in the names of the packages or extras that read it.
KEYS = {
    "ANTHROPIC_API_KEY": "anthropic|claude",
    "OPENAI_API_KEY": "openai|^llama-index$",
    "GEMINI_API_KEY": "genai$|gemini",
    "GOOGLE_API_KEY": "generativeai|-google-genai|^google$",
    "CO_API_KEY": "^cohere",
    "COHERE_API_KEY": "-cohere",
    "AWS_BEARER_TOKEN_BEDROCK": "bedrock|boto3|langchain-aws",
    "MISTRAL_API_KEY": "mistral",
    "GROQ_API_KEY": "groq",
    "VOYAGE_API_KEY": "voyage",
    "OPENROUTER_API_KEY": "openrouter",
    "DEEPSEEK_API_KEY": "deepseek",
    "XAI_API_KEY": "(^|-)xai($|-)",
    "TOGETHER_API_KEY": "together",
    "AZURE_OPENAI_API_KEY": "azure-openai",
}
KEYS_IF_UNKNOWN = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"]  # as with a library that can call any provider

Tool = Literal["uv", "poetry", "pip"]


class Dependencies(NamedTuple):
    """How CI is to install the project."""

    tool: Tool
    options: list[str]  # for `uv run`, `poetry install` or `pip install`
    keys: list[str]
    lists_the_plugin: bool


def read_dependencies(root: Path) -> Dependencies:
    pyproject = tomllib.loads(_text_of(root / "pyproject.toml"))
    files = [name for name in REQUIREMENTS_FILES if (root / name).is_file()]
    lines = list(_requirements_in(pyproject))
    for name in files:
        lines += [line.partition("#egg")[2] or line.partition("#")[0] for line in _text_of(root / name).splitlines()]

    tool, options = _installer(root, pyproject, files)
    return Dependencies(tool, options, _keys(root, pyproject, lines), any(map(PLUGIN.search, lines)))


def _installer(root: Path, pyproject: dict[str, Any], files: list[str]) -> tuple[Tool, list[str]]:
    tools = pyproject.get("tool", {})
    has_a_lock = _has_a_uv_lock(root, may_be_in_a_workspace="project" in pyproject)
    if not has_a_lock and ("poetry" in tools or (root / "poetry.lock").exists()):
        return "poetry", ["--all-extras", "--all-groups"]
    if has_a_lock or "uv" in tools or ("project" in pyproject and not files):
        options = _where_uv_finds_the_plugin(pyproject)
        return "uv", ["--locked", *options] if has_a_lock else options

    options = []
    for name in files or ["requirements.txt"]:
        options += ["-r", name]
    if pyproject.get("project", {}).get("dependencies") or (root / "setup.py").exists():
        options += ["-e", "."]
    return "pip", options


def _has_a_uv_lock(root: Path, may_be_in_a_workspace: bool) -> bool:
    """A workspace has it further up. One that git ignores won't be there in CI."""
    locks = [root / "uv.lock"]
    if may_be_in_a_workspace:
        locks += [folder / "uv.lock" for folder in root.parents if folder.is_relative_to(git.top_folder(root))]
    return any(lock.exists() and not git.is_ignored(root, lock) for lock in locks)


def _where_uv_finds_the_plugin(pyproject: dict[str, Any]) -> list[str]:
    """uv installs the `dev` group by itself."""
    places = {
        "--group": pyproject.get("dependency-groups", {}),
        "--extra": pyproject.get("project", {}).get("optional-dependencies", {}),
    }
    for option, lists in places.items():
        for name, requirements in lists.items():
            if PLUGIN.search(str(requirements)):
                return [] if (option, name) == ("--group", "dev") else [option, name]
    return []


def _requirements_in(pyproject: dict[str, Any]) -> Iterator[str]:
    project = pyproject.get("project", {})
    poetry = pyproject.get("tool", {}).get("poetry", {})
    lists = [
        project.get("dependencies", []),
        *project.get("optional-dependencies", {}).values(),
        *pyproject.get("dependency-groups", {}).values(),
        poetry.get("dependencies", {}),
        *(group.get("dependencies", {}) for group in poetry.get("group", {}).values()),
    ]
    for requirements in lists:
        yield from map(str, requirements)


def _keys(root: Path, pyproject: dict[str, Any], requirements: list[str]) -> list[str]:
    names = set()
    for line in requirements:
        name_and_extras = re.split(r"[<>=!~@;]", line.lstrip("="))[0]
        names.update(re.findall(r"[\w.-]+", name_and_extras.lower().replace("_", "-")))
    settings = pyproject.get("tool", {}).get("evalgate", {})
    if any(isinstance(settings.get(key), dict) and "model" in settings[key] for key in ("target", "judge")):
        names.add("anthropic")

    keys = [key for key, word in KEYS.items() if any(re.search(word, name) for name in names)]
    for name in ENV_EXAMPLES:
        keys += [key for key in re.findall(r"(?m)^(?:export )?(\w+)=", _text_of(root / name)) if key in KEYS]
    return unique(keys) or KEYS_IF_UNKNOWN


def _text_of(path: Path) -> str:
    """`pip freeze` in PowerShell writes UTF-16. Without its zero bytes, that reads well enough for names."""
    if not path.is_file():
        return ""
    return path.read_bytes().replace(b"\0", b"").decode("utf-8-sig", errors="ignore")
