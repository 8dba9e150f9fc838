"""The judge's opinions, and its rate against the baseline's.

A model's opinion varies from run to run, so `decide` never sees any of this. It is stored beside the evidence, and only
reports and `pytest-evalgate judged` read it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.update import reason_is_about_the_app
from pytest_evalgate.gate.verdict import EXIT_FAILED, EXIT_OK, EXIT_TRY_AGAIN
from pytest_evalgate.util.wording import count, first_few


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


FAILS_THE_CHECK = Fraction(1, 1000)  # the most that p may be
KEEPS_OLD_RULINGS = Fraction(5, 100)  # looser, since keeping them blocks nothing
FEWEST_RULINGS = 10  # fewer could never fail the check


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

    @property
    def p_value(self) -> Fraction:
        """An exact one-sided sign test: the chance of no more better ones, if each change were a coin toss."""
        changed = self.worse + self.better
        ways = 1
        total = 1
        for better in range(1, self.better + 1):
            ways = ways * (changed - better + 1) // better
            total += ways
        return Fraction(total, 2**changed)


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
    rulings = {
        name: ruling for name, ruling in old.items() if name in plan.cases and ruling.digest == plan.cases[name].digest
    }
    keeps_old = not reason_is_about_the_app(plan) and judged_rate(opinions).p_value <= KEEPS_OLD_RULINGS
    for opinion in opinions:
        if opinion.passed is not None and (opinion.baseline is None or not keeps_old):
            rulings[opinion.case] = Ruling(plan.cases[opinion.case].digest, judge, opinion.passed)
    return RulingsUpdate(rulings, rulings != old, keeps_old)


class CheckResult(NamedTuple):
    """What `pytest-evalgate judged` says, and its exit status."""

    message: str
    exit_status: int


def check_judged_rate(evidence: Evidence, opinions: Sequence[Opinion], max_drop: Fraction) -> CheckResult:
    problem = _why_undecided(evidence, opinions)
    if problem:
        return CheckResult(f"undecided: {problem}", EXIT_TRY_AGAIN)
    rate = judged_rate(opinions)
    figures = (
        f"yes was {float(rate.baseline or 0):.1f}% in the baseline and {float(rate.score or 0):.1f}% now. "
        f"Of {count(rate.compared, 'ruling')}, {rate.worse:,} got worse and {rate.better:,} better "
        f"(p = {float(rate.p_value):.2g})."
    )
    if rate.drop <= max_drop:
        return CheckResult(f"pass: {figures}", EXIT_OK)
    if rate.p_value > FAILS_THE_CHECK:
        return CheckResult(f"pass: {figures} That is over the limit, but too few to rule out chance.", EXIT_OK)
    worse = sorted(opinion.case for opinion in opinions if opinion.baseline and not opinion.passed)
    advice = 'Fix the app, or record the rulings: pytest --evalgate-update --evalgate-accept="REASON"'
    message = f"failed: {figures}\nThat is more than {float(max_drop):g} points. See {first_few(worse)}.\n{advice}"
    return CheckResult(message, EXIT_FAILED)


def _why_undecided(evidence: Evidence, opinions: Sequence[Opinion]) -> str | None:
    if not evidence.is_finished:
        return "the evidence is from a run that never finished. Run `pytest --evalgate` again."
    judged = [name for name, case in evidence.plan.cases.items() if case.judged]
    if len(judged) < FEWEST_RULINGS:
        return (
            f"the judge was to rule on {count(len(judged), 'case')}. Set `judge`, and give {FEWEST_RULINGS} a rubric."
        )

    ruled = {opinion.case: opinion for opinion in opinions if opinion.passed is not None}
    missing = [name for name in judged if name not in ruled]
    if missing:
        skipped = [f" ({opinion.reason})" for opinion in opinions if opinion.passed is None]
        return f"this run has no ruling on {first_few(missing)}{''.join(skipped[:1])}. Run `pytest --evalgate` again."
    not_comparable = [name for name in judged if ruled[name].baseline is None]
    if not_comparable:
        names = first_few(not_comparable)
        return f"the baseline has no ruling by this judge on {names}. Run `pytest --evalgate-update`, and commit it."
    return None
