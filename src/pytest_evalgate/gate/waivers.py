"""What a reason excuses: only the changes that the baseline lists beside it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pytest_evalgate.gate.baseline import Acceptance, Baseline
from pytest_evalgate.gate.changes import Change, changes_since_base
from pytest_evalgate.gate.plan import RunPlan

CACHE_CLEARED = "stored replies"  # how the baseline file lists it among the things that a reason waived
ROUNDING = 0.01  # points: two scores, each written with two decimals

# As `Change.describe` writes them. Format 1 didn't give the number of cases.
_FIGURES = re.compile(r"(?P<subject>.+) (?P<old>[\d.e+-]+) -> (?P<new>[\d.e+-]+)( on (?P<cases>[\d,]+) cases?)?")
_CASES = re.compile(r"(?P<what>.+?) [\d,]+ cases?: (?P<names>.+)")


def waived_text(changes: Iterable[Change]) -> list[str]:
    return [change.describe(limit=len(change.cases)) for change in changes if change.lowers_bar]


def reasons_since_base(plan: RunPlan, baseline: Baseline | None) -> list[Acceptance]:
    if plan.base is None or baseline is None:
        return []
    return [entry for entry in baseline.accepted if entry not in plan.base.baseline.accepted]


def unexcused_since_base(plan: RunPlan, baseline: Baseline | None) -> list[Change]:
    """The ways in which this baseline is weaker than the base's, and that no new reason was given for."""
    waived: list[str] = []
    for entry in reasons_since_base(plan, baseline):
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
    """Several reasons may each have waived a step of the way."""
    asked = _FIGURES.fullmatch(change.what)
    if asked is None:
        return False
    steps = [match for match in map(_FIGURES.fullmatch, waived) if match and match["subject"] == asked["subject"]]
    if not steps:
        return False
    figures = [float(step[end]) for step in steps for end in ("old", "new")]
    if not asked["cases"]:  # a setting
        return all(min(figures) <= float(asked[end]) <= max(figures) for end in ("old", "new"))

    # Scores are compared in cases, since removing cases makes each of the others worth more points.
    waived_on = max(_number(step["cases"] or asked["cases"]) for step in steps)
    waived_loss = (max(figures) - min(figures) + ROUNDING) * waived_on
    return change.excess_drop * _number(asked["cases"]) <= waived_loss


def _number(text: str) -> int:
    return int(text.replace(",", ""))


def names_case(reason: str, case_id: str, category: str) -> bool:
    """Whether the reason holds the id, or `category:NAME`, as a whole word."""
    return _has_word(reason, case_id) or _has_word(reason.lower(), f"category:{category}")


def _has_word(text: str, word: str) -> bool:
    """`faq-1` is not in `faq-19`, `faq-1-b` or `faq-1.2`, but it may end a sentence."""
    return re.search(rf"(?<![\w-])(?<!\w[./]){re.escape(word)}(?![\w-])(?![./]\w)", text) is not None
