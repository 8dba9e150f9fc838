"""The `[tool.evalgate]` table."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, ValidationError, field_validator

from pytest_evalgate.errors import Refusal
from pytest_evalgate.suite.files import DEFAULT_PATTERNS
from pytest_evalgate.suite.names import category_name
from pytest_evalgate.suite.strict import Names, Strict, as_tuple, explain

MOST_REPEATS = 1000
MOST_CONCURRENCY = 1024

Points = Annotated[float, Field(ge=0, le=100)]
Category = Annotated[str, AfterValidator(category_name)]


class ModelTarget(Strict):
    model: str
    system_file: str
    max_tokens: int = Field(default=4096, ge=1)


class UrlTarget(Strict):
    url: str
    input_field: str = "message"
    reply_field: str = "reply"
    headers: dict[str, str] = Field(default_factory=dict)

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if not is_url(url):
            raise ValueError("must start with http:// or https://.")
        if not urlsplit(url).hostname:
            raise ValueError("names no host.")
        return url


class Judge(Strict):
    model: str


class CategoryTable(Strict):
    min_score: Points | None = None
    max_drop: Points | None = None

    @field_validator("min_score")
    @classmethod
    def _not_a_share(cls, score: float | None) -> float | None:
        if score and score <= 1:
            raise ValueError(f"scores run from 0 to 100. For {score:.0%}, write {100 * score:g}.")
        return score


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def _target_kind(target: Any) -> str:
    return "<function>" if not isinstance(target, dict) else "<url>" if "url" in target else "<model>"


Target = Annotated[
    Annotated[str, Tag("<function>")] | Annotated[UrlTarget, Tag("<url>")] | Annotated[ModelTarget, Tag("<model>")],
    Discriminator(_target_kind),
]


class Settings(Strict):
    target: Target | None = None
    critical: Annotated[tuple[Category, ...], BeforeValidator(as_tuple)] = ()
    cases: Names = DEFAULT_PATTERNS
    baseline: str = Field(default="evals/baseline.json", min_length=1)
    repeat: int = Field(default=3, ge=1, le=MOST_REPEATS)
    max_overall_drop: Points = 1.0
    max_category_drop: Points = 10.0
    concurrency: int | Literal["auto"] = "auto"
    timeout: float = Field(default=120, gt=0, le=86_400)
    replay_days: float = Field(default=7, ge=0)
    replay_hosts: Names = ()
    token_budget: int | None = Field(default=None, ge=0)
    estimated_tokens: int | None = Field(default=None, ge=0)
    judge: Judge | None = None
    rename: dict[str, str] = Field(default_factory=dict)
    extra: Names = ()
    category: dict[Category, CategoryTable] = Field(default_factory=dict)

    @field_validator("target", mode="before")
    @classmethod
    def _spell_out_url(cls, target: Any) -> Any:
        return {"url": target} if isinstance(target, str) and is_url(target) else target

    @field_validator("concurrency", mode="plain")
    @classmethod
    def _width(cls, value: Any) -> Any:
        if value != "auto" and not (type(value) is int and 1 <= value <= MOST_CONCURRENCY):
            raise ValueError(f'must be "auto" or a whole number from 1 to {MOST_CONCURRENCY}.')
        return value

    @field_validator("cases")
    @classmethod
    def _relative(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for parts in (PurePath(pattern).parts for pattern in patterns):
            if not parts or PurePath(*parts).anchor or any("**" in part and part != "**" for part in parts):
                raise ValueError('needs patterns relative to pyproject.toml, such as "evals/**/*.jsonl".')
        return patterns

    @field_validator("replay_hosts")
    @classmethod
    def _hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if any("/" in host for host in hosts):
            raise ValueError('takes host names such as "gateway.example.com", not URLs.')
        return tuple(host.lower() for host in hosts)

    @field_validator("category", mode="before")
    @classmethod
    def _one_table_each(cls, tables: Any) -> Any:
        if isinstance(tables, dict) and len(set(map(category_name, tables))) < len(tables):
            raise ValueError("two tables name the same category. Keep one.")
        return tables


def load_settings(table: Mapping[str, Any], where: str) -> Settings:
    try:
        return Settings.model_validate(table)
    except ValidationError as error:
        known = [
            name for model in Strict.__subclasses__() if model.__module__ == __name__ for name in model.model_fields
        ]
        raise Refusal(
            *(f"{where}: {problem}" for problem in explain(error, known, {"judge": ' Write { model = "..." }.'}))
        ) from None
