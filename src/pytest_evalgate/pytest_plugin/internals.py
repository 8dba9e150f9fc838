"""Every use of pytest's private names. The tests run on pytest 8.3 and on the latest, to show that they still hold."""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import pytest
from _pytest.runner import runtestprotocol


def run_phases(item: pytest.Item, next_item: pytest.Item | None) -> list[pytest.TestReport]:
    """Set-up, call and teardown, with no report logged."""
    return runtestprotocol(item, log=False, nextitem=next_item)


def end_fixtures(session: pytest.Session, kept_for: pytest.Item | None) -> None:
    """Tear down the fixtures of each class, module and folder that this item isn't in. With None, the session's too."""
    session._setupstate.teardown_exact(kept_for)


def fixtures_of(test: pytest.Function) -> Iterator[pytest.FixtureDef[Any]]:
    """All that it uses, with those that they override. pytest's stand-ins for its parameters are left out."""
    for _, definitions in sorted(test._fixtureinfo.name2fixturedefs.items()):
        for fixture in definitions:
            if getattr(fixture.func, "__name__", "") != "get_direct_param_fixture_func":
                yield fixture


def parameter_names(test: pytest.Function) -> tuple[str, ...]:
    return test._fixtureinfo.argnames


def row_of(test: pytest.Function) -> dict[str, Any]:
    return test.callspec.params if hasattr(test, "callspec") else {}


def fresh_copy(test: pytest.Function) -> pytest.Function:
    """A test that has never run, with nothing that an earlier attempt could have changed."""
    fresh: Any = copy.copy(test)
    fresh.stash = fresh._store = pytest.Stash()
    fresh.stash._storage.update(test.stash._storage)
    for name in ("own_markers", "user_properties", "fixturenames", "_report_sections"):
        setattr(fresh, name, list(getattr(test, name)))
    if hasattr(test, "callspec"):
        # pytest would set a wider fixture up again if its parameter were another object.
        kept = {fixture.argname for fixture in fixtures_of(test) if fixture.scope != "function"}
        row = {name: value if name in kept else _copy_of(value) for name, value in row_of(test).items()}
        fresh.callspec = dataclasses.replace(test.callspec, params=row)
    if test.cls is not None:  # each attempt gets its own instance
        fresh._obj = None
        vars(fresh).pop("_instance", None)
    fresh._initrequest()
    return fresh  # type: ignore[no-any-return]


def _copy_of(value: Any) -> Any:
    """Only lists and dicts are copied. Other objects may be clients, or be compared by identity."""
    if type(value) is list:
        return [_copy_of(item) for item in value]
    if type(value) is dict:
        return {key: _copy_of(item) for key, item in value.items()}
    return value


class Placeholder(pytest.Item):
    """Never runs. While it is the next item, pytest keeps the fixtures of its parents alive."""

    def runtest(self) -> None:
        raise NotImplementedError
