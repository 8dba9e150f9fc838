import json
import unicodedata
from contextlib import suppress

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.files import REPOSITORY, rows
from support.loading import digests, load, refusal

from pytest_evalgate import Case
from pytest_evalgate.cli import main as cli
from pytest_evalgate.project.digest import case_meaning, fingerprint
from pytest_evalgate.project.names import one_typo_apart, singular_and_plural
from pytest_evalgate.project.readers.json_files import MAX_LINE_BYTES
from pytest_evalgate.pytest_plugin.arguments import wanted_markers
from pytest_evalgate.util.errors import UsageError

GOOD = '{"id": "good", "input": "caf\u00e9?", "must_contain": "caf\u00e9"}'


def lines(cases):
    return "\n".join(map(json.dumps, cases))


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"must_contains": "x"}, "unknown field 'must_contains'. Did you mean 'must_contain'? If your files use other"),
        ({}, "no check"),
        ({"max_words": 1, "critical": "yes"}, "critical"),
        ({"must_contain": [], "fields": {}, "json_schema": {}, "checks": {}}, "no check"),
        ({"rubric": "Kind?"}, "a rubric is only advice"),
        ({"must_contain": ["x", " ** "]}, "must_contain: an empty phrase"),
        ({"equals": ""}, "equals: an empty phrase"),
        ({"must_contain": [True]}, "must_contain: should be a valid string, but is true"),
        ({"must_not_match": "/peanut/i"}, 'Write "(?i)peanut"'),
        ({"must_not_match": ["/peanut/"]}, 'Write "peanut"'),
        ({"must_not_contain": "/peanut/gi"}, "JavaScript regular expression"),
        ({"must_not_contain": "['peanut', 'walnut']"}, 'a list inside quotes. Write ["peanut", "walnut"]'),
        ({"must_not_call": '["pay"]'}, "a list inside quotes"),
        ({"must_match": "("}, "not a valid regular expression"),
        ({"must_not_match": "\bnut\b"}, "backspace"),
        ({"max_words": "5"}, "max_words: should be a valid integer"),
        ({"json_schema": {"type": "text"}}, "not a usable JSON Schema"),
        ({"max_words": 1, "turns": ["a"]}, "either `input` or `turns`"),
        ({"max_words": 1, "id": "good"}, "duplicate id 'good', also at evals/cases.jsonl:1"),
        ({"max_words": 1, "id": "a\nb"}, "one line"),
        ({"max_words": 1, "category": "Skip"}, "can't be a pytest marker"),
        ({"max_words": 1, "tags": ["critical"]}, "doesn't make a case critical"),
        ({"must_call": {"name": "a", "argument": {}}}, "Did you mean 'arguments'?"),
        ({"max_words": 1, "quarantine": {"reason": "x", "until": "2027-02-02"}}, "2027-02-01 or earlier"),
        ({"max_words": 1, "quarantine": {"reason": "x", "until": "01/02/2027"}}, "quarantine.until"),
        ({"max_words": 1, "quarantine": {"until": "2027-01-05"}}, "'quarantine.reason' is missing"),
    ],
)
def test_a_bad_case_is_refused_with_its_line(fields, said):
    message = refusal(f"{GOOD}\n\n{json.dumps({'input': 'q'} | fields)}")
    assert message.startswith("evals/cases.jsonl:3: ")
    assert said in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"[\n{GOOD},\n{GOOD}\n]", "JSON array"),
        (f"```\n{GOOD}", "code fence"),
        (f"// allergies\n{GOOD}", "comment"),
        (json.dumps(json.loads(GOOD), indent=2), "pretty-printed"),
        (GOOD.encode("utf-16"), "UTF-16"),
        (GOOD.encode("utf-16-le"), "UTF-16"),
        (GOOD.encode("cp1252"), "not UTF-8"),
        (GOOD + ",", "comma"),
        (GOOD.replace('"', "'"), "straight double quotes"),
        ('{"input": 1, "must_match": "\\d"}', "Double each backslash"),
        ("<<<<<<< HEAD", "merge conflict"),
        ('{"input": 1, "equals": 1, "equals": 2}', 'duplicate key "equals"'),
        ('{"input": ' + "[" * 5000, "200 deep"),
        ('{"input": NaN, "equals": 1}', "bad JSON"),
        ("\n\n", "no cases"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_a_file_in_another_form_gets_one_message_that_names_the_cause(content, cause):
    (message,) = refusal(content).splitlines()
    assert cause in message


def test_a_line_past_the_limit_is_refused():
    assert "the limit is" in refusal('{"input": "' + "x" * MAX_LINE_BYTES + '"}')


def test_every_problem_is_listed_at_once():
    message = refusal({"a.jsonl": '{"input": 1}\n{', "b.jsonl": "7"})
    assert [line.split(" ")[0] for line in message.splitlines()] == [
        "evals/a.jsonl:1:",
        "evals/a.jsonl:2:",
        "evals/b.jsonl:1:",
    ]


def test_a_schema_never_fetches_a_reference(provider):
    provider.verify_request = lambda *_: provider.questions.append("connected")
    assert "never fetched" in refusal(lines([{"input": 1, "json_schema": {"$ref": f"{provider.url}/schema"}}]))
    assert provider.questions == []


@pytest.mark.parametrize(
    "files",
    [
        {"cases.jsonl": f"\ufeff\r\n  {GOOD}\r\n\r\n"},
        {"cases.JSONL": GOOD},
        {"\uff43ases.jsonl": GOOD},
        {"Cases.jsonl": unicodedata.normalize("NFD", GOOD), "._cases.jsonl": b"\0\5"},
        {"cases.jsonl": GOOD.replace("}", ', "turns": null, "rubric": null, "must_not_contain": []}')},
        {"cases.jsonl": GOOD, "orders.json": '{"fields": 1}', "README.md": GOOD},
    ],
)
def test_a_file_as_people_save_it_means_the_same(files):
    assert digests(load(files, folder="my [caf\u00e9] *")) == digests(load(GOOD))


@pytest.mark.parametrize("name", ["more.json", "more.ndjson", "more.jsonl.txt", "old/more.jsonl"])
def test_no_file_that_looks_like_cases_is_skipped_in_silence(name):
    files = {"cases.jsonl": GOOD, name: GOOD}
    assert f"evals/{name} looks like cases" in refusal(files)
    assert f"evals/{name} looks like cases" in load(files, cases=["evals/cases.jsonl"]).notes[0]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({"critical": ["alergy"]}, "no case has the category 'alergy'. Did you mean 'allergy'?"),
        ({"category": {"tone": {"min_score": 50}}}, "no case has the category 'tone'"),
        ({"category": {"allergy": {"minscore": 1}}}, "Did you mean 'min_score'?"),
        ({"max_overal_drop": 1}, "Did you mean 'max_overall_drop'?"),
        ({"max_overall_drop": float("nan")}, "max_overall_drop"),
        ({"category": {"allergy": {"min_score": 0.9}}}, "For 90%, write 90"),
        ({"max_drop": 1}, "write max_overall_drop or max_category_drop"),
        ({"target": "http://[::1/chat"}, "target.url"),
        ({"judge": "claude"}, 'Write { model = "..." }'),
        ({"repeat": 0}, "repeat"),
        ({"repeat": True}, "repeat"),
        ({"concurrency": 0}, '"auto" or a whole number'),
        ({"target": {"model": "m"}}, "'target.system_file' is missing"),
        ({"target": 5}, "target: should be a valid string"),
        ({"replay_hosts": ["http://host"]}, "not URLs"),
        ({"cases": ["/evals/*.jsonl"]}, "relative"),
        ({"cases": ["evals/*.jsonl", "eval/*.jsonl"]}, "no file matches"),
        ({"rename": {"q": "inputs"}}, "Did you mean 'input'?"),
        ({"extra": ["must_contain"]}, "is a case field"),
    ],
)
def test_bad_settings_are_refused(table, said):
    assert said in refusal(lines(rows("allergy", 1)), **table)


