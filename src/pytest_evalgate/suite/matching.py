"""Text matching that ignores typography and respects whole numbers. Linear in the text's length."""

import re
import unicodedata
from functools import lru_cache

# These control characters go around each number, so that only its whole value can match.
NUMBER_START = "\x02"
NUMBER_END = "\x03"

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
_BEFORE_A_SIGN = r"\s(\[=:$\u20ac\xa3\xa5\u20b9\"'"
_NUMBER = re.compile(
    rf"""(
    [-.\d]                                  # it starts with
    (?: (?<=\d)                             # a digit,
      | (?<![^{_BEFORE_A_SIGN}].)           # or, where a number could begin,
        (?:(?<=-)\.)? \d                    # a minus sign or a point, and then a digit
    )
    \d*+ (?:[.,]\d++)*+                     # more digits, with points and commas between them
    )""",
    re.VERBOSE,
)
_GROUPED_NUMBER = re.compile(r"[1-9](\d{0,2}(,\d{3})+|\d?(,\d\d)+,\d{3})(\.\d+)?")  # 100,000 or 1,00,000
_SCRIPT_WITHOUT_SPACES = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u31f0-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
)


def plain_text(text: str) -> str:
    """The text without letter case, Unicode form, odd spaces, curly quotes, dash styles or Markdown emphasis."""
    if text.isascii():
        text = text.lower()
    else:
        for pattern, replacement in _TYPOGRAPHY:
            text = pattern.sub(replacement, text)
        text = unicodedata.normalize("NFKC", text).casefold()
        text = unicodedata.normalize("NFKC", text)
    for sign, pattern, replacement in _MARKUP:
        if sign in text:
            text = pattern.sub(replacement, text)
    return " ".join(text.split())


def normalise(text: str) -> str:
    """Plain text, with each number in one standard spelling between NUMBER_START and NUMBER_END."""
    parts = _NUMBER.split(plain_text(text))
    parts[1::2] = map(_marked_numbers, parts[1::2])  # every second part is a number
    return "".join(parts)


normalise_phrase = lru_cache(maxsize=4096)(normalise)


@lru_cache(maxsize=4096)
def _marked_numbers(written: str) -> str:
    """`written` is one number, such as 7,200, or a list of them, such as 6,12,24."""
    written = re.sub(r"[^-.,0-9]", _ascii_digit, written)
    if _GROUPED_NUMBER.fullmatch(written.removeprefix("-")):
        written = written.replace(",", "")
    numbers = [NUMBER_START + _standard_spelling(number) + NUMBER_END for number in written.split(",")]
    return ",".join(numbers)


def _ascii_digit(match: re.Match[str]) -> str:
    return str(int(match[0]))


def _standard_spelling(number: str) -> str:
    """Without leading zeros, or trailing zeros after the point."""
    if number.startswith("-"):
        return "-" + _standard_spelling(number[1:])
    if number.count(".") > 1:  # a version or a date
        return number
    whole, _, fraction = number.partition(".")
    whole = whole.lstrip("0") or "0"
    fraction = fraction.rstrip("0")
    if fraction:
        return f"{whole}.{fraction}"
    return whole


def has_required(normalised: str, phrase: str) -> bool:
    """Whether the phrase is in the normalised text, beginning where a word begins."""
    wanted = normalise_phrase(phrase)
    start = normalised.find(wanted)
    while start > 0 and _is_word_letter(wanted[0]) and _is_word_letter(normalised[start - 1]):
        start = normalised.find(wanted, start + 1)
    return start >= 0


def has_forbidden(normalised: str, phrase: str) -> bool:
    """Whether the phrase is anywhere in the normalised text: doubt should end in a visible failure."""
    return normalise_phrase(phrase) in normalised


@lru_cache(maxsize=4096)
def _is_word_letter(character: str) -> bool:
    is_letter_or_accent = unicodedata.category(character)[0] in "LM"
    return is_letter_or_accent and not _SCRIPT_WITHOUT_SPACES.match(character)
