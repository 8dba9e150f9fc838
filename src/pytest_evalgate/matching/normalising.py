"""Take out of a text the differences that a reader wouldn't count.

Those are letter case, Unicode form, typography, Markdown emphasis and how a number is spelt. Each number is also
wrapped in two control characters, so that a plain search for "48" can't find it inside "148". All of it is linear in
the text's length.
"""

import re
import unicodedata
from functools import lru_cache

# These control characters go around each number.
NUMBER_START = "\x02"
NUMBER_END = "\x03"

NO_BREAK_SPACES = "\xa0\u2007\u2009\u202f"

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
_GROUPED_BY_COMMAS = re.compile(r"[1-9](\d{0,2}(,\d{3})+|\d?(,\d\d)+,\d{3})(\.\d+)?")  # 100,000 or 1,00,000
_MAYBE_GROUPED_BY_POINTS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")  # 5.000 is five, or five thousand
_DECIMAL_COMMA = re.compile(rf"(\d+|{_MAYBE_GROUPED_BY_POINTS.pattern}),\d+")  # 3,25 or 5.000,25
_GROUPED_BY_NO_BREAK_SPACES = re.compile(rf"(?<![\d.,])\d{{1,3}}(?:[{NO_BREAK_SPACES}]\d{{3}}(?!\d))+")
_GROUPED_BY_SPACES = re.compile(r"(?<![\d.,])\d{1,3}(?: \d{3}(?!\d))+")


_MARKED = re.compile(f"(?<={NUMBER_START})(-?)([^{NUMBER_END}]+)")


def join_digit_groups(text: str) -> str:
    """1 500 with a no-break space becomes 1500. With an ordinary space, it may be two numbers."""
    if not any(space in text for space in NO_BREAK_SPACES):
        return text
    return _GROUPED_BY_NO_BREAK_SPACES.sub(_without_spaces, text)


def spacings_of(phrase: str) -> set[str]:
    """The phrase with each kind of space in its numbers, since people can't see which they typed."""
    with_ordinary_spaces = re.sub(f"[{NO_BREAK_SPACES}]", " ", phrase)
    return {phrase, with_ordinary_spaces, _GROUPED_BY_SPACES.sub(_without_spaces, with_ordinary_spaces)}


def _without_spaces(match: re.Match[str]) -> str:
    return "".join(match[0].split())


def mark_numbers(text: str) -> str:
    """Each number in one standard spelling, between NUMBER_START and NUMBER_END."""
    parts = _NUMBER.split(text)
    parts[1::2] = map(_marked, parts[1::2])  # every second part is a number
    return "".join(parts)


@lru_cache(maxsize=4096)
def _marked(written: str) -> str:
    """`written` is one number, such as 7,200 or 3,25, or a list of them, such as 6,12,24."""
    written = re.sub(r"[^-.,0-9]", _ascii_digit, written)
    digits = written.removeprefix("-")
    if _GROUPED_BY_COMMAS.fullmatch(digits):
        numbers = [_without_extra_zeros(digits.replace(",", ""), decimal_sign=".")]
    elif _DECIMAL_COMMA.fullmatch(digits):
        numbers = [_without_extra_zeros(digits, decimal_sign=",")]
    else:
        numbers = [_standard_spelling(number) for number in digits.split(",")]
    if written.startswith("-"):
        numbers[0] = "-" + numbers[0]
    return ",".join(NUMBER_START + number + NUMBER_END for number in numbers)


def _ascii_digit(match: re.Match[str]) -> str:
    return str(int(match[0]))


def _standard_spelling(number: str) -> str:
    is_a_version_or_date = number.count(".") > 1
    if is_a_version_or_date or _MAYBE_GROUPED_BY_POINTS.fullmatch(number):
        return number
    return _without_extra_zeros(number, decimal_sign=".")


def _without_extra_zeros(number: str, decimal_sign: str) -> str:
    whole, _, fraction = number.partition(decimal_sign)
    whole = whole.lstrip("0") or "0"
    fraction = fraction.rstrip("0")
    if fraction:
        return whole + decimal_sign + fraction
    return whole


def readings_of(marked: str) -> set[str]:
    """Text with marked numbers as it is, and with 5.000 as five and as five thousand. 3,25 is then 3.25 too."""
    readings = {marked}
    if "." in marked or "," in marked:
        readings.update(_MARKED.sub(reading, marked) for reading in (_with_decimal_point, _with_decimal_comma))
    return readings


def _with_decimal_point(number: re.Match[str]) -> str:
    sign, digits = number.groups()
    if digits.count(".") == 1 and "," not in digits:
        digits = _without_extra_zeros(digits, decimal_sign=".")
    return sign + digits


def _with_decimal_comma(number: re.Match[str]) -> str:
    sign, digits = number.groups()
    if _MAYBE_GROUPED_BY_POINTS.fullmatch(digits) or "," in digits:
        digits = digits.replace(".", "").replace(",", ".")
    return sign + digits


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
