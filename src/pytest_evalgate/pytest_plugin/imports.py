"""Import modules without pytest's import hook."""

from contextlib import AbstractContextManager

from pytest_evalgate import process


def without_assertion_rewriting() -> AbstractContextManager[None]:
    """pytest would rewrite each of our modules, and consider rewriting each of an SDK's thousands."""
    return process.without_import_hook("AssertionRewritingHook")
