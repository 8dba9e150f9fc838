"""A loopback server that speaks the Messages, Chat Completions and Responses APIs, and a user's own /chat."""

import gzip
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from support.files import KEY


@dataclass
class Says:
    text: str = "ok"
    tool: tuple | None = None  # (name, arguments)
    cut: bool = False  # a stream ends early
    tokens: int = 100
    stop_reason: str = "end_turn"  # of the Messages API
    pause: object = None  # called after a stream's first text


@dataclass
class Fails:
    status: int
    message: str = "no"
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "5"})


class Provider(ThreadingHTTPServer):
    """`respond(question, request)` returns text, `Says` or `Fails`. By default it says the system prompt."""

    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.respond = lambda question, request: request.get("system") or "ok"
        self.questions = []
        self.headers = []
        self.prompt = "ok"
        self.environment = {"ANTHROPIC_BASE_URL": self.url, "OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": KEY}
        self.client = httpx2.Client(base_url=self.url, timeout=None, verify=False)  # loading certificates is slow

    def ask(self, text, **more):
        """A bot that calls this server's Messages API with `prompt`."""
        body = {"model": "claude-haiku-5-5", "max_tokens": 50, "system": self.prompt}
        response = self.client.post(
            "/v1/messages", json=body | {"messages": [{"role": "user", "content": text}]} | more
        )
        return response.raise_for_status().json()["content"][0]["text"]

    def async_client(self):
        return httpx2.AsyncClient(base_url=self.url, timeout=None, verify=False)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.shutdown()
        self.socket.close()

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        question = request["messages"][-1]["content"] if "messages" in request else request.get("input")
        question = question or request.get("message")
        self.server.questions.append(question)
        self.server.headers.append(self.headers)
        said = self.server.respond(question, request)
        if isinstance(said, Fails):
            return self.send(said.status, {"error": {"type": "api_error", "message": said.message}}, said.headers)
        said = Says(said) if isinstance(said, str) else said
        api = {"messages": _messages, "completions": _chat, "responses": _responses}.get(
            self.path.split("?")[0].split("/")[-1]
        )
        if api is None or "model" not in request:
            return self.send(200, {"reply": said.text})
        whole, events = api(said, request["model"])
        if not request.get("stream"):
            return self.send(200, whole)
        if said.pause:
            return self.send_in_two_parts(events[:3], said.pause, events[3:])
        return self.send(200, "".join(map(_event, events[:-1] if said.cut else events)), {}, "text/event-stream")

    def send_in_two_parts(self, first, pause, rest):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write("".join(map(_event, first)).encode())
        pause()
        self.wfile.write("".join(map(_event, rest)).encode())

    def send(self, status, body, headers=None, kind="application/json"):
        data = gzip.compress((body if isinstance(body, str) else json.dumps(body)).encode())
        self.send_response(status)
        for name, value in {
            "content-type": kind,
            "content-encoding": "gzip",
            "content-length": len(data),
            **(headers or {}),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


def _event(event):
    if event == "[DONE]":
        return "data: [DONE]\n\n"
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _messages(said, model):
    usage = {"input_tokens": said.tokens - 40, "cache_read_input_tokens": 30, "output_tokens": 10}
    blocks = [{"type": "text", "text": said.text}]
    whole = {"id": "m", "type": "message", "role": "assistant", "model": model, "content": blocks, "usage": usage}
    events = [
        {"type": "message_start", "message": whole | {"content": [], "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": t}}
            for t in _halves(said.text)
        ),
        {"type": "content_block_stop", "index": 0},
    ]
    if said.tool:
        blocks.append(tool := {"type": "tool_use", "id": "t", "name": said.tool[0], "input": said.tool[1]})
        events.append({"type": "content_block_start", "index": 1, "content_block": tool | {"input": {}}})
        for half in _halves(json.dumps(said.tool[1])):
            events.append(
                {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": half}}
            )
        events.append({"type": "content_block_stop", "index": 1})
    events.append({"type": "message_delta", "delta": {"stop_reason": said.stop_reason}, "usage": {"output_tokens": 10}})
    return whole | {"stop_reason": said.stop_reason}, [*events, {"type": "message_stop"}]


def _chat(said, model):
    usage = {"prompt_tokens": said.tokens - 10, "completion_tokens": 10, "total_tokens": said.tokens}
    usage["prompt_tokens_details"] = {"cached_tokens": 30}
    message = {"role": "assistant", "content": said.text}
    if said.tool:
        function = {"name": said.tool[0], "arguments": json.dumps(said.tool[1])}
        message["tool_calls"] = [{"index": 0, "id": "t", "type": "function", "function": function}]
    base = {"id": "c", "created": 0, "model": model}
    whole = base | {"object": "chat.completion", "usage": usage}
    whole["choices"] = [{"index": 0, "message": message, "finish_reason": "stop"}]
    chunk = base | {"object": "chat.completion.chunk"}
    return whole, [
        chunk | {"choices": [{"index": 0, "delta": message}]},
        chunk | {"choices": [], "usage": usage},
        "[DONE]",
    ]


def _responses(said, model):
    content = [{"type": "output_text", "text": said.text, "annotations": []}]
    output = [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}]
    if said.tool:
        output.append(
            {"type": "function_call", "call_id": "t", "name": said.tool[0], "arguments": json.dumps(said.tool[1])}
        )
    usage = {"input_tokens": said.tokens - 10, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 30}}
    whole = {"id": "r", "object": "response", "model": model, "status": "completed", "output": output, "usage": usage}
    return whole, [
        {"type": "response.output_text.delta", "delta": said.text},
        {"type": "response.completed", "response": whole},
    ]
