"""Turn LLM eval cases into pytest tests that block a bad merge.

The public names are `Case`, `Reply`, `ToolCall` and `EvalgateFixture`, with the two hooks in `hookspecs.py`. Everything
else is internal. docs/architecture.md is the guide to the packages.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_evalgate.project.case import Case
    from pytest_evalgate.project.reply import Reply, ToolCall
    from pytest_evalgate.runner.recording import EvalgateFixture

__all__ = ["Case", "EvalgateFixture", "Reply", "ToolCall"]

_MODULE_OF = {
    "Case": "project.case",
    "EvalgateFixture": "runner.recording",
    "Reply": "project.reply",
    "ToolCall": "project.reply",
}


def __getattr__(name: str) -> object:
    # Every pytest run imports this package, and these names bring pydantic with them.
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULE_OF[name]}")
    return getattr(module, name)
