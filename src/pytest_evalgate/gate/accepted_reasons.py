"""Check the reasons given with `--evalgate-accept`.

A reason excuses only the changes that the baseline lists beside it. Otherwise a reason for fixing a typo would also
excuse a lower score.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pytest_evalgate.gate.baseline import Acceptance, Baseline
from pytest_evalgate.gate.changes import Change, changes_since_base, edited_and_failing
from pytest_evalgate.gate.plan import RunPlan

CACHE_CLEARED = "stored replies"  # how the baseline file lists it among the things that a reason waived
ROUNDING = 0.01  # points: two scores, each written with two decimals

# As `Change.describe` writes them. Format 1 didn't give the number of cases.
_FIGURES = re.compile(r"(?P<subject>.+) (?P<old>[\d.e+-]+) -> (?P<new>[\d.e+-]+)( on (?P<cases>[\d,]+) cases?)?")
_CASES = re.compile(r"(?P<what>.+?) [\d,]+ cases?: (?P<names>.+)")

Stretch = tuple[float, float]  # from the lower figure to the higher


def waived_text(changes: Iterable[Change]) -> list[str]:
    return [change.describe(limit=len(change.cases)) for change in changes if change.lowers_bar]


def reasons_since_base(plan: RunPlan, baseline: Baseline | None) -> list[Acceptance]:
    if plan.base is None or baseline is None:
        return []
    return [entry for entry in baseline.accepted if entry not in plan.base.baseline.accepted]


def unexcused_since_base(plan: RunPlan, baseline: Baseline | None) -> list[Change]:
    """The ways in which this baseline is weaker than the base's, and that no new reason was given for."""
    reasons = reasons_since_base(plan, baseline)
    waived: list[str] = []
    for entry in reasons:
        waived += entry.waived

    unexcused = []
    for change in changes_since_base(plan, baseline):
        if not change.lowers_bar or change.describe() in waived:
            continue
        if change.cases:
            others = _cases_not_waived(change, waived)
            if others:
                unexcused.append(replace(change, cases=others))
        elif not _figures_are_waived(change, waived):
            unexcused.append(change)
    return unexcused


def _cases_not_waived(change: Change, waived: Sequence[str]) -> tuple[str, ...]:
    names: set[str] = set()
    for text in waived:
        match = _CASES.fullmatch(text)
        if match and match["what"] == change.what:
            names.update(match["names"].split(", "))
    return tuple(name for name in change.cases if not names.issuperset(name.split(", ")))  # an id may hold a comma


def _figures_are_waived(change: Change, waived: Sequence[str]) -> bool:
    """Several reasons may each have waived a stretch of the way."""
    asked = _FIGURES.fullmatch(change.what)
    if asked is None:
        return False
    steps = [match for match in map(_FIGURES.fullmatch, waived) if match and match["subject"] == asked["subject"]]
    if not steps:
        return False
    if not asked["cases"]:  # a setting, or a cost
        low, high = _stretch(asked)
        return _covered((low, high), [_stretch(step) for step in steps], slack=0) >= (high - low) * (1 - 1e-9)

    # Scores are compared in failing cases, since removing cases makes each of the others worth more points.
    cases = _size(asked, 0)
    stretches = [_in_failing_cases(step, cases) for step in steps]
    added_or_removed = max(abs(_size(step, cases) - cases) for step in steps)  # any of which may have been failing
    covered = _covered(_in_failing_cases(asked, cases), stretches, slack=added_or_removed)
    rounding = 2 * ROUNDING * len(steps) * (cases + added_or_removed)
    return change.excess_drop * cases <= 100 * covered + rounding


def _stretch(figures: re.Match[str]) -> Stretch:
    low, high = sorted([float(figures["old"]), float(figures["new"])])
    return low, high


def _size(figures: re.Match[str], default: int) -> int:
    return int(figures["cases"].replace(",", "")) if figures["cases"] else default


def _in_failing_cases(figures: re.Match[str], default_size: int) -> Stretch:
    low, high = _stretch(figures)
    size = _size(figures, default_size)
    return (100 - high) * size / 100, (100 - low) * size / 100


def _covered(asked: Stretch, waived: Sequence[Stretch], slack: float) -> float:
    """How much of one stretch the others cover, if each may be moved by the slack."""
    joined: list[Stretch] = []
    for low, high in sorted(waived):
        if joined and low <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(joined[-1][1], high))
        else:
            joined.append((low, high))
    covered = 0.0
    for low, high in joined:
        overlap = min(high + slack, asked[1]) - max(low - slack, asked[0])
        covered += min(max(overlap, 0), high - low)
    return covered


def unnamed_failures_since_base(plan: RunPlan) -> list[str]:
    """The edited cases that passed at the base and are recorded as failing, but that no new reason names."""
    if plan.base is None or plan.baseline is None or plan.baseline.has_format_1_scores:
        return []
    reasons = " ".join(entry.reason for entry in reasons_since_base(plan, plan.baseline))
    cases = plan.baseline.cases
    failing = edited_and_failing(plan.base.baseline.cases, cases)
    return [name for name in failing if not names_case(reasons, name, cases[name].category)]


def names_case(reason: str, case_id: str, category: str) -> bool:
    """Whether the reason holds the id, or `category:NAME`, as a whole word."""
    return _has_word(reason, case_id) or _has_word(reason.lower(), f"category:{category}")


def _has_word(text: str, word: str) -> bool:
    """`faq-1` is not in `faq-19`, `faq-1-b` or `faq-1.2`, but it may end a sentence."""
    return re.search(rf"(?<![\w-])(?<!\w[./]){re.escape(word)}(?![\w-])(?![./]\w)", text) is not None
