"""The one exception that reaches users as a message instead of a stack trace."""

from collections.abc import Iterable

MOST_LISTED = 100


class Refusal(Exception):
    """Bad input. Each problem says what happened, where, and what to do next."""

    def __init__(self, *problems: str) -> None:
        self.problems = problems
        more = [f"... and {len(problems) - MOST_LISTED} more"] if len(problems) > MOST_LISTED else []
        super().__init__("\n".join([*problems[:MOST_LISTED], *more]))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known word, with a space before it; empty if none is near."""
    from difflib import get_close_matches

    return "".join(f" Did you mean '{near}'?" for near in get_close_matches(word.lower(), sorted({*known} - {word}), 1))
