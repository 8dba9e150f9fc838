"""Turn the `target` setting into a function."""

import json
import pkgutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pytest_evalgate.errors import Refusal
from pytest_evalgate.patching import without_finder
from pytest_evalgate.suite.settings import ModelTarget, UrlTarget

Target = Callable[..., Any]


def describe(spec: str | UrlTarget | ModelTarget | None) -> str:
    """A name for reports. A URL's password and query stay out of it."""
    if isinstance(spec, UrlTarget):
        url = urlsplit(spec.url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
    if isinstance(spec, ModelTarget):
        return f"{spec.model} with {spec.system_file}"
    return spec or "the evalgate_target fixture"


def load_target(spec: str | UrlTarget | ModelTarget, root: Path, cleanup: ExitStack) -> Target:
    try:
        with without_finder("AssertionRewritingHook"):  # pytest would ponder each of an SDK's thousands of modules
            return _load(spec, root, cleanup)
    except Refusal:
        raise
    except (Exception, SystemExit) as error:
        hint = ' It is "package.module:function", relative to pyproject.toml.' if isinstance(spec, str) else ""
        raise Refusal(
            f"the target '{describe(spec)}' can't be loaded ({type(error).__name__}: {error}).{hint}"
        ) from None


def _load(spec: str | UrlTarget | ModelTarget, root: Path, cleanup: ExitStack) -> Target:
    if isinstance(spec, UrlTarget):
        from pytest_evalgate.runner.service import Service

        return cleanup.enter_context(Service(spec))
    if isinstance(spec, ModelTarget):
        return _claude(spec, root, cleanup)
    target: object = pkgutil.resolve_name(spec)
    if not callable(target):
        raise Refusal(f"the target '{spec}' is not a function. Write it as \"package.module:function\".")
    return target


def make_importable(root: Path) -> None:
    sys.path[:0] = [str(folder) for folder in (root, root / "src") if folder.is_dir() and str(folder) not in sys.path]


def _claude(spec: ModelTarget, root: Path, cleanup: ExitStack) -> Target:
    prompt = (root / spec.system_file).read_text(encoding="utf-8-sig")
    import anthropic

    client = cleanup.enter_context(anthropic.Anthropic())

    def ask(given: Any) -> Any:
        chat = isinstance(given, list) and given and all(isinstance(m, dict) and "role" in m for m in given)
        content = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        messages: Any = given if chat else [{"role": "user", "content": content}]
        return client.messages.create(
            model=spec.model,
            max_tokens=spec.max_tokens,
            system="\n\n".join([prompt, *(m["content"] for m in messages if m["role"] == "system")]),
            messages=[m for m in messages if m["role"] != "system"],
        )

    return ask
