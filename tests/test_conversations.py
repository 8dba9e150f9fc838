"""Checks for every case, for one turn and for the order of tools; sessions; and typed inputs."""

import dataclasses
import datetime

import pydantic
import pytest
from support.app import bot_from
from support.files import rows
from support.provider import Says

from pytest_evalgate import Reply


def test_checks_for_every_case_hold_beside_its_own_and_count_in_its_digest(app):
    app.settings(every_case={"must_contain_any": ["thanks", "cheers"], "must_not_contain": "as an AI"})
    app.cases([*rows("faq", 3, must_contain_any=["ok"]), {"id": "bare", "input": "bare"}])
    app.script({"faq-0": "ok, thanks", "faq-1": "ok", "faq-2": "ok, cheers, as an AI", "bare": "cheers"})
    assert app.focused().statuses == {"faq-0": "passed", "faq-1": "failed", "faq-2": "failed", "bare": "passed"}
    app.record()
    app.settings(every_case={"must_not_contain": "as an AI"})
    app.gate().refuses("suite-changed", "edited 4 cases")
    app.settings(every_case={"checks": {"short": 1}})
    app.gate().refuses("every_case: unknown check 'short'")


@pytest.mark.parametrize(
    ("called", "status"), [("find read find pay pay", "passed"), ("pay pay read", "failed"), ("read pay", "failed")]
)
def test_tools_must_come_in_order_with_others_between(app, called, status):
    app.cases([{"input": "q", "must_call_in_order": ["read", "pay", "pay"]}])
    app.answer = lambda text: Reply("Done.", tool_calls=called.split())
    assert app.focused().status_list == [status]


def test_the_order_of_tools_is_part_of_the_case(app):
    app.answer = lambda text: Reply("Done.", tool_calls=["read", "pay"])
    app.cases([{"id": "a", "input": "q", "must_call_in_order": ["read", "pay"]}])
    app.record()
    app.cases([{"id": "a", "input": "q", "must_call_in_order": ["pay", "read"]}])
    assert app.gate().ending == ("suite-changed", 1)


def test_a_turn_has_its_own_checks_and_its_own_tool_calls(app, provider):
    def answer(chat):
        body = {"model": "m", "messages": chat}
        provider.client.post("/v1/messages", json=body)
        return f"turn {len(chat) // 2 + 1}"

    provider.respond = lambda question, request: Says("", tool=("pay", {})) if question == "Yes" else "Sure?"
    app.answer = answer
    turns = {
        "right": [{"input": "Refund", "must_not_call": "pay"}, {"input": "Yes", "must_call": "pay"}],
        "late": [{"input": "Refund", "must_call": "pay"}, "Yes"],
        "early": ["Yes", {"input": "Refund", "must_call": "pay"}],
        "words": [{"input": "Refund", "equals": "turn 2"}, "Yes"],
    }
    app.cases([{"id": name, "turns": written} for name, written in turns.items()])
    run = app.focused()
    assert run.statuses == {"right": "passed", "late": "failed", "early": "failed", "words": "failed"}
    assert "got no tool call (turn 1)" in run.words


def test_a_session_lasts_for_one_attempt(app):
    def answer(chat, session):
        session["turn"] = session.get("turn", 0) + 1
        return f"turn {session['turn']}"

    app.answer = answer
    app.cases([{"turns": ["Hi", "Bye"], "equals": "turn 2"}])
    assert app.focused(repeat=3).status_list == ["passed"]
    app.answer = lambda chat, session="turn 2": session  # the app's own
    assert app.focused().status_list == ["passed"]


class Ask(pydantic.BaseModel, strict=True):
    day: datetime.date


@dataclasses.dataclass
class Order:
    day: datetime.date


def takes_a_model(ask: Ask):
    return ask.day.strftime("%A")


async def takes_a_dataclass(order: Order | None):
    return order.day.strftime("%A")


POSTPONED = """
from __future__ import annotations
def answer(ask: Ask, unknown: OnlyForTypeCheckers = None):
    return ask.day.strftime("%A")
"""
postponed = bot_from(POSTPONED)
postponed["Ask"] = Ask


def names_an_unknown_type(ask: Ask, unknown: OnlyForTypeCheckers = None) -> AlsoUnknown:  # noqa: F821
    return ask.day.strftime("%A")


@pytest.mark.parametrize("answer", [takes_a_model, takes_a_dataclass, postponed["answer"], names_an_unknown_type])
def test_a_typed_input_is_validated(app, answer):
    app.answer = answer
    app.cases([{"id": day, "input": {"day": day}, "equals": "Monday"} for day in ("2027-01-04", "soon")])
    run = app.focused()
    assert (run.statuses, "input.day" in run.words) == ({"2027-01-04": "passed", "soon": "error"}, True)


def test_a_type_that_json_cannot_fill_is_named(app):
    class Connection:
        pass

    @dataclasses.dataclass
    class Request:
        connection: Connection

    def answer(request: Request):
        return "ok"

    app.answer = answer
    app.cases(rows("faq", 1))
    app.focused().refuses("can't be made from JSON", "Connection")
