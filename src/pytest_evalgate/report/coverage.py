"""What coverage found: for the terminal, as `coverage.json`, and as a page.

All three lead with the gaps, since those are what the user can act on.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

from pydantic_core import to_json

from pytest_evalgate.report.html import page_with
from pytest_evalgate.report.text import Layout, Line
from pytest_evalgate.store.findings import Coverage, EditResult, TriedEdit
from pytest_evalgate.store.folders import OutputFolder, write_atomically
from pytest_evalgate.util.masking import excerpt
from pytest_evalgate.util.wording import count, unique

MAX_SENTENCES = 25  # in the terminal, without -v
COLOURS: dict[EditResult, str] = {"unprotected": "red", "unsure": "yellow"}
ADVICE = "To protect a rule, add or tighten a case that asks about it. Unnoticed doesn't mean safe to delete."


def write_coverage(coverage: Coverage, output: OutputFolder) -> None:
    output.create()
    write_atomically(output.coverage, [to_json(_as_json(coverage), indent=1), b"\n"])
    write_atomically(output.html_report, page_with("coverage", _page_data(coverage)))


def terminal_lines(coverage: Coverage, layout: Layout) -> Iterator[Line]:
    sentences = _gaps_by_sentence(coverage.edits)
    shown = sentences if layout.verbose else sentences[:MAX_SENTENCES]
    for edits in shown:
        yield from layout.wrapped(f"{edits[0].file}:{edits[0].line}: {edits[0].sentence}", max_lines=2)
        for result, described in _by_result(edits):
            yield from layout.wrapped(described, label=f"  {result}: ", colour=COLOURS[result], max_lines=3)
    if len(shown) < len(sentences):
        yield Line(f"... and {count(len(sentences) - len(shown), 'more sentence')} (-v shows all)")
    if sentences:
        yield Line("")

    for note in coverage.notes:
        yield from layout.wrapped(note, colour="yellow")
    yield from layout.wrapped(f"That took {coverage.effort}. The gaps are marked in .evalgate/report.html.")
    yield from layout.wrapped(f"evalgate: {_headline(coverage)}", colour="yellow" if sentences else "green")
    if any(edit.result == "unprotected" for edit in coverage.edits):
        yield from layout.wrapped(ADVICE)


def _gaps_by_sentence(edits: Sequence[TriedEdit]) -> list[list[TriedEdit]]:
    gaps = (edit for edit in edits if edit.result != "protected")
    return [list(group) for _, group in groupby(gaps, key=lambda edit: (edit.file, edit.sentence))]


def _by_result(gaps: Sequence[TriedEdit]) -> Iterator[tuple[EditResult, str]]:
    for result in COLOURS:
        described = [_describe(edit) for edit in gaps if edit.result == result]
        if described:
            yield result, ", ".join(described)


def _headline(coverage: Coverage) -> str:
    results = Counter(edit.result for edit in coverage.edits)
    headline = f"the cases notice {results['protected']:,} of {count(len(coverage.edits), 'edit')} to the prompt"
    others = ", ".join(f"{results[result]:,} {result}" for result in COLOURS if results[result])
    return f"{headline} ({others})" if others else headline


def _describe(edit: TriedEdit) -> str:
    if edit.kind == "deletion":
        what = "deletion"
    elif edit.after:
        what = f'changing "{edit.before}" to "{edit.after}"'
    else:
        what = f'dropping "{edit.before}"'
    return f"{what} (see {edit.case})" if edit.case else what


def _as_json(coverage: Coverage) -> dict[str, Any]:
    edits = [
        {
            "file": edit.file,
            "line": edit.line,
            "sentence": edit.sentence,
            "edit": edit.kind,
            "before": edit.before,
            "after": edit.after,
            "result": edit.result,
            "case": edit.case,
        }
        for edit in coverage.edits
    ]
    effort = coverage.effort
    return {"format": 1, "attempts": effort.attempts, "tokens": effort.tokens, "notes": coverage.notes, "edits": edits}


def _page_data(coverage: Coverage) -> dict[str, Any]:
    files = []
    for file, text in coverage.texts.items():
        edits = [edit for edit in coverage.edits if edit.file == file and edit.result != "protected"]
        by_line = defaultdict(list)
        for edit in edits:
            by_line[edit.line, edit.result].append(_describe(edit))
        gaps = [(line, result, ", ".join(unique(described))) for (line, result), described in by_line.items()]
        files.append({"name": file, "pieces": list(_marked_pieces(text, edits)), "gaps": gaps})

    sentences = []
    for edits in _gaps_by_sentence(coverage.edits):
        first = edits[0]
        sentences.append((list(coverage.texts).index(first.file), first.line, first.sentence, list(_by_result(edits))))
    return {
        "gaps": sentences,
        "headline": _headline(coverage),
        "about": f"That took {coverage.effort}.",
        "notes": [*coverage.notes, ADVICE],
        "files": files,
    }


def _marked_pieces(text: str, gaps: Sequence[TriedEdit]) -> Iterator[tuple[str, str, str]]:
    """The text in pieces, each with the result and the kind of the narrowest gap that it lies in."""
    cuts = {0, len(text)}
    for edit in gaps:
        cuts.update((edit.start, edit.end))
    for start, end in pairwise(sorted(cuts)):
        piece = excerpt(text[start:end], limit=sys.maxsize)
        around = [edit for edit in gaps if edit.start <= start and end <= edit.end]
        if around:
            narrowest = min(around, key=lambda edit: edit.end - edit.start)
            yield piece, narrowest.result, narrowest.kind
        else:
            yield piece, "", ""
