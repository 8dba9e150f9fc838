"""The copy of the project that blame and coverage work in, and what keeps them from the original."""

import io
import os
import tempfile

import pytest

from pytest_evalgate.explain.change import read_change
from pytest_evalgate.explain.scratch import Original, ScratchCopy
from pytest_evalgate.pytest_plugin.variant_start import WriteGuard
from pytest_evalgate.store.folders import PREFIX, ScratchFolder, delete_leftovers
from pytest_evalgate.util.errors import UsageError


@pytest.fixture(autouse=True)
def temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    return tmp_path / "temp"


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def copy_of(root, read_only=()):
    copy = ScratchCopy(Original(root, read_only))
    return copy, copy.in_copy(root)


def test_no_write_to_the_copy_reaches_the_original_even_through_a_link(app):
    app.write("shared/prompt.md", "shared")
    app.write("bot/prompts/own.md", "own")
    app.write("../elsewhere/shop.db", "rows")
    (app.root / "bot/linked").symlink_to(app.root / "shared")
    (app.root / "bot/data").symlink_to(app.root.parent / "elsewhere")
    app.commit()
    before = contents(app.root)

    copy, root = copy_of(app.root / "bot")
    copy.change_to({"../shared/prompt.md": "edited", "prompts/own.md": None})
    (root / "linked/new.md").write_text("new")
    (root / "data/shop.db").write_text("emptied")
    assert (root / "linked/prompt.md").read_text() == "edited"
    assert list((root / "prompts").iterdir()) == []
    copy.change_to({})
    assert (root / "prompts/own.md").read_text() == "own"
    copy.delete()
    assert contents(app.root) == before
    assert app.read("../elsewhere/shop.db") == "rows"


def test_what_the_app_wrote_under_one_variant_is_gone_under_the_next(app):
    for name in ("prompt.md", "index/old.txt", "shop.db"):
        app.write(name, "as it was")
    copy, root = copy_of(app.root)
    copy.change_to({"prompt.md": "edited"})
    (root / "index/old.txt").unlink()
    (root / "index").rmdir()
    (root / "cache").mkdir()
    (root / "cache/new.txt").write_text("built from the edit")
    (root / "shop.db").write_text("emptied")
    (root / "prompt.md").write_text("spoilt")

    copy.change_to({"prompt.md": "edited"}, copy.written_by_the_app())
    assert contents(root) == contents(app.root) | {"prompt.md": "edited"}
    assert not (root / "cache").exists()


def test_installed_packages_are_left_out_and_nothing_is_linked(app):
    for name in ("bot.py", "env/pyvenv.cfg", "conda/conda-meta/history", "web/node_modules/a.js"):
        app.write(name, "x")
    _, root = copy_of(app.root)
    assert list(contents(root)) == ["bot.py"]
    assert not any(path.is_symlink() for path in root.rglob("*"))


def test_a_project_that_is_too_large_is_refused_until_its_data_is_read_only(app):
    app.write("data/docs/prompt.md", "mine")
    app.write("data/model.bin", "")
    os.truncate(app.root / "data/model.bin", 2_100_000_000)  # sparse, so it takes no room
    with pytest.raises(UsageError, match=r'read_only = \["data"\]'):
        Original(app.root)

    copy, root = copy_of(app.root, ["data"])
    assert (root / "data").is_symlink()
    copy.change_to({"data/docs/prompt.md": "edited"})
    assert (root / "data/docs/prompt.md").read_text() == "edited"
    assert app.read("data/docs/prompt.md") == "mine"
    copy.change_to({})
    assert (root / "data/docs/prompt.md").read_text() == "mine"


def test_only_the_copies_of_runs_that_are_over_are_cleared(temporary_folder):
    in_use = ScratchFolder()
    (temporary_folder / f"{PREFIX}killed/copy").mkdir(parents=True)
    (temporary_folder / f"{PREFIX}killed/copy/.env").write_text("KEY=x")
    delete_leftovers()
    assert list(temporary_folder.iterdir()) == [in_use.path]
    assert in_use.contents.is_dir()


@pytest.mark.parametrize(
    ("database", "is_stopped"),
    [
        ("/shop/orders.db", True),
        ("file:/shop/orders.db?cache=shared", True),
        ("file:/shop/orders.db?mode=ro", False),
        ("/shop/data/atlas.db", False),
        ("/shop/.evalgate/store.sqlite", False),
        ("/shopping/orders.db", False),
    ],
)
def test_opening_one_of_the_users_databases_counts_as_a_write(database, is_stopped):
    messages = io.BytesIO()
    guard = WriteGuard(messages, protected=["/shop"], unprotected=["/shop/.evalgate"], read_only=["/shop/data"])
    try:
        guard.before_database(database)
    except PermissionError:
        assert b"orders.db" in messages.getvalue()
    assert bool(messages.getvalue()) == is_stopped


def test_blame_knows_which_parts_of_a_change_it_cannot_undo(app):
    app.cases([{"input": "q", "equals": "ok"}])
    for name in ("prompt.md", "run.sh", "requirements.txt", "library/prompt.md"):
        app.write(name, "old")
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "start"]):
        app.git("-C", "library", *command)
    app.commit()

    for name in ("prompt.md", "requirements.txt", "library/prompt.md"):
        app.write(name, "new")
    (app.root / "run.sh").chmod(0o755)
    app.settings(target="other:answer")
    not_undone = read_change(app.load(), "HEAD").not_undone
    assert not_undone == ["library", "pyproject.toml", "requirements.txt", "run.sh"]
