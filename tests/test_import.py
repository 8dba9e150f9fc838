"""`pytest-evalgate import`, on promptfoo's files."""

import json

import pytest

from pytest_evalgate import cli

CONFIG = r"""
prompts: ["{{question}}"]
assertionTemplates:
  polite: {type: not-icontains, value: as an AI}
defaultTest:
  assert:
    - $ref: "#/assertionTemplates/polite"
    - {type: latency, threshold: 100}
tests:
  - description: Rye price
    vars: {question: "How much is rye?"}
    metadata: {category: Menu}
    assert:
      - {type: contains-any, value: [rye, spelt]}
      - {type: icontains-any, value: "4, four"}
      - {type: javascript, value: "file://check.js"}
      - {type: factuality, value: Rye is 4 pounds.}
  - vars: {name: [Ann, Bo], context: "file://context.md"}
    threshold: 0.5
    assert:
      - type: assert-set
        assert: [{type: starts-with, value: "Dear {{ name }}."}, {type: regex, value: "("}]
  - vars: {question: "file://make.py"}
  - file://more/*.csv
  - file://generate.py:tests
"""


@pytest.fixture
def run_import(app, monkeypatch, capsys):
    app.settings()
    monkeypatch.chdir(app.root)

    def run(name, content):
        app.write(name, content)
        status = cli.main(["import", name])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


def written(app, name):
    return [json.loads(line) for line in app.read(f"evals/{name}.jsonl").splitlines()]


def test_a_config_becomes_cases_and_all_that_is_left_behind_is_listed(app, run_import):
    app.write("context.md", "We bake.\n")
    app.write("make.py", "open('ran', 'w')")
    app.write("more/a.csv", 'q,__expected,__expected2\nCapital?,Note: Paris,"grade: Is it short?"\nSum?,python: 1,\n')
    status, out = run_import("promptfooconfig.yaml", CONFIG)
    price, ann, bo, capital, total = written(app, "promptfoo")
    assert price == {
        "id": "promptfoo-rye-price",
        "category": "Menu",
        "input": "How much is rye?",
        "must_not_contain": ["as an AI"],
        "must_contain_any": ["rye", "spelt"],
        "must_match": ["(?i)4|four"],
        "rubric": "Does the reply agree with the facts in the reference?",
        "reference": "Rye is 4 pounds.",
        "note": "Rye price",
    }
    assert (ann["input"], bo["must_match"]) == ({"name": "Ann", "context": "We bake."}, [r"\ADear\ Bo\."])
    assert (capital["equals"], capital["rubric"], "equals" in total) == ("Note: Paris", "Is it short?", False)
    for left in ("defaultTest: latency", ":10: javascript", ":18: threshold", 'regex "("', "make.py", "generate.py"):
        assert left in out
    assert (status, "a.csv:3: python" in out, (app.root / "ran").exists()) == (0, True, False)
    assert len(app.load().suite.entries) == 5


def test_nothing_is_overwritten(app, run_import):
    tests = json.dumps({"vars": {"q": "Hi"}, "assert": [{"type": "is-json"}]})
    assert run_import("tests.jsonl", tests)[0] == 0
    before = app.read("evals/tests.jsonl")
    status, out = run_import("tests.jsonl", tests.replace("Hi", "Bye"))
    assert (status, "exists already" in out, app.read("evals/tests.jsonl")) == (4, True, before)
    app.script({"Hi": "not JSON"})
    assert app.focused().status_list == ["failed"]


def test_a_test_with_only_a_rubric_needs_a_check_for_every_case(app, run_import):
    tests = "- vars: {q: Hi}\n  assert: [{type: llm-rubric, value: Is it warm}]"
    status, out = run_import("tone.yaml", tests)
    assert (status, "tone.yaml:1: the whole case: it has only a rubric" in out) == (1, True)
    app.settings(every_case={"max_words": 200})
    assert run_import("tone.yaml", tests)[0] == 0
    assert written(app, "tone") == [{"id": "tone-hi", "input": "Hi", "rubric": "Is it warm"}]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [("a.yaml", "tests: [", "bad YAML"), ("a.js", "", "no script is run"), ("a.yaml", "- a.yaml", "names itself")],
)
def test_a_file_that_cannot_be_imported_writes_nothing(app, run_import, name, content, said):
    status, out = run_import(name, content)
    assert (status != 0, said in out, (app.root / "evals").exists()) == (True, True, False)


@pytest.mark.parametrize(
    ("expected", "passes", "fails"),
    [
        ("not-contains: \u2014", "A well-known fact.", "A fact \u2014 well known."),
        ("contains: **Plain**", "**Plain** text", "Plain text"),
        ('contains-any:"1,000","2,000"', "It is 2,000.", "It is 1."),
        ("not-equals: No.", "No. Sorry.", "No."),
    ],
)
def test_an_assertion_keeps_its_meaning(app, run_import, expected, passes, fails):
    cell = expected.replace('"', '""')
    run_import("a.csv", f'q,__expected\nHi,"{cell}"\n')
    for reply, status in ((passes, "passed"), (fails, "failed")):
        app.script({"Hi": reply})
        assert app.focused().status_list == [status]
