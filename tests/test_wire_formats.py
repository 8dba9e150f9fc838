"""Each provider's requests and responses, with no client library."""

import json

import pytest
from support import wire
from support.provider import Says

from pytest_evalgate import ToolCall
from pytest_evalgate.gate.attempt import Billing, Tokens
from pytest_evalgate.llm.http import HttpRequest, HttpResponse
from pytest_evalgate.llm.prices import BilledCall, billing_host, price, total_dollars
from pytest_evalgate.llm.providers.registry import is_providers_own_host
from pytest_evalgate.llm.request import recognise
from pytest_evalgate.llm.response import is_abnormal, is_token_limit, read_response
from pytest_evalgate.runner.replies import to_reply

CHAT = {"model": "m", "messages": []}
CLAUDE = {"anthropic_version": "1", "messages": []}
REQUESTS = {
    "/v1/messages": CHAT,
    "/v1/chat/completions": CHAT,
    "/v1/responses": {"model": "m", "input": "q"},
    "/model/m/invoke": CLAUDE,
    "/v1/publishers/anthropic/models/m:rawPredict": CLAUDE,
    "/model/m/converse": {"messages": []},
    "/v1beta/models/m:generateContent": {"contents": []},
    "/api/chat": CHAT,
    "/v2/chat": CHAT,
    "/v1/chat": {"model": "m", "message": "q"},
}
EVERY_FORMAT = pytest.mark.parametrize("path", REQUESTS)
SAID = Says("It is sent.", ("find", {"order": 17}))


def request_to(path, body=None, method="POST", **headers):
    content = json.dumps(REQUESTS.get(path) if body is None else body).encode()
    return recognise(HttpRequest(f"https://host{path}", headers, content, method))


def read_whole(path, body):
    return read_response(request_to(path).wire_format, HttpResponse(200, json.dumps(body).encode()))


def read_stream(path, events, lost_bytes=0):
    _, (content_type, frame) = wire.format_for(path)
    body = b"".join(map(frame, events))
    response = HttpResponse(200, body[: len(body) - lost_bytes], {"content-type": content_type})
    return read_response(request_to(path).wire_format, response)


def response_from(path, said=SAID):
    make_response, _ = wire.format_for(path)
    return make_response(said, "m")


@EVERY_FORMAT
def test_a_whole_and_a_streamed_answer_read_the_same(path):
    whole, events = response_from(path)
    assert request_to(path).model == "m"
    for answer, outcome, *_ in (read_whole(path, whole), read_stream(path, events)):
        assert (outcome, answer.text, answer.tool_calls) == ("answered", SAID.text, [ToolCall(*SAID.tool)])
        assert (answer.tokens.total, answer.tokens.output, is_abnormal(answer.stop_reason)) == (100, 10, False)


@EVERY_FORMAT
def test_a_stream_that_breaks_off_and_a_proxys_200_are_no_answer(path):
    _, events = response_from(path)
    assert read_stream(path, events[:1], lost_bytes=5).outcome is None
    assert read_stream(path, events[:1]).outcome is None
    assert read_whole(path, {"message": "upstream busy", "code": 503}).outcome is None


@EVERY_FORMAT
def test_a_providers_json_may_be_returned_as_it_is(path):
    whole, _ = response_from(path)
    reply = to_reply(whole | {"instructions": "the prompt"})
    assert (reply.text, reply.data, reply.tool_calls) == (SAID.text, None, (ToolCall(*SAID.tool),))


@pytest.mark.parametrize(
    "own",
    [{"choices": ["a", "b"]}, {"candidates": [{"name": "Ada"}]}, {"message": {"text": "hi"}}, {"messages": ["a"]}],
)
def test_the_apps_own_structure_is_not_taken_for_a_providers(own):
    assert to_reply(own).data == own


@pytest.mark.parametrize("path", ["/model/m/converse", "/v1beta/models/m:generateContent", "/api/chat", "/v2/chat"])
def test_a_token_limit_is_read(path):
    whole, events = response_from(path, Says(stop_reason="max_tokens"))
    assert is_token_limit(read_whole(path, whole).answer.stop_reason)
    assert is_token_limit(read_stream(path, events).answer.stop_reason)


def test_an_error_inside_a_200_is_no_answer():
    _, events = response_from("/model/m/converse")
    throttled = read_stream("/model/m/converse", [*events[:2], ("throttlingException", {"message": "slow down"})])
    assert (throttled.outcome, throttled.error_message) == (None, "throttlingException: slow down")
    assert read_whole("/v2/chat", response_from("/v2/chat", Says(stop_reason="error"))[0]).outcome is None
    assert (
        read_whole("/v1/messages", response_from("/v1/messages", Says(stop_reason="server_timeout"))[0]).outcome is None
    )
    assert read_stream("/api/chat", [{"error": "out of memory"}]).error_message == "out of memory"


