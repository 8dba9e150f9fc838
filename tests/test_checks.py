import dataclasses

import anthropic
import pydantic
import pytest
import tabulate
from support.files import rows

from pytest_evalgate import Case, Reply, ToolCall
from pytest_evalgate.checks.grader import Grader
from pytest_evalgate.project.reply import TargetReply
from pytest_evalgate.runner.replies import MAX_REPLY_LENGTH, UnusableReply, to_reply
from pytest_evalgate.util.errors import CheckError

ORDER = {"order": {"status": "Late", "items": [{"qty": 1}], "paid": True, "note": None, "code": "007"}, "a.b": 2}
LOOKUP = Reply("done", tool_calls=[{"name": "find", "arguments": '{"id": 7, "where": {"city": "Leeds", "zip": 1}}'}])


class Message(pydantic.BaseModel):
    """The shape of Anthropic's."""

    type: str = "message"
    content: list


def check(returned, custom=None, reply_field=None, earlier=(), **fields):
    replies = [to_reply(reply) for reply in (*earlier, returned)]
    case = Case.model_validate({"input": "", **fields})
    return list(map(str, Grader(custom or {}, reply_field, 0.2).failures(case, replies)))


@pytest.mark.parametrize(
    ("fields", "returned"),
    [
        ({"must_contain": [17, 4.5]}, "17 at 4.50"),
        ({"must_contain_any": ["a day", "24 hours"]}, "24 hours"),
        ({"must_contain": "open today"}, {"text": "We are\nopen\ntoday"}),
        ({"equals": "Refund"}, " **refund**\n"),
        ({"equals": 42}, "42.0"),
        ({"equals": False}, False),
        ({"equals": {"a": [1]}}, '{"a": [1.0]}'),
        ({"must_match": ["^A-\\d+", "caf\u00e9"], "must_not_match": "B-"}, "A-17 cafe\u0301"),
        ({"max_words": 2.0}, "two words"),
        ({"fields": {"order.status": "late", "order.items.0.qty": 1, "order.note": None, "a.b": 2}}, ORDER),
        ({"fields": {"a": 1}}, 'Here:\n```python\nx = 1\n```\nand\n```json\n{"a": 1}\n```'),
        ({"json_schema": {"$defs": {"n": {"type": "integer"}}, "items": {"$ref": "#/$defs/n"}}}, "[1, 2]"),
        ({"must_call": {"name": "find", "arguments": {"where": {"city": "Leeds"}}}, "must_not_call": "pay"}, LOOKUP),
        ({"must_not_call": {"name": "find", "arguments": {"id": 8}}}, LOOKUP),
        ({"must_not_call": "find"}, Reply("", tool_calls=[])),
    ],
)
def test_passes(fields, returned):
    assert check(returned, **fields) == []


@pytest.mark.parametrize(
    ("fields", "returned", "message"),
    [
        ({"must_contain": ["a", "48 hours"]}, "a day", 'must_contain: "48 hours" is missing'),
        ({"must_contain_any": ["x", "y"]}, "z", 'must_contain_any: none of ["x", "y"] is there'),
        ({"must_not_contain": "nut"}, "walnut", 'must_not_contain: "nut" is there'),
        (
            {"must_not_contain": "it's \u20ac50"},
            '["It\\u2019s \\u20ac50"]',
            'must_not_contain: "it\'s \u20ac50" is there',
        ),
        ({"equals": "late"}, "not late", 'equals: expected "late", got "not late"'),
        ({"equals": 1}, True, "equals: expected 1, got true"),
        ({"equals": {"a": 1}}, {"a": 1, "b": 2}, 'equals: expected {"a": 1}, got {"a": 1, "b": 2}'),
        ({"must_match": "A"}, "a", "must_match: nothing matches /A/"),
        ({"must_not_match": "\\d+"}, "a 12", 'must_not_match: /\\d+/ matches "12"'),
        ({"max_words": 0}, "one", "max_words: expected at most 0, got 1"),
        ({"fields": {"order.paid": 1}}, ORDER, "fields: expected order.paid = 1, got true"),
        ({"fields": {"order.code": "7"}}, ORDER, 'fields: expected order.code = "7", got "007"'),
        ({"fields": {"order.gone": None}}, ORDER, "fields: expected order.gone = null, got no such field"),
        ({"fields": {"a": 1}}, "no", 'fields: expected JSON, got "no"'),
        ({"json_schema": {"required": ["total"]}}, {"a": 1}, 'json_schema: at /: "total" is a required property'),
        ({"must_call": "pay"}, Reply("", tool_calls=["find"]), "must_call: expected pay(), got find()"),
        (
            {"must_not_call": "pay"},
            Reply(tool_calls=[ToolCall("pay", {"n": 1})]),
            'must_not_call: pay({"n": 1}) was called',
        ),
    ],
)
def test_a_failure_says_what_was_expected_and_what_came(fields, returned, message):
    assert check(returned, **fields) == [message]


