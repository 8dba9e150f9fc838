"""Where providers and gateways differ from the plain form of their API."""

import datetime
import json
import select
import socket
import socketserver
import ssl
import sys
import threading
import time
import urllib.request

import httpx2
import pytest
import trustme
from support import wire
from support.files import rows
from support.provider import Fails, Provider

from pytest_evalgate.gate.attempt import CallOutcome
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.llm.providers.openai import OpenAIChat
from pytest_evalgate.llm.providers.registry import is_providers_own_host
from pytest_evalgate.llm.response import read_response


def piece(name=None, arguments="", **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("find", '{"n": 1}', index=0, id="a"), piece("cancel", '{"n": 2}', index=0, id="b")],
        [piece("find", '{"n":', id="a"), piece(None, " 1}"), piece("cancel", '{"n": 2}', id="b")],
        [piece("find", '{"n": 1}', index=0, id=""), piece("cancel", '{"n": 2}', index=0, id="")],
        [
            piece("find", index=0, id="a"),
            piece("cancel", '{"n": 2}', index=1, id="b"),
            piece(None, '{"n": 1}', index=0),
        ],
        [
            piece("find", '{"n":', index=0, id="a"),
            piece("find", " 1}", index=0, id="a"),
            piece("cancel", {"n": 2}, index=1),
        ],
    ],
)
def test_streamed_tool_calls_are_told_apart_whatever_their_index(pieces):
    events = [{"choices": [{"index": 0, "delta": {"tool_calls": [each]}}]} for each in pieces]
    body = b"".join(map(wire.server_sent_event, [*events, "[DONE]"]))
    answer = read_response(OpenAIChat(), HttpResponse(200, body, {"content-type": "text/event-stream"})).answer
    assert [(call.name, call.arguments) for call in answer.tool_calls] == [("find", {"n": 1}), ("cancel", {"n": 2})]


@pytest.mark.parametrize(("total", "output"), [(110, 10), (2110, 2010), (None, 10)])
def test_reasoning_counts_once_wherever_it_is_reported(total, output):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": total}
    assert OpenAIChat().read({"choices": [{}], "usage": usage}).tokens.output == output


@pytest.mark.parametrize("code", ["bio_policy", "cyber_policy"])
def test_newer_refusal_codes_are_refusals(code):
    response = HttpResponse(400, json.dumps({"error": {"code": code, "message": "No."}}).encode())
    assert read_response(OpenAIChat(), response).outcome == CallOutcome.REFUSED


@pytest.mark.parametrize(
    ("host", "is_replayed"),
    [
        *[
            (host, True)
            for host in ("bedrock-mantle.us-east-1.api.aws", "claude.googleapis.com", "api.x.ai", "openrouter.ai")
        ],
        *[(host, False) for host in ("shop.openai.azure.com", "api.x.ai.example.com")],
    ],
)
def test_which_hosts_serve_only_models(host, is_replayed):
    assert is_providers_own_host(host) == is_replayed


CREATED = {"type": "response.created", "response": {}}
DELTA = {"type": "response.output_text.delta", "delta": "o"}
LIMITED = {"type": "response.failed", "response": {"status": "failed", "error": {"code": "rate_limit_exceeded"}}}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("events", "status", "requests"), [([CREATED, LIMITED], "passed", 2), ([CREATED, DELTA, LIMITED], "error", 1)]
)
def test_a_rate_limit_in_a_stream_is_tried_again_unless_content_came_first(
    app, provider, monkeypatch, is_async, events, status, requests
):
    monkeypatch.setattr("pytest_evalgate.llm.retries.FIRST_WAIT_AFTER_429", 0.01)
    stream = b"".join(map(wire.server_sent_event, events))
    answers = iter([Fails(200, headers={"content-type": "text/event-stream"}, body=stream), "ok"])
    provider.respond = lambda *_: next(answers)
    request = {"url": "/v1/responses", "json": {"model": "m", "input": "q", "stream": True}}

    async def answer_async(text):
        async with provider.async_client() as client:
            return (await client.post(**request)).text

    app.answer = answer_async if is_async else lambda text: provider.client.post(**request).text
    app.cases(rows("faq", 1))
    run = app.focused()
    assert run.status_list == [status]
    assert len(provider.questions) == requests
    assert ("met a rate limit" in run.words) == (status == "error")


def test_no_attempt_starts_while_the_run_backs_off(app, provider):
    started = []
    answers = iter([Fails(200, body={"error": {"code": 429}}, headers={"retry-after-ms": "300"})])
    provider.respond = lambda *_: next(answers, "ok")

    def answer(text):
        started.append(time.monotonic())
        return provider.ask(text)

    app.answer = answer
    app.settings(prompt_cache=False)  # so that the others would start as soon as the first has called
    app.cases(rows("faq", 40))
    assert app.focused().status == 0
    assert max(started) - min(started) >= 0.3


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"system": f"Today is {datetime.date.today()}."}, "give the app a fixed date"),
        ({"container": "c"}, "Calls that use container can't be replayed"),
        ({"model": "@preset/support"}, "Calls that use a preset can't be replayed"),
    ],
)
def test_what_keeps_a_call_from_replay_is_named(app, provider, fields, said):
    app.calls(provider)
    app.answer = lambda text: provider.ask(text, **fields) and "ok"
    app.cases(rows("faq", 1))
    assert said in app.record().words


def test_an_app_on_dspy_is_told_how_to_show_its_calls(app, monkeypatch):
    monkeypatch.setitem(sys.modules, "dspy", object())
    app.cases(rows("faq", 1))
    assert 'engine="litellm"' in app.record().words


class Tunnel(socketserver.StreamRequestHandler):
    """A proxy that knows only CONNECT, and only to this machine."""

    def handle(self):
        port = int(self.rfile.readline().split()[1].rpartition(b":")[2])
        while self.rfile.readline().strip():
            pass
        self.server.tunnels += 1
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other_end = {self.connection: upstream, upstream: self.connection}
            while True:
                (end, *_), _, _ = select.select(list(other_end), [], [])
                data = end.recv(65536)
                if not data:
                    return
                other_end[end].sendall(data)


@pytest.mark.parametrize("library", ["httpx2", "urllib"])
def test_calls_over_tls_and_through_a_proxy_are_metered_and_replayed(app, library):
    authority = trustme.CA()
    server_side, client_side = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(server_side)
    authority.configure_trust(client_side)
    provider = Provider()
    provider.socket = server_side.wrap_socket(provider.socket, server_side=True)
    url = f"https://127.0.0.1:{provider.server_port}/v1/messages"
    body = json.dumps({"model": "claude-haiku-5-5", "messages": []}).encode()
    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)
    proxy.tunnels, proxy.daemon_threads = 0, True
    address = f"http://127.0.0.1:{proxy.server_address[1]}"
    handlers = [urllib.request.ProxyHandler({"https": address}), urllib.request.HTTPSHandler(context=client_side)]
    with provider, proxy, httpx2.Client(proxy=address, verify=client_side) as client:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        app.calls(provider)
        app.answer = {
            "httpx2": lambda text: client.post(url, content=body).json(),
            "urllib": lambda text: json.load(urllib.request.build_opener(*handlers).open(url, body)),
        }[library]
        app.cases(rows("faq", 1))
        assert app.record().usage == (6, 0, 600)
        assert app.gate().usage == (0, 1, 0)
        proxy.shutdown()
    assert proxy.tunnels > 0
