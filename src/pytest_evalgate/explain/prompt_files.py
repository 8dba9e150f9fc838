"""Which files coverage edits."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from pytest_evalgate.errors import UsageError
from pytest_evalgate.explain.mutants import Mutant, mutants_of
from pytest_evalgate.explain.prose_in_code import DATA_SUFFIXES
from pytest_evalgate.explain.sentences import is_prose
from pytest_evalgate.explain.splice import read_text
from pytest_evalgate.masking import learn_secrets_in, with_secrets_blanked
from pytest_evalgate.project import Project
from pytest_evalgate.store import git
from pytest_evalgate.suite.files import relative_name
from pytest_evalgate.suite.settings import ModelTarget
from pytest_evalgate.wording import first_few

MAX_FILE_BYTES = 1_000_000
MAX_EDITS = 5_000
_NO_PROMPT = re.compile("readme|licen[cs]e|changelog|requirements|package", re.IGNORECASE)
NAME_A_FILE = "Name the prompt with --evalgate-coverage=FILE. It may be a string in a Python or settings file."


def named_files(project: Project, written: Iterable[str], current_folder: Path) -> list[str]:
    """Each is a file or a folder of prompts, from the current folder or else from the project's."""
    root = project.root.resolve()
    names = []
    for text in written:
        path = (current_folder / text if (current_folder / text).exists() else root / text).resolve()
        if not path.exists():
            raise UsageError(f"--evalgate-coverage: there is no file '{text}'.")
        if path == root or not path.is_relative_to(git.top_folder(root)):
            raise UsageError(f"--evalgate-coverage: '{text}' is not a prompt inside the project. {NAME_A_FILE}")
        paths = (
            [it for it in sorted(path.rglob("*")) if it.is_file() and is_prose(it.name)] if path.is_dir() else [path]
        )
        names += [relative_name(file, root) for file in paths]
    return names


def prompts_among(opened: Collection[str], project: Project) -> list[str]:
    """The tracked text files among these, without the code, the cases and the settings."""
    tracked = git.tracked_files(project.root)
    ours = {relative_name(path, project.root) for path in (*project.suite.files, project.baseline_path)}
    prompts = []
    for name in sorted(set(opened) - ours - {"pyproject.toml"}):
        is_text = is_prose(name) or name.lower().endswith(DATA_SUFFIXES)
        if is_text and (name in tracked or not tracked) and (project.root / name).is_file():
            prompts.append(name)
    return prompts


def likely_prompts(project: Project) -> list[str]:
    """For a plan, which can't run the app to see what it opens: the last run's files, or else a guess from names."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return prompts_among(
            {edit["file"] for edit in json.loads(project.output.coverage.read_bytes())["edits"]}, project
        )
    if isinstance(project.settings.target, ModelTarget):
        return [project.settings.target.system_file]
    own_files = [name for name in git.tracked_files(project.root) if not name.startswith("../")]
    sources = [project.root / name for name in own_files if name.endswith(".py")]
    code = "\n".join(read_text(path) for path in sources if path.is_file())
    likely = []
    for name in own_files:
        file_name = PurePath(name).name
        is_named_in_code = f'{file_name}"' in code or f"{file_name}'" in code
        if ("prompt" in name.lower() or is_named_in_code) and not _NO_PROMPT.match(file_name):
            likely.append(name)
    return prompts_among(likely, project)


def read_prompts(project: Project, names: Sequence[str]) -> tuple[dict[str, str], list[Mutant]]:
    """The text of each file that has something to edit, and the edits."""
    texts = {}
    mutants: list[Mutant] = []
    for name in dict.fromkeys(names):
        path = project.root / name
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(
                f"coverage edits files of up to {MAX_FILE_BYTES:,} bytes, and {name} is larger. {NAME_A_FILE}"
            )
        text = read_text(path)
        if "\0" in text:
            raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8. {NAME_A_FILE}")
        learn_secrets_in(text)
        own_mutants = list(mutants_of(name, with_secrets_blanked(text)))
        if own_mutants:
            texts[name] = text
            mutants += own_mutants
        if len(mutants) > MAX_EDITS:
            raise UsageError(
                f"coverage tries up to {MAX_EDITS:,} edits, and {first_few(texts)} hold more. {NAME_A_FILE}"
            )
    if not mutants:
        found = f"no sentence to edit in {first_few(names)}" if names else "no tracked prompt file that the app opens"
        raise UsageError(f"coverage found {found}. {NAME_A_FILE}")
    return texts, mutants