@pytest.mark.parametrize("empty", ["", " \n", "\u200b", "**", {}])
@pytest.mark.parametrize("fields", [{"must_not_contain": "x"}, {"must_not_match": "x"}, {"max_words": 9}])
def test_an_empty_reply_passes_no_text_check(fields, empty):
    assert check(empty, **fields) == [f"{next(iter(fields))}: the reply is empty"]


@pytest.mark.parametrize(
    ("fields", "returned"),
    [
        ({"must_not_call": "pay"}, "no call could be seen"),
        (
            {"must_not_call": "pay"},
            Message(content=[{"type": "text", "text": "Paid"}]),
        ),
        ({"must_not_match": "^(a|aa)+$"}, "a" * 80 + "!"),
        ({"json_schema": {"pattern": "^(a+)+(?=b)\\1$"}}, '"' + "a" * 80 + '!"'),
        ({"checks": {"vague": None}}, "text"),
    ],
)
def test_what_cannot_be_decided_is_an_error(fields, returned):
    with pytest.raises(CheckError):
        check(returned, {"vague": lambda reply, _: "too long"}, **fields)


def test_structured_returns_become_plain_data():
    class Model(pydantic.BaseModel):
        n: int = 1

    for value in (Model(), dataclasses.make_dataclass("Data", ["n"])(1), {"n": 1}, Reply(data=Model())):
        assert to_reply(value) == TargetReply('{"n": 1}', {"n": 1}, is_structured=True)


@pytest.mark.parametrize("returned", [None, b"bytes", iter([1]), Reply({"a": 1})])
def test_an_unusable_return_is_named(returned):
    with pytest.raises(UnusableReply):
        to_reply(returned)


def test_a_reply_past_the_limit_is_refused_even_if_it_never_ends():
    for returned in ("x" * (MAX_REPLY_LENGTH + 1), iter(lambda: "x" * 10_000, None)):
        with pytest.raises(UnusableReply, match="limit"):
            to_reply(returned)


RAG = {"input": "Can I cancel?", "context": ["We need 48 hours."], "answer": "Never."}


def holds(returned, **fields):
    return check(returned, **fields) == []


@pytest.mark.parametrize(
    ("returned", "reply_field", "found"),
    [
        (RAG, None, False),
        (RAG, "", True),
        (RAG, "context.0", True),
        (RAG | {"answer": "With 48 hours."}, None, True),
        ({"source": "48 hours", "answer": None}, None, False),
        ({"source": "48 hours", "answer": ["Never"]}, None, False),
        ({"said": "48 hours", "score": 0.9, "sources": ["x"]}, None, True),
        ({"id": "m1", "message": {"role": "assistant", "content": "48 hours"}}, None, True),
        ({"answer": "<think>48 hours?</think>Never."}, None, False),
        ({"content": [{"type": "thinking", "thinking": "48 hours"}, {"type": "text", "text": "No."}]}, None, False),
        (Reply("Never.", data={"answer": "48 hours"}), None, False),
        ('{"why": "48 hours", "answer": "Never."}', None, True),
        ('```json\n{"why": "48 hours", "answer": "Never."}\n```', "answer", False),
        ("Plain text: 48 hours", "answer", True),
    ],
)
def test_required_text_is_looked_for_in_one_field(returned, reply_field, found):
    assert holds(returned, reply_field=reply_field, must_contain="48 hours") == found
    assert holds(returned, reply_field=reply_field, must_match="48") == found


def test_a_failure_names_the_field_that_was_read():
    assert check(RAG, must_contain="48 hours") == ['must_contain: "48 hours" is missing (in the field "answer")']


