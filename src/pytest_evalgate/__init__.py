"""Turn LLM eval cases into pytest tests that block a bad merge.

The public names are `Case`, `Reply`, `ToolCall` and `EvalgateFixture`, with the two hooks in `hookspecs.py`. Everything
else is internal. docs/architecture.md is the guide to the packages.
"""

# Every pytest run imports this package, and these names bring pydantic with them.
lazy from pytest_evalgate.project.case import Case
lazy from pytest_evalgate.project.reply import Reply, ToolCall
lazy from pytest_evalgate.runner.recording import EvalgateFixture

__all__ = ["Case", "EvalgateFixture", "Reply", "ToolCall"]
