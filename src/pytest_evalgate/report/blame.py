"""What blame found, in words.

An explanation has a title, a diff and a detail, which every report shows first.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_evalgate.report.cases import from_the_difference
from pytest_evalgate.store.findings import Answer, Blame, BlamedEdit, Cause
from pytest_evalgate.util.wording import count, first_few

MAX_NAMED_CASES = 6


class Explanation(NamedTuple):
    """One answer to "why did these cases break?"."""

    title: str
    diff: Sequence[str]  # lines that start with - or +
    detail: str
    cases: Sequence[str] = ()


def explanations(blame: Blame | None) -> list[Explanation]:
    if blame is None:
        return []
    found = [_cause(cause, blame) for cause in blame.causes]
    found += [_without_an_edit(answer, cases, blame) for answer, cases in blame.unexplained.items()]
    return found + [Explanation("", (), note) for note in blame.notes]


def _cause(cause: Cause, blame: Blame) -> Explanation:
    places = " and ".join(f"{edit.file}:{edit.line}" for edit in cause.edits)
    title = f"Cause: {places} ({len(cause.edits)} of {count(blame.edits, 'edit')} since {blame.since})"
    diff = [line for edit in cause.edits for line in _diff(edit)]
    return Explanation(title, diff, what_reverting_does(cause), cause.cases)


def what_reverting_does(cause: Cause) -> str:
    proof = cause.proof
    reverting = "Reverting it" if len(cause.edits) == 1 else "Reverting them together"
    reverted = f"{proof.passes_with_revert}/{proof.samples}"
    as_it_is = f"{proof.passes_without}/{proof.samples}"
    return f"{reverting} fixes {_names(cause.cases)}: {reverted} attempts pass with the revert, and {as_it_is} without."


def _diff(edit: BlamedEdit) -> Iterator[str]:
    before = edit.before
    after = edit.after
    if "\n" not in before + after:
        before, after = from_the_difference(before.strip(), after.strip())
    yield from (f"- {line}" for line in before.splitlines())
    yield from (f"+ {line}" for line in after.splitlines())


def _without_an_edit(answer: Answer, cases: Sequence[str], blame: Blame) -> Explanation:
    names = _names(cases)
    details = {
        "the reordering": f"Only the old order or layout of the text, as at {blame.since}, fixes {names}.",
        "outside this change": (
            f"The files of {blame.since} fail {names} too. "
            "Look at the model, the data, the environment and any cache of the app's own."
        ),
        "not proven": f"No revert was shown to fix {names}, so no edit is named.",
    }
    return Explanation(f"Cause: {answer}", (), details[answer], cases)


def _names(cases: Sequence[str]) -> str:
    if 1 < len(cases) <= MAX_NAMED_CASES:
        return f"{', '.join(cases[:-1])} and {cases[-1]}"
    return first_few(cases, MAX_NAMED_CASES - 2)


def describe_effort(blame: Blame | None) -> str:
    if blame is None or not blame.effort.attempts:
        return ""
    return f"Blame took another {blame.effort}."
