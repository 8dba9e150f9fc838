"""One case, as users write it.

`Case` is public, and its descriptions become the JSON Schema for editors. It refuses whatever could never fail or never
pass, such as an empty phrase.
"""

import datetime
import unicodedata
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    field_validator,
    model_validator,
)

from pytest_evalgate.gate.policy import JUDGED
from pytest_evalgate.matching.normalising import is_blank
from pytest_evalgate.matching.patterns import compile_pattern, compile_schema
from pytest_evalgate.project.names import category_name
from pytest_evalgate.project.validation import (
    Names,
    StrictModel,
    as_tuple,
    parse_date,
    refuse_list_as_text,
    refuse_slashes,
    without_nulls,
)

PHRASE_CHECKS = ("must_contain", "must_contain_any", "must_not_contain")
PATTERN_CHECKS = ("must_match", "must_not_match")
TOOL_CHECKS = ("must_call", "must_not_call", "must_call_in_order")
NESTED_FIELDS = ("input", "metadata", "quarantine", "fields", "checks")  # `input.question` names a key of one


_positive_checks_of = attrgetter(
    *("must_contain", "must_contain_any", "must_match", "must_call", "must_call_in_order"),
    *("fields", "json_schema", "checks"),
)
MAX_NAME_LENGTH = 200


def _whole_float_as_int(value: Any) -> Any:
    """Exporters write 60 as 60.0 in a column that has gaps."""
    if type(value) is float and value.is_integer():
        return int(value)
    return value


def _number_as_text(value: Any) -> Any:
    if type(value) in (int, float):
        return str(_whole_float_as_int(value))
    return value


def _text_as_date(value: Any) -> Any:
    if isinstance(value, str):
        return parse_date(value)
    return value


def _as_items(value: Any) -> tuple[Any, ...]:
    refuse_list_as_text(value)
    return as_tuple(value)


def _as_phrases(value: Any) -> tuple[Any, ...]:
    phrases = tuple(map(_number_as_text, _as_items(value)))
    for phrase in phrases:
        if isinstance(phrase, str):
            _check_phrase(phrase)
    return phrases


@lru_cache(maxsize=4096)  # suites repeat their phrases
def _check_phrase(phrase: str) -> None:
    if is_blank(phrase):
        raise ValueError("an empty phrase would match every reply. Fill it in or remove it.")
    refuse_slashes(phrase)


def _as_tools(value: Any) -> tuple[Any, ...]:
    tools = []
    for tool in _as_items(value):
        if isinstance(tool, str):
            tools.append({"name": tool})
        else:
            tools.append(without_nulls(tool))
    return tuple(tools)


def _valid_pattern(pattern: str) -> str:
    refuse_slashes(pattern)
    compile_pattern(pattern)
    return pattern


def _valid_name(name: str) -> str:
    without_joiners = name.replace("\u200c", "").replace("\u200d", "")  # Persian and emoji need these two
    if not name or len(name) > MAX_NAME_LENGTH or not without_joiners.isprintable():
        raise ValueError(f"must be 1 to {MAX_NAME_LENGTH} printable characters on one line.")
    return name


class ToolPattern(StrictModel):
    """A tool call that a case requires or bans."""

    name: str = Field(min_length=1)
    arguments: dict[str, Any] = Field(default_factory=dict, description="The call must have at least these.")


class Quarantine(StrictModel):
    """Why a critical case is scored as a non-critical one, and until when."""

    reason: str = Field(pattern=r"\S")
    until: Annotated[
        datetime.date,
        BeforeValidator(_text_as_date),
        Field(description="The last day (UTC), at most 30 days ahead."),
    ]


Phrases = Annotated[
    tuple[str, ...],
    BeforeValidator(_as_phrases, json_schema_input_type=str | float | list[str | float]),
]
Patterns = Annotated[
    tuple[Annotated[str, AfterValidator(_valid_pattern)], ...],
    BeforeValidator(_as_items, json_schema_input_type=str | list[str]),
]
Tools = Annotated[
    tuple[ToolPattern, ...],
    BeforeValidator(_as_tools, json_schema_input_type=str | ToolPattern | list[str | ToolPattern]),
]
Count = Annotated[int, Field(ge=0), BeforeValidator(_whole_float_as_int)]
Label = Annotated[str, BeforeValidator(_number_as_text, json_schema_input_type=str | int)]
Reference = Annotated[str, BeforeValidator(_number_as_text, json_schema_input_type=str | float)]


