"""The baseline as JSON with one line per case, so that its diff can be reviewed."""

import json
from dataclasses import asdict, fields

from pydantic import TypeAdapter, ValidationError

from pytest_evalgate.errors import Refusal
from pytest_evalgate.gate.baseline import Baseline, Line, suite_hash
from pytest_evalgate.gate.sampling import MOST_PER_ROUND

FORMAT = 1

_dump = json.JSONEncoder(ensure_ascii=False, default=str).encode
_DEFAULTS = {field.name: field.default for field in fields(Line)}


class NewerFormat(Refusal):
    """Never to be overwritten by this release."""


def format_baseline(baseline: Baseline) -> str:
    def block(opening: str, lines: list[str], closing: str) -> str:
        return opening + ",".join(f"\n    {line}" for line in lines) + ("\n  " if lines else "") + closing

    def case(line: Line) -> str:
        return _dump({name: value for name, default in _DEFAULTS.items() if (value := getattr(line, name)) != default})

    parts = {
        "format": str(FORMAT),
        **{name: _dump(value) for name, value in _summary(baseline).items()},
        "commit": _dump(baseline.commit),
        "policy": _dump(asdict(baseline.policy)),
        "models": block("{", [f"{_dump(name)}: {_dump(asdict(use))}" for name, use in baseline.models.items()], "}"),
        "accepted": block("[", [_dump(asdict(entry)) for entry in baseline.accepted], "]"),
        "cases": block("{", [f"{_dump(name)}: {case(line)}" for name, line in sorted(baseline.cases.items())], "}"),
    }
    return "{\n" + ",\n".join(f'  "{name}": {text}' for name, text in parts.items()) + "\n}\n"


def parse_baseline(content: bytes, name: str) -> Baseline | None:
    """None for a file with nothing in it."""
    try:
        written = json.loads(content) if content.strip() else {}
    except (ValueError, RecursionError) as error:
        cause = "it holds merge conflict markers" if b"\n=======" in content else f"bad JSON: {error}"
        raise Refusal(f"{name} can't be read ({cause})") from None
    if written == {}:
        return None
    version = written.get("format") if isinstance(written, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise NewerFormat(f"{name} has format {version}, from a newer pytest-evalgate. Upgrade the plugin")
    if version != FORMAT:
        raise Refusal(f"{name} is not a pytest-evalgate baseline")
    try:
        baseline = TypeAdapter(Baseline).validate_python(written)
    except ValidationError as error:
        fault = error.errors()[0]
        raise Refusal(f"{name} can't be read ({'.'.join(map(str, fault['loc']))}: {fault['msg']})") from None
    sound = baseline.cases and all(map(_possible, baseline.cases.values()))
    if not sound or any(written.get(key) != value for key, value in _summary(baseline).items()):
        raise Refusal(f"{name} doesn't add up: its lines were edited by hand or merged")
    return baseline


def _summary(baseline: Baseline) -> dict[str, object]:
    return {"score": round(float(baseline.score), 4), "suite_hash": suite_hash(baseline.cases)}


def _possible(line: Line) -> bool:
    counts = 0 <= line.passes <= line.attempts > 0 and 1 <= line.per_round <= MOST_PER_ROUND
    return counts and line.tokens >= 0 and line.judge_tokens >= 0
