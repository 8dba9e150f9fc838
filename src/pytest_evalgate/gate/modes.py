"""What each kind of run does. No other module asks which kind a run is."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["gate", "update", "focused", "shard", "merge"]


@dataclass(frozen=True)
class Mode:
    """The behaviour of one kind of run."""

    calls_the_app: bool = False
    replays: bool = False  # it reads and writes the response cache
    samples_further: bool = False  # it may take more than one round of attempts
    # The cases and the policy must match the baseline's, and a non-critical case may fail within the limits.
    # Without this, every attempt must pass.
    uses_baseline: bool = False
    # It judges a commit: it is held to the base ref, and a failed verdict is remembered.
    judges_commit: bool = False
    can_allow_merge: bool = False  # its verdict can be `pass`
    writes_baseline: bool = False
    is_share: bool = False  # it measures part of the suite, but is held to the whole suite's limits


MODES: dict[Kind, Mode] = {
    "gate": Mode(
        calls_the_app=True,
        replays=True,
        samples_further=True,
        uses_baseline=True,
        judges_commit=True,
        can_allow_merge=True,
    ),
    "update": Mode(calls_the_app=True, replays=True, samples_further=True, uses_baseline=True, writes_baseline=True),
    "focused": Mode(calls_the_app=True),
    "shard": Mode(calls_the_app=True, replays=True, uses_baseline=True, judges_commit=True, is_share=True),
    "merge": Mode(uses_baseline=True, judges_commit=True, can_allow_merge=True),
}
