"""Tables, YAML and JSON files give the same cases as JSONL."""

import csv
import datetime
import io
import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.loading import digests, load, refusal

from pytest_evalgate.project.validation import parse_date
from pytest_evalgate.util.errors import UsageError

CASES = [
    {"id": "007", "category": "menu", "input": "Crème brûlée; £3, où?", "must_contain": ["No"], "critical": True},
    {"id": "b", "category": "menu", "input": {"ask": "café"}, "must_contain": ["7,200", "ok"], "max_words": 1200},
]
TABLE = """id,category,input,must_contain,max_words,critical
007,menu,"Crème brûlée; £3, où?",No,,TRUE
b,menu,"{""ask"": ""café""}","7,200
ok",1200,
"""
SPREADSHEET = """sep=;
Support cases, by input;;;;;;

ID ;Category;Input;Must Contain;max-words;Critical;Remarks;
007; Menu;"Crème brûlée; £3, où?";No;;yes;ask the chef;
;;;;;;
b;Menu;"{""ask"": ""café""}";"[""7,200"", ""ok""]";1.200;no;
""".replace("\n", "\r\n")
YAML = """# Support cases
shared: &menu {category: menu}
cases:
  - <<: *menu
    id: 007
    input: Crème brûlée; £3, où?  # a comment
    must_contain: No
    critical: true
  - {<<: *menu, id: b, input: {ask: café}, must_contain: ["7,200", ok], max_words: 1200}
"""


def load_one(name, content, **table):
    return load({name: content}, cases=[f"evals/*{name[name.rindex('.') :].lower()}"], **table)


def refusal_of(name, content, **table):
    return refusal({name: content}, cases=[f"evals/{name}"], **table)


def as_jsonl(cases):
    return load("\n".join(map(json.dumps, cases)))


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("a.csv", TABLE, [2, 3]),
        ("a.CSV", TABLE.replace("\n", "\r"), [2, 3]),
        ("a.csv", "," + TABLE.replace("\n007", "\n0,007").replace("\nb,", "\n1,b,"), [2, 3]),
        *[("a.csv", SPREADSHEET.encode(name), [5, 7]) for name in ("utf-8-sig", "utf-16", "cp1252")],
        ("a.tsv", SPREADSHEET.replace(";", "\t").replace("\t £", "; £"), [5, 7]),
        ("a.yaml", YAML, [4, 9]),
        ("a.yml", "\n---\n".join(json.dumps([case]) for case in CASES), [1, 3]),
        ("a.json", json.dumps(CASES, indent=1), [2, 11]),
        ("a.json", json.dumps({"name": '"cases": [', "cases": CASES}, indent=1).encode("utf-16"), [4, 13]),
        ("a.json", json.dumps({"cases": CASES}), [1, 1]),
        ("a.json", "\n".join(map(json.dumps, CASES)), [1, 2]),
    ],
    ids=lambda value: value if str(value).startswith("a.") else "",
)
def test_each_form_gives_the_same_suite_and_knows_its_lines(name, content, lines):
    suite = load_one(name, content)
    assert digests(suite) == digests(as_jsonl(CASES))
    assert [(entry.line, entry.critical) for entry in suite.entries.values()] == [(lines[0], True), (lines[1], False)]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Puis-je annuler à la dernière minute ?", "cp1252"),
        ("Czy mogę zwrócić zamówienie? Proszę o szybką odpowiedź.", "cp1250"),
        ("Сколько стоит доставка?", "cp1251"),
        ("Θέλω επιστροφή στην παραγγελία μου", "cp1253"),
        ("Siparişimi iptal edebilir miyim? Değişiklik yapmak istiyorum.", "cp1254"),
        ("האם אפשר לבטל את ההזמנה שלי", "cp1255"),
        ("配送料はいくらですか", "cp932"),
    ],
)
def test_a_table_in_a_windows_code_page_is_read_and_named(text, encoding):
    suite = load_one("a.csv", f"id,input,equals\na,{text},ok\n".encode(encoding))
    assert (suite.entries["a"].case.input, encoding in suite.notes[0]) == (text, True)


def test_a_file_of_plain_letters_gets_no_note():
    assert load_one("a.csv", "input,equals\nq,ok\n").notes == []


def test_one_question_may_come_with_several_references():
    assert len(load_one("a.csv", "input,reference,max_words\nq,yes,9\nq,no,9\n").entries) == 2


