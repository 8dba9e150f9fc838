"""Find the commit that a GitHub pull request, or an entry in the merge queue, is to be merged into."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from pytest_evalgate.store import git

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
        return Base(ref, git.resolve_commit(root, ref))
    if event_name.startswith("pull_request"):
        return _base_of_pull_request(root, _event().get("pull_request", {}))
    return None


def _base_of_pull_request(root: Path, pull_request: dict[str, Any]) -> Base:
    base_sha = pull_request.get("base", {}).get("sha")
    head_sha = pull_request.get("head", {}).get("sha")
    if _is_githubs_merge_commit(git.parents_of_head(root), base_sha, head_sha):
        return Base(FIRST_PARENT, git.resolve_commit(root, FIRST_PARENT))

    # The branch itself is checked out, so its first parent is only its own previous commit.
    branch = os.environ.get("GITHUB_BASE_REF")
    refs = [ref for ref in (base_sha, branch and f"origin/{branch}") if ref]
    for ref in refs:
        tip = git.resolve_commit(root, ref)
        start = git.merge_base(root, tip) if tip else None  # a shallow clone may not reach back that far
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
    except (KeyError, OSError, ValueError):  # as in a container that the file wasn't mounted in
        return {}
