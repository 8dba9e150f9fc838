"""Turn LLM eval cases into pytest tests that block a bad merge.

The public names are `Case`, `Reply` and `ToolCall`, with the two hooks in `hookspecs.py`. Everything else is internal.
docs/architecture.md is the guide to the packages.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_evalgate.project.case import Case
    from pytest_evalgate.project.reply import Reply, ToolCall

__all__ = ["Case", "Reply", "ToolCall"]

_MODULE_OF = {"Case": "project.case", "Reply": "project.reply", "ToolCall": "project.reply"}


def __getattr__(name: str) -> object:
    # Every pytest run imports this package, and these names bring pydantic with them.
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULE_OF[name]}")
    return getattr(module, name)
