"""The change that blame looks into: where it starts, and its hunks.

The cases and the settings are never part of it, since undoing those would pass a reply that is as wrong as ever. What
can't be undone is listed, so that blame doesn't clear a change that it never fully tried.
"""

import re
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_evalgate.explain.hunks import Hunk, hunks_of
from pytest_evalgate.explain.sampler import Variant, apply_splices, as_bytes, as_text, read_text
from pytest_evalgate.explain.sentences import is_prose
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.matching.json_values import value_at
from pytest_evalgate.project.locate import parse_table
from pytest_evalgate.project.project import Project
from pytest_evalgate.store import git
from pytest_evalgate.store.git import Base, github_base
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import learn_secrets_in

MAX_CHANGED_FILES = 1_000
SETTINGS_FILE = "pyproject.toml"
# Taking an edit to one of these back installs nothing.
_LISTS_PACKAGES = re.compile(
    r"(^|/)([^/]*requirements[^/]*\.txt|requirements/[^/]*\.txt|[^/]*\.lock|package(-lock)?\.json)$"
)


class Start(NamedTuple):
    """A commit at which the cases are expected to pass."""

    name: str
    commit: str


@dataclass(frozen=True)
class FileChanges:
    """The edits between a commit and the files on disk."""

    hunks: list[Hunk]
    texts: dict[str, str]  # of the changed files, as they are now
    old_prose: dict[str, str]  # as it was, in its old order
    not_undone: list[str] = field(default_factory=list)  # the files with a change that no variant takes back

    def reverting(self, hunks: Collection[Hunk]) -> Variant:
        spliced = apply_splices((hunk.revert for hunk in hunks if hunk.revert), self.texts)
        return {**spliced, **{hunk.file: None for hunk in hunks if hunk.revert is None}}

    @property
    def at_the_start(self) -> Variant:
        """Every hunk reverted, and every move too."""
        return {**self.reverting(self.hunks), **self.old_prose}


def change_of(files: Iterable[tuple[str, str | None, str | None]]) -> FileChanges:
    """From each file's name, its old text and its new one. None is a file that isn't there."""
    change = FileChanges(hunks=[], texts={}, old_prose={})
    for name, old, new in files:
        if old != new:
            learn_secrets_in(f"{old or ''}\n{new or ''}")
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

    uncommitted = read_change(project, "HEAD", opened)
    is_modified = bool(uncommitted.texts or uncommitted.not_undone)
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


def read_change(project: Project, commit: str, opened: Collection[str] = ()) -> FileChanges:
    """Without the suite's files and `[tool.evalgate]`. An untracked file counts if the app has read it."""
    changed = {file.name: file for file in git.changed_files(project.root, commit)}
    for name in git.untracked_files(project.root):
        is_a_link = (project.root / name).is_symlink()
        if name in opened or is_a_link:
            changed.setdefault(name, git.ChangedFile(name, name, is_only_text=not is_a_link))
    changed = {name: file for name, file in changed.items() if not project.is_part_of_the_suite(name)}
    if len(changed) > MAX_CHANGED_FILES:
        raise UsageError(f"{len(changed):,} files have changed, and its limit is {MAX_CHANGED_FILES:,}")

    both_texts = []
    not_undone = []
    for name, old_name, is_only_text in changed.values():
        path = project.root / name
        if not is_only_text or path.is_dir():
            not_undone.append(name)
            continue
        content = git.file_at(project.root, commit, old_name)
        old = None if content is None else as_text(content)
        new = read_text(path) if path.exists() else None
        # A new module stays, as it may be the target. It does nothing unless the app loads it.
        is_a_new_module = old is None and name.endswith(".py")
        if not is_a_new_module:
            both_texts.append((name, old, new))
        if (is_a_new_module and name in opened) or _changes_what_runs(name, old, new):
            not_undone.append(name)

    change = change_of(both_texts)
    change.not_undone.extend(not_undone)
    if SETTINGS_FILE in change.texts:
        change.hunks[:] = [hunk for hunk in change.hunks if not _changes_the_settings(change, hunk)]
        if not any(hunk.file == SETTINGS_FILE for hunk in change.hunks):
            del change.texts[SETTINGS_FILE]
    return change


def _changes_what_runs(name: str, old: str | None, new: str | None) -> bool:
    """Whether the edit is to the installed packages or to the target, which are the same for every variant."""
    if name != SETTINGS_FILE:
        return bool(_LISTS_PACKAGES.search(name))
    return _packages_and_target(old or "") != _packages_and_target(new or "")


def _packages_and_target(pyproject: str) -> list[object]:
    try:
        document = tomllib.loads(pyproject.removeprefix("\ufeff"))
    except ValueError:
        return []
    places = ("project.dependencies", "tool.poetry.dependencies", "tool.evalgate.target")
    return [value_at(document, place) for place in places]


def _changes_the_settings(change: FileChanges, hunk: Hunk) -> bool:
    if hunk.file != SETTINGS_FILE:
        return False
    now = change.texts[SETTINGS_FILE]
    reverted = change.reverting([hunk])[SETTINGS_FILE] or ""
    try:
        return parse_table(as_bytes(reverted), SETTINGS_FILE) != parse_table(as_bytes(now), SETTINGS_FILE)
    except UsageError:
        return True
