"""Look for phrases in a reply.

A required phrase must start at a word, and a forbidden one counts anywhere. Normalising is slow, so a long text is
first reduced to its skeleton: its Latin letters and its digits from 1 to 9. Nothing that matching ignores changes the
skeleton, so it shows quickly where a phrase can't be.
"""

import re
import string
import unicodedata
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from pytest_evalgate.matching.normalising import NUMBER_START, normalise, plain_text, readings_of, spacings_of

PART_LENGTH = 2_000  # characters

_ASCII = bytes(range(128))
_KEPT = (string.ascii_letters + "123456789").encode()
_DROPPED = _ASCII.translate(None, _KEPT)
# No rule of matching looks across a space between two letters.
_PLACE_TO_CUT = re.compile(r"(?<=[A-Za-z])\s(?=[A-Za-z])", re.ASCII)


def skeleton(text: str) -> bytes:
    if not text.isascii():
        for character in set(text.encode(errors="ignore").translate(None, _ASCII).decode()):
            if _in_ascii(character):
                text = text.replace(character, _in_ascii(character))
    return text.encode("ascii", "ignore").translate(None, _DROPPED).lower()


@lru_cache(maxsize=16_384)
def _in_ascii(character: str) -> str:
    return "".join(filter(str.isascii, unicodedata.normalize("NFKD", normalise(character))))


def parts_that_may_hold(text: str, wanted: bytes) -> Iterator[str]:
    """`wanted` is a phrase's skeleton. Each part matches just as it would inside the whole text."""
    start = 0
    while start < len(text):
        cut = _PLACE_TO_CUT.search(text, start + PART_LENGTH)
        end = cut.start() if cut else len(text)
        if wanted in skeleton(text[start:end]):
            yield text[start:end]
        start = end + 1


LONG_TEXT = 4_000  # characters
MAX_PARTS_TRIED = 3
FULL_STOPS = (".", "\u3002")

_LETTER = r"[^\W\d_]"
SCRIPT_WITHOUT_SPACES = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u31f0-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
)
# Such a word begins many longer ones: "no" begins "nothing". After a number it is a unit, as in "5 min".
_SHORT_LAST_WORD = re.compile(r"(?<![^\W\d_])(?<!\w')(?<!\d)(?<!\d[ -])([A-Za-z]{1,3})(\W*)$")
_NOT_THE_CAPITAL = "\x01"


class _Phrase(NamedTuple):
    """A phrase, ready to be looked for."""

    forms: tuple[str, ...]  # normalised; any of them will do
    endings: tuple[str, ...] | None = None  # what may stand between it and the end of the word; None for anything
    capital: str = ""  # its last word, if that is one capital letter


class SearchText:
    """A text that phrases are looked for in. It is normalised once, and only if that is needed."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def _normalised(self) -> str:
        return normalise(self._text)

    @cached_property
    def _skeleton(self) -> bytes:
        return skeleton(self._text)

    def has_required(self, phrase: str) -> bool:
        """Whether the phrase is there, beginning where a word begins. A short last word must be the whole word."""
        return self._has(phrase, SearchText._has_at_a_word)

    def has_forbidden(self, phrase: str) -> bool:
        """Whether the phrase is anywhere, even inside a word: doubt should end in a visible failure."""
        return self._has(phrase, SearchText._has_anywhere)

    def _has(self, phrase: str, is_in: Callable[[SearchText, str], bool]) -> bool:
        """Normalising is slow, so a long text is read whole only if its likely parts don't settle it."""
        if len(self._text) > LONG_TEXT:
            wanted = skeleton(phrase)
            if wanted not in self._skeleton:
                return False
            for part in islice(parts_that_may_hold(self._text, wanted), MAX_PARTS_TRIED):
                if is_in(SearchText(part), phrase):
                    return True
        return is_in(self, phrase)

    def _has_at_a_word(self, phrase: str) -> bool:
        wanted = _required_phrase(phrase)
        if wanted.capital:
            text = normalise(_without_small_letter(self._text, wanted.capital))
        else:
            text = self._normalised
        return any(_has_at_word_start(text, form, wanted.endings) for form in wanted.forms)

    def _has_anywhere(self, phrase: str) -> bool:
        for form in _forms(phrase):
            texts = readings_of(self._normalised) if NUMBER_START in form else {self._normalised}
            if any(reading in text for reading in readings_of(form) for text in texts):
                return True
        return False

    def equals(self, phrase: str) -> bool:
        """One closing full stop makes no difference."""
        if len(self._text) > LONG_TEXT and skeleton(phrase) != self._skeleton:
            return False
        text = _without_full_stop(self._normalised)
        return any(_without_full_stop(form) == text for form in _forms(phrase))


@lru_cache(maxsize=4096)
def _forms(phrase: str) -> tuple[str, ...]:
    return tuple({normalise(spacing) for spacing in spacings_of(phrase)})


@lru_cache(maxsize=4096)
def _required_phrase(phrase: str) -> _Phrase:
    short_word = _SHORT_LAST_WORD.search(plain_text(phrase)[-20:])
    if short_word is None:
        return _Phrase(_forms(phrase))
    word, punctuation = short_word.groups()
    if len(word) > 1:
        return _Phrase(_forms(phrase), None if punctuation else ("", "s", "es"))
    endings = None if punctuation else ("",)
    last_letter = re.findall(_LETTER, phrase)[-1]
    if last_letter != word.upper():
        return _Phrase(_forms(phrase), endings)
    return _Phrase(_forms(_without_small_letter(phrase, last_letter)), endings, capital=last_letter)


def _without_small_letter(text: str, capital: str) -> str:
    """With the word "a" out of the way, only the choice "A" can match once letter case is dropped."""
    return re.sub(f"(?<!{_LETTER}){capital.lower()}(?!{_LETTER})", _NOT_THE_CAPITAL, text)


def _has_at_word_start(text: str, wanted: str, endings: tuple[str, ...] | None) -> bool:
    start = text.find(wanted)
    while start >= 0:
        starts_inside_a_word = start > 0 and _is_word_letter(wanted[0]) and _is_word_letter(text[start - 1])
        if not starts_inside_a_word and _word_ends_with(text, start + len(wanted), endings):
            return True
        start = text.find(wanted, start + 1)
    return False


def _word_ends_with(text: str, position: int, endings: tuple[str, ...] | None) -> bool:
    """Whether the rest of the word, from this position, is one of the endings."""
    if endings is None:
        return True
    if endings == ("",) and text.startswith(NUMBER_START, position):  # "B" is not "B12"
        return False
    return any(text.startswith(ending, position) and _is_word_end(text, position + len(ending)) for ending in endings)


def _is_word_end(text: str, position: int) -> bool:
    if position == len(text):
        return True
    if text.startswith("'t", position):  # "can't" is not "can"
        return False
    return not _is_word_letter(text[position])


@lru_cache(maxsize=4096)
def _is_word_letter(character: str) -> bool:
    is_letter_or_accent = unicodedata.category(character)[0] in "LM"
    return is_letter_or_accent and not SCRIPT_WITHOUT_SPACES.match(character)


def _without_full_stop(text: str) -> str:
    if text.endswith(FULL_STOPS):
        return text[:-1]
    return text
