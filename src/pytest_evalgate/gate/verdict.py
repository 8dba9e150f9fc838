"""The verdict: one pure function of the evidence, which carries its own baseline and policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from pytest_evalgate.gate import rules
from pytest_evalgate.gate.baseline import Baseline
from pytest_evalgate.gate.changes import Change
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.ratchet import next_baseline
from pytest_evalgate.gate.rules import Blocked, Reason
from pytest_evalgate.gate.scores import Standing, standings

TRY_AGAIN = 75  # EX_TEMPFAIL
RED = ("regressed", "flaky")  # remembered for the commit


@dataclass(frozen=True)
class Verdict:
    name: str
    exit_status: int
    reasons: Sequence[Reason]
    overall: Standing
    categories: Sequence[Standing]
    changes: Sequence[Change]  # to the yardstick: by this update, or since the base ref
    new_baseline: Baseline | None  # for an update to write

    @property
    def merge(self) -> bool:
        return self.name == "pass"


def decide(evidence: Evidence) -> Verdict:
    header, scopes = evidence.header, standings(evidence)
    reasons = sorted(_reasons(evidence, scopes), key=lambda reason: get_args(Blocked).index(reason.verdict))
    changes, new_baseline = rules.changes_from_base(header), None

    if header.kind == "focused":
        name, status = "partial", int(bool(reasons) or any(tally.misses for tally in evidence.tallies.values()))
    elif reasons:
        name = reasons[0].verdict
        status = TRY_AGAIN if name == "incomplete" and all(reason.rule != "tests" for reason in reasons) else 1
    else:
        name, status = "pass" if header.kind in ("gate", "merge") else "partial", 0
        if header.kind == "update":
            new_baseline, changes = next_baseline(evidence)
    return Verdict(name, status, reasons, scopes[0], scopes[1:], changes, new_baseline)


def _reasons(evidence: Evidence, scopes: Sequence[Standing]) -> list[Reason]:
    header = evidence.header
    refused, gaps = rules.before_any_call(header), list(rules.gaps(evidence))
    if refused:
        return refused + [gap for gap in gaps if gap.rule == "tests"]
    if header.kind != "focused":
        # A critical miss ends the sampling, too.
        finished = not gaps and not evidence.critical_misses
        return [*rules.behaviour(evidence, scopes, finished), *rules.memory(header), *gaps]
    if header.needs_whole_suite:
        message = f"only {len(header.selected):,} of {len(header.cases):,} cases are selected: this is no merge verdict"
        gaps.append(Reason("incomplete", "narrowed", message, "In CI, run --evalgate on the whole suite."))
    return gaps
