"""A quick way to tell where in a long reply a phrase can't be.

A text's skeleton is its Latin letters and its digits from 1 to 9. Nothing that matching ignores, such as accents,
markup or the way a number is written, changes it. So a text holds a phrase only if its skeleton holds the phrase's.
"""

import re
import string
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from pytest_evalgate.suite.typography import normalise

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
