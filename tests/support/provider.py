"""A loopback server that speaks every provider's API, and a user's own /chat."""

import gzip
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from support import wire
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
    body: object = None  # in place of the usual error


class Provider(ThreadingHTTPServer):
    """`respond(question, request)` returns text, `Says` or `Fails`. By default it says the system prompt."""

    request_queue_size = 512
    default_model = "claude-haiku-4-5"  # where the path names the model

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
        path = self.path.partition("?")[0]
        question = request["messages"][-1].get("content") if request.get("messages") else request.get("input")
        question = question or request.get("message")
        self.server.questions.append(question)
        self.server.headers.append(self.headers)
        said = self.server.respond(question, request)
        if isinstance(said, Fails):
            error = {"type": "api_error", "message": said.message}
            return self.send(said.status, said.body or {"error": error, "message": said.message}, said.headers)
        said = Says(said) if isinstance(said, str) else said

        is_the_users_service = wire.format_for(path) is None or ("model" not in request and "/model" not in path)
        if is_the_users_service and "prompt" not in request:
            return self.send(200, {"reply": said.text})
        make_response, (content_type, frame) = wire.format_for(path)
        whole, events = make_response(said, request.get("model") or self.server.default_model)
        if not request.get("stream") and "stream" not in path:
            return self.send(200, whole)
        frames = [frame(event) for event in events]
        if said.pause:
            return self.send_in_two_parts(content_type, frames[:3], said.pause, frames[3:])
        return self.send(200, b"".join(frames[:-1] if said.cut else frames), {}, content_type)

    def send_in_two_parts(self, content_type, first, pause, rest):
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(b"".join(first))
        pause()
        self.wfile.write(b"".join(rest))

    def send(self, status, body, headers=None, content_type="application/json"):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": content_type, **(headers or {})}
        if "gzip" in self.headers.get("accept-encoding", ""):
            data = gzip.compress(data)
            headers["content-encoding"] = "gzip"
        self.send_response(status)
        for name, value in (headers | {"content-length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)
