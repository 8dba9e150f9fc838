"""What git knows about the project. Outside a repository, or without git, it knows nothing."""

import subprocess
from pathlib import Path
from typing import NamedTuple


class Checkout(NamedTuple):
    commit: str | None = None
    tree: str | None = None  # None if the commit isn't what runs: a tracked file is modified, or the project is new
    folder: str = ""  # of the project, from the top of the repository


def _git(root: Path, *arguments: str) -> bytes | None:
    try:
        done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=root, capture_output=True, check=False)
    except OSError:
        return None
    return done.stdout if done.returncode == 0 else None


def checkout(root: Path) -> Checkout:
    found = _git(root, "rev-parse", "--show-prefix", "HEAD", "HEAD^{tree}")
    if found is None:
        return Checkout()
    folder, commit, tree = found.decode(errors="replace").splitlines()
    clean = _git(root, "status", "--porcelain", "--untracked-files=no") == b""
    return Checkout(commit, tree if clean and file_at(root, commit, "pyproject.toml") else None, folder)


def folder(root: Path) -> str:
    """The path from the top of the repository, with a closing slash unless it is empty."""
    return (_git(root, "rev-parse", "--show-prefix") or b"").decode(errors="replace").strip()


def resolve(root: Path, ref: str) -> str | None:
    found = _git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    return found.decode().strip() if found else None


def file_at(root: Path, commit: str, relative: str) -> bytes | None:
    return _git(root, "cat-file", "blob", f"{commit}:./{relative}")
