import re
import shlex

import pytest
from support.app import App
from support.files import REPOSITORY
from support.project import Project

from pytest_evalgate.scaffold.init import template


@pytest.fixture
def bare(tmp_path):
    (tmp_path / "app").mkdir()
    return Project(tmp_path / "app", scripted=False)


@pytest.mark.parametrize("pyproject", [None, '[project]\r\nname = "app"  # mine'])
def test_the_printed_steps_reach_a_green_gate(bare, pyproject):
    if pyproject:
        bare.write("pyproject.toml", pyproject)
    commands = re.findall(r"pytest --evalgate.*", bare.run("pytest-evalgate", "init").out)
    assert [bare.run(*shlex.split(command)).ending for command in commands[:2]] == [("partial", 0), ("pass", 0)]
    assert (bare.root / "pyproject.toml").read_bytes().startswith((pyproject or "").encode())


def test_nothing_is_overwritten_or_switched_off(bare):
    bare.write("CODEOWNERS", "* @team")
    bare.write("evals/mine.jsonl", '{"input": "hi", "max_words": 50}')
    bare.write("evals/target.py", "answer = str")
    App(bare.root).cli("init")
    files = {path: path.read_bytes() for path in bare.root.rglob("*") if path.is_file()}
    assert App(bare.root).cli("init").status == 0
    assert files == {path: path.read_bytes() for path in bare.root.rglob("*") if path.is_file()}
    assert len(files) == 5
    assert bare.read("evals/target.py") == "answer = str"
    bare.record()


@pytest.mark.parametrize("content", ["[broken", "tool = {ruff = {}}"])
def test_a_pyproject_that_cannot_take_the_table_is_left_alone(bare, content):
    bare.write("pyproject.toml", content)
    App(bare.root).cli("init").refuses("pyproject.toml")
    assert [path.read_text() for path in bare.root.iterdir()] == [content]


def test_in_a_subfolder_the_workflow_goes_to_the_top_of_the_repository(bare):
    bare.write("bots/crumb/README", "")
    bare.git("init", "-q")
    bare.run("pytest-evalgate", "init", "bots/crumb")
    assert 'PROJECT: "bots/crumb"' in bare.read(".github/workflows/evalgate-bots-crumb.yml")
    assert "/bots/crumb/evals/ " in bare.read(".github/CODEOWNERS")


def test_the_example_uses_the_same_gate_job():
    pipeline = (REPOSITORY / "example_project/.github/workflows/pipeline.yml").read_text(encoding="utf-8")
    assert template("gate-job.yml") in pipeline.replace("    needs: checks\n", "")