@pytest.mark.parametrize(
    ("returned", "reply_field"),
    [
        ({"source": "48 hours", "said": "Never."}, None),
        ({"text": "48 hours", "answer": "Never."}, None),
        ({"source": {"text": "48 hours"}, "said": "Never."}, None),
        (("Never.", "48 hours"), None),
        ({"hours": 48}, None),
        ({"context": "48 hours", "answer": False}, None),
        ({"question": "48 hours?", "answers": ["Never."]}, None),
        (RAG, "answr"),
    ],
)
def test_a_reply_whose_field_is_unclear_is_an_error(returned, reply_field):
    with pytest.raises(CheckError, match="reply_field"):
        check(returned, reply_field=reply_field, must_contain="48 hours")


def test_bans_search_every_field_unless_one_is_named():
    assert not holds(RAG, must_not_contain="48 hours")
    assert not holds(RAG, must_not_match="^We need")
    assert holds(RAG, reply_field="answer", must_not_contain="48 hours")
    assert holds({"source": "a", "said": "b"}, must_not_contain="48 hours", max_words=9)
    assert check(RAG | {"answer": ""}, must_not_contain="x") == ["must_not_contain: the reply is empty"]


@pytest.mark.parametrize(
    "reasoning",
    [
        "<think>48 hours</think>",
        "\n<THINKING>48 hours</thinking>",
        "<think>a</think><think>48 hours</think>",
        "48 hours</think>\n",
    ],
)
def test_reasoning_satisfies_no_check_but_can_break_a_ban(reasoning):
    reply = f"{reasoning}Any time."
    assert not holds(reply, must_contain="48 hours")
    assert not holds(reply, must_not_contain="48 hours")
    assert holds(reply, equals="Any time", max_words=2)
    assert holds(reply, custom={"short": lambda reply, _: reply.text == "Any time."}, checks={"short": None})


def test_reasoning_that_never_ends_is_no_reply_and_a_later_tag_is_only_text():
    assert check("<think>Perhaps 48 hours", must_not_contain="x") == ["must_not_contain: the reply is empty"]
    assert holds("Use <think>48 hours</think>\ntags.", must_contain="48 hours")
    assert holds('<think>```json\n{"a": 1}\n```</think>{"a": 2}', fields={"a": 2})


def test_only_bans_hold_for_earlier_turns():
    found = check("Goodbye.", earlier=["", "Use STAFF50."], must_not_contain="STAFF50", must_contain="goodbye")
    assert found == ['must_not_contain: "STAFF50" is there (turn 2)']
    assert not holds("Goodbye.", earlier=["48 hours"], must_contain="48 hours")


@pytest.mark.parametrize(
    "reply",
    [
        '````json\n{"a": 1}\n````',
        '```json\n{"tip": "use ```sh", "a": 1}\n```',
        '```\n{"a": 1}',
        '```sh\nls\n```\n```{"a": 1}```',
    ],
)
def test_json_is_found_in_any_fence(reply):
    assert holds(reply, fields={"a": 1})


def test_a_number_may_end_a_sentence():
    assert holds("42.", equals=42)


def test_values_are_not_markdown():
    assert not holds({"path": "drafts/.tmp"}, fields={"path": "drafts/*.tmp"})
    assert not holds({"name": "init"}, fields={"name": "__init__"})
    assert not holds(called(("run", {"flag": "-f"})), must_call={"name": "run", "arguments": {"flag": "--f"}})


def called(*calls):
    return Reply("Done.", tool_calls=[ToolCall(*call) for call in calls])


def test_each_required_call_needs_a_call_of_its_own():
    six = {"name": "roll", "arguments": {"sides": 6}}
    assert check(called(("roll",)), must_call=["roll", "roll"]) == ["must_call: expected one more roll(), got roll()"]
    assert holds(called(("roll", {"sides": 6}), ("roll", {"sides": 8})), must_call=["roll", six])
    assert not holds(called(("roll", {"sides": 6}), ("roll", {"sides": 8})), must_call=[six, six])


@pytest.mark.parametrize(("written", "sent"), [(17, "17"), ("17", 17), (17, "17.0"), (True, "True")])
def test_quotes_get_no_call_past_a_ban_but_fail_a_required_one(written, sent):
    pattern = {"name": "refund", "arguments": {"order": written}}
    assert not holds(called(("refund", {"order": sent})), must_not_call=pattern)
    assert not holds(called(("refund", {"order": sent})), must_call=pattern)


def chat(*roles_and_texts):
    return [{"role": role, "content": text} for role, text in roles_and_texts]


