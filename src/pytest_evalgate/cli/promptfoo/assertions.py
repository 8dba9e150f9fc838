"""Turn promptfoo's assertions into checks that pass the same replies.

Its text assertions compare characters. Our phrase checks compare words and numbers, in any letter case, so each text
assertion becomes a pattern.
"""

import csv
import json
import re
from collections.abc import Mapping
from typing import Any

from pytest_evalgate.matching.json_values import ABSENT, json_in

ANY_JSON = {"type": ["object", "array", "string", "number", "boolean", "null"]}
SAME_FACTS = "Does the reply agree with the facts in the reference?"

# Our JSON checks also read a code fence, or what follows a <think> block, and promptfoo's don't.
# This matches such a block, and a fence that isn't inside a JSON string.
JSON_IN_A_FENCE = r'(?s)\A(?!\s*[\[{"].*[\]}"]\s*\Z).*```|\n\s*```|\A\s*<'

_CONTAINS = ("contains", "contains-all", "contains-any", "icontains", "icontains-all", "icontains-any")
_RUBRICS = ("llm-rubric", "model-graded-closedqa", "g-eval")
_FACT_CHECKS = ("factuality", "model-graded-factuality")
# A cell that starts with none of promptfoo's types is the expected reply.
_TYPE_IN_CELL = re.compile(
    r"""(?P<type>(not-)?(
        i?contains(-[a-z]+)?|equals|regex|starts-with|word-count|is-[a-z-]+|llm-rubric|g-eval|factuality|similar(:[a-z]+(?=[:(]))?
        |model-graded-[a-z]+|context-[a-z]+|answer-relevance|perplexity(-score)?|rouge-n|bleu|gleu|meteor|levenshtein
        |javascript|python|ruby|webhook|classifier|moderation|guardrails|cost|latency|finish-reason|select-best
        |search-rubric|conversation-relevance|tool-call-f1|trace-[a-z-]+|trajectory:[a-z-]+|pi|fn|eval|grade
    ))(\([\d.]+\))?(:(?P<value>.*))?""",
    re.VERBOSE | re.DOTALL,
)
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")


class NotCarriedOver(Exception):
    """Why an assertion has no check."""


def assertion_in_cell(text: str) -> dict[str, Any]:
    match = _TYPE_IN_CELL.fullmatch(text)
    if match is None:
        return {"type": "equals", "value": text}
    kind = "llm-rubric" if match["type"] == "grade" else match["type"]
    return {"type": kind, "value": (match["value"] or "").strip() or None}


def with_assertion(
    checks: Mapping[str, Any], assertion: Mapping[str, Any], variables: Mapping[str, Any]
) -> dict[str, Any]:
    """The checks so far, and this assertion's."""
    if assertion.get("transform"):
        raise NotCarriedOver("it reads the output through a script")
    if assertion.get("weight") == 0:
        raise NotCarriedOver("with a weight of 0 it could never fail")
    kind = str(assertion.get("type"))
    is_negated = kind.startswith("not-")
    kind = kind.removeprefix("not-")

    convert = _CONVERTERS.get(kind)
    if convert is None or (is_negated and kind not in (*_CONTAINS, "regex", "equals", "starts-with")):
        raise NotCarriedOver("there is no such check. Write a custom one, or a rubric")
    added = convert(kind, _filled_in(assertion.get("value"), variables), is_negated)
    return _combined(checks, added)


