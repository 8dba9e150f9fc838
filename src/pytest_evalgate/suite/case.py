"""One case, as users write it."""

import datetime
import hashlib
import json
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from pytest_evalgate.suite.matching import fold_phrase
from pytest_evalgate.suite.names import category_name
from pytest_evalgate.suite.patterns import compile_pattern, compile_schema
from pytest_evalgate.suite.strict import Names, Strict, as_tuple

PHRASE_CHECKS = ("must_contain", "must_contain_any", "must_not_contain")
LIST_CHECKS = (*PHRASE_CHECKS, "must_match", "must_not_match", "must_call", "must_not_call")
CHECKS = (*LIST_CHECKS, "equals", "max_words", "fields", "json_schema", "checks")
# None of these changes what a case asks or expects. The baseline tracks `quarantine` on its own.
_NO_MEANING = {"note", "tags", "quarantine"}


def _whole(value: Any) -> Any:
    """Exporters write 60 as 60.0 in a column that has gaps."""
    return int(value) if type(value) is float and value.is_integer() else value


def _as_text(value: Any) -> Any:
    return str(_whole(value)) if type(value) in (int, float) else value


def _phrases(value: Any) -> tuple[Any, ...]:
    phrases = tuple(map(_as_text, as_tuple(value)))
    if any(isinstance(phrase, str) and not fold_phrase(phrase) for phrase in phrases):
        raise ValueError("an empty phrase would match every reply. Fill it in or remove it.")
    return phrases


def _pattern(pattern: str) -> str:
    compile_pattern(pattern)
    return pattern


def _tools(value: Any) -> tuple[Any, ...]:
    return tuple({"name": tool} if isinstance(tool, str) else tool for tool in as_tuple(value))


def _one_line(name: str) -> str:
    if not name or len(name) > 200 or not name.replace("\u200c", "").replace("\u200d", "").isprintable():
        raise ValueError("must be 1 to 200 printable characters on one line.")
    return name


class ToolPattern(Strict):
    name: str = Field(min_length=1)
    arguments: dict[str, Any] = Field(default_factory=dict, description="The call must have at least these.")


class Quarantine(Strict):
    reason: str = Field(pattern=r"\S")
    until: Annotated[
        datetime.date,
        BeforeValidator(lambda day: datetime.date.fromisoformat(day) if isinstance(day, str) else day),
        Field(description="The last day (UTC), at most 30 days ahead."),
    ]


Phrases = Annotated[tuple[str, ...], BeforeValidator(_phrases, json_schema_input_type=str | float | list[str | float])]
Patterns = Annotated[
    tuple[Annotated[str, AfterValidator(_pattern)], ...],
    BeforeValidator(as_tuple, json_schema_input_type=str | list[str]),
]
Tools = Annotated[
    tuple[ToolPattern, ...], BeforeValidator(_tools, json_schema_input_type=str | ToolPattern | list[str | ToolPattern])
]
Count = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Label = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | int)]


class Case(Strict):
    """One line of a pytest-evalgate case file."""

    id: Label = Field(default="", description="Unique in the suite. Default: derived from the input.")
    category: Label = Field(default="", description="Default: the file's stem.")
    input: Any = Field(default=None, description="Any JSON value, handed to the target as written.")
    turns: Names = Field(default=(), description="Instead of input: the user's messages in a conversation.")
    must_contain: Phrases = Field(default=(), description="The reply has all of these phrases.")
    must_contain_any: Phrases = Field(default=(), description="The reply has at least one of these phrases.")
    must_not_contain: Phrases = Field(default=(), description="The reply has none of these phrases.")
    equals: Any = Field(default=None, description="The whole reply: text, or a JSON value.")
    must_match: Patterns = Field(default=(), description="The reply matches all of these regular expressions.")
    must_not_match: Patterns = Field(default=(), description="The reply matches none of these regular expressions.")
    max_words: Count | None = Field(default=None, description="The most words that the reply may have.")
    fields: dict[str, Any] | None = Field(default=None, description="Expected values by dotted path.")
    json_schema: dict[str, Any] | None = Field(default=None, description="A JSON Schema for the reply.")
    must_call: Tools = Field(default=(), description="Tools that must be called.")
    must_not_call: Tools = Field(default=(), description="Tools that must not be called.")
    checks: dict[str, Any] | None = Field(default=None, description="The project's own checks, with their arguments.")
    rubric: str | None = Field(default=None, min_length=1, description="A question for the judge. Advice only.")
    quarantine: Quarantine | None = Field(default=None, description="Score a critical case as an ordinary one.")
    tags: Names = Field(default=(), description="More pytest markers.")
    note: str = Field(default="", description="Free text.")
    metadata: dict[str, Any] = Field(default_factory=dict, description="Values for the target.")

    @field_validator("id")
    @classmethod
    def _id(cls, written: str) -> str:
        if "::" in written:
            raise ValueError("pytest can't select an id that holds '::'. Use another separator.")
        return _one_line(unicodedata.normalize("NFC", written).strip())

    @field_validator("category")
    @classmethod
    def _category(cls, written: str) -> str:
        return _one_line(category_name(written))

    @field_validator("json_schema")
    @classmethod
    def _schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema:
            compile_schema(schema)
        return schema

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        given = self.model_fields_set
        if ("input" in given) == bool(self.turns):
            raise ValueError("a case needs either `input` or `turns`. Give one of them.")
        if isinstance(self.equals, str) and not fold_phrase(self.equals):
            raise ValueError("equals: an empty phrase can never pass. Fill it in or remove it.")
        if self.equals is None and self.max_words is None and not any(getattr(self, n) for n in given & {*CHECKS}):
            what = "a rubric is only advice, so this case has" if self.rubric else "this case has"
            raise ValueError(f"{what} no check and could never fail. Add one, such as `must_contain`.")
        return self

    def digest(self, check_sources: Mapping[str, str]) -> str:
        """A hash of what the case means, with the source of the project's own checks that it uses."""
        meaning: dict[str, Any] = {}
        for name in self.model_fields_set - _NO_MEANING:
            value = getattr(self, name)
            if name in LIST_CHECKS:
                value = sorted({_canonical(v if isinstance(v, str) else [v.name, v.arguments]) for v in value})
            if value or name == "input" or (name in ("equals", "max_words") and value is not None):
                meaning[name] = value
        if self.checks:
            meaning["sources"] = [check_sources[name] for name in sorted(self.checks)]
        return fingerprint(meaning)


_encode = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode


def _composed(value: Any) -> Any:
    if isinstance(value, dict):
        return {_composed(key): _composed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_composed, value))
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def _canonical(value: Any) -> str:
    text = _encode(value)
    return text if text.isascii() else _encode(_composed(value))


def fingerprint(value: Any) -> str:
    """A short hash of a JSON value, whatever its key order or Unicode form."""
    return hashlib.sha256(_canonical(value).encode(errors="replace")).hexdigest()[:16]
