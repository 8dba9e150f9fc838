"""Category names, and the pytest markers made from them. Imports nothing heavy."""

import re
import unicodedata
from functools import cache

# pytest or a common plugin acts on these markers, or `-m` reads them as operators.
RESERVED = frozenset(
    {"and", "or", "not", "skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings"}
    | {"timeout", "asyncio", "anyio", "flaky", "xdist_group", "tryfirst", "trylast"}
)


@cache
def category_name(written: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", written).lower().split())


@cache
def marker_name(written: str) -> str:
    return re.sub(r"\W+", "_", category_name(written)).strip("_")


def one_typo_apart(one: str, other: str) -> bool:
    """Different names that a letter added, dropped, changed or swapped would make the same."""
    if one == other:
        return False
    a, b = marker_name(one), marker_name(other)
    same = next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b = a[same:], b[same:]
    return a[1:] in (b[1:], b) or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])


def wanted_markers(expression: str) -> set[str]:
    """The names that a `-m` expression asks for: those under an even number of `not`s."""
    wanted, groups, negated = set(), [False], False
    for token in re.findall(r"[()]|[^\s()]+", expression):
        if token == "not":
            negated = not negated
            continue
        if token == "(":
            groups.append(negated)
        elif token == ")":
            groups = groups[:-1] or [False]
        elif token not in ("and", "or") and not negated:
            wanted.add(token)
        negated = groups[-1]
    return wanted