def test_a_prompt_that_gemini_blocks_is_answered():
    reading = read_whole("/v1beta/models/m:generateContent", {"promptFeedback": {"blockReason": "SAFETY"}})
    assert (reading.outcome, reading.answer.stop_reason) == ("answered", "SAFETY")


def test_a_chat_stream_needs_a_finish_reason_or_a_last_event():
    pieces = [{"function_call": {"name": "refund", "arguments": '{"a"'}}, {"function_call": {"arguments": ": 1}"}}]
    events = [{"choices": [{"delta": piece}]} for piece in pieces]
    reading = read_stream("/v1/chat/completions", [*events, {"choices": [{"finish_reason": "function_call"}]}])
    assert (reading.outcome, reading.answer.tool_calls) == ("answered", [ToolCall("refund", {"a": 1})])
    assert read_stream("/v1/chat/completions", ["[DONE]"]).outcome is None


def test_a_request_for_approval_is_a_tool_call_and_a_queued_response_shows_none():
    item = {"type": "mcp_approval_request", "name": "refund", "arguments": "{}"}
    assert read_whole("/v1/responses", {"output": [item]}).answer.tool_calls == [ToolCall("refund")]
    assert read_whole("/v1/responses", {"output": [], "status": "queued"}).answer.may_lack_tool_calls


def test_only_the_last_poll_of_a_background_response_is_billed():
    def polled(**body):
        poll = request_to("/v1/responses/resp_1", {}, "GET")
        return read_response(poll.wire_format, HttpResponse(200, json.dumps({"output": [], **body}).encode()))

    usage = {"input_tokens": 90, "output_tokens": 10}
    assert polled(status="in_progress", background=True).answer.tokens.total == 0
    assert polled(status="completed", background=True, usage=usage).answer.tokens.total == 100
    assert polled(status="completed", usage=usage).answer.tokens.total == 0
    assert polled(status="failed", background=True).outcome is None


@pytest.mark.parametrize(
    ("path", "body", "model", "is_auxiliary"),
    [
        ("/model/us.anthropic.claude-v1%3A0/converse-stream", {}, "us.anthropic.claude-v1:0", False),
        ("/model/meta.llama3/invoke", {"prompt": "q"}, "meta.llama3", False),
        ("/openai/deployments/chat/chat/completions", {"messages": []}, "chat", False),
        ("/v1/responses", {"prompt": {"id": "p1"}}, "the stored prompt p1", False),
        ("/v1/embeddings", {"model": "e", "input": "q"}, "e", True),
        ("/v2/embed", {"model": "e", "texts": []}, "e", True),
        ("/api/embed", {"model": "e", "input": "q"}, "e", True),
        ("/v1beta/models/gemini-embedding-001:batchEmbedContents", {}, "gemini-embedding-001", True),
        ("/model/amazon.titan-embed-text/invoke", {"inputText": "q"}, "amazon.titan-embed-text", True),
    ],
)
def test_which_model_a_request_asks_for(path, body, model, is_auxiliary):
    request = request_to(path, body)
    assert (request.model, request.wire_format.is_auxiliary) == (model, is_auxiliary)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", {"message": "hi"}),
        ("/v1/messages/count_tokens", CHAT),
        ("/publishers/anthropic/models/count-tokens:rawPredict", CLAUDE),
    ],
)
def test_what_is_no_model_call(path, body):
    assert request_to(path, body) is None


@pytest.mark.parametrize(
    ("path", "fields", "headers", "is_kept_elsewhere"),
    [
        ("/v1/responses", {"previous_response_id": "r"}, {}, True),
        ("/v1/responses", {"previous_response_id": None}, {}, False),
        ("/v1/responses", {"prompt": {"id": "p"}}, {}, True),
        ("/v1/responses", {"background": True}, {}, True),
        ("/v1/responses", {"tools": [{"vector_store_ids": ["v"]}]}, {}, True),
        ("/v1/messages", {"x": {"type": "file", "file_id": "f"}}, {}, True),
        ("/v1/messages", {"x": {"type": "url", "url": "https://example.com/prompt.pdf"}}, {}, True),
        ("/v1/messages", {"system": 'write "file_id": "f"'}, {}, False),
        ("/v1/messages", {"thread": "t"}, {}, True),
        ("/model/m/converse", {"guardrailConfig": {"guardrailVersion": "DRAFT"}}, {}, True),
        ("/model/m/converse", {"guardrailConfig": {"guardrailVersion": "3"}}, {}, False),
        ("/model/m/invoke", {}, {"x-amzn-bedrock-guardrailversion": "DRAFT"}, True),
        ("/model/arn%3Aaws%3Abedrock%3A%3A1%3Aprompt%2FABC/converse", {}, {}, True),
        ("/v1beta/models/m:generateContent", {"cachedContent": "c"}, {}, True),
        ("/v1beta/models/m:generateContent", {"x": {"fileData": {"fileUri": "f"}}}, {}, True),
    ],
)
def test_state_kept_elsewhere_is_recognised(path, fields, headers, is_kept_elsewhere):
    assert bool(request_to(path, REQUESTS.get(path, {}) | fields, **headers).server_state) == is_kept_elsewhere


