"""What git knows about the project, and which commit GitHub is to merge a change into.

Outside a repository, or without git, it knows nothing, and a run goes on without it. No function here changes the
repository.
"""

import json
import os
import posixpath
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pytest_evalgate.util.errors import UsageError

_MODIFIED_SUBMODULE = re.compile(rb"^[12] .. S.M", re.MULTILINE)  # in `git status --porcelain=v2`

_HOOKS_VARIABLES = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"}
_NO_FILE = "000000"
_PLAIN_FILE_MODES = {"100644", "100755"}


class Checkout(NamedTuple):
    """What is checked out."""

    commit: str | None = None
    tree: str | None = None  # git's hash of the tracked files as they are on disk; None if that isn't what runs
    folder: str = ""  # of the project, from the top of the repository
    committed_tree: str | None = None


def _git(root: Path, *arguments: str, environment: Mapping[str, str] | None = None) -> bytes | None:
    """The command's output, or None if it failed. `environment` is added to this process's."""
    command = ["git", "--no-optional-locks", *arguments]
    variables = dict(os.environ)
    if any(os.path.lexists(folder / ".git") for folder in (root, *root.parents)):
        # A hook's variables would make git take the project's folder for the top of the repository.
        variables = {name: value for name, value in variables.items() if name not in _HOOKS_VARIABLES}
    variables.update(environment or {})
    try:
        return subprocess.check_output(command, cwd=root, stderr=subprocess.DEVNULL, env=variables)
    except OSError, subprocess.CalledProcessError:
        return None


def checkout(root: Path) -> Checkout:
    output = _git(root, "rev-parse", "--show-prefix", "HEAD", "HEAD^{tree}")
    if output is None:
        return Checkout()
    folder, commit, tree = output.decode(errors="replace").splitlines()
    is_tracked = _git(root, "ls-files", "pyproject.toml")
    status = _git(root, "status", "--porcelain=v2", "--untracked-files=no")
    if not is_tracked or status is None or _MODIFIED_SUBMODULE.search(status):
        return Checkout(commit, None, folder, tree)
    if status:
        return Checkout(commit, _tree_on_disk(root), folder, tree)
    return Checkout(commit, tree, folder, tree)


def _tree_on_disk(root: Path) -> str | None:
    """The tree that `git commit -a` would make. It is made in a scratch folder, so the repository doesn't change."""
    paths = _git(root, "rev-parse", "--git-path", "index", "--git-path", "objects")
    if paths is None:
        return None
    index, objects = (root / os.fsdecode(path) for path in paths.splitlines())
    with tempfile.TemporaryDirectory() as scratch:
        environment = {
            "GIT_INDEX_FILE": str(shutil.copy2(index, Path(scratch, "index"))),
            "GIT_OBJECT_DIRECTORY": scratch,
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(objects),
        }
        if _git(root, "-c", "core.splitIndex=false", "add", "--update", environment=environment) is None:
            return None
        tree = _git(root, "write-tree", "--missing-ok", environment=environment)
    return tree.decode().strip() if tree else None


def folder_in_repository(root: Path) -> str:
    """The path from the top of the repository, with a closing slash unless it is empty."""
    output = _git(root, "rev-parse", "--show-prefix") or b""
    return output.decode(errors="replace").strip()


def top_folder(root: Path) -> Path:
    """The repository around the project. Outside git, the project's own folder."""
    depth = folder_in_repository(root).count("/")
    return root.resolve().parents[depth - 1] if depth else root.resolve()


def resolve_commit(root: Path, ref: str) -> str | None:
    output = _git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    if not output:
        return None
    return output.decode().strip()


def file_at(root: Path, commit: str, relative_path: str) -> bytes | None:
    return _git(root, "cat-file", "blob", f"{commit}:./{relative_path}")


def has_file(root: Path, commit: str, relative_path: str) -> bool:
    """Raises a `UsageError` if git can't tell."""
    listed = _git(root, "--literal-pathspecs", "ls-tree", commit, "--", relative_path)
    if listed is None:
        raise UsageError(f"git can't list the files of {commit[:12]}")
    return bool(listed)


def json_files_holding(root: Path, commit: str, pattern: str) -> list[str]:
    """Those in the whole repository, each by its path from the project's root."""
    output = _git(root, "grep", "-z", "-l", "-E", pattern, commit, "--", ":/*.json")
    return [name.removeprefix(f"{commit}:") for name in _fields(output)]


def is_an_ancestor(root: Path, commit: str) -> bool:
    return _git(root, "merge-base", "--is-ancestor", commit, "HEAD") is not None


def parents_of_head(root: Path) -> list[str]:
    """The parents as the commit names them, even those that a shallow clone lacks."""
    headers, _, _ = (_git(root, "cat-file", "commit", "HEAD") or b"").partition(b"\n\n")
    return [parent.decode() for parent in re.findall(rb"^parent (\w+)$", headers, re.MULTILINE)]


