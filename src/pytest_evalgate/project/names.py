"""Category names, and the pytest markers made from them.

It also tells when two names are suspiciously alike, since a typo could take a case out of a critical category. Imports
nothing heavy.
"""

import re
import unicodedata
from functools import cache

# pytest or a common plugin acts on these markers, or `-m` reads them as operators.
RESERVED_MARKERS = frozenset(
    {"and", "or", "not", "skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings"}
    | {"timeout", "asyncio", "anyio", "flaky", "xdist_group", "tryfirst", "trylast"}
)


@cache
def category_name(written: str) -> str:
    words = unicodedata.normalize("NFKC", written).lower().split()
    return " ".join(words)


@cache
def marker_name(written: str) -> str:
    return re.sub(r"\W+", "_", category_name(written)).strip("_")


def one_typo_apart(one: str, other: str) -> bool:
    """Whether these are different names that one letter added, dropped, changed or swapped would make the same."""
    if one == other:
        return False
    left = marker_name(one)
    right = marker_name(other)
    while left and right and left[0] == right[0]:
        left = left[1:]
        right = right[1:]
    changed = left[1:] == right[1:]
    added_or_dropped = left[1:] == right or left == right[1:]
    swapped = left[:2] == right[:2][::-1] and left[2:] == right[2:]
    return changed or added_or_dropped or swapped


def singular_and_plural(one: str, other: str) -> bool:
    """Whether these names differ only in that words of one are English plurals."""
    left = marker_name(one).split("_")
    right = marker_name(other).split("_")
    if one == other or len(left) != len(right):
        return False
    return all(_with_plurals(word) & _with_plurals(twin) & {word, twin} for word, twin in zip(left, right, strict=True))


def _with_plurals(word: str) -> set[str]:
    forms = {word, f"{word}s", f"{word}es"}
    if word.endswith("y"):
        forms.add(f"{word[:-1]}ies")
    if word.endswith("is"):
        forms.add(f"{word[:-2]}es")
    return forms


def category_of_a_file(stem: str) -> str:
    """The default for its test functions. `test_timeout.py` keeps its prefix, as a plugin acts on that marker."""
    short = stem.removeprefix("test_")
    return stem if marker_name(short) in RESERVED_MARKERS else short