def test_a_category_one_typo_from_a_critical_one_needs_its_own_table():
    content = lines(rows(" Refund ", 1) + rows("refunds", 1))
    assert "cases.jsonl:2: category 'refunds' is one typo or a plural away" in refusal(content, critical=["refund"])
    suite = load(content, critical=["REFUND"], category={"refunds": {}})
    assert [entry.critical for entry in suite.entries.values()] == [True, False]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("allergy", "Allergies", True),
        ("taxes", "tax", True),
        ("diagnosis", "diagnoses", True),
        ("refund policy", "refunds-policies", True),
        ("allergy", "allergy tests", False),
        ("tax", "taxis", False),
    ],
)
def test_plurals(one, other, same):
    assert singular_and_plural(one, other) == same


@pytest.mark.parametrize(
    ("other", "apart"),
    [("menu", 0), ("men", 1), ("menus", 1), ("manu", 1), ("mneu", 1), ("enu", 1), ("me", 0), ("emun", 0), ("mint", 0)],
)
def test_one_typo(other, apart):
    assert one_typo_apart("menu", other) == one_typo_apart(other, "menu") == apart


@pytest.mark.parametrize(("until", "critical"), [("2027-01-01", True), ("2027-01-02", False), ("2027-02-01", False)])
def test_quarantine_holds_through_its_last_day(until, critical):
    case = rows("allergy", 1, id="q", quarantine={"reason": "vague", "until": until})
    assert load(lines(case + rows("allergy", 1)), critical=["allergy"]).entries["q"].critical == critical
    if not critical:
        assert "in quarantine" in refusal(lines(case), critical=["allergy"])


