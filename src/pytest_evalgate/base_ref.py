"""Read the baseline and the policy that a change starts from, out of git."""

import os

from pytest_evalgate.errors import UsageError
from pytest_evalgate.gate.plan import BaseRef
from pytest_evalgate.locate import parse_table
from pytest_evalgate.project import Project
from pytest_evalgate.store import git
from pytest_evalgate.store.baseline_file import parse_baseline
from pytest_evalgate.suite.files import relative_name
from pytest_evalgate.suite.settings import Settings, load_settings

PULL_REQUEST_BASE = "HEAD^1"  # GitHub checks out a pull request as a merge commit


def find_base_ref(project: Project, ref: str | None, baseline_is_overridden: bool) -> tuple[BaseRef | None, list[str]]:
    """The base, if there is one to hold this run to, and notes for the report."""
    if ref is not None:
        commit = git.resolve_commit(project.root, ref)
        if commit is None:
            raise UsageError(f"--evalgate-base: git knows no commit '{ref}' here. Fetch it, or correct the name.")
        return _read_base(project, ref, commit, baseline_is_overridden)

    if not os.environ.get("GITHUB_EVENT_NAME", "").startswith("pull_request"):
        return None, []
    commit = git.resolve_commit(project.root, PULL_REQUEST_BASE)
    if commit is None:
        note = "The base, HEAD^1, can't be read, so the baseline was not held to it. Check out with fetch-depth: 2."
        return None, [note]
    return _read_base(project, PULL_REQUEST_BASE, commit, baseline_is_overridden)


def _read_base(
    project: Project, ref: str, commit: str, baseline_is_overridden: bool
) -> tuple[BaseRef | None, list[str]]:
    base_settings = _settings_at(project, commit)
    # The base's own path too, or moving the file would look like a first adoption.
    paths = [project.settings.baseline]
    if base_settings and baseline_is_overridden:
        paths.append(base_settings.baseline)
    elif base_settings:
        paths.insert(0, base_settings.baseline)

    notes = []
    for path in paths:
        name = relative_name(project.root / path, project.root)
        try:
            baseline = parse_baseline(git.file_at(project.root, commit, name) or b"", f"{ref}:{name}")
        except UsageError as error:
            notes.append(f"{error}.")
            continue
        if baseline:
            policy = base_settings.policy() if base_settings else baseline.policy
            return BaseRef(ref, baseline, policy), notes
    notes.append(f"{ref} has no usable baseline, so this counts as a first adoption.")
    return None, notes


def _settings_at(project: Project, commit: str) -> Settings | None:
    content = git.file_at(project.root, commit, "pyproject.toml") or b""
    try:
        table = parse_table(content, "pyproject.toml")
        if table is None:
            return None
        return load_settings(table, "pyproject.toml")
    except UsageError:
        return None
