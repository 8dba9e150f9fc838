"""Read the baseline and the policy at the base ref, since anyone could delete the baseline and record a lower one.

Only a base that has no baseline makes a first adoption. One that can't be read, or that has moved, doesn't.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pytest_evalgate.gate.plan import BaseRef
from pytest_evalgate.project.digest import fingerprint
from pytest_evalgate.project.locate import parse_table, relative_name
from pytest_evalgate.project.project import Project
from pytest_evalgate.project.settings import Settings, load_settings
from pytest_evalgate.store import git
from pytest_evalgate.store.baseline_file import parse_baseline
from pytest_evalgate.util.errors import UsageError

_IN_EVERY_BASELINE = r'^  "policy": \{"critical": '


class FoundBase(NamedTuple):
    """The base, if there is one to hold this run to."""

    base: BaseRef | None = None
    notes: tuple[str, ...] = ()
    fault: str = ""  # there is one, but it isn't in this clone


def find_base_ref(project: Project, ref: str | None, baseline_is_overridden: bool) -> FoundBase:
    if ref is not None:
        commit = git.resolve_commit(project.root, ref)
        if commit is None:
            raise UsageError(f"--evalgate-base: git knows no commit '{ref}' here. Fetch it, or correct the name.")
        return _read_base(project, ref, commit, baseline_is_overridden)

    base = git.github_base(project.root)
    if base is None:
        return FoundBase()
    if base.commit is None:
        named = f" ({base.ref})" if base.ref else ""
        return FoundBase(fault=f"the base of this change{named} is not in this clone, so its baseline can't be read")
    return _read_base(project, base.ref, base.commit, baseline_is_overridden)


def _read_base(project: Project, ref: str, commit: str, baseline_is_overridden: bool) -> FoundBase:
    settings = _settings_at(project, commit)
    content = None
    try:
        for name in _places(project, commit, settings, baseline_is_overridden):
            content = git.file_at(project.root, commit, name)
            if content is None:
                raise UsageError(f"git can't read {ref}:{name}")
            baseline = parse_baseline(content, f"{ref}:{name}")
            if baseline:
                return FoundBase(BaseRef(ref, baseline, settings.policy() if settings else baseline.policy, commit))
    except UsageError as error:
        version = fingerprint(content.hex()) if content else commit
        return FoundBase(BaseRef(ref, None, project.settings.policy(), commit, str(error), version))
    return FoundBase(notes=(f"{ref} has no baseline, so this counts as a first adoption.",))


def _places(project: Project, commit: str, settings: Settings | None, baseline_is_overridden: bool) -> Iterator[str]:
    """The files at the base that may be this project's baseline, the likeliest first."""
    root = project.root
    paths = [project.settings.baseline]
    if settings:
        paths.insert(1 if baseline_is_overridden else 0, settings.baseline)
    for path in paths:
        name = relative_name(root / path, root)
        if (root / path).resolve().is_relative_to(git.top_folder(root)) and git.has_file(root, commit, name):
            yield name

    # If the project moved, its baseline is one that has gone since.
    gone = [name for name in git.json_files_holding(root, commit, _IN_EVERY_BASELINE) if not (root / name).exists()]
    yield from sorted(gone, key=lambda name: -_ids_in(git.file_at(root, commit, name) or b"", project))


def _ids_in(content: bytes, project: Project) -> int:
    return sum(f'"{name}":'.encode() in content for name in project.suite.entries)


def _settings_at(project: Project, commit: str) -> Settings | None:
    content = git.file_at(project.root, commit, "pyproject.toml") or b""
    try:
        table = parse_table(content, "pyproject.toml")
        if table is None:
            return None
        return load_settings(table, "pyproject.toml")
    except UsageError:
        return None