def test_cells_hold_patterns_tools_turns_and_parts_of_objects():
    row = {
        "id": "a",
        "turns": 'Hi\n{"input": "Bye", "equals": "bye"}',
        "must_match": "[12]\n\\d{2}",
        "must_call_in_order": 'find\n{"name": "pay", "arguments": {"n": 1}}',
        "fields.order.total": "17",
        "Quarantine.Until": "14 Jan 2027",
        "quarantine.reason": "vague",
        "tags": "smoke, slow",
        "Owner": "sales" * 50_000,
    }
    case = load_one("a.csv", as_csv([row]), extra=["owner"]).entries["a"].case
    assert (case.turn_inputs, case.turns[1].equals, case.must_match) == (["Hi", "Bye"], "bye", ("[12]", "\\d{2}"))
    assert [(tool.name, tool.arguments) for tool in case.must_call_in_order] == [("find", {}), ("pay", {"n": 1})]
    assert (case.fields, case.tags, case.metadata) == ({"order.total": 17}, ("smoke", "slow"), {"owner": row["Owner"]})
    assert case.quarantine.until == datetime.date(2027, 1, 14)


def as_csv(rows, delimiter=","):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


BOMB = "a0: &a0 [xxxxxxxxxx]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        (
            "a.csv",
            "input,must_contian\nq,x\nr,y",
            "a.csv:1: unknown column \"must_contian\". Did you mean 'must_contain'?",
        ),
        ("a.csv", "question,answer\nq,x", "a.csv:1: no column is named `input`. This row has: question, answer"),
        ("a.csv", "q,__expected\nq,x", "pytest-evalgate import"),
        ("a.csv", "input,equals,Equals\nq,x,y", "two columns mean 'equals'"),
        ("a.csv", "input,equals\nq,x\nwell, then,x", "a.csv:3: column 3 has no name"),
        ("a.csv", 'input,equals\nq,x\n"r,y\ns,z', "a.csv:3: this row can't be read"),
        ("a.csv", "input,must_not_contain\nq,#REF!", "a.csv:2: must_not_contain: the cell holds the spreadsheet error"),
        ("a.csv", "input,must_not_contain\nq,[\u201cnut\u201d]", "straight double quotes"),
        ("a.csv", "input,must_not_contain\nq,\"['a', 'b']\"", "a list inside quotes"),
        ("a.csv", "input,max_words\nq,60.000", "a.csv:2: max_words"),
        ("a.csv", "```csv\ninput,equals\nq,x\n```", "code fence"),
        ("a.yaml", "- input: q\n  equals: x\n  equals: y", 'a.yaml:3: duplicate key "equals"'),
        ("a.yaml", "- input: q\n\tequals: x", "Indent with spaces"),
        ("a.yaml", "- input: Where is order #17?\n  equals: x", "a.yaml:1: YAML takes the #"),
        ("a.yaml", "- input: !!python/object/apply:print x\n  equals: x", "YAML tag"),
        ("a.yaml", "- input: q\n  equals: x\n- just text", "a.yaml:3: this is not a case"),
        ("a.yaml", "must_not_contain: x\ncases: [{input: q, equals: x}]", "no effect beside `cases`"),
        ("a.yaml", "tests: []", "pytest-evalgate import"),
        ("a.yaml", "- &a [*a]", "alias of itself"),
        ("a.yaml", "[" * 100_000, "a.yaml:1: "),
        ("a.yaml", BOMB, "aliases stand for more than"),
        ("a.json", '[\n{"input": "q", "equals": "x"},\n]', "a.json:3: bad JSON (trailing comma"),
        ("a.json", '// cases\n[{"input": "q", "equals": "x"}]', "a.json:1: this is a comment"),
        ("a.json", '[\n{"input": "q", "equals": "x"},\n{"input": "r"}]', "a.json:3: this case has no check"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_gets_one_message_with_its_line(name, content, said):
    (message,) = refusal_of(name, content).splitlines()
    assert said in message


def test_a_table_beside_the_suite_is_named_with_the_line_that_adds_it():
    files = {"a.jsonl": json.dumps(CASES[0]), "more.csv": "ID,Input,Must Contain\nx,Any rye?,rye\n"}
    assert 'Set cases = ["evals/*.jsonl", "evals/more.csv"]' in refusal(files)
    assert len(load(files, cases=["evals\\*.jsonl", "evals\\more.csv"]).entries) == 2


def test_the_baseline_is_never_taken_for_cases(app):
    app.settings(cases=["evals/*.json"], baseline="evals\\recorded.json")
    app.write("evals/a.json", json.dumps([{"input": "q", "equals": "ok"}]))
    assert app.update().status == 0
    assert (app.gate().ending, (app.root / "evals/recorded.json").exists()) == (("pass", 0), True)


def test_rename_takes_dotted_paths_on_both_sides():
    written = {"id": "a", "inputs": {"question": "q", "user": 7}, "outputs": [{"answer": "x"}], "ctx": "c"}
    rename = {"inputs": {"question": "input.ask"}, "ctx": "input.context", "outputs.0.answer": "must_contain"}
    assert "unknown field 'inputs.user'" in refusal(json.dumps(written), rename=rename)
    case = load(json.dumps(written), rename=rename, extra=["inputs"]).entries["a"].case
    assert (case.input, case.must_contain) == ({"ask": "q", "context": "c"}, ("x",))
    assert case.metadata == {"inputs": {"user": 7}}


@pytest.mark.parametrize(
    "text",
    ["2027-01-14", "2027/1/14", "14/01/2027", "1/14/2027", "14.01.2027", "Jan 14th, 2027", "2027-01-14 00:00:00"],
)
def test_a_date_with_one_reading(text):
    assert parse_date(text) == datetime.date(2027, 1, 14)


@pytest.mark.parametrize(
    ("text", "said"),
    [("01/02/2027", "2027-01-02 or 2027-02-01"), *[(text, "not a date") for text in ("Jan 2027", "46401", "14/1/27")]],
)
def test_any_other_date_is_refused(text, said):
    with pytest.raises(ValueError, match=said):
        parse_date(text)


words = st.text("abé,;|\"' :#-", min_size=1, max_size=8).map(lambda text: f"x{text}x")
cases = st.lists(st.fixed_dictionaries({"input": words, "must_contain": st.lists(words, min_size=1)}), min_size=1)


@given(cases, st.sampled_from(",;\t|"))
def test_what_a_library_writes_is_read_back(written, delimiter):
    written = [case | {"id": f"0{n}", "category": "c"} for n, case in enumerate(written)]
    table = as_csv([case | {"must_contain": "\n".join(case["must_contain"])} for case in written], delimiter)
    forms = {"a.csv": table, "a.yaml": yaml.safe_dump(written), "a.json": json.dumps(written, indent=1)}
    for name, content in forms.items():
        assert digests(load_one(name, content)) == digests(as_jsonl(written))


@given(st.sampled_from(["a.csv", "a.yaml", "a.json"]), st.binary(max_size=6), st.integers(0, 200))
def test_a_damaged_file_loads_or_is_refused_and_never_crashes(name, damage, position):
    whole = {"a.csv": TABLE, "a.yaml": YAML, "a.json": json.dumps(CASES)}[name].encode()
    with suppress(UsageError):
        assert load_one(name, whole[:position] + damage + whole[position + 1 :]).entries


def test_the_note_on_a_guessed_code_page_quotes_words_as_they_were_read():
    suite = load_one("a.csv", "id,input,equals\na,How much is a café? £3,ok\n".encode("cp1252"))
    *_, first, second = suite.entries["a"].case.input.split()
    assert f'"{first.rstrip("?")}", "{second}"' in suite.notes[0]


@pytest.mark.parametrize(
    ("column", "ban"),
    [("must_not_contain", "pełny zwrot"), ("must_not_match", "pełn"), ("must_not_call", '{"name": "zwróć"}')],
)
def test_a_ban_with_a_guessed_letter_is_refused(column, ban):
    table = f"input;{column}\nCzy mogę zwrócić?;{ban}\n"
    assert "Save the file as UTF-8" in refusal({"a.csv": table.encode("cp1250")}, cases="evals/a.csv")
    assert len(load_one("a.csv", table).entries) == 1


def test_a_guessed_code_page_may_have_bans_in_ascii_and_shared_punctuation():
    suite = load_one("a.csv", "id;input;must_not_contain\na;Déjà vu à Paris;don\u2019t pay\n".encode("cp1252"))
    assert suite.entries["a"].case.must_not_contain == ("don\u2019t pay",)


@pytest.mark.parametrize(
    "cell", ["peanut, walnut", "peanut,walnut", "peanut; walnut", "peanut|walnut", "peanut,\nwalnut"]
)
def test_a_ban_that_may_be_several_is_refused_with_both_ways_to_write_it(cell):
    message = refusal({"a.csv": f'input,must_not_contain\nq,"{cell}"\n'}, cases="evals/a.csv")
    assert '["peanut", "walnut"]' in message
    assert f'["{cell}"]'.replace("\n", " ") in message


@pytest.mark.parametrize(
    ("cell", "bans"), [("1,000 off", ("1,000 off",)), ('[""a, b""]', ("a, b",)), ("a, b\nc", ("a, b", "c"))]
)
def test_a_comma_in_a_number_or_in_a_list_of_bans_is_fine(cell, bans):
    suite = load_one("a.csv", f'id,input,must_not_contain\na,q,"{cell}"\n')
    assert suite.entries["a"].case.must_not_contain == bans


def test_any_field_that_is_null_counts_as_left_out():
    turn = {"input": "Hi", "must_call": {"name": "find"}}
    with_nulls = {"input": "Hi", "must_contain": None, "must_call": {"name": "find", "arguments": None}, "cost": None}
    written = {"id": "a", "turns": [with_nulls], "token_cost": None}
    assert digests(as_jsonl([written])) == digests(as_jsonl([{"id": "a", "turns": [turn]}]))
