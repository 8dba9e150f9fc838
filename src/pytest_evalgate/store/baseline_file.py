"""The baseline as JSON, with one line for each case.

People review its diff, so a line changes only when its case does.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pytest_evalgate.gate.baseline import MAX_PER_ROUND, Baseline, CaseBaseline, suite_hash
from pytest_evalgate.gate.judged import Ruling
from pytest_evalgate.gate.policy import DEFAULT_SAMPLES
from pytest_evalgate.store.migrations import baseline_from_format_1
from pytest_evalgate.util.errors import UsageError

FORMAT = 2

_to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode
_CASE_DEFAULTS = {field.name: field.default for field in fields(CaseBaseline)}


class NewerFormat(UsageError):
    """The file is from a later release, and this one must never overwrite it."""


def format_baseline(baseline: Baseline, rulings: Mapping[str, Ruling]) -> str:
    one_line_values = {
        "format": FORMAT,
        **_totals(baseline),
        "commit": baseline.commit,
        "policy": asdict(baseline.policy),
        "requested_models": baseline.requested_models,
    }
    if baseline.has_format_1_scores:
        one_line_values["has_format_1_scores"] = True
    models = [_member(name, asdict(use)) for name, use in baseline.models.items()]
    accepted = [_to_json(asdict(entry)) for entry in baseline.accepted]
    cases = [_member(name, _line(case, rulings.get(name))) for name, case in sorted(baseline.cases.items())]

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


def _line(case: CaseBaseline, ruling: Ruling | None) -> dict[str, Any]:
    line = {name: getattr(case, name) for name, default in _CASE_DEFAULTS.items() if getattr(case, name) != default}
    if case.cost:
        line["cost"] = asdict(case.cost)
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
            if "ruling" in line:
                rulings[name] = Ruling(line["digest"], line["ruling"]["judge"], line["ruling"]["passed"] is True)
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
    return rulings


def _totals(baseline: Baseline) -> dict[str, object]:
    """The score and the hash. They follow from the cases, so they show whether lines were edited or merged."""
    return {"score": round(float(baseline.score), 4), "suite_hash": suite_hash(baseline.cases)}


def parse_baseline(content: bytes, file_name: str) -> Baseline | None:
    """None for a file with nothing in it."""
    written = _parse_json(content, file_name)
    if written == {}:
        return None
    _check_format(written, file_name)
    if written["format"] == 1:
        baseline_from_format_1(written)
    try:
        baseline = TypeAdapter(Baseline).validate_python(written)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UsageError(f"{file_name} can't be read ({place}: {first['msg']})") from None
    if not _adds_up(baseline, written):
        raise UsageError(f"{file_name} doesn't add up: its lines were edited by hand or merged")
    return baseline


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
    if version not in (1, FORMAT):
        raise UsageError(f"{file_name} is not a pytest-evalgate baseline")


def _adds_up(baseline: Baseline, written: dict[str, Any]) -> bool:
    if baseline.policy.samples < DEFAULT_SAMPLES:
        return False
    if not baseline.cases or not all(map(_is_possible, baseline.cases.values())):
        return False
    return all(written.get(key) == value for key, value in _totals(baseline).items())


def _is_possible(case: CaseBaseline) -> bool:
    return (
        case.attempts > 0
        and 0 <= case.passes <= case.attempts
        and 1 <= case.per_round <= MAX_PER_ROUND
        and case.tokens >= 0
        and case.judge_tokens >= 0
        and (case.answers or 0) >= 0
    )