def merge_base(root: Path, commit: str) -> str | None:
    output = _git(root, "merge-base", "HEAD", commit)
    return output.decode().strip() if output else None


def default_branch(root: Path) -> str:
    """The one that the remote names. Failing that, one with a usual name, or else the one that is checked out."""
    remotes = (_git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD") or b"").decode(errors="replace")
    if remotes:
        return remotes.strip().removeprefix("origin/")
    for name in ("main", "master", "trunk", "develop"):
        if resolve_commit(root, f"refs/heads/{name}") or resolve_commit(root, f"refs/remotes/origin/{name}"):
            return name
    return (_git(root, "symbolic-ref", "--short", "HEAD") or b"main").decode(errors="replace").strip()


def is_ignored(root: Path, path: Path) -> bool:
    return bool(_git(root, "check-ignore", str(path)))


def last_commit_of(root: Path, path: Path) -> str | None:
    output = _git(root, "log", "-1", "--format=%H", "--", str(path))
    return output.decode().strip() if output else None


# These three cover the whole repository, and give each path from the project's root.


def tracked_files(root: Path) -> set[str]:
    return set(_fields(_git(root, "ls-files", "-z", "--", ":/")))


def untracked_files(root: Path) -> set[str]:
    """The untracked files, apart from those that git ignores."""
    return set(_fields(_git(root, "ls-files", "-z", "--others", "--exclude-standard", "--", ":/")))


class ChangedFile(NamedTuple):
    """A file that differs on disk from a commit."""

    name: str
    old_name: str
    is_only_text: bool  # on both sides it is no link or submodule, and it has the same mode


def changed_files(root: Path, commit: str) -> Iterator[ChangedFile]:
    """Raises a `UsageError` if git can't tell."""
    options = ["--raw", "-z", "--find-renames", "--no-relative", "--ignore-submodules=untracked"]
    output = _git(root, "diff", *options, commit, "--")
    if output is None:
        raise UsageError(f"git can't compare the files with {commit}")
    folder = folder_in_repository(root) or "."
    fields = iter(_fields(output))
    for header in fields:
        old_mode, new_mode, _, _, status = header.removeprefix(":").split()
        modes = {old_mode, new_mode} - {_NO_FILE}
        is_only_text = len(modes) == 1 and modes <= _PLAIN_FILE_MODES
        old_name = posixpath.relpath(next(fields), folder)
        yield ChangedFile(old_name, old_name, is_only_text)
        if status.startswith("R"):
            yield ChangedFile(posixpath.relpath(next(fields), folder), old_name, is_only_text)


def _fields(output: bytes | None) -> list[str]:
    return [os.fsdecode(field) for field in (output or b"").split(b"\0") if field]


FIRST_PARENT = "HEAD^1"


class Base(NamedTuple):
    """A name for the base, and its commit if this clone has it."""

    ref: str
    commit: str | None


def github_base(root: Path) -> Base | None:
    """None unless GitHub is checking a change before it is merged."""
    event_name = os.environ.get("GITHUB_EVENT_NAME", "")
    if event_name == "merge_group":
        ref = _event().get("merge_group", {}).get("base_sha") or FIRST_PARENT
        return Base(ref, resolve_commit(root, ref))
    if event_name.startswith("pull_request"):
        return _base_of_pull_request(root, _event().get("pull_request", {}))
    return None


def _base_of_pull_request(root: Path, pull_request: dict[str, Any]) -> Base:
    base_sha = pull_request.get("base", {}).get("sha")
    head_sha = pull_request.get("head", {}).get("sha")
    if _is_githubs_merge_commit(parents_of_head(root), base_sha, head_sha):
        return Base(FIRST_PARENT, resolve_commit(root, FIRST_PARENT))

    # The branch itself is checked out, so its first parent is only its own previous commit.
    branch = os.environ.get("GITHUB_BASE_REF")
    refs = [ref for ref in (base_sha, branch and f"origin/{branch}") if ref]
    for ref in refs:
        tip = resolve_commit(root, ref)
        start = merge_base(root, tip) if tip else None  # a shallow clone may not reach back that far
        if start:
            return Base(start[:12], start)
    return Base(refs[0] if refs else "", None)


def _is_githubs_merge_commit(parents: list[str], base_sha: str | None, head_sha: str | None) -> bool:
    """The branch's own head has two parents as well, if main was last merged into it."""
    if len(parents) != 2:
        return False
    if head_sha:
        return parents[1] == head_sha
    return base_sha in (None, parents[0])


def _event() -> dict[str, Any]:
    try:
        return dict(json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes()))
    except KeyError, OSError, ValueError:  # as in a container that the file wasn't mounted in
        return {}
