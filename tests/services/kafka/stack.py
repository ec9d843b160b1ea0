"""Sets up a stream and runs its services, for tests, the soak and the benchmarks."""

import json
import pkgutil
import re
import secrets
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request

from confluent_kafka import KafkaException, TopicPartition

from tests.services.kafka.memory_kafka import MemoryKafka
from tests.services.kafka.service_thread import ServiceThread
from txhound.chain.clock import now_ms
from txhound.chain.networks import ETHEREUM
from txhound.settings import load_settings
from txhound_services.cli.serve import SERVICE_CLASSES
from txhound_services.kafka.broker import Broker, Publisher, client_config, clients_for
from txhound_services.kafka.outages import OutageError, OutageRetry
from txhound_services.kafka.raw import encode_blocks
from txhound_services.kafka.topics import (
    Topic,
    group_of,
    partition_of,
)

TXHOUND = ["-m", "txhound_services"]
_SERVE_ANOTHER_CLASS = """
from txhound_services.cli import app, serve
serve.SERVICE_CLASSES[{name!r}] = {path!r}
app.main()
"""
PIPELINE = ["features", "scorer", "alerter"]
READS = {
    "features": [Topic.RAW],
    "scorer": [Topic.FEATURES],
    "alerter": [Topic.SCORES],
    "graph": [Topic.RAW, Topic.SCORES, Topic.ALERTS],
    "trainer": [Topic.RAW, Topic.SCORES],
}


