"""Find the lines of cases that have a new id or category, and are otherwise the same.

A digest covers the id and the category, so a line is matched by working the case's digest out with the line's.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace

from pytest_evalgate.gate.baseline import Baseline, CaseIdentity, CaseName

MAX_TRIES = 300_000  # some seconds; the cases that are left count as replaced, which takes a reason

DigestUnder = Callable[[str, CaseName], str]  # the digest that a case would have under another name


def under_todays_names(baseline: Baseline, cases: Mapping[str, CaseIdentity], digest_under: DigestUnder) -> Baseline:
    """The baseline with each renamed case's line and reasons moved to its new name."""
    new_ids = _new_ids(baseline, cases, digest_under)
    if not new_ids:
        return baseline
    lines = {name: line for name, line in baseline.cases.items() if name not in new_ids}
    for old_id, new_id in new_ids.items():
        line = baseline.cases[old_id]
        case = cases[new_id]
        renamed_from = CaseName(old_id, line.category)
        lines[new_id] = replace(line, category=case.category, digest=case.digest, renamed_from=renamed_from)
    accepted = tuple(replace(waiver, case=new_ids.get(waiver.case, waiver.case)) for waiver in baseline.accepted)
    # Against an older base, a case that was edited and then renamed looks removed. Its reason must cover that too.
    gone = new_ids.keys() - cases.keys()
    accepted += tuple(
        replace(old, kind="removed") for old in baseline.accepted if old.kind == "edited" and old.case in gone
    )
    return replace(baseline, cases=lines, accepted=accepted)


def _new_ids(baseline: Baseline, cases: Mapping[str, CaseIdentity], digest_under: DigestUnder) -> dict[str, str]:
    """By old id."""
    same = {name for name, line in baseline.cases.items() if name in cases and cases[name].digest == line.digest}
    # Renaming mostly keeps the order, so each search starts where the last one ended.
    lines = deque(sorted(baseline.cases.keys() - same))

    def is_line_of(name: str, old_id: str) -> bool:
        line = baseline.cases[old_id]
        return digest_under(name, CaseName(old_id, line.category)) == line.digest

    if baseline.cases.keys() == cases.keys():  # so an edit to every case needs no search
        return {name: name for name in lines if is_line_of(name, name)}

    new_ids = {}
    tries = 0
    for name in sorted(cases.keys() - same):
        for _ in range(len(lines) if tries < MAX_TRIES else 0):
            tries += 1
            if is_line_of(name, lines[0]):
                new_ids[lines.popleft()] = name
                break
            lines.rotate(-1)

    # A line that is left over must not be overwritten, or its case would be removed with no reason.
    while clashes := [old for old, new in new_ids.items() if new in baseline.cases and new not in new_ids]:
        for old_id in clashes:
            del new_ids[old_id]
    return new_ids
