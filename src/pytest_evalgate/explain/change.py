"""The change that blame looks into: where it starts, and its hunks."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pytest_evalgate.errors import UsageError
from pytest_evalgate.explain.hunks import Hunk, hunks_of
from pytest_evalgate.explain.sentences import is_prose
from pytest_evalgate.explain.splice import Variant, apply_splices, as_bytes, as_text, read_text
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.github_base import Base, github_base
from pytest_evalgate.locate import parse_table
from pytest_evalgate.project import Project
from pytest_evalgate.store import git
from pytest_evalgate.suite.files import relative_name

MAX_CHANGED_FILES = 1_000
SETTINGS_FILE = "pyproject.toml"


class Start(NamedTuple):
    """A commit at which the cases are expected to pass."""

    name: str
    commit: str


@dataclass(frozen=True)
class Change:
    """The edits between a commit and the files on disk."""

    hunks: list[Hunk]
    texts: dict[str, str]  # of the changed files, as they are now
    old_prose: dict[str, str]  # as it was, in its old order

    def reverting(self, hunks: Collection[Hunk]) -> Variant:
        spliced = apply_splices((hunk.revert for hunk in hunks if hunk.revert), self.texts)
        return {**spliced, **{hunk.file: None for hunk in hunks if hunk.revert is None}}

    @property
    def at_the_start(self) -> Variant:
        """Every hunk reverted, and every move too."""
        return {**self.reverting(self.hunks), **self.old_prose}


def change_of(files: Iterable[tuple[str, str | None, str | None]]) -> Change:
    """From each file's name, its old text and its new one. None is a file that isn't there."""
    change = Change(hunks=[], texts={}, old_prose={})
    for name, old, new in files:
        if old != new:
            change.hunks.extend(hunks_of(name, old, new))
            change.texts[name] = new or ""
            if old is not None and is_prose(name):
                change.old_prose[name] = old
    return change


def starts_to_try(project: Project, plan: RunPlan, base_ref: str | None, opened: Collection[str]) -> list[Start]:
    """The base ref. Without one: HEAD if the tree is modified, and then the baseline's commit."""
    root = project.root
    base = Base(base_ref, git.resolve_commit(root, base_ref)) if base_ref else github_base(root)
    if base and base.commit:
        return [Start(base.ref, git.merge_base(root, base.commit) or base.commit)]  # the base may have moved on since

    is_modified = bool(read_change(project, "HEAD", opened).texts)
    starts = [Start("HEAD", "HEAD")] if is_modified else []

    # The baseline names the commit that was checked out. What was measured may have been committed only with it.
    recorded = plan.baseline.commit if plan.baseline else None
    commits = [recorded and git.resolve_commit(root, recorded), git.last_commit_of(root, project.baseline_path)]
    starts += [
        Start(commit[:10], commit)
        for commit in dict.fromkeys(commits)
        if commit and not (is_modified and commit == plan.commit)
    ]
    if not starts:
        raise UsageError("the baseline's commit is not in this clone. Name the old commit with --evalgate-base=REF")
    return starts


def read_change(project: Project, commit: str, opened: Collection[str] = ()) -> Change:
    """Without the cases, the baseline and `[tool.evalgate]`. An untracked file counts if the app has read it."""
    fixed = {relative_name(path, project.root) for path in (*project.suite.files, project.baseline_path)}
    old_names: dict[str, str | None] = dict(git.changed_files(project.root, commit))
    for name in git.untracked_files(project.root):
        if name in opened:
            old_names.setdefault(name, None)
    if len(old_names) > MAX_CHANGED_FILES:
        raise UsageError(f"{len(old_names):,} files have changed, and its limit is {MAX_CHANGED_FILES:,}")

    change = change_of(_both_texts(project, commit, {new: old for new, old in old_names.items() if new not in fixed}))
    if SETTINGS_FILE in change.texts:
        change.hunks[:] = [hunk for hunk in change.hunks if not _changes_the_settings(change, hunk)]
        if not any(hunk.file == SETTINGS_FILE for hunk in change.hunks):
            del change.texts[SETTINGS_FILE]
    return change


def _both_texts(
    project: Project, commit: str, old_names: dict[str, str | None]
) -> Iterator[tuple[str, str | None, str | None]]:
    for name, old_name in old_names.items():
        path = project.root / name
        if path.is_symlink() or path.is_dir():  # a folder here is a submodule
            continue
        old = git.file_at(project.root, commit, old_name) if old_name else None
        if old is None and name.endswith(".py"):  # it does nothing until a line imports it, and it may be the target
            continue
        yield name, None if old is None else as_text(old), read_text(path) if path.exists() else None


def _changes_the_settings(change: Change, hunk: Hunk) -> bool:
    if hunk.file != SETTINGS_FILE:
        return False
    now = change.texts[SETTINGS_FILE]
    reverted = change.reverting([hunk])[SETTINGS_FILE] or ""
    try:
        return parse_table(as_bytes(reverted), SETTINGS_FILE) != parse_table(as_bytes(now), SETTINGS_FILE)
    except UsageError:
        return True
