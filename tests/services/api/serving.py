"""Serves the API over a store that a test fills, and calls it."""

import threading
import time
from contextlib import ExitStack, closing

import httpx

from tests.chains import address
from txhound.alerts.ocsf import to_ocsf
from txhound.chain.addresses import to_hex
from txhound.chain.clock import now_ms
from txhound.chain.networks import ETHEREUM
from txhound_services.api.kafka_feed import KafkaFeed
from txhound_services.api.local_feed import LocalFeed
from txhound_services.api.server import bind, http_server, url_of
from txhound_services.api.tokens import Rights, Tokens
from txhound_services.api_store import activity, findings
from txhound_services.api_store.database import Database, database_url

HOSTILE = "<img src=x onerror=\"document.title='hacked'\">'); DROP TABLE findings; --%_\\"
CALLERS = {"first": Rights.ANALYST, "second": Rights.ANALYST, "backend": Rights.READ}


def hexed(name):
    return to_hex(address(name))


def recently():
    """The start of a chain whose last block is fresh."""
    return {"time": int(time.time()) - 120}


def alert_of(finding):
    return to_ocsf(finding, detected_at_ms=now_ms(), replay=False)


def make_tokens(settings):
    return {name: Tokens(settings).add(name, rights) for name, rights in CALLERS.items()}


class Client:
    """Calls an API as any of `CALLERS`."""

    def __init__(self, url, tokens):
        self.url, self.tokens = url, tokens
        self.http = httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60)

    def call(self, path, body=None, caller="first", headers=(), **query):
        own = {"Authorization": f"Bearer {self.tokens[caller]}", **dict(headers)}
        method = "GET" if body is None else "POST"
        return self.http.request(method, f"/v1/{path}", json=body, params=query, headers=own)

    def get(self, path, body=None, **query):
        reply = self.call(path, body, **query)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def answers(self):
        try:
            return self.call("status").is_success
        except httpx.TransportError:
            return False

    def address(self, name):
        return self.get(f"addresses/ethereum/{hexed(name)}")

    def payment(self, sender, receiver):
        return self.get(f"payments/ethereum/{hexed(sender)}/{hexed(receiver)}")

    def uids(self, **query):
        return [finding["uid"] for finding in self.get("findings", **query)["findings"]]

    def finding(self, finding):
        return self.get(f"findings/{finding.uid}")

    def act(self, finding, kind, caller="first", **fields):
        return self.call(f"findings/{finding.uid}/actions", {"kind": kind, **fields}, caller)


class Api(Client):
    """The API on a thread of this process. Without Kafka, the test writes to its store."""

    def __init__(self, settings, tokens=None, *, uses_kafka=False):
        self.settings, self._closing = settings.model_copy(update={"api_port": 0}), ExitStack()
        database = Database(database_url(settings), settings.stream)
        self.database = self._closing.enter_context(closing(database))
        tokens, known = tokens or make_tokens(settings), Tokens(settings)
        self._listener = self._closing.enter_context(bind(self.settings, known))
        self.feed = (
            KafkaFeed(settings, database) if uses_kafka else LocalFeed(settings, database, "follow")
        )
        self._server = http_server(settings, self.feed, known)
        self._thread = threading.Thread(target=self._server.run, args=[[self._listener]])
        self._reader = activity.ActivityReader(ETHEREUM, settings)
        super().__init__(url_of(self._listener), tokens)

    def __enter__(self):
        self.feed.start()
        self._listener.listen()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.should_exit = self._server.force_exit = True
        self._thread.join()
        self.feed.stop()
        self.http.close()
        self._closing.close()
        assert self.feed.failure is None

    def add_blocks(self, chain):
        records = chain.records()
        blocks = self._reader.read(records, records.first_block, records.last_block)
        self.write(activity.add_activity, blocks)
        self.write(activity.mark_examined, ETHEREUM, blocks.last_block, blocks.last_time)

    def add_findings(self, *given):
        self.add_alerts(*map(alert_of, given))

    def add_alerts(self, *alerts):
        self.write(findings.add_alerts, list(map(findings.StoredAlert.of, alerts)))

    def add_labels(self, *labels):
        self.write(activity.add_labels, labels)

    def write(self, function, *arguments):
        with self.database.writing() as connection:
            function(connection, *arguments)
