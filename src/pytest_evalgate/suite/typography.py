"""Text with the differences taken out that a reader wouldn't count. Linear in the text's length."""

import re
import unicodedata

from pytest_evalgate.suite.numbers import NUMBER_END, NUMBER_START, join_digit_groups, mark_numbers

_INVISIBLE = "\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
_TYPOGRAPHY = [
    (re.compile(f"[{_INVISIBLE}]"), ""),
    (re.compile("[\u2018-\u201b\u02bc\u2032\xb4]"), "'"),
    (re.compile("[\u201c-\u201f\u2033\xab\xbb]"), '"'),
    # NFKC would join these to a number before them: 1½ would become 11/2.
    (re.compile(r"[\xb2\xb3\xb9\xbc-\xbe\u2070-\u2079\u2150-\u215e](?<=\d.)"), r" \g<0>"),
    (re.compile(r"[\u2014\u2015](?<!\S.)(?=\d)"), "- "),  # an em dash is never a minus sign
    (re.compile("[\u2010-\u2015\u2212\u2e3a\u2e3b\ufe58]"), "-"),
]
# Each pattern runs only on text that holds its sign, which is much quicker to look for.
_MARKUP = [
    (NUMBER_START, re.compile(NUMBER_START), ""),
    (NUMBER_END, re.compile(NUMBER_END), ""),
    ("`", re.compile("`"), ""),
    ("~~", re.compile("~~"), ""),
    ("*", re.compile(r"\*(?:(?<!\d\*)|(?!\d))"), ""),  # 2*3 is not emphasis
    ("_", re.compile(r"_(?<!__)(?:(?<![^\W_]_)_*+|_*+(?![^\W_]))"), ""),  # nor is snake_case
    ("--", re.compile("--+"), "-"),
]


def plain_value(text: str) -> str:
    """Without letter case, Unicode form, odd spaces, curly quotes or dash styles."""
    return " ".join(_plain_characters(text).split())


def plain_text(text: str) -> str:
    """The same for prose, which may also have Markdown emphasis."""
    text = _plain_characters(join_digit_groups(text))
    for sign, pattern, replacement in _MARKUP:
        if sign in text:
            text = pattern.sub(replacement, text)
    return " ".join(text.split())


def normalise(text: str) -> str:
    """Plain text with its numbers marked. Phrases are looked for in this form."""
    return mark_numbers(plain_text(text))


def is_blank(text: str) -> bool:
    # The first few characters nearly always settle it, which spares reading a long reply.
    return not plain_text(text[:20]) and not plain_text(text)


def _plain_characters(text: str) -> str:
    if text.isascii():
        return text.lower()
    for pattern, replacement in _TYPOGRAPHY:
        text = pattern.sub(replacement, text)
    text = unicodedata.normalize("NFKC", text).casefold()
    # Turkish pairs i with a dotted capital, and I with a dotless small letter. All four count as one.
    text = text.replace("i\u0307", "i").replace("\u0131", "i")
    return unicodedata.normalize("NFKC", text)
