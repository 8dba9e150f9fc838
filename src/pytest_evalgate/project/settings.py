"""The `[tool.evalgate]` table.

An unknown key is refused, since a misspelt limit would otherwise be no limit. The same code reads the base branch's
table.
"""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    field_validator,
    model_validator,
)

from pytest_evalgate.gate.policy import DEFAULT_SAMPLES, FEWEST_SAMPLES, CategoryLimits, Policy
from pytest_evalgate.project.case import Case, EveryCase
from pytest_evalgate.project.locate import DEFAULT_PATTERNS, is_python, with_forward_slashes
from pytest_evalgate.project.names import category_name
from pytest_evalgate.project.readers.renaming import Renaming, dotted_names
from pytest_evalgate.project.validation import Names, StrictModel, as_tuple, explain
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import mask

MAX_REPEAT = 1000
MAX_SAMPLES = 100
MAX_CONCURRENCY = 1024

Points = Annotated[float, Field(ge=0, le=100)]
Category = Annotated[str, AfterValidator(category_name)]
FilePath = Annotated[str, Field(min_length=1), AfterValidator(with_forward_slashes)]


class ModelTarget(StrictModel):
    """A Claude model with a prompt file, as the target."""

    model: str
    system_file: FilePath
    max_tokens: int = Field(default=4096, ge=1)


class UrlTarget(StrictModel):
    """A running service, as the target."""

    url: str
    input_field: str = "message"
    reply_field: str = "reply"
    data_field: str | None = None
    tool_calls_field: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if not is_url(url):
            raise ValueError("must start with http:// or https://.")
        if not urlsplit(url).hostname:
            raise ValueError("names no host.")
        return url


class Judge(StrictModel):
    """The Claude model, or the project's own function, that answers rubrics."""

    model: str | None = None
    function: str | None = None

    @model_validator(mode="after")
    def _is_one_of_them(self) -> Self:
        if bool(self.model) == bool(self.function):
            raise ValueError('give either model = "..." or function = "module:name".')
        return self

    @property
    def name(self) -> str:
        return self.model or self.function or ""


class CategoryTable(StrictModel):
    """The limits written for one category or named score."""

    min_score: Points | None = None
    max_drop: Points | None = None

    @field_validator("min_score")
    @classmethod
    def _not_a_share(cls, score: float | None) -> float | None:
        if score and score <= 1:
            raise ValueError(f"scores run from 0 to 100. For {score:.0%}, write {100 * score:g}.")
        return score


def _limits(tables: dict[str, CategoryTable]) -> dict[str, CategoryLimits]:
    return {name: CategoryLimits(table.min_score, table.max_drop) for name, table in sorted(tables.items())}


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def _target_kind(target: Any) -> str:
    if not isinstance(target, dict):
        return "<function>"
    if "url" in target:
        return "<url>"
    return "<model>"


TargetSetting = Annotated[
    Annotated[str, Tag("<function>")] | Annotated[UrlTarget, Tag("<url>")] | Annotated[ModelTarget, Tag("<model>")],
    Discriminator(_target_kind),
]