class Checks(StrictModel):
    """What must hold for a reply."""

    must_contain: Phrases = Field(default=(), description="The reply has all of these phrases.")
    must_contain_any: Phrases = Field(default=(), description="The reply has at least one of these phrases.")
    must_not_contain: Phrases = Field(default=(), description="The reply has none of these phrases.")
    equals: Any = Field(default=None, description="The whole reply: text, or a JSON value.")
    must_match: Patterns = Field(default=(), description="The reply matches all of these regular expressions.")
    must_not_match: Patterns = Field(default=(), description="The reply matches none of these regular expressions.")
    max_words: Count | None = Field(default=None, description="The most words that the reply may have.")
    fields: dict[str, Any] | None = Field(default=None, description="Expected values by dotted path.")
    json_schema: dict[str, Any] | None = Field(default=None, description="A JSON Schema for the reply.")
    must_call: Tools = Field(default=(), description="Tools that must be called, each as often as it is listed.")
    must_not_call: Tools = Field(default=(), description="Tools that must not be called.")
    must_call_in_order: Tools = Field(default=(), description="Tools that must be called in this order, among others.")
    checks: dict[str, Any] | None = Field(default=None, description="Custom checks, with their arguments.")

    @field_validator("must_not_match")
    @classmethod
    def _valid_bans(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:  # a required pattern that is wrong fails where it can be seen; a ban would just pass
            refuse_slashes(pattern, even_without_flags=True)
        return patterns

    @field_validator("json_schema")
    @classmethod
    def _valid_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema:
            compile_schema(schema)
        return schema

    @field_validator("equals")
    @classmethod
    def _can_pass(cls, expected: Any) -> Any:
        if isinstance(expected, str) and is_blank(expected):
            raise ValueError("an empty phrase can never pass. Fill it in or remove it.")
        return expected

    @property
    def has_a_check(self) -> bool:
        has_a_ban = self.must_not_contain or self.must_not_match or self.must_not_call
        return self.has_a_positive_check or self.max_words is not None or bool(has_a_ban)

    @property
    def has_a_positive_check(self) -> bool:
        """Whether it asks for something. A reply that says nothing much passes any ban."""
        return self.equals is not None or any(_positive_checks_of(self))

    @property
    def has_tool_checks(self) -> bool:
        return bool(self.must_call or self.must_not_call or self.must_call_in_order)


class Turn(Checks):
    """A user's message in a conversation, with checks on the reply to it."""

    input: Label


def _valid_scores(scores: dict[str, Any] | None) -> dict[str, Any] | None:
    if scores and JUDGED.name in scores:
        raise ValueError(f"'{JUDGED.name}' is the name of the judge's own score. Choose another.")
    return scores


Scores = Annotated[dict[str, Any] | None, AfterValidator(_valid_scores)]


class EveryCase(Checks):
    """What the settings add to each case."""

    rubric: str | None = Field(default=None, min_length=1)
    scores: Scores = None


def _as_turns(value: Any) -> tuple[Any, ...]:
    return tuple(map(without_nulls, as_tuple(value)))


def _kind_of_turn(turn: Any) -> str:
    return "<object>" if isinstance(turn, dict | Turn) else "<text>"


Turns = Annotated[
    tuple[
        Annotated[Annotated[Label, Tag("<text>")] | Annotated[Turn, Tag("<object>")], Discriminator(_kind_of_turn)], ...
    ],
    BeforeValidator(_as_turns, json_schema_input_type=str | list[str | Turn]),
]


class Case(Checks):
    """One line of a pytest-evalgate case file."""

    id: Label = Field(default="", description="Unique in the suite. Default: derived from the input.")
    category: Label = Field(default="", description="Default: the file's stem.")
    input: Any = Field(default=None, description="Any JSON value, handed to the target as written.")
    turns: Turns = Field(default=(), description="Instead of input: the user's messages in a conversation.")
    rubric: str | None = Field(default=None, min_length=1, description="A question for the judge.")
    scores: Scores = Field(default=None, description="Functions that give a number from 0 to 1, with their arguments.")
    reference: Reference = Field(default="", description="An answer that is known to be right, for the judge.")
    critical: bool = Field(default=False, description="This case must pass every attempt, whatever its category.")
    quarantine: Annotated[Quarantine | None, BeforeValidator(without_nulls)] = Field(
        default=None, description="Score a critical case as non-critical."
    )
    tags: Names = Field(default=(), description="More pytest markers.")
    note: str = Field(default="", description="Free text.")
    metadata: dict[str, Any] = Field(default_factory=dict, description="Values for the target.")

    @field_validator("id")
    @classmethod
    def _valid_id(cls, written: str) -> str:
        if "::" in written:
            raise ValueError("pytest can't select an id that holds '::'. Use another separator.")
        return _valid_name(unicodedata.normalize("NFC", written).strip())

    @field_validator("category")
    @classmethod
    def _valid_category(cls, written: str) -> str:
        return _valid_name(category_name(written))

    @model_validator(mode="after")
    def _has_one_kind_of_input(self) -> Self:
        has_input = "input" in self.model_fields_set
        if has_input == bool(self.turns):
            raise ValueError("a case needs either `input` or `turns`. Give one of them.")
        return self

    @property
    def turn_inputs(self) -> list[str]:
        return [turn if isinstance(turn, str) else turn.input for turn in self.turns]

    @property
    def checked_turns(self) -> list[Turn]:
        return [turn for turn in self.turns if isinstance(turn, Turn)]


CHECKS = tuple(Checks.model_fields)
CASE_FIELDS = tuple(Case.model_fields)