def wait_for(condition, what, seconds=240, explain=str, pause=0.2):
    """Return the condition's first true value. The limit only keeps a hang from lasting."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}\n{explain()}"
        time.sleep(pause)
    return result


def without_clock(alert):
    return {**alert, "metadata": {**alert["metadata"], "processed_time": None}}


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


class Stack:
    """A new stream with its topics and settings, and the processes that run its services.

    A process is named for its service; further ones of a kind are "scorer 2" and so on.
    With the in-memory broker, `start` runs threads in place of processes, and they have no log.
    """

    def __init__(self, folder, kafka, neo4j=None, **settings):
        self.folder, self._in_memory = folder, isinstance(kafka, MemoryKafka)
        values = {
            "stream": f"test-{secrets.token_hex(4)}",
            "kafka_servers": kafka.address,
            "kafka_session_seconds": 6,
            "state_dir": str(folder / "state"),
            "snapshot_seconds": 0.05 if self._in_memory else 0.5,
            "metrics_port": 0,
            "device": "cpu",
        }
        if neo4j:
            values |= {"neo4j_uri": neo4j.uri, "neo4j_password": neo4j.password}
        folder.mkdir(exist_ok=True)
        self.config = folder / "txhound.toml"
        self.config.write_text(
            "".join(f"{k} = {_toml(v)}\n" for k, v in (values | settings).items())
        )
        self.settings = load_settings(self.config)
        self.broker = Broker(self.settings)
        self.topics = OutageRetry().retry(self.broker.create_topics)
        self.publisher = Publisher(self.settings, OutageRetry())
        self.processes = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            # `up` must be given the chance to take its children with it.
            self.stop(name) if name == "up" else self.kill(name)

    def launch(self, name, *arguments, program=TXHOUND):
        command = [sys.executable, *program, *map(str, arguments), "--config", self.config]
        log_path = self.folder / f"{name}.log"
        if log_path.exists():
            log_path.rename(self.folder / f"{name}.{time.time_ns()}.old")
        with log_path.open("ab") as log:
            self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log)
        return self.processes[name]

    def start(self, *names, service_class=None):
        for name in names:
            service = name.split()[0]
            if self._in_memory:
                chosen = service_class or pkgutil.resolve_name(SERVICE_CLASSES[service])
                self.processes[name] = ServiceThread(chosen, self.settings)
            elif service_class:
                path = f"{service_class.__module__}:{service_class.__name__}"
                program = ["-c", _SERVE_ANOTHER_CLASS.format(name=service, path=path)]
                self.launch(name, "serve", service, program=program)
            else:
                self.launch(name, "serve", service)

    def wait_for_exit(self, name):
        """Return the status of a service that stops by itself, and the cause that it gave."""
        process = self.processes[name]
        status = process.wait(240)
        del self.processes[name]
        if self._in_memory:
            return status, process.cause
        (last,) = self.events(name, "cannot go on") + self.events(name, "stopped by a fault")
        return status, last.get("cause") or last["exception"]

    def kill(self, name):
        return self.stop(name, signal.SIGKILL)

    def stop(self, name, how=signal.SIGTERM):
        process = self.processes.pop(name)
        process.send_signal(how)
        try:
            return process.wait(120)
        except subprocess.TimeoutExpired as error:
            process.kill()
            process.wait()
            raise AssertionError(f"{name} does not stop\n{self._log_tails()}") from error

    def run(self, *arguments, program=TXHOUND):
        command = [sys.executable, *program, *map(str, arguments), "--config", self.config]
        return subprocess.run(command, capture_output=True, text=True, timeout=240)

    def send(self, records, chain=ETHEREUM, rows=500, replay=True):
        for batch in records.split(rows):
            for header, body in encode_blocks(chain, batch, replay=replay, sent_at_ms=now_ms()):
                self.publisher.send(Topic.RAW, partition_of(chain), header, body)
        self.publisher.flush()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def events(self, name, event):
        lines = [
            json.loads(line) for line in self.log(name).splitlines(True) if line.endswith("}\n")
        ]
        return [line for line in lines if line["event"] == event]

    def get(self, name, path):
        served = self.wait(lambda: self.events(name, "serving /health and /metrics"), "a port")
        try:
            with urllib.request.urlopen(served[-1]["url"] + path, timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def wait(self, condition, what):
        def checked():
            dead = [n for n, process in self.processes.items() if process.poll() not in (None, 0)]
            assert not dead, f"{dead} died\n{self._log_tails()}"
            return condition()

        return wait_for(
            checked, what, explain=self._log_tails, pause=0.01 if self._in_memory else 0.2
        )

    def wait_until_healthy(self, *names):
        for name in names:
            self.wait(lambda name=name: self.get(name, "/health")[0] == 200, f"{name}'s health")

    def drain(self, services=PIPELINE):
        """Wait until each service in turn has committed all that the one before it wrote."""
        for service in services:
            self.wait(lambda service=service: self.uncommitted(service) == 0, f"{service} to drain")

    def has_caught_up(self, name):
        """Return whether a process that began at offset 0 has handled all, by its own metrics."""
        text = self.get(name, "/metrics")[1]
        handled, lag = (
            sum(map(float, re.findall(rf"^txhound_{metric}\{{.*\}} (.+)$", text, re.M)))
            for metric in ("messages_total", "lag_messages")
        )
        return (handled, lag) == (sum(self._ends(name).values()), 0)

    def admin(self):
        return clients_for(self.settings).admin(client_config(self.settings))

    def expire(self, topic, partition, before):
        """Delete the messages before an offset, as retention would."""
        admin, name = self.admin(), topic.of(self.settings.stream)
        for deletion in admin.delete_records([TopicPartition(name, partition, before)]).values():
            deletion.result()

    def recreate(self, topic):
        """Delete a topic and make it again, as an operator might."""
        admin, before = self.admin(), self.topics[topic]
        for deletion in admin.delete_topics([topic.of(self.settings.stream)]).values():
            deletion.result()

        def is_new():
            self.topics = OutageRetry().retry(self.broker.create_topics)
            return self.topics[topic] != before

        self.wait(is_new, "the new topic")

    def committed(self, service, topic, partition=0):
        group = group_of(self.settings.stream, service)
        return OutageRetry().retry(lambda: self.broker.committed(group, topic, partition))

    def members(self, service):
        """Return how many processes share the service's partitions."""
        group, admin = group_of(self.settings.stream, service), self.admin()
        try:
            described = admin.describe_consumer_groups([group])[group].result()
        except KafkaException:  # A new broker is still loading its groups.
            return None
        return sum(bool(member.assignment.topic_partitions) for member in described.members)

    def uncommitted(self, service):
        group = group_of(self.settings.stream, service)
        try:
            ends = self._ends(service)
            return sum(end - (self.broker.committed(group, *p) or 0) for p, end in ends.items())
        except OutageError:
            return None

    def messages(self, topic):
        starts = dict.fromkeys(range(self.topics[topic].partitions), 0)
        return list(self.broker.read(topic, starts))

    def delivered(self):
        return [without_clock(json.loads(message.body)) for message in self.messages(Topic.ALERTS)]

    def alerts(self):
        """Return the alerts by id, in order of first delivery. A repeat must equal the first."""
        alerts = {}
        for alert in self.delivered():
            assert alerts.setdefault(alert["metadata"]["uid"], alert) == alert
        return alerts

    def _ends(self, service):
        keys = [(t, p) for t in READS[service] for p in range(self.topics[t].partitions)]
        return self.broker.end_offsets(keys)

    def _log_tails(self):
        if self._in_memory:
            return "\n".join(thread.cause for thread in self.processes.values())
        return "\n".join(f"{p.name}:\n{p.read_text()[-2500:]}" for p in self.folder.glob("*.log"))
