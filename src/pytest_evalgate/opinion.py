"""The judge's opinion. It is stored beside the evidence and shown in reports, but `gate/` never sees it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Opinion:
    """The judge's answer to one case's rubric."""

    case: str
    rubric: str
    passed: bool | None  # None if the judge was skipped
    reason: str
