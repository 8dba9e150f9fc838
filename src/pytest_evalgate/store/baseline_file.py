"""The baseline as JSON, with one line for each case.

People review its diff and git merges it, so a line changes only when its case does. For the same reason, the reasons
that were given for a case are on its line, and nothing in the file sums up the lines.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pytest_evalgate.gate.baseline import MAX_PER_ROUND, Baseline, CaseBaseline, Waiver
from pytest_evalgate.gate.judged import Ruling
from pytest_evalgate.gate.policy import FEWEST_SAMPLES
from pytest_evalgate.store.migrations import migrate_baseline
from pytest_evalgate.util.errors import UsageError

FORMAT = 3
# Ends the cases, so that the last one has a comma too, and adding a case changes no other line.
END_OF_CASES = ""

_to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode
_DEFAULTS = {kind: {field.name: field.default for field in fields(kind)} for kind in (CaseBaseline, Waiver)}


class NewerFormat(UsageError):
    """The file is from a later release, and this one must never overwrite it."""


def format_baseline(baseline: Baseline, rulings: Mapping[str, Ruling]) -> str:
    one_line_values = {
        "format": FORMAT,
        "commit": baseline.commit,
        "policy": asdict(baseline.policy),
        "requested_models": baseline.requested_models,
    }
    one_line_values |= {
        flag: True for flag in ("has_format_1_scores", "has_doubled_samples") if getattr(baseline, flag)
    }
    models = [_member(name, asdict(use)) for name, use in baseline.models.items()]

    waivers_by_case = defaultdict(list)
    for waiver in baseline.accepted:
        waivers_by_case[waiver.case].append(_without_defaults(replace(waiver, case="")))
    accepted = list(map(_to_json, waivers_by_case.pop("", [])))
    lines = {name: _line(case, rulings.get(name)) for name, case in baseline.cases.items()}
    for name, waivers in waivers_by_case.items():
        lines.setdefault(name, {"removed": True})["accepted"] = waivers
    cases = [*(_member(name, line) for name, line in sorted(lines.items())), _member(END_OF_CASES, None)]

    members = [_member(name, value) for name, value in one_line_values.items()]
    members.append('"models": {' + _one_per_line(models) + "}")
    members.append('"accepted": [' + _one_per_line(accepted) + "]")
    members.append('"cases": {' + _one_per_line(cases) + "}")
    return "{\n  " + ",\n  ".join(members) + "\n}\n"


def _member(name: str, value: object) -> str:
    return f"{_to_json(name)}: {_to_json(value)}"


def _one_per_line(items: list[str]) -> str:
    if not items:
        return ""
    return "\n    " + ",\n    ".join(items) + "\n  "


def _without_defaults(record: CaseBaseline | Waiver) -> dict[str, Any]:
    defaults = _DEFAULTS[type(record)]
    return {name: getattr(record, name) for name, default in defaults.items() if getattr(record, name) != default}


def _line(case: CaseBaseline, ruling: Ruling | None) -> dict[str, Any]:
    line = _without_defaults(case)
    if case.cost:
        line["cost"] = asdict(case.cost)
    if case.scores:
        line["scores"] = {name: asdict(score) for name, score in sorted(case.scores.items())}
    if ruling:
        line["ruling"] = {"judge": ruling.judge, "passed": ruling.passed}
    return line


def parse_rulings(content: bytes) -> dict[str, Ruling]:
    """Read apart from the baseline, so that the gate never gets them. A file that can't be read has none."""
    if b'"ruling"' not in content:
        return {}
    rulings = {}
    try:
        for name, line in json.loads(content)["cases"].items():
            if line and "ruling" in line:
                rulings[name] = Ruling(line["digest"], line["ruling"]["judge"], line["ruling"]["passed"] is True)
    except ValueError, LookupError, TypeError, AttributeError:
        return {}
    return rulings


def parse_baseline(content: bytes, file_name: str) -> Baseline | None:
    """None for a file with nothing in it."""
    written = _parse_json(content, file_name)
    if written == {}:
        return None
    _check_format(written, file_name)
    try:
        if written["format"] == FORMAT:
            _gather_waivers(written)
        migrate_baseline(written, written["format"])
        baseline = TypeAdapter(Baseline).validate_python(written)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UsageError(f"{file_name} can't be read ({place}: {first['msg']})") from None
    except LookupError, TypeError, AttributeError, ValueError:
        raise UsageError(f"{file_name} can't be read (its cases or reasons are damaged)") from None
    if (
        baseline.policy.samples < FEWEST_SAMPLES
        or not baseline.cases
        or not all(map(_is_possible, baseline.cases.values()))
    ):
        raise UsageError(f"{file_name} doesn't add up: its lines were edited by hand")
    return baseline


def _gather_waivers(written: dict[str, Any]) -> None:
    lines = written["cases"]
    lines.pop(END_OF_CASES, None)
    for name, line in list(lines.items()):
        written["accepted"] += [waiver | {"case": name} for waiver in line.pop("accepted", [])]
        if line.get("removed"):
            del lines[name]


def _parse_json(content: bytes, file_name: str) -> Any:
    if not content.strip():
        return {}
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        if b"\n=======" in content:
            raise UsageError(f"{file_name} can't be read (it holds merge conflict markers)") from None
        raise UsageError(f"{file_name} can't be read (bad JSON: {error})") from None


def _check_format(written: Any, file_name: str) -> None:
    version = written.get("format") if isinstance(written, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise NewerFormat(f"{file_name} has format {version}, from a newer pytest-evalgate. Upgrade the plugin")
    if version not in (1, 2, FORMAT):
        raise UsageError(f"{file_name} is not a pytest-evalgate baseline")


def _is_possible(case: CaseBaseline) -> bool:
    scores = (case.scores or {}).values()
    return (
        case.attempts > 0
        and case.renamed_from is None
        and 0 <= case.passes <= case.attempts
        and 1 <= case.per_round <= MAX_PER_ROUND
        and all(score.attempts > 0 and 0 <= score.mean <= 1 and 0 <= score.variance <= 1 / 4 for score in scores)
        and case.tokens >= 0
        and case.judge_tokens >= 0
        and (case.answers or 0) >= 0
    )