def _filled_in(value: Any, variables: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return [_filled_in(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    if value.startswith(("file://", "package:")):
        raise NotCarriedOver(f"its value is in {value}")
    is_a_template = "{{" in _VARIABLE.sub("", value) or "{%" in value
    if is_a_template or not all(
        isinstance(variables.get(name), str | int | float) for name in _VARIABLE.findall(value)
    ):
        raise NotCarriedOver("its value is a template that needs more than the test's variables")
    return _VARIABLE.sub(lambda match: str(variables[match[1]]), value)


def _patterns(patterns: list[str], is_negated: bool) -> dict[str, Any]:
    return {"must_not_match" if is_negated else "must_match": patterns}


def _literally(value: Any) -> str:
    """A pattern for exactly this text, with no more backslashes than it needs."""
    if value is None or value == "":
        raise NotCarriedOver("it has no value")
    text = value if isinstance(value, str) else json.dumps(value)
    pattern = re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", text)
    return re.sub("^/", "[/]", pattern)


def _contains(kind: str, value: Any, is_negated: bool) -> dict[str, Any]:
    if is_negated and kind.endswith("-all"):
        raise NotCarriedOver("there is no check for lacking at least one phrase")
    if isinstance(value, str) and kind.endswith(("-all", "-any")):
        value = [item.strip() for item in next(csv.reader([value.replace("\n", " ")], skipinitialspace=True))]
    items = value if isinstance(value, list) else [value]
    if not items:
        raise NotCarriedOver("it has no value")
    patterns = list(map(_literally, items))
    if kind.endswith("-any"):
        patterns = ["|".join(patterns)]
    flags = "(?i)" if kind.startswith("i") else ""
    return _patterns([flags + pattern for pattern in patterns], is_negated)


def _regex(_: str, value: Any, is_negated: bool) -> dict[str, Any]:
    return _patterns(value if isinstance(value, list) else [value], is_negated)


def _equals(_: str, value: Any, is_negated: bool) -> dict[str, Any]:
    if not isinstance(value, dict | list):
        return _patterns([rf"\A{_literally(value)}\Z"], is_negated)
    if is_negated:
        raise NotCarriedOver("there is no check for differing from a JSON value")
    return {"json_schema": {"const": value}, "must_not_match": [JSON_IN_A_FENCE]}


def _starts_with(_: str, value: Any, is_negated: bool) -> dict[str, Any]:
    return _patterns([rf"\A{_literally(value)}"], is_negated)


def _is_json(_: str, schema: Any, _is_negated: bool) -> dict[str, Any]:
    if isinstance(schema, str):
        schema = json_in(schema)
    if schema is ABSENT:
        raise NotCarriedOver("its schema is not JSON")
    return {"json_schema": schema or ANY_JSON, "must_not_match": [JSON_IN_A_FENCE]}


def _word_count(_: str, value: Any, _is_negated: bool) -> dict[str, Any]:
    if not isinstance(value, dict) or value.get("min") or "max" not in value:
        raise NotCarriedOver("only a maximum has a check")
    return {"max_words": value["max"]}


def _rubric(kind: str, value: Any, _is_negated: bool) -> dict[str, Any]:
    text = "\n".join(map(str, value)) if isinstance(value, list) else value
    if not isinstance(text, str):
        raise NotCarriedOver("its value is not text")
    if kind in _FACT_CHECKS:
        return {"rubric": SAME_FACTS, "reference": text.strip()}
    return {"rubric": text.strip()}


def _combined(checks: Mapping[str, Any], added: Mapping[str, Any]) -> dict[str, Any]:
    combined = dict(checks)
    for name, value in added.items():
        if name not in checks or checks[name] == value:
            combined[name] = value
        elif name == "json_schema":
            combined[name] = {"allOf": [checks[name], value]}
        elif name == "rubric":
            combined[name] = f"{checks[name]}\n{value}"
        elif name == "max_words" and isinstance(value, int):
            combined[name] = min(checks[name], value)
        elif name.startswith("must_"):
            combined[name] = [*checks[name], *(item for item in value if item not in checks[name])]
        else:
            raise NotCarriedOver(f"a case has only one `{name}`")
    return combined


_CONVERTERS = {
    **dict.fromkeys(_CONTAINS, _contains),
    "regex": _regex,
    **dict.fromkeys((*_RUBRICS, *_FACT_CHECKS), _rubric),
    "equals": _equals,
    "starts-with": _starts_with,
    "is-json": _is_json,
    "word-count": _word_count,
}
