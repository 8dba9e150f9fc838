"""The judge's opinions as advice, and their rate against the baseline's.

`decide` never sees any of this. With `max_judged_drop`, each ruling is also a value of its attempt, like any score's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.policy import DEFAULT_CATEGORY_DROP
from pytest_evalgate.gate.update import reason_is_about_the_app


@dataclass(frozen=True)
class Opinion:
    """The judge's answer to one case's rubric."""

    case: str
    rubric: str
    passed: bool | None  # None if the judge was skipped
    reason: str
    baseline: bool | None = None  # what the same judge ruled on the same case there
    reference: str = ""


class Ruling(NamedTuple):
    """What the baseline keeps of an opinion."""

    digest: str  # of the case
    judge: str
    passed: bool


@dataclass(frozen=True)
class JudgedRate:
    """The share of yes, in points, on the cases that have a ruling on both sides if any do."""

    score: Fraction | None
    baseline: Fraction | None
    compared: int  # cases with a ruling on both sides
    worse: int
    better: int

    @property
    def drop(self) -> Fraction:
        return Fraction(100 * (self.worse - self.better), self.compared or 1)


def judged_rate(opinions: Sequence[Opinion]) -> JudgedRate:
    compared = [opinion for opinion in opinions if opinion.passed is not None and opinion.baseline is not None]
    shown = compared or opinions
    return JudgedRate(
        score=_share_of_yes([opinion.passed for opinion in shown]),
        baseline=_share_of_yes([opinion.baseline for opinion in shown]),
        compared=len(compared),
        worse=sum(1 for opinion in compared if opinion.baseline and not opinion.passed),
        better=sum(1 for opinion in compared if opinion.passed and not opinion.baseline),
    )


def _share_of_yes(answers: Sequence[bool | None]) -> Fraction | None:
    given = [answer for answer in answers if answer is not None]
    return Fraction(100 * sum(given), len(given)) if given else None


class RulingsUpdate(NamedTuple):
    """What an update records of the judge."""

    rulings: dict[str, Ruling]  # by case
    is_changed: bool
    kept_old_rulings: bool  # as the new rate is clearly lower


def update_rulings(
    evidence: Evidence, opinions: Sequence[Opinion], old: Mapping[str, Ruling], judge: str
) -> RulingsUpdate:
    plan = evidence.plan
    if plan.policy.judge:  # they are on record as a score
        return RulingsUpdate({}, bool(old), kept_old_rulings=False)
    rulings = {
        name: ruling for name, ruling in old.items() if name in plan.cases and ruling.digest == plan.cases[name].digest
    }
    rate = judged_rate(opinions)
    is_clearly_lower = rate.drop > DEFAULT_CATEGORY_DROP and rate.worse - rate.better > 1
    keeps_old = is_clearly_lower and not reason_is_about_the_app(plan)
    for opinion in opinions:
        if opinion.passed is not None and (opinion.baseline is None or not keeps_old):
            rulings[opinion.case] = Ruling(plan.cases[opinion.case].digest, judge, opinion.passed)
    return RulingsUpdate(rulings, rulings != old, keeps_old)