class Settings(StrictModel):
    """A project's settings, with their defaults."""

    target: TargetSetting | None = None
    critical: Annotated[tuple[Category, ...], BeforeValidator(as_tuple)] = ()
    cases: Names = DEFAULT_PATTERNS
    cases_marker: str | None = Field(default=None, pattern=r"^\w+$")
    baseline: FilePath = "evals/baseline.json"
    repeat: int = Field(default=3, ge=1, le=MAX_REPEAT)
    samples: int = Field(default=DEFAULT_SAMPLES, ge=FEWEST_SAMPLES, le=MAX_SAMPLES)
    max_overall_drop: Points | None = None
    max_category_drop: Points | None = None
    max_cost_rise: float | None = Field(default=None, ge=0)
    max_judged_drop: Points | None = None
    confirm_failures: bool = False
    concurrency: int | Literal["auto"] = "auto"
    timeout: float = Field(default=120, gt=0, le=86_400)
    replay_days: float = Field(default=7, ge=0)
    replay_hosts: Names = ()
    prompt_cache: bool = True
    read_only: Annotated[tuple[FilePath, ...], BeforeValidator(as_tuple)] = ()
    token_budget: int | None = Field(default=None, ge=0)
    estimated_tokens: int | None = Field(default=None, ge=0)
    judge: Judge | None = None
    every_case: EveryCase | None = None
    reply_field: str | None = None
    rename: dict[str, str] = Field(default_factory=dict)
    extra: Names = ()
    category: dict[Category, CategoryTable] = Field(default_factory=dict)
    score: dict[str, CategoryTable] = Field(default_factory=dict)

    @field_validator("target", mode="before")
    @classmethod
    def _spell_out_url(cls, target: Any) -> Any:
        if isinstance(target, str) and is_url(target):
            return {"url": target}
        return target

    @field_validator("concurrency", mode="plain")
    @classmethod
    def _valid_concurrency(cls, value: Any) -> Any:
        is_in_range = type(value) is int and 1 <= value <= MAX_CONCURRENCY
        if value != "auto" and not is_in_range:
            raise ValueError(f'must be "auto" or a whole number from 1 to {MAX_CONCURRENCY}.')
        return value

    @field_validator("cases")
    @classmethod
    def _valid_patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        patterns = tuple(map(with_forward_slashes, patterns))
        for pattern in map(PurePath, patterns):
            misuses_stars = any("**" in part and part != "**" for part in pattern.parts)
            if not pattern.parts or pattern.anchor or misuses_stars:
                raise ValueError('needs patterns relative to pyproject.toml, such as "evals/**/*.jsonl".')
        return patterns

    @field_validator("rename", mode="before")
    @classmethod
    def _spell_out_paths(cls, rename: Any) -> Any:
        return dotted_names(rename) if isinstance(rename, dict) else rename

    @field_validator("replay_hosts")
    @classmethod
    def _valid_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if any("/" in host for host in hosts):
            raise ValueError('takes host names such as "gateway.example.com", not URLs.')
        return tuple(host.lower() for host in hosts)

    @field_validator("category", mode="before")
    @classmethod
    def _one_table_each(cls, tables: Any) -> Any:
        if isinstance(tables, dict) and len(set(map(category_name, tables))) < len(tables):
            raise ValueError("two tables name the same category. Keep one.")
        return tables

    @model_validator(mode="after")
    def _has_a_judge_to_limit(self) -> Self:
        if self.max_judged_drop is not None and self.judge is None and not any(map(is_python, self.cases)):
            raise ValueError('max_judged_drop needs a judge. Set judge = { model = "..." }.')
        return self

    @property
    def judge_name(self) -> str:
        return self.judge.name if self.judge else "the tests' own"

    @property
    def counting_judge(self) -> str:
        """The judge's name if its rulings count, and not only advise."""
        return self.judge_name if self.max_judged_drop is not None else ""

    def has_checks(self, case: Case) -> bool:
        if case.has_a_check:
            return True
        return any(checks.has_a_check for checks in (*case.checked_turns, self.every_case) if checks)

    def scores_of(self, case: Case) -> dict[str, Any]:
        """The case's named scores, with their arguments."""
        return ((self.every_case and self.every_case.scores) or {}) | (case.scores or {})

    def rubric_of(self, case: Case) -> str | None:
        """The case's own rubric, and the one for every case."""
        rubrics = [case.rubric, self.every_case.rubric if self.every_case else None]
        return "\n".join(filter(None, rubrics)) or None

    def refuse_if_unmeasured(self, case: Case) -> None:
        """A case must be able to count against the app."""
        if self.has_checks(case):
            return
        if not self.scores_of(case) and not (self.judge and self.counting_judge and self.rubric_of(case)):
            problem = "this case has no check and could never fail. Add one, such as `must_contain`."
            if case.rubric:
                problem = f"a rubric is only advice unless you set max_judged_drop, so {problem}"
            raise UsageError(problem)
        if case.critical or case.category in self.critical:
            raise UsageError("a case with no check can't be critical, as no score or ruling fails a case. Add a check.")

    @property
    def renaming(self) -> Renaming:
        return Renaming(self.rename, self.extra)

    def policy(self, repeat_override: int | None = None) -> Policy:
        repeat = self.repeat
        if repeat_override:  # fewer attempts loosen the policy; more are for one run only
            repeat = min(repeat, repeat_override)
        critical = tuple(sorted(set(self.critical)))
        return Policy(
            critical=critical,
            repeat=repeat,
            max_overall_drop=self.max_overall_drop,
            max_category_drop=self.max_category_drop,
            category=_limits(self.category),
            samples=self.samples,
            max_cost_rise=self.max_cost_rise,
            confirm_failures=self.confirm_failures,
            score=_limits(self.score),
            max_judged_drop=self.max_judged_drop,
            judge=self.counting_judge,
        )

    def describe_target(self) -> str:
        """A name for reports. A URL's password and query stay out of it."""
        if isinstance(self.target, UrlTarget):
            url = urlsplit(self.target.url)
            host = url.netloc.rpartition("@")[2]
            return mask(f"{url.scheme}://{host}{url.path}")
        if isinstance(self.target, ModelTarget):
            return mask(f"{self.target.model} with {self.target.system_file}")
        if all(map(is_python, self.cases)):
            return "the test functions"
        return mask(self.target or "the evalgate_target fixture")


_HINTS = {
    "judge": ' Write { model = "..." }.',
    "max_drop": " For the suite or its categories, write max_overall_drop or max_category_drop.",
}


def load_settings(table: Mapping[str, Any], source: str) -> Settings:
    """`source` says where the table was written, for messages."""
    try:
        return Settings.model_validate(table)
    except ValidationError as error:
        known_names: list[str] = []
        for model in (Settings, ModelTarget, UrlTarget, Judge, CategoryTable, EveryCase):
            known_names += model.model_fields
        problems = explain(error, known_names, hints=_HINTS)
        raise UsageError(*(f"{source}: {problem}" for problem in problems)) from None