def test_the_key_follows_the_version_and_guardrail_headers_and_not_the_credentials():
    def key(path="/v1/messages", **headers):
        return request_to(path, CHAT, **headers).digest

    assert key() == key(authorization="other")
    assert key("/v1/messages?key=one") == key("/v1/messages?key=two")
    others = ["anthropic-beta", "x-amzn-bedrock-guardrailidentifier", "x-amzn-bedrock-guardrailversion"]
    assert len({key(), key("/v1/messages?beta=true"), *(key(**{name: name}) for name in others)}) == 5


@pytest.mark.parametrize("field", ["prompt_cache_key", "metadata", "safety_identifier", "temperature"])
def test_the_key_leaves_out_what_cannot_affect_the_answer(field):
    one, other = (request_to("/v1/responses", {"model": "m", "input": "q", field: value}).digest for value in "12")
    assert (one == other) == (field != "temperature")


def test_only_the_providers_own_hosts_are_replayed_by_default():
    theirs = ["bedrock-runtime.eu-west-1.amazonaws.com", "us-east5-aiplatform.googleapis.com", "api.cohere.com"]
    others = ["127.0.0.1", "localhost", "ollama.com", "api.openai.com.example.com", "storage.googleapis.com"]
    assert [host for host in theirs + others if is_providers_own_host(host)] == theirs


def dollars(path, whole, model, host="127.0.0.1"):
    answer = read_whole(path, whole).answer
    billing = Billing(request_to(path).wire_format.name, billing_host(host), json.dumps(answer.usage))
    return price(BilledCall(model, answer.tokens, billing))


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({}, 0.003),
        ({"server_tool_use": {"web_search_requests": 3}}, 0.033),
        ({"cache_creation_input_tokens": 10_000, "cache_creation": {"ephemeral_1h_input_tokens": 10_000}}, 0.043),
        (
            {"iterations": [{"type": "compaction", "input_tokens": 1000, "output_tokens": 100}, {"type": "message"}]},
            0.006,
        ),
    ],
)
def test_searches_long_cache_writes_and_compaction_are_priced(usage, expected):
    whole = {"content": [], "usage": {"input_tokens": 1000, "output_tokens": 100, **usage}}
    assert dollars("/v1/messages", whole, "claude-sonnet-5-5") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("path", "model", "host", "has_a_price"),
    [
        ("/model/m/converse", "us.anthropic.claude-haiku-4-5-20251001-v1:0", "127.0.0.1", True),
        ("/v1beta/models/m:generateContent", "gemini-2.5-flash", "generativelanguage.googleapis.com", True),
        ("/v2/chat", "command-r", "api.cohere.com", True),
        ("/v1/chat/completions", "openai/gpt-4o", "gateway.example.com", True),
        ("/v1/chat/completions", "text-embedding-3-small", "127.0.0.1", True),
        ("/v1/chat/completions", "deepseek-r1:8b", "127.0.0.1", False),
        ("/v1/chat/completions", "gpt-oss-20b", "gpu-box", False),
        ("/api/chat", "deepseek-r1:8b", "models.example.com", False),
    ],
)
def test_a_hosted_model_has_a_price_and_a_local_one_has_none(path, model, host, has_a_price):
    whole, _ = response_from(path)
    assert (dollars(path, whole, model, host) is not None) == has_a_price


def test_an_unknown_model_is_unpriced_never_free():
    tokens = Tokens(input=50_000, output=10_000)
    assert total_dollars([BilledCall("no-such-model", tokens)]) == (0, ["no-such-model"])
    calls = [BilledCall("claude-haiku-4-5", tokens)] * 3 + [BilledCall("mine", tokens)]
    assert total_dollars(calls) == (pytest.approx(0.30), ["mine"])
