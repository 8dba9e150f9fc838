"""Text matching that ignores typography and respects whole numbers. Linear in the text's length."""

import re
import unicodedata
from functools import lru_cache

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
_MARKUP = [
    ("\x02", re.compile("\x02"), ""),
    ("\x03", re.compile("\x03"), ""),
    ("`", re.compile("`"), ""),
    ("~~", re.compile("~~"), ""),
    ("*", re.compile(r"\*(?:(?<!\d\*)|(?!\d))"), ""),  # 2*3 is no emphasis
    ("_", re.compile(r"_(?<!__)(?:(?<![^\W_]_)_*+|_*+(?![^\W_]))"), ""),  # nor is snake_case
    ("--", re.compile("--+"), "-"),
]
_BEFORE_SIGN = r"\s(\[=:$\u20ac\xa3\xa5\u20b9\"'"
# A minus sign or a leading point belongs to the number only where a number could begin.
_NUMBER = re.compile(rf"([-.\d](?:(?<=\d)|(?<![^{_BEFORE_SIGN}].)(?:(?<=-)\.)?\d)\d*+(?:[.,]\d++)*+)")
_GROUPED = re.compile(r"[1-9](\d{0,2}(,\d{3})+|\d?(,\d\d)+,\d{3})(\.\d+)?")
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u31f0-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")


def plain(text: str) -> str:
    """The text without letter case, Unicode form, odd spaces, curly quotes, dash styles or Markdown emphasis."""
    if text.isascii():
        text = text.lower()
    else:
        for pattern, replacement in _TYPOGRAPHY:
            text = pattern.sub(replacement, text)
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    for sign, pattern, replacement in _MARKUP:
        if sign in text:
            text = pattern.sub(replacement, text)
    return " ".join(text.split())


def fold(text: str) -> str:
    """Plain text with each number fenced by control characters, so that only its whole value can match."""
    parts = _NUMBER.split(plain(text))
    parts[1::2] = map(_fenced, parts[1::2])
    return "".join(parts)


@lru_cache(maxsize=4096)
def _fenced(written: str) -> str:
    written = re.sub(r"[^-.,0-9]", lambda digit: str(int(digit[0])), written)
    sign, digits = ("-", written[1:]) if written[0] == "-" else ("", written)
    numbers = [digits.replace(",", "")] if _GROUPED.fullmatch(digits) else digits.split(",")
    return "\x02" + sign + "\x03,\x02".join(map(_value, numbers)) + "\x03"


def _value(number: str) -> str:
    if number.count(".") > 1:  # a version or a date
        return number
    whole, _, fraction = number.partition(".")
    return f"{whole.lstrip('0') or '0'}.{fraction}".rstrip("0").removesuffix(".")


fold_phrase = lru_cache(maxsize=4096)(fold)


def has_required(folded: str, phrase: str) -> bool:
    """Whether the phrase is in the folded text, beginning where a word begins."""
    wanted = fold_phrase(phrase)
    at = folded.find(wanted)
    while at > 0 and _in_word(wanted[0]) and _in_word(folded[at - 1]):
        at = folded.find(wanted, at + 1)
    return at >= 0


def has_forbidden(folded: str, phrase: str) -> bool:
    """Whether the phrase is anywhere in the folded text: doubt should end in a visible failure."""
    return fold_phrase(phrase) in folded


@lru_cache(maxsize=4096)
def _in_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM" and not _UNSPACED.match(character)
