"""Bring what an earlier release stored up to today's format.

Each function changes parsed JSON in place, before it is validated. So the rest of the code knows only today's format.
"""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from pytest_evalgate.gate.accepted_reasons import names_case

Json = dict[str, Any]
OLD_DEFAULT_SAMPLES = 5


def migrate_baseline(baseline: Json, version: int) -> None:
    if version == 1:
        _baseline_from_format_1(baseline)
    if version <= 2:
        baseline["has_doubled_samples"] = True
        baseline["policy"].setdefault("samples", OLD_DEFAULT_SAMPLES)
        baseline["accepted"] = [
            waiver for entry in baseline.get("accepted", []) for waiver in _waivers(entry, baseline)
        ]


def migrate_plan(plan: Json, version: int) -> None:
    """The rest of older evidence only lacks fields that have defaults."""
    base = plan.get("base") or {}
    if version == 1:
        plan["earlier"] = [{"verdict": verdict} for verdict in plan.get("earlier", [])]
        for holder in filter(None, (plan, base)):
            _policy_from_format_1(holder["policy"])
            holder["policy"].setdefault("samples", OLD_DEFAULT_SAMPLES)
    for baseline in filter(None, (plan.get("baseline"), base.get("baseline"))):
        migrate_baseline(baseline, version)
    if version <= 2:  # the start of the suggested commands was one text
        _, *words = shlex.split(plan.pop("command", "pytest"))
        plan["command_options"] = [word for word in words if word.startswith("--")]
        plan["command_folder"] = "".join(word for word in words if not word.startswith("--"))


def _baseline_from_format_1(baseline: Json) -> None:
    """Format 1 didn't count each case's model calls, and its scores come from less strict grading."""
    baseline["has_format_1_scores"] = True
    _policy_from_format_1(baseline["policy"])
    for case in baseline["cases"].values():
        if case.get("tokens"):
            case["answers"] = None


def _policy_from_format_1(policy: Json) -> None:
    """Format 1 didn't say whether a limit was written, so its default figures count as unwritten."""
    for setting, default in (("max_overall_drop", 1), ("max_category_drop", 10)):
        if policy.get(setting) == default:
            policy[setting] = None


# Formats 1 and 2 said in sentences what a reason waived.
_KIND_OF_CASES = {
    "edited": "edited",
    "removed": "removed",
    "quarantined": "quarantined",
    "took `critical` off": "not-critical",
    "stopped calling a model in": "no-calls",
    "the app always crashes in": "crashes",
}
_CASES = re.compile(rf"({'|'.join(_KIND_OF_CASES)}) [\d,]+ cases?: (.+)", re.DOTALL)
_FIGURES = r"(?P<before>[\d.e+-]+) -> (?P<after>[\d.e+-]+)"
_SENTENCES = [
    ("cache", "stored replies"),
    ("score", rf"(?P<subject>.+) score {_FIGURES}( on (?P<size>[\d,]+) cases?)?"),
    ("cost", rf"(?P<subject>\w+) per attempt {_FIGURES}"),
    ("setting", rf"(?P<subject>.+) {_FIGURES}"),
    ("setting", r"(?P<subject>.+) is no longer (written|set).*"),
    ("model", r"stopped asking for (?P<subject>.+)|no model call is \w+ any more"),
    ("nothing", r"(?P<subject>.*)"),
]


def _waivers(entry: Json, baseline: Json) -> Iterator[Json]:
    given = {"reason": entry["reason"], "date": entry["date"]}
    for sentence in entry["waived"] or [""]:
        for waiver in _read_sentence(sentence, baseline["cases"]):
            yield given | waiver
            line = baseline["cases"].get(waiver.get("case"))
            if line and waiver["kind"] == "edited" and names_case(entry["reason"], waiver["case"], line["category"]):
                yield given | waiver | {"kind": "named"}


def _read_sentence(sentence: str, lines: Json) -> list[Json]:
    if match := _CASES.fullmatch(sentence):
        names = match[2].split(", ")
        names += [name for name in lines if ", " in name and name in match[2]]  # an id may hold a comma
        return [{"kind": _KIND_OF_CASES[match[1]], "case": name} for name in names]
    if sentence.endswith(" is no longer critical"):
        return [{"kind": "setting", "subject": sentence.replace(" is no longer critical", ": critical")}]
    matches = ((kind, re.fullmatch(pattern, sentence, re.DOTALL)) for kind, pattern in _SENTENCES)
    kind, found = next((kind, match.groupdict()) for kind, match in matches if match)
    found["size"] = (found.get("size") or "0").replace(",", "")
    return [{"kind": kind} | {field: value for field, value in found.items() if value}]
