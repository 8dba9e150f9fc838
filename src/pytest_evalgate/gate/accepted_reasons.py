"""What a reason given with `--evalgate-accept` waives, and which changes are left with no excuse.

A reason excuses only the changes that the baseline lists beside it. Otherwise a reason for fixing a typo would also
excuse a lower score.
"""

import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from pytest_evalgate.gate.baseline import Baseline, Waiver
from pytest_evalgate.gate.edits import ADDED, EDITED, REMOVED, Change

ROUNDING = 0.01  # points: two scores, each written with two decimals

Stretch = tuple[float, float]  # from the lower figure to the higher


def waivers_for(changes: Iterable[Change], reason: str, date: datetime.date) -> Iterator[Waiver]:
    """Any reason waives a change, unless the change is one that a reason must name."""
    for change in changes:
        if change.needs is None or change.needs == "named":
            continue
        for case in change.cases or [""]:
            yield Waiver(change.needs, reason, date, case, change.subject, change.before, change.after, change.size)


def named_cases(reason: str, changes: Iterable[Change], old: Baseline, new: Baseline) -> Iterator[tuple[str, str]]:
    """The new, edited and removed cases that the reason names: each with a named score, or with "" for its passes."""
    for change in changes:
        if change.what not in (ADDED.what, EDITED.what, REMOVED.what):
            continue
        for name in change.cases:
            case = new.cases.get(name) or old.cases[name]
            if names_case(reason, name, case.category):
                yield name, ""
            for score in case.scores or ():
                if _has_word(reason, name) or _has_word(reason, f"score:{score}"):
                    yield name, score


def with_waivers(baseline: Baseline, waivers: Iterable[Waiver]) -> Baseline:
    """A case keeps only its latest waiver of each kind, so that its line stays short."""
    what_for = attrgetter("case", "kind", "subject")
    numbers = {what_for(old): old.number for old in baseline.accepted if old.case}
    added = [replace(waiver, number=numbers.get(what_for(waiver), 0) + 1) for waiver in waivers]
    replaced = {what_for(waiver) for waiver in added if waiver.case}
    kept = [waiver for waiver in baseline.accepted if what_for(waiver) not in replaced]
    return replace(baseline, accepted=(*kept, *added))


def unexcused(changes: Iterable[Change], waivers: Sequence[Waiver]) -> list[Change]:
    """The changes that lower the bar, less what these waivers excuse."""
    left = []
    for change in changes:
        if change.needs is None:
            continue
        # A case that was removed and then written anew is an edited one by now.
        kinds = ("edited", "removed") if change.needs == "edited" else (change.needs,)
        matching = [waiver for waiver in waivers if waiver.kind in kinds and waiver.subject == change.subject]
        if change.cases:
            waived = {waiver.case for waiver in matching}
            others = tuple(name for name in change.cases if name not in waived)
            if others:
                left.append(replace(change, cases=others))
        elif not _is_waived(change, matching):
            left.append(change)
    return left


def _is_waived(change: Change, waivers: Sequence[Waiver]) -> bool:
    """Several reasons may each have waived a stretch of the way."""
    if change.after is None:
        return any(waiver.after is None for waiver in waivers)
    steps = [waiver for waiver in waivers if waiver.after is not None]
    if not steps:
        return False
    if not change.size:  # a setting, or a cost
        low, high = _stretch(change)
        return _covered((low, high), [_stretch(step) for step in steps], slack=0) >= (high - low) * (1 - 1e-5)

    # Scores are compared in failing cases, since removing cases makes each of the others worth more points.
    cases = change.size
    stretches = [_in_failing_cases(step, cases) for step in steps]
    added_or_removed = max(abs((step.size or cases) - cases) for step in steps)  # any of which may have been failing
    covered = _covered(_in_failing_cases(change, cases), stretches, slack=added_or_removed)
    rounding = 2 * ROUNDING * len(steps) * (cases + added_or_removed)
    return change.excess_drop * cases <= 100 * covered + rounding


def _stretch(figures: Change | Waiver) -> Stretch:
    low, high = sorted([figures.before or 0, figures.after or 0])
    return low, high


def _in_failing_cases(figures: Change | Waiver, default_size: int) -> Stretch:
    low, high = _stretch(figures)
    size = figures.size or default_size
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


def names_case(reason: str, case_id: str, category: str) -> bool:
    """Whether the reason holds the id, or `category:NAME`, as a whole word."""
    return _has_word(reason, case_id) or _has_word(reason.lower(), f"category:{category}")


def _has_word(text: str, word: str) -> bool:
    """`faq-1` is not in `faq-19`, `faq-1-b` or `faq-1.2`, but it may end a sentence."""
    return word in text and re.search(rf"(?<![\w-])(?<!\w[./]){re.escape(word)}(?![\w-])(?![./]\w)", text) is not None
