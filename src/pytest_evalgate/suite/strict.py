"""The base of every model that users write, and its errors in plain words."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from pytest_evalgate.errors import did_you_mean
from pytest_evalgate.masking import quote

_PLAINER_WORDS = {"Input should": "should", "valid tuple": "list", "Tuple": "list", " after validation": ""}


class StrictModel(BaseModel):
    """Refuses unknown fields and values of the wrong type, and never changes."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)


def as_tuple(value: Any) -> tuple[Any, ...]:
    """One value stands for a list of one."""
    if isinstance(value, list | tuple):
        return tuple(value)
    return (value,)


def without_nulls(value: Any) -> Any:
    """Exporters write null for each field that an object doesn't use."""
    if not isinstance(value, dict):
        return value
    return {name: item for name, item in value.items() if item is not None}


Names = Annotated[tuple[str, ...], BeforeValidator(as_tuple, json_schema_input_type=str | list[str])]


def explain(error: ValidationError, known_names: Iterable[str], hints: Mapping[str, str]) -> list[str]:
    """A sentence or two for each problem.

    `known_names` are suggested for a misspelt field. `hints` give the fix by field, and "" stands for any unknown one.
    """
    return [_explain_one(details, known_names, hints) for details in error.errors()]


def _explain_one(details: ErrorDetails, known_names: Iterable[str], hints: Mapping[str, str]) -> str:
    # Pydantic puts the tags of union members, which we write in <brackets>, into the path.
    path = [part for part in details["loc"] if isinstance(part, str) and not part.startswith(("<", "["))]
    field = ".".join(path)
    message = details["msg"].removeprefix("Value error, ")

    if details["type"] == "extra_forbidden":
        hint = hints.get(field)
        if not hint and len(path) == 1:
            hint = hints.get("", "").replace("NAME", field)
        return f"unknown field '{field}'.{did_you_mean(path[-1], known_names)}{hint or ' Correct or remove it.'}"
    if details["type"] == "missing":
        return f"'{field}' is missing. Add it."
    if details["type"] == "value_error":
        if not field:
            return message
        return f"{field}: {message}"

    for theirs, ours in _PLAINER_WORDS.items():
        message = message.replace(theirs, ours)
    message = message.partition(" or instance of")[0]
    return f"{field}: {message}, but is {quote(details['input'], 60)}.{hints.get(field, ' Correct it.')}"