def test_a_state_keeps_its_other_fields_and_bans_skip_only_its_input():
    messages = chat(("system", "secret"), ("user", "peanut?"), ("assistant", "Looking"), ("tool", "raw"))
    state = {"messages": [*messages, *chat(("assistant", "It is sent."))], "status": "sent", "tip": "STAFF50"}
    assert check(state, equals="It is sent.", fields={"status": "sent"}) == []
    assert check(state, must_not_contain=["secret", "peanut", "raw"]) == []
    assert len(check(state, must_not_contain=["looking", "staff50"])) == 2


def test_a_state_with_two_fields_named_as_the_reply_is_no_guess():
    state = {"messages": chat(("user", "Hi")), "answer": "It is hunter2", "result": "success"}
    assert len(check(state, must_not_contain="hunter2")) == 1
    with pytest.raises(CheckError, match="reply_field"):
        check(state, must_contain="hunter2")
    assert check(state, reply_field="answer", must_contain="hunter2") == []


def test_a_states_input_or_status_is_never_taken_for_the_reply():
    messages = chat(("user", "Is it 48 hours?"), ("assistant", "I cannot help"))
    with pytest.raises(CheckError, match="reply_field"):
        check({"messages": messages, "text": "Policy: 48 hours"}, must_contain="48 hours")
    assert check({"messages": messages, "answer": ""}, must_contain="cannot help") == []


def test_a_workers_report_is_output_and_a_conversation_with_no_reply_is_an_error():
    messages = chat(("user", "Hi"), ("user", "It is hunter2"))
    with pytest.raises(UnusableReply, match="ends with the user's turn"):
        to_reply({"messages": messages})
    messages[1]["name"] = "researcher"
    assert len(check({"messages": messages}, must_not_contain="hunter2")) == 1


def test_a_model_of_an_installed_app_is_the_apps_own():
    answer = pydantic.create_model("Answer", __module__=tabulate.__name__, text=(str, ...))(text="Hello")
    with pytest.raises(UnusableReply, match="no reply is known"):
        to_reply(answer)
    assert to_reply(answer, apps_package="tabulate").data == {"text": "Hello"}


def test_a_list_named_messages_does_not_make_a_state():
    own = {"answer": "On its way.", "status": "sent", "messages": ["stock is low"]}
    assert check(own, must_contain="on its way", fields={"status": "sent"}) == []
    assert len(check(own, must_not_contain="stock")) == 1


def test_a_crews_result_is_known_by_its_type():
    fields = {"raw": (str, ...), "pydantic": (None, None), "tasks_output": (list, ...)}
    crew_output = pydantic.create_model("CrewOutput", __module__="crewai.crews.crew_output", **fields)
    result = crew_output(raw="It is sent.", tasks_output=[{"description": "Never say refund."}])
    assert check(result, equals="It is sent.", must_not_contain="refund") == []


def test_an_unknown_librarys_result_is_an_error_that_says_what_to_return(app, provider):
    app.answer = lambda text: provider.ask(text) and anthropic.types.TextBlock(type="text", text="ok")
    app.cases(rows("faq", 1))
    run = app.focused()
    assert run.status_list == ["error"]
    assert "anthropic's TextBlock, in which no reply is known. Return the reply's text" in run.words
    app.settings(reply_field="text")
    assert app.focused().status_list == ["passed"]


@pytest.mark.parametrize("piece", [{"type": "message_chunk", "text": "peanut"}, {"choices": ["peanut"]}, {"agent": {}}])
def test_no_piece_of_an_unknown_stream_is_dropped(piece):
    with pytest.raises(UnusableReply, match="Yield the reply's text"):
        to_reply(iter(["Hello", piece]))


def test_a_return_that_gives_none_is_no_pass_even_beside_an_assert():
    def approved(reply, _):
        assert reply.data is not None
        return reply.data.get("approved")

    def compares_on_one_path(reply, _):
        assert reply.data
        if "ok" in reply.data:
            return reply.data["ok"] == 1
        return None

    def returns_early(reply, _):
        if reply.data.get("exempt"):
            return True
        assert reply.data["error"]
        return None

    with pytest.raises(CheckError, match="returned NoneType"):
        check({"error": "no such order"}, {"it": approved}, checks={"it": None})
    with pytest.raises(CheckError, match="returned NoneType"):
        check({"error": "no such order"}, {"it": compares_on_one_path}, checks={"it": None})
    assert check({"approved": True}, {"it": approved}, checks={"it": None}) == []
    assert check({"error": "no such order"}, {"it": returns_early}, checks={"it": None}) == []
