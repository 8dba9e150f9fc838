"""What blame and coverage found.

Reports show it, and blame's is stored with the evidence, but `gate/` never sees it.
"""

from dataclasses import dataclass, field
from typing import Literal

from pytest_evalgate.util.wording import count

Answer = Literal["the reordering", "outside this change", "not proven"]
EditKind = Literal["deletion", "number", "negation"]
EditResult = Literal["protected", "unprotected", "unsure"]


@dataclass(frozen=True)
class Effort:
    """What a search took."""

    attempts: int = 0
    tokens: int = 0  # of its live calls

    def __str__(self) -> str:
        attempts = count(self.attempts, "attempt")
        return f"{attempts} and {count(self.tokens, 'token')}" if self.tokens else attempts


@dataclass(frozen=True)
class BlamedEdit:
    """One edit of the change."""

    file: str  # from the project's root
    line: int
    before: str  # empty for an insertion
    after: str  # empty for a deletion


@dataclass(frozen=True)
class Proof:
    """Fresh samples on each side of a revert."""

    samples: int
    passes_with_revert: int
    passes_without: int


@dataclass(frozen=True)
class Cause:
    """Edits that fix some cases when they are reverted together."""

    edits: tuple[BlamedEdit, ...]
    cases: tuple[str, ...]
    proof: Proof


@dataclass(frozen=True)
class Blame:
    """Why the cases broke. The field names are keys in the evidence file."""

    since: str = ""  # the git ref that the change starts from
    edits: int = 0  # in the whole change
    causes: tuple[Cause, ...] = ()
    unexplained: dict[Answer, tuple[str, ...]] = field(default_factory=dict)  # the cases with no edit to name
    passing_replies: dict[str, str] = field(default_factory=dict)  # by case, from the reverted variants
    notes: tuple[str, ...] = ()
    effort: Effort = Effort()


@dataclass(frozen=True)
class TriedEdit:
    """One edit that coverage made to a prompt, and whether a case noticed."""

    file: str
    line: int
    sentence: str
    kind: EditKind
    start: int  # of the edited words, in the file's text
    end: int
    before: str
    after: str
    result: EditResult
    case: str | None  # that noticed it, or that left it in doubt


@dataclass(frozen=True)
class Coverage:
    """Which parts of the prompts the cases protect."""

    texts: dict[str, str]  # by file
    edits: tuple[TriedEdit, ...]
    notes: tuple[str, ...]
    effort: Effort
    has_failed: bool  # errors ended it early
