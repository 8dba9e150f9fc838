"""Crumb over HTTP: `GET /health`, and `POST /chat` with `{"message": "..."}`."""

import json
import logging
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from crumb.support import answer

LONGEST_BODY = 10_000  # bytes


class Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_GET(self) -> None:
        if self.path == "/health":
            return self._send(200, status="ok")
        return self._send(404, error="not found")

    def do_POST(self) -> None:
        if self.path != "/chat":
            return self._send(404, error="not found")
        try:
            length = int(self.headers.get("content-length", ""))
            message = json.loads(self.rfile.read(length))["message"] if 0 <= length <= LONGEST_BODY else None
        except ValueError, LookupError, TypeError, RecursionError:
            message = None
        if not isinstance(message, str):
            return self._send(400, error=f'send {{"message": "..."}} in at most {LONGEST_BODY} bytes')
        try:
            reply = answer(message)
        except Exception:
            logging.exception("no answer")
            return self._send(500, error="no answer")
        return self._send(200, reply=reply)

    def _send(self, code: int, **body: str) -> None:
        data = json.dumps(body).encode()
        self.send_response(code)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    with Server((os.environ.get("HOST", "127.0.0.1"), int(os.environ.get("PORT", "8080"))), Handler) as server:
        print(f"listening on port {server.server_port}", flush=True)
        server.serve_forever()
