"""The judge's opinions. They are stored beside the evidence and the baseline, but `gate/` never sees them."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Opinion:
    """The judge's answer to one case's rubric."""

    case: str
    rubric: str
    passed: bool | None  # None if the judge was skipped
    reason: str
    baseline: bool | None = None  # what the same judge ruled on the same case there


class Ruling(NamedTuple):
    """What the baseline keeps of an opinion."""

    digest: str  # of the case
    judge: str
    passed: bool
