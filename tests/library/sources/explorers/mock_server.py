"""A web API on loopback, which a test can make misbehave."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass(frozen=True)
class Call:
    path: str
    query: dict
    headers: dict


@dataclass(frozen=True)
class Answer:
    """A body is bytes, or else sent as JSON. With no status, the bytes are the whole response."""

    body: object = b""
    status: int | None = 200
    headers: dict = field(default_factory=dict)


HANG_UP = Answer(status=None)
CUT_OFF = Answer(b'{"status":"1","res', headers={"Content-Length": "5000"})
WEB_PAGE = b"<!DOCTYPE html><html><body>Just a moment...</body></html>"


class MockApi:
    """Gives the answers in `script` first. None among them stands for the right one."""

    def __init__(self):
        self.calls = []
        self.script = []
        self.url = None

    def right_answer(self, call):
        raise NotImplementedError

    def answer(self, call):
        self.calls.append(call)
        scripted = self.script.pop(0) if self.script else None
        return scripted(call) if callable(scripted) else scripted or self.right_answer(call)


@contextmanager
def serving(api):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            answer = api.answer(Call(url.path, dict(parse_qsl(url.query)), dict(self.headers)))
            body = answer.body
            body = body if isinstance(body, bytes) else json.dumps(body, indent=1).encode()
            with suppress(ConnectionError):
                if answer.status:
                    self.send_response(answer.status)
                    for name, value in ({"Content-Length": len(body)} | answer.headers).items():
                        self.send_header(name, value)
                    self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        api.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield api
        finally:
            server.shutdown()
