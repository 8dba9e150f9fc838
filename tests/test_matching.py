import unicodedata
from unittest.mock import patch

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pytest_evalgate.matching import phrases as matching
from pytest_evalgate.matching.normalising import is_blank, plain_text
from pytest_evalgate.matching.phrases import SearchText


@pytest.mark.parametrize(
    ("phrase", "reply"),
    [
        ("48 hours", "We need **48\u00a0HOURS**' notice"),
        ("48 hours", "__48__ \n\t _hours_"),
        ("48 hours", "`48` ~~hours~~"),
        ("48 hours", "\uff14\uff18 hours"),
        ("48 hours", "\u096a\u096e hours"),
        ("48 hours", "notice \u201448 hours"),
        ("48 hours", "- 48 hours"),
        ("48 hours", "Wait...48 hours\u00b9"),
        ("7,200", "7200."),
        ("100000", "\u20b91,00,000"),
        ("$50", "$50.00"),
        ("$50.50", "$50.5"),
        ("0.5", "about .5"),
        ("100", "100.0"),
        ("12", "6,12,24"),
        ("5 days", "3\u20135 days"),
        ("-5", "it is \u22125 outside"),
        ("9:00", "09:00"),
        ("500", "Rs500"),
        ("can't", "can\u2019t"),
        ('"yes"', "\u201cyes\u201d"),
        ("a - b", "a -- b"),
        ("caf\u00e9", "CAFE\u0301"),
        ("strasse", "Stra\u00dfe"),
        ("refund", "Refunds"),
        ("available", "unavailable, then available"),
        ("nut-free", "nut\u200b\u2011free"),
        ("\u8fd4\u91d1", "\u5168\u984d\u8fd4\u91d1\u3057\u307e\u3059"),
        ("ok", "\u5168ok"),
        ("order_id", "the order_id"),
        ("3,25%", "es del 3,25%"),
        ("3,5", "3,50 \u20ac"),
        ("5.000 \u20ac", "5.000,00 \u20ac"),
        ("1 500 \u20ac", "1\u202f500\u00a0\u20ac"),
        ("1\u00a0500", "1 500"),
        ("1500", "1\u00a0500"),
        ("15 %", "15\u202f%"),
        ("100", "in 2027\u00a0100 came"),
        ("iade", "\u0130ade s\u00fcresi"),
        ("\u0131\u015f\u0131k", "I\u015eIK"),
        ("No", "No, sorry."),
        ("no", "Nothing, no"),
        ("egg", "It has eggs."),
        ("tax", "taxes"),
        ("5 min", "5 minutes"),
        ("5min", "5minutes"),
        ("Answer: A", "ANSWER: **A**"),
        ("(B)", "a or (B)"),
        ("a", "A"),
        ("CAN'T", "can't"),
    ],
)
def test_required_phrase_is_found(phrase, reply):
    assert SearchText(reply).has_required(phrase)


@pytest.mark.parametrize(
    ("phrase", "reply"),
    [
        ("48 hours", "148 hours"),
        ("48 hours", "4.48 hours"),
        ("48 hours", "1,048 hours"),
        ("48 hours", "**1**\u200b\uff1448 hours"),
        ("$50", "$500"),
        ("$50", "$50,000"),
        ("$50", "$50.01"),
        ("5", "-5"),
        ("5", "(\u22125)"),
        ("5", "5.5"),
        ("5", "about .5"),
        ("10", "100"),
        ("1", "10"),
        ("1.2", "1.2.3"),
        ("11", "1\u00bd"),
        ("23", "2*3"),
        ("61224", "6,12,24"),
        ("orderid", "order_id"),
        ("25%", "3,25%"),
        ("3", "3,25"),
        ("56", "1.234,56"),
        ("500 \u20ac", "1\u202f500 \u20ac"),
        ("1", "1\u00a0500"),
    ],
)
def test_numbers_and_names_match_only_whole(phrase, reply):
    assert not SearchText(reply).has_required(phrase)
    assert not SearchText(reply).has_forbidden(phrase)


