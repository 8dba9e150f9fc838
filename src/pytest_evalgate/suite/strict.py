"""The base of every model that users write, and its errors in plain words."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from pytest_evalgate.errors import did_you_mean
from pytest_evalgate.text import quote


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)


def as_tuple(value: Any) -> tuple[Any, ...]:
    """One value stands for a list of one."""
    return tuple(value) if isinstance(value, list | tuple) else (value,)


Names = Annotated[tuple[str, ...], BeforeValidator(as_tuple, json_schema_input_type=str | list[str])]


def explain(error: ValidationError, known: Iterable[str], hints: Mapping[str, str]) -> Iterator[str]:
    """One sentence or two for each fault.

    `known` are the names to suggest for a misspelt one. `hints` give the fix by field; "" is any unknown one.
    """
    for fault in error.errors():
        # Pydantic puts the tags of union members, which we write in <brackets>, into the path.
        path = [str(part) for part in fault["loc"] if isinstance(part, str) and not part.startswith(("<", "["))]
        name, message = ".".join(path), fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            hint = hints.get(name) or (hints.get("", "").replace("NAME", name) if len(path) == 1 else "")
            yield f"unknown field '{name}'.{did_you_mean(path[-1], known)}{hint or ' Correct or remove it.'}"
        elif fault["type"] == "missing":
            yield f"'{name}' is missing. Add it."
        elif fault["type"] == "value_error":
            yield f"{name}: {message}" if name else message
        else:
            message = message.replace("Input should", "should").replace("valid tuple", "list").replace("Tuple", "list")
            message = message.replace(" after validation", "").partition(" or instance of")[0]
            yield f"{name}: {message}, but is {quote(fault['input'], 60)}.{hints.get(name, ' Correct it.')}"