def test_other_field_names_are_read_and_ids_survive_reordering():
    cases = [{"question": "Is it open?", "ideal": 7, "user": n} for n in (1, 2)]
    table = {"rename": {"question": "input", "ideal": "must_contain_any"}, "extra": ["user"]}
    suite = load({"Order Status.jsonl": lines(cases)}, **table)
    assert digests(suite) == digests(load({"Order Status.jsonl": lines(cases[::-1])}, **table))
    first = next(iter(suite.entries.values())).case
    assert first.id.startswith("is-it-open-")
    assert (first.category, first.must_contain_any, first.metadata) == ("order status", ("7",), {"user": 1})
    assert "two fields mean 'input'" in refusal(lines([cases[0] | {"input": "x"}]), **table)


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("a or b", "ab"),
        ("not a", ""),
        ("not (a or b) and c", "c"),
        ("not (a and not b)", "b"),
        ("not not a", "a"),
        ("a)(", "a"),
    ],
)
def test_markers_that_an_expression_asks_for(expression, wanted):
    assert wanted_markers(expression) == set(wanted)


def test_the_published_schema_is_current_and_accepts_the_example(capsys):
    assert cli.main(["schema"]) == 0
    schema = json.loads(capsys.readouterr().out)
    published = json.loads((REPOSITORY / "docs/case.schema.json").read_bytes())
    assert schema["properties"].keys() == published["properties"].keys()
    for validator in map(jsonschema_rs.validator_for, (schema, published)):
        for line in (REPOSITORY / "example_project/evals/cases.jsonl").read_bytes().splitlines():
            validator.validate(json.loads(line))
        assert not validator.is_valid({"input": "q", "must_contains": "x"})


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "until", "type", "$ref"]), inner)
    ),
    max_leaves=5,
)
fields = st.dictionaries(st.sampled_from([*Case.model_fields, "user"]), values, max_size=3)


@given(st.binary() | fields.map(lambda row: json.dumps({"input": "q", "must_contain": "x"} | row)), st.booleans())
def test_the_loader_loads_or_refuses_and_never_crashes(content, extra):
    with suppress(UsageError):
        assert all(len(digest) == 16 for digest in digests(load(content, extra=["user"] * extra)).values())


phrases = st.lists(st.text("ab\u00e9\u00f1", min_size=1, max_size=3), min_size=1, max_size=3, unique=True)
cases = st.fixed_dictionaries(
    {
        "category": st.sampled_from("xy"),
        "input": phrases | st.dictionaries(st.sampled_from("e\u00e9f"), phrases),
        "must_contain": phrases,
    },
    optional={"must_not_contain": phrases, "max_words": st.integers(0, 2), "metadata": st.just({"k": 1})},
)


@given(st.lists(cases, min_size=1, max_size=4), st.randoms(), st.booleans())
def test_the_hash_ignores_formatting(written, rng, escaped):
    written = [case | {"id": f"\u00e9{n}"} for n, case in enumerate(written)]
    resaved = [
        dict(
            rng.sample(list(case.items()), len(case)), note="seen", tags=["t"], must_contain=case["must_contain"][::-1]
        )
        for case in rng.sample(written, len(written))
    ]
    text = "\r\n\r\n".join(json.dumps(case, ensure_ascii=escaped, separators=(" , ", " : ")) for case in resaved)
    assert digests(load({"other.jsonl": unicodedata.normalize("NFD", text)})) == digests(load(lines(written)))


@given(
    cases, cases, st.sampled_from(["category", "input", "must_contain", "must_not_contain", "max_words", "metadata"])
)
def test_the_hash_follows_meaning(one, donor, field):
    other = {name: value for name, value in (one | {field: donor.get(field)}).items() if value is not None}
    same = one == other or (field.startswith("must") and {*one.get(field, ())} == {*other.get(field, ())})
    assert (digests(load(lines([one | {"id": "a"}]))) == digests(load(lines([other | {"id": "a"}])))) == same


def test_paths_and_character_classes_are_not_taken_for_another_notation():
    case = {
        "input": "q",
        "must_contain": ["/orders/", '["a"]', "/api/users"],
        "must_match": "/v1/",
        "must_not_match": "[a-z]",
    }
    assert len(load(lines([case])).entries) == 1


def test_the_hash_counts_repeated_tool_calls_and_the_reply_field():
    once, twice = (Case(input="q", must_call=["roll"] * times) for times in (1, 2))
    assert (
        len({case_digest(once, {}), case_digest(twice, {}), case_digest(once, {}, ""), case_digest(once, {}, "a")}) == 4
    )


def case_digest(*arguments):
    return fingerprint(case_meaning(*arguments))