@pytest.mark.parametrize(
    ("phrase", "reply"),
    [
        ("nut", "walnut"),
        ("No", "I have nothing to say."),
        ("egg", "eggnog"),
        ("can", "We can't"),
        ("B", "Based on the label"),
        ("A", "C is a safe pick."),
        ("A", "As you like"),
        ("vitamin B", "vitamin B12"),
        ("(A)", "see (a)"),
        ("Answer: A", "Answer: Actually it is C."),
        ("available", "unavailable"),
        ("\u0434\u0430", "\u0435\u0434\u0430"),
        ("\u0932", "\u092b\u0942\u0932"),
    ],
)
def test_inside_a_word_only_a_forbidden_phrase_counts(phrase, reply):
    assert not SearchText(reply).has_required(phrase)
    assert SearchText(reply).has_forbidden(phrase)


words = st.text("abcd\u00e9\u00f1\u00fc", min_size=1, max_size=6)


@given(st.lists(words, min_size=1, max_size=4), st.sampled_from([" ", "\u00a0", " \n ", "\u2009"]), st.data())
def test_typography_never_hides_a_phrase(parts, space, data):
    mark = data.draw(st.sampled_from(["", "*", "**", "_", "__", "`", "\u200b"]))
    form = data.draw(st.sampled_from(["NFC", "NFD"]))
    reply = unicodedata.normalize(form, f"Well, {space.join(mark + part.upper() + mark for part in parts)}.")
    assert SearchText(reply).has_required(" ".join(parts))


@given(st.integers(0, 10**9), st.integers(0, 10**9), st.sampled_from(["{}", "{:,}", "{}.0", "{:,}.00"]))
def test_a_number_matches_exactly_its_own_value(wanted, written, style):
    assert SearchText(f"It is {style.format(wanted)} now").has_required(str(wanted))
    assert SearchText(f"It is {style.format(written)} now").has_required(str(wanted)) == (wanted == written)


@given(st.text())
def test_any_text_is_found_in_itself(text):
    assume(plain_text(text))
    assert SearchText(text).has_required(text)
    assert SearchText(text).has_forbidden(text)


@pytest.mark.parametrize(
    ("expected", "reply", "same"),
    [("Paris", "Paris.", True), ("Paris.", "paris", True), ("5", "5.", True), ("Paris", "Paris...", False)],
)
def test_equals_ignores_one_closing_full_stop(expected, reply, same):
    assert SearchText(reply).equals(expected) == same


AWKWARD_TEXT = st.lists(
    st.sampled_from(
        [
            "a",
            "A",
            "no",
            "ss",
            "i",
            " ",
            " ",
            "\n",
            "0",
            "1",
            "05",
            "000",
            ",",
            ".",
            "-",
            "*",
            "_",
            "'t",
            "e",
            "\u0301",
            *"\xdf\xe9\xa0\xbd\xb2\u0130\u0131\u0663\u200b\u2014\ufb01\uff11\uff21\u212a\u4e2d\u0414\u2460\ud83d",
        ]
    ),
    max_size=30,
).map("".join)


@settings(max_examples=400)
@given(AWKWARD_TEXT, st.integers(0, 30), st.integers(1, 8), st.sampled_from([str, str.upper, plain_text]))
def test_the_quick_search_of_a_long_reply_agrees_with_the_plain_one(text, start, length, respell):
    phrase = respell(text[start : start + length] or "a")
    assume(not is_blank(phrase))

    def answers():
        search = SearchText(text)
        return search.has_required(phrase), search.has_forbidden(phrase), search.equals(phrase)

    plain = answers()
    with patch.object(matching, "LONG_TEXT", 0), patch.object(matching, "PART_LENGTH", 2):
        assert answers() == plain


@pytest.mark.parametrize(
    ("phrase", "reply"),
    [("5 \u20ac", "5.000 \u20ac"), ("5000", "5.000"), ("1.5", "1.500"), ("5.000", "5,000"), ("5000.25", "5.000,25")],
)
def test_a_number_with_two_readings_is_banned_under_either_and_required_under_neither(phrase, reply):
    assert SearchText(reply).has_forbidden(phrase)
    assert not SearchText(reply).has_required(phrase)
