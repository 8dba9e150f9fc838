"""What git knows about the project. Outside a repository, or without git, it knows nothing."""

import subprocess
from pathlib import Path
from typing import NamedTuple


class Checkout(NamedTuple):
    """What is checked out."""

    commit: str | None = None
    tree: str | None = None  # None if the commit isn't what runs: a tracked file is modified, or the project is new
    folder: str = ""  # of the project, from the top of the repository


def _git(root: Path, *arguments: str) -> bytes | None:
    """The command's output, or None if it failed."""
    try:
        return subprocess.check_output(["git", "--no-optional-locks", *arguments], cwd=root, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return None


def checkout(root: Path) -> Checkout:
    output = _git(root, "rev-parse", "--show-prefix", "HEAD", "HEAD^{tree}")
    if output is None:
        return Checkout()
    folder, commit, tree = output.decode(errors="replace").splitlines()
    is_modified = _git(root, "status", "--porcelain", "--untracked-files=no") != b""
    if is_modified or not file_at(root, commit, "pyproject.toml"):
        return Checkout(commit, None, folder)
    return Checkout(commit, tree, folder)


def folder_in_repository(root: Path) -> str:
    """The path from the top of the repository, with a closing slash unless it is empty."""
    output = _git(root, "rev-parse", "--show-prefix") or b""
    return output.decode(errors="replace").strip()


def resolve_commit(root: Path, ref: str) -> str | None:
    output = _git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    if not output:
        return None
    return output.decode().strip()


def file_at(root: Path, commit: str, relative_path: str) -> bytes | None:
    return _git(root, "cat-file", "blob", f"{commit}:./{relative_path}")
