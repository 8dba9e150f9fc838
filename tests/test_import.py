"""`pytest-evalgate import`, on promptfoo's files."""

import json

import pytest

from pytest_evalgate.cli import main as cli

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
        "must_not_match": ["(?i)as an AI"],
        "must_match": ["rye|spelt", "(?i)4|four"],
        "rubric": "Does the reply agree with the facts in the reference?",
        "reference": "Rye is 4 pounds.",
        "note": "Rye price",
    }
    assert (ann["input"], bo["must_match"]) == ("We bake.", [r"\ADear Bo\."])
    assert (capital["must_match"], capital["rubric"]) == ([r"\ANote: Paris\Z"], "Is it short?")
    assert "must_match" not in total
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
    app.settings(judge={"model": "m"}, max_judged_drop=10)
    assert run_import("judged.yaml", tests)[0] == 0
    app.settings(max_judged_drop=None, every_case={"max_words": 200})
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
        ("contains: Yes", "Yes", "yes"),
        ("not-contains: AI", "Email us again.", "As an AI"),
        ("icontains: NUT", "A walnut", "An egg"),
        ("contains: /menu/", "See /menu/", "See the menu"),
        ("Paris", "Paris", "paris."),
        ("is-json", '{"tip": "use ```"}', 'Here:\n```json\n{"a": 1}\n```'),
        ("is-json", "[1]", "<think>x</think>[1]"),
        ("is-json", "[1]", 'A 5" cake: ```{"a": 1}```'),
    ],
)
def test_an_assertion_keeps_its_meaning(app, run_import, expected, passes, fails):
    cell = expected.replace('"', '""')
    run_import("a.csv", f'q,__expected\nHi,"{cell}"\n')
    for reply, status in ((passes, "passed"), (fails, "failed")):
        app.script({"Hi": reply})
        assert app.focused().status_list == [status]


@pytest.mark.parametrize(
    ("prompt", "given"),
    [("{{question}}", "When?"), ("file://prompt.txt", {"question": "When?", "wanted": "9"})],
)
def test_a_variable_that_only_assertions_use_is_kept_out_of_the_input(app, run_import, prompt, given):
    app.write("prompt.txt", "{{ question }} Say {{ wanted | trim }}.")
    test = {"vars": {"question": "When?", "wanted": "9"}, "assert": [{"type": "contains", "value": "{{wanted}}"}]}
    run_import("a.json", json.dumps({"prompts": [prompt], "tests": [test]}))
    assert [(case["input"], case["must_match"]) for case in written(app, "a")] == [(given, ["9"])]


def test_scripts_say_which_variables_belong_to_the_prompt_and_which_to_an_assertion(app, run_import):
    app.write("prompt.py", "def make(context):\n    return 'In {language}: {question}'.format(**context['vars'])")
    app.write("check.py", "def get_assert(output, context):\n    return context['vars']['expected'] in output")
    assertions = [{"type": "contains", "value": "{{question}}"}, {"type": "python", "value": "file://check.py"}]
    test = {"vars": {"question": "When?", "language": "French", "expected": "9"}, "assert": assertions}
    run_import("a.json", json.dumps({"prompts": ["file://prompt.py:make"], "tests": [test]}))
    assert written(app, "a")[0]["input"] == {"question": "When?", "language": "French"}


def test_a_conversation_id_may_be_a_default(app, run_import):
    tests = [{"vars": {"q": text}, "assert": [{"type": "contains", "value": "ok"}]} for text in ("Hi", "Bye")]
    run_import("a.json", json.dumps({"defaultTest": {"metadata": {"conversationId": "one"}}, "tests": tests}))
    assert [len(case["turns"]) for case in written(app, "a")] == [2]


def test_a_conversation_is_joined_or_listed(app, run_import):
    def turn(conversation, **variables):
        check = {"type": "contains", "value": "ok"}
        return {"vars": variables, "metadata": {"conversationId": conversation}, "assert": [check]}

    tests = [turn(1, q="Hi"), turn(2, q="Hi", name="Al"), turn(1, q="Bye")]
    _, out = run_import("a.json", json.dumps(tests))
    [case] = written(app, "a")
    assert case["turns"] == [{"input": "Hi", "must_match": ["ok"]}, {"input": "Bye", "must_match": ["ok"]}]
    assert "a.json, test 2: the whole case: it is a turn of a conversation" in out


def test_import_has_the_readers_size_limit_and_refuses_a_guessed_ban(app, run_import, monkeypatch):
    table = "q,__expected\nCzy mogę zwrócić?,not-contains: pełny zwrot\n"
    assert "Save the file as UTF-8" in run_import("a.csv", table.encode("cp1250"))[1]
    monkeypatch.setattr("pytest_evalgate.project.readers.rows.MAX_FILE_BYTES", 10)
    assert "over the limit" in run_import("a.csv", table)[1]
    assert not (app.root / "evals").exists()
