"""The manual's examples, as they are written."""

import json
import re
import tomllib

import pytest
from support.files import REPOSITORY

from pytest_evalgate import Case
from pytest_evalgate.project.settings import load_settings

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md"), REPOSITORY / "example_project/README.md"]
SUPPORT = """
import os
from pytest_evalgate import Reply, ToolCall

def answer(text):
    said = "Sorry." if os.environ.get("WORSE") else "It has walnut, is on its way, and takes 48 hours to cancel."
    return Reply(said, tool_calls=[ToolCall("find_order")])
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere_and_settings_and_cases_are_valid(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    for block in blocks(page, "toml"):
        table = tomllib.loads(block)
        load_settings(table.get("tool", {}).get("evalgate", table), page.name)
    for block in blocks(page, "json"):
        if not block.startswith(('{"format"', '"')):  # an output, or a part of a case
            for line in block.splitlines():
                Case.model_validate(json.loads(line))


def assert_blocks_only_a_worse_app(project):
    project.record()
    assert project.gate().ending == ("pass", 0)
    assert project.gate(WORSE="1").ending == ("regressed", 1)


@pytest.mark.parametrize("page", ["README.md", "docs/getting-started.md"])
def test_the_first_gate(project, page):
    project.write("myapp/support.py", SUPPORT)
    project.write("pyproject.toml", blocks(page, "toml")[0])
    project.write("evals/cases.jsonl", blocks(page, "json")[0])
    assert_blocks_only_a_worse_app(project)


def test_test_functions(project):
    page = "docs/test-functions.md"
    stand_ins = """
def answer(text): return "Sorry." if os.environ.get("WORSE") else "It has walnut, and takes 48 hours to cancel."
def search(question): return ["cancellation"]
def recall(chunks, wanted): return len(set(chunks) & set(wanted)) / len(wanted)
def my_judge(question, reply): return True
"""
    project.write("bot.py", "import os" + stand_ins)
    project.write("pyproject.toml", blocks(page, "toml")[0])
    project.write("evals/test_allergy.py", "\n".join(["from bot import *", *blocks(page, "python")]))
    assert_blocks_only_a_worse_app(project)
    assert project.verdict_data()["scores"]["recall"]["baseline"] == 100


def test_a_score(project):
    page = "docs/scores.md"
    index = """
import os
from types import SimpleNamespace
found = ["menu"] if os.environ.get("WORSE") else ["cancelling", "refunds"]
index = SimpleNamespace(search=lambda question, limit: [SimpleNamespace(id=name) for name in found])
"""
    target, conftest = blocks(page, "python")
    project.write("bot.py", index + target)
    project.write("conftest.py", conftest)
    project.write("evals/cases.jsonl", blocks(page, "json")[0])
    project.settings(target="bot:search")
    assert_blocks_only_a_worse_app(project)


def test_a_custom_check(project):
    page = "docs/extending.md"
    project.write("bot.py", "import os\nanswer = lambda text: 'Call us. ' * (5 if os.environ.get('WORSE') else 1)")
    project.write("conftest.py", blocks(page, "python")[0])
    project.write("evals/cases.jsonl", blocks(page, "json")[0])
    assert_blocks_only_a_worse_app(project)


def test_a_judged_rate(app, provider):
    page = "docs/judge.md"
    case = json.loads(blocks(page, "json")[-1])
    app.settings(**tomllib.loads(blocks(page, "toml")[-1])["tool"]["evalgate"])
    app.cases([case | {"id": str(number)} for number in range(5)])
    provider.respond = lambda question, request: json.dumps({"reason": "So.", "passed": "Thursday." in question})
    app.answer = lambda text: "She needs it on Thursday."
    app.record()
    assert app.gate().ending == ("pass", 0)
    app.answer = lambda text: "She likes lemons."
    assert app.gate().ending == ("regressed", 1)
