"""Read the baseline and the policy that a change starts from, out of git."""

from typing import NamedTuple

from pytest_evalgate.errors import UsageError
from pytest_evalgate.gate.plan import BaseRef
from pytest_evalgate.github_base import github_base
from pytest_evalgate.locate import parse_table
from pytest_evalgate.project import Project
from pytest_evalgate.store import git
from pytest_evalgate.store.baseline_file import parse_baseline
from pytest_evalgate.suite.files import relative_name
from pytest_evalgate.suite.settings import Settings, load_settings


class FoundBase(NamedTuple):
    """The base, if there is one to hold this run to."""

    base: BaseRef | None = None
    notes: tuple[str, ...] = ()
    fault: str = ""  # there is one, but it can't be read


def find_base_ref(project: Project, ref: str | None, baseline_is_overridden: bool) -> FoundBase:
    if ref is not None:
        commit = git.resolve_commit(project.root, ref)
        if commit is None:
            raise UsageError(f"--evalgate-base: git knows no commit '{ref}' here. Fetch it, or correct the name.")
        return _read_base(project, ref, commit, baseline_is_overridden)

    base = github_base(project.root)
    if base is None:
        return FoundBase()
    if base.commit is None:
        named = f" ({base.ref})" if base.ref else ""
        return FoundBase(fault=f"the base of this change{named} is not in this clone, so its baseline can't be read")
    return _read_base(project, base.ref, base.commit, baseline_is_overridden)


def _read_base(project: Project, ref: str, commit: str, baseline_is_overridden: bool) -> FoundBase:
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
            return FoundBase(BaseRef(ref, baseline, policy, commit), tuple(notes))
    notes.append(f"{ref} has no usable baseline, so this counts as a first adoption.")
    return FoundBase(notes=tuple(notes))


def _settings_at(project: Project, commit: str) -> Settings | None:
    content = git.file_at(project.root, commit, "pyproject.toml") or b""
    try:
        table = parse_table(content, "pyproject.toml")
        if table is None:
            return None
        return load_settings(table, "pyproject.toml")
    except UsageError:
        return None
