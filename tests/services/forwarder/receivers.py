"""Loopback stand-ins for each kind of receiver, and alerts to send to them."""

import base64
import hmac
import json
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.servers import require_program
from txhound.alerts.ocsf import envelope
from txhound.alerts.severity import Severity
from txhound.chain.clock import now_ms

KEY = b"twenty-four bytes or more of key"
SECRET = base64.b64encode(KEY).decode()
URL_TOKEN = "T0KEN-in-the-path"
POISON = "no receiver takes this"


def an_alert(name, severity=Severity.HIGH, revision=1, *, closed="", replay=False, desc=None):
    suspect, transaction = "0x" + "5" * 40, "0x" + "7" * 64
    page = {"explorer_url": f"https://etherscan.io/address/{suspect}"}
    return {
        **envelope(str(name), revision, severity, now_ms()),
        **({"activity_id": 3} if closed else {}),
        "time": 1_704_153_600_000,
        "finding_info": {
            "uid": str(name),
            "title": f"Suspected fraud by {suspect} on Ethereum",
            "desc": desc or "14 different addresses paid it.",
            "types": ["wallet-model", "address-poisoning"],
        },
        "resources": [{"uid": suspect, "type": "address", "labels": ["suspect"], "data": page}],
        "evidences": [{"url": {"url_string": f"https://etherscan.io/tx/{transaction}"}}],
        "unmapped": {"revision": revision, "replay": replay, "closure_reason": closed},
    }


def private_tls(folder):
    """Return a server's context for 127.0.0.1, and the file of its self-signed certificate."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    options = "-x509 -nodes -newkey rsa:2048 -subj /CN=soc -addext subjectAltName=IP:127.0.0.1"
    command = [require_program("openssl"), "req", *options.split()]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate


class Request(NamedTuple):
    path: str
    headers: object
    body: bytes
    at: float


class Answer(NamedTuple):
    status: int
    body: object = ""
    retry_after: str | None = None


class Receiver:
    """`fault` sees each request first, and answers it unless it returns None."""

    kind = None

    def __init__(self, tls=None):
        self.requests, self.documents = [], []
        self.fault = lambda request: None
        receiver = self

        class Routes(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                request = Request(self.path, self.headers, body, time.monotonic())
                receiver.requests.append(request)
                status, reply, retry_after = receiver.fault(request) or receiver.take(request)
                if not status:
                    return
                self.send_response(status)
                if retry_after:
                    self.send_header("Retry-After", retry_after)
                self.end_headers()
                self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Routes)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def answer_first(self, *answers):
        remaining = iter(answers)
        self.fault = lambda request: next(remaining, None)

    def settings(self, **changes):
        return {"kind": self.kind, "url": self.origin, "secret": SECRET} | changes

    def own_alerts(self, kind):
        return [d for d in self.documents if d["finding_info"]["types"] == [f"forwarder-{kind}"]]

    @property
    def uids(self):
        """Of the alerts that it took, repeats included and the forwarder's own left out."""
        return [
            document["metadata"]["uid"]
            for document in self.documents
            if not document["finding_info"]["types"][0].startswith("forwarder-")
        ]


class WebhookReceiver(Receiver):
    kind = "webhook"

    def settings(self, **changes):
        return super().settings(url=f"{self.origin}/hook/{URL_TOKEN}") | changes

    def take(self, request):
        signed = "{webhook-id}.{webhook-timestamp}.".format_map(request.headers).encode()
        signature = base64.b64encode(hmac.digest(KEY, signed + request.body, "sha256")).decode()
        if request.headers["webhook-signature"] != f"v1,{signature}":
            return Answer(400, "bad signature")
        if POISON.encode() in request.body:
            return Answer(422, "cannot store this")
        self.documents.append(json.loads(request.body))
        return Answer(204)


class SlackReceiver(Receiver):
    kind = "slack"

    def settings(self, **changes):
        return {"kind": self.kind, "url": f"{self.origin}/services/T1/B1/{URL_TOKEN}"} | changes

    def take(self, request):
        if not request.path.endswith(URL_TOKEN):
            return Answer(404, "no_service")
        blocks = json.loads(request.body)["blocks"]
        texts = [(block.get("text") or block["elements"][0])["text"] for block in blocks]
        if len(texts[0]) > 150 or not all(0 < len(t) <= 3000 and POISON not in t for t in texts):
            return Answer(400, "invalid_blocks")
        *types, uid = texts[-1].split(" · ")
        self.documents.append({"metadata": {"uid": uid}, "finding_info": {"types": types}})
        return Answer(200, "ok")


class SplunkReceiver(Receiver):
    kind = "splunk"

    def take(self, request):
        assert request.path == "/services/collector/event"
        if request.headers["Authorization"] != f"Splunk {SECRET}":
            return Answer(403, {"text": "Invalid token", "code": 4})
        if not request.body:
            return Answer(400, {"text": "No data", "code": 5})
        for number, line in enumerate(request.body.splitlines()):
            if POISON.encode() in line:
                reply = {"text": "Invalid data format", "code": 6, "invalid-event-number": number}
                return Answer(400, reply)
            self.documents.append(json.loads(line)["event"])
        return Answer(200, {"text": "Success", "code": 0})


class ElasticReceiver(Receiver):
    kind = "elasticsearch"

    def __init__(self):
        super().__init__()
        self.item_fault = lambda uid: None

    def take(self, request):
        assert (request.path, request.body[-1:]) == ("/_bulk", b"\n")
        assert request.headers["Content-Type"] == "application/x-ndjson"
        if request.headers["Authorization"] != f"ApiKey {SECRET}":
            return Answer(401, {"error": {"type": "security_exception"}, "status": 401})
        lines = [json.loads(line) for line in request.body.splitlines()]
        items = [
            {"create": self._create(action["create"]["_id"], document)}
            for action, document in zip(lines[::2], lines[1::2], strict=True)
        ]
        return Answer(200, {"errors": any("error" in i["create"] for i in items), "items": items})

    def _create(self, uid, document):
        failure = self.item_fault(uid)
        if any(uid == stored["metadata"]["uid"] for stored in self.documents):
            failure = 409, "version_conflict_engine_exception"
        elif POISON in str(document):
            failure = 400, "document_parsing_exception"
        if failure:
            return {"status": failure[0], "error": {"type": failure[1], "reason": "as it says"}}
        self.documents.append(document)
        return {"status": 201}


class PagerDutyReceiver(Receiver):
    kind = "pagerduty"

    def __init__(self):
        super().__init__()
        self.incidents = {}

    def take(self, request):
        event = json.loads(request.body)
        if event["routing_key"] != SECRET:
            return Answer(400, "Invalid routing key")
        if event["event_action"] == "resolve":
            self.incidents.pop(event["dedup_key"], None)
        if event["event_action"] in ("acknowledge", "resolve"):
            return Answer(202, {"status": "success"})
        payload = event["payload"]
        is_graded = payload["severity"] in ("critical", "error", "warning", "info")
        if not (is_graded and payload["source"] and 0 < len(payload["summary"]) <= 1024):
            return Answer(400, {"status": "invalid event"})
        self.incidents[event["dedup_key"]] = payload
        return Answer(202, {"status": "success"})


KINDS = [WebhookReceiver, SlackReceiver, SplunkReceiver, ElasticReceiver]
