"""Cutting prose and code into pieces that can be edited one by one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_evalgate.explain.change import change_of
from pytest_evalgate.explain.mutants import mutants_of
from pytest_evalgate.explain.sampler import apply_splices, p_value
from pytest_evalgate.explain.sentences import split_sentences
from pytest_evalgate.gate.statistics import Tally


def sentences(text):
    return [sentence.text for sentence in split_sentences(text)]


def edits(old, new, name="prompt.md"):
    return [(hunk.line, hunk.before, hunk.after) for hunk in change_of([(name, old, new)]).hunks]


def all_reverted(old, new, name="prompt.md"):
    change = change_of([(name, old, new)])
    return change.reverting(change.hunks).get(name, new)


def mutated(text, name="prompt.md"):
    return [apply_splices([mutant.splice], {name: text})[name] for mutant in mutants_of(name, text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It costs £3.50. Ask, e.g. by mail!  Why?", ["It costs £3.50.", "Ask, e.g. by mail!", "Why?"]),
        ("# Rules\nBe brief\nBe kind", ["# Rules", "Be brief", "Be kind"]),
        ("A line that was\nonly wrapped.", ["A line that was only wrapped."]),
        ("Rules:\r\n1. Be brief\r\n2. Say no.\r\n   - always", ["Rules:", "Be brief", "Say no.", "always"]),
        ("\ufeffFirst.\n\nsecond", ["First.", "second"]),
        ("短くする。丁寧に。", ["短くする。", "丁寧に。"]),
        ("<rules>\nbe brief\n</rules>", ["<rules>", "be brief", "</rules>"]),
    ],
)
def test_prose_is_split_as_a_reader_would(text, expected):
    assert sentences(text) == expected


def test_a_move_a_rewrap_and_new_bullets_are_no_edit():
    assert edits("1. Be very\n   brief.\n2. Be kind.\n", "- Be kind.\r\n- Be very brief.\r\n") == []


def test_a_reworded_sentence_pairs_with_its_old_self_wherever_it_went():
    old = "Hampers need 48 hours of notice.\nWe open at 9.\nDogs are welcome.\n"
    new = "We open at 9.\nCards only.\nHampers need some notice.\n"
    assert set(edits(old, new)) == {
        (3, "Hampers need 48 hours of notice.", "Hampers need some notice."),
        (2, "", "Cards only."),
        (1, "Dogs are welcome.", ""),
    }


def test_a_sentence_that_was_written_anew_in_its_place_is_one_edit():
    assert edits("One. Give 48 hours. Three.", "One. Tell us early. Three.") == [
        (1, "Give 48 hours.", "Tell us early.")
    ]


def test_a_deleted_sentence_goes_back_into_its_own_paragraph():
    old = "Alpha one.\n\nBeta two. Beta three.\n\nGamma four.\n"
    assert all_reverted(old, "Beta three.\n\nAlpha one.\n") == "Beta two. Beta three.\n\nGamma four.\n\nAlpha one.\n"


WORDS = st.lists(st.sampled_from(["hamper", "cake", "b48", "never", "rye", "é"]), min_size=1, max_size=4).map(" ".join)
PROSE = st.lists(st.tuples(WORDS, st.sampled_from([". ", ".\n", ".\n\n", ".\r\n", ".\n- "])), max_size=8).map(
    lambda parts: "".join(words + end for words, end in parts).removesuffix("- ")
)
CODE = st.lists(WORDS, max_size=8).map(lambda lines: "".join(f"{line}\n" for line in lines))


@given(PROSE, PROSE)
def test_reverting_every_hunk_of_prose_brings_the_old_sentences_back(old, new):
    assert sorted(sentences(all_reverted(old, new))) == sorted(sentences(old))


@given(CODE, CODE)
def test_reverting_every_hunk_of_code_brings_the_old_file_back(old, new):
    assert all_reverted(old, new, "bot.py") == old


def test_neighbouring_lines_of_config_are_separate_hunks():
    old = "max_tokens: 400\nnotice_hours: 48 hours\n"
    new = "max_tokens: 400 words\r\nnotice_hours: 24 hours\r\n"
    assert [line for line, _, _ in edits(old, new, "config.yaml")] == [1, 2]


def test_each_sentence_number_and_negation_is_edited():
    assert mutated("# 10 rules\n\n1. We can't bake 09 cakes. Never\tpay £3.50.\n") == [
        "# 10 rules\n\n1. Never\tpay £3.50.\n",
        "# 10 rules\n\n1. We can bake 09 cakes. Never\tpay £3.50.\n",
        "# 10 rules\n\n1. We can't bake 10 cakes. Never\tpay £3.50.\n",
        "# 10 rules\n\n1. We can't bake 09 cakes.\n",
        "# 10 rules\n\n1. We can't bake 09 cakes. \tpay £3.50.\n",
        "# 10 rules\n\n1. We can't bake 09 cakes. Never\tpay £4.50.\n",
    ]


def test_template_syntax_is_left_alone():
    assert mutated("{% if not vip %}\nWait {{ days[0] }} days, not 5.\n{% endif %}") == [
        "{% if not vip %}\nWait {{ days[0] }} days, 5.\n{% endif %}",
        "{% if not vip %}\nWait {{ days[0] }} days, not 6.\n{% endif %}",
    ]


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("bot.py", "LIMIT = 400  # isn't a prompt's\nPROMPT = '''%s'''\n"),
        ("bot.yaml", "limit: 400\nprompt: '%s'\n"),
        ("bot.toml", "# \"an old rule of 3 words\"\nprompt = '%s'\n"),
        ("bot.json", '{"limit": 400, "prompt": "%s"}'),
    ],
)
def test_in_code_and_settings_only_the_longer_strings_are_edited(name, template):
    assert mutated(template % "Give us 48 hours.", name) == [template % "", template % "Give us 49 hours."]


def test_a_rule_is_found_in_joined_literals_and_after_a_line_break_that_is_spelt_out():
    source = 'PROMPT = ("Rules for you:\\nNever wait " "48 hours")\n'
    assert [mutant.edited_sentence for mutant in mutants_of("bot.py", source) if mutant.kind != "deletion"] == [
        "Rules for you:\\nwait",
        "49 hours",
    ]


def test_a_bare_yaml_value_never_becomes_null():
    assert mutated("tone: Be kind to all.\n", "bot.yaml") == ["tone: .\n"]


def test_fishers_test_gives_the_textbook_values():
    assert 1 / p_value(Tally(5, 0), Tally(0, 5)) == 252
    assert 1 / p_value(Tally(3, 0), Tally(0, 3)) == 20
    assert float(p_value(Tally(7, 2), Tally(1, 8))) == pytest.approx(0.00761, abs=1e-5)


@pytest.mark.parametrize(
    ("file", "text", "sentences"),
    [
        ("rules.py", 'RULES = "礼盒需要提前取消。配送免费。"\n', ["礼盒需要提前取消。", "配送免费。"]),
        ("rules.md", "ยกเลิกได้ล่วงหน้า ส่งฟรีทุกวัน", ["ยกเลิกได้ล่วงหน้า", "ส่งฟรีทุกวัน"]),
        ("a.j2", "Be kind.\n{# Old rule.\nNever 5 days.\nAsk first. #}\nBe brief.", ["Be kind.", "Be brief."]),
        ("a.hbs", "Be kind.\n{{!-- Old {{rule}}.\nNever 5 days.\n--}}\nBe brief.", ["Be kind.", "Be brief."]),
        ("a.liquid", "{% comment %}\nNever 5 days.\n{% endcomment %}\nBe brief.", ["Be brief."]),
    ],
)
def test_coverage_edits_the_sentences_that_reach_the_model_in_any_script(file, text, sentences):
    assert [mutant.sentence for mutant in mutants_of(file, text)] == sentences
