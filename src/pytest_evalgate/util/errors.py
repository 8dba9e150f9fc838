"""The exceptions that reach users as a message instead of a stack trace.

Any other exception from our own code is a bug.
"""

from collections.abc import Iterable
lazy from difflib import get_close_matches

MAX_LISTED_PROBLEMS = 100


class UsageError(Exception):
    """Bad input. Each problem says what happened, where, and what to do next."""

    def __init__(self, *problems: str) -> None:
        self.problems = problems
        lines = list(problems[:MAX_LISTED_PROBLEMS])
        if len(problems) > len(lines):
            lines.append(f"... and {len(problems) - len(lines)} more")
        super().__init__("\n".join(lines))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, with a space before it. Empty if none is near."""
    candidates = sorted(set(known) - {word})
    nearest = get_close_matches(word.lower(), candidates, n=1)
    if not nearest:
        return ""
    return f" Did you mean '{nearest[0]}'?"


class CheckError(Exception):
    """A check that can't be decided. It makes the attempt an error: neither a pass nor a failure."""
