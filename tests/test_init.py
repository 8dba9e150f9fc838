import ntpath
import re
import shlex
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest
from support.app import App
from support.files import REPOSITORY
from support.project import Project

from pytest_evalgate.cli.dependencies import read_dependencies
from pytest_evalgate.cli.init import gate_job
from pytest_evalgate.project import locate
from pytest_evalgate.util import wording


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
    before = {path: path.read_bytes() for path in bare.root.rglob("*") if path.is_file()}
    assert App(bare.root).cli("init").status == 0
    assert before == {path: path.read_bytes() for path in bare.root.rglob("*") if path.is_file()}
    assert len(before) == 5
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
    assert gate_job(read_dependencies(REPOSITORY / "example_project")._replace(options=[])) in pipeline.replace(
        "    needs: checks\n", ""
    )


PROJECT = '[project]\nname = "app"\n'


@pytest.mark.parametrize(
    ("written", "commands", "keys"),
    [
        (
            {"requirements.txt": "langchain_openai>=1 # not anthropic\n".encode("utf-16"), "requirements-dev.txt": ""},
            ["pip install -r requirements.txt -r requirements-dev.txt", "pytest --evalgate "],
            ["OPENAI_API_KEY"],
        ),
        (
            {"pyproject.toml": PROJECT + 'dependencies = ["pydantic-ai-slim[groq]"]', "uv.lock": ""},
            ["uv run --locked pytest --evalgate ", "uv run --locked pytest-evalgate verdict"],
            ["GROQ_API_KEY"],
        ),
        (
            {
                "pyproject.toml": PROJECT + "optional-dependencies.test = ['pytest-evalgate']",
                "uv.lock": "",
                ".gitignore": "*.lock",
            },
            ["uv run --extra test pytest --evalgate "],
            ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"],
        ),
        (
            {
                "pyproject.toml": '[tool.poetry.dependencies]\ngoogle-genai = "*"',
                ".env.example": "CO_API_KEY=\nDEBUG=1",
            },
            ["pipx install poetry && poetry install", "poetry run pytest --evalgate "],
            ["GEMINI_API_KEY", "CO_API_KEY"],
        ),
    ],
)
def test_the_workflow_installs_the_project_its_own_way_and_passes_its_own_keys(bare, written, commands, keys):
    bare.git("init", "-q")
    for name, content in written.items():
        bare.write(name, content)
    out = App(bare.root).cli("init").out
    workflow = bare.read(".github/workflows/evalgate.yml")
    assert [command for command in commands if f"run: {command}" not in workflow] == []
    assert re.findall(r"secrets\.(\w+)", workflow) == keys
    assert " ".join(keys) in out


def test_on_windows_another_drive_keeps_its_whole_path_and_commands_have_double_quotes(monkeypatch):
    monkeypatch.setattr(locate, "os", SimpleNamespace(path=ntpath))
    monkeypatch.setattr(wording, "os", SimpleNamespace(name="nt"))
    name = locate.relative_name(PureWindowsPath(r"D:\my app\cases.jsonl"), PureWindowsPath("C:/work"))
    assert (wording.shell_word(name), wording.shell_word("evals/a.jsonl::b")) == (
        '"D:/my app/cases.jsonl"',
        "evals/a.jsonl::b",
    )


def test_init_fits_the_repositorys_branch_projects_and_prompt_folders(app):
    app.write("services/bot/src/bot/prompts/system.md", "Be brief.")
    app.commit()
    app.git("branch", "-m", "trunk")
    top = app.root
    app.root = top / "services/bot"
    assert 'require the check "gate-services-bot"' in app.cli("init").words
    workflow = (top / ".github/workflows/evalgate-services-bot.yml").read_text()
    assert ("branches: [trunk]" in workflow, "\n  gate-services-bot:" in workflow) == (True, True)
    owned = [line.split()[0] for line in (top / ".github/CODEOWNERS").read_text().splitlines()[1:]]
    assert [path for path in owned if "prompts" in path] == ["/services/bot/src/bot/prompts/"]


def test_the_check_gets_another_name_if_a_workflow_has_a_job_called_gate(app):
    app.write(".github/workflows/ci.yml", "jobs:\n  gate:\n    runs-on: ubuntu-latest\n")
    assert 'require the check "evalgate"' in app.cli("init").words
    assert "\n  evalgate:\n" in app.read(".github/workflows/evalgate.yml")


@pytest.mark.parametrize("branch", ["1.10", "on", "release,2"])
def test_a_branchs_name_stays_text_in_the_workflow(app, branch):
    app.commit()
    app.git("branch", "-m", branch)
    app.cli("init")
    assert f'branches: ["{branch}"]' in app.read(".github/workflows/evalgate.yml")


def test_init_fits_a_project_whose_tests_are_its_cases(app):
    app.write("tests/evals/test_shop.py", "")
    app.write(".env.example", "OPENROUTER_API_KEY=")
    settings = '[tool.pytest.ini_options]\naddopts = "-m \'not llm\'"\n[tool.evalgate]\ncases = ["tests/evals/*.py"]'
    app.write("pyproject.toml", settings)
    said = app.cli("init").words
    assert "starter" not in said
    assert 'add -m ""' in said
    assert "secrets.OPENROUTER_API_KEY" in app.read(".github/workflows/evalgate.yml")
    assert "/tests/evals/ @" in app.read(".github/CODEOWNERS")
