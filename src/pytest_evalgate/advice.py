"""A judge's opinion. It is stored beside the evidence and shown in reports; `gate/` never sees it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Opinion:
    case: str
    rubric: str
    passed: bool | None  # None if the judge was skipped
    reason: str
