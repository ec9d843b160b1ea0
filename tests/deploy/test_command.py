import json
import os
import shlex
import socket
import stat
import subprocess
import sys

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from neo4j import GraphDatabase

from deploy.servers.kafka import Kafka
from deploy.servers.neo4j import Neo4j
from deploy.servers.server import free_port, is_free
from tests import ROOT
from tests.servers import require_java_and_maven
from txhound.settings import load_settings


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "Zoë's servers"
    yield folder
    Kafka(folder / "kafka").kill()
    Neo4j(folder / "neo4j").kill()


@pytest.fixture
def servers(folder):
    """Runs the command on the test's own folder and ports."""
    ports = {"kafka": free_port(), "neo4j": free_port()}

    def run(verb, *arguments, **variables):
        options = [f"--{name}-port={port}" for name, port in ports.items() if verb == "start"]
        return subprocess.run(
            [sys.executable, "-m", "deploy.servers", verb, "--dir", folder, *options, *arguments],
            cwd=ROOT,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )

    run.ports = ports
    return run


def cypher(settings, query):
    auth = (settings.neo4j_username, settings.neo4j_password.get_secret_value())
    with GraphDatabase.driver(settings.neo4j_uri, auth=auth) as driver:
        return [record.value() for record in driver.execute_query(query).records]


def write_to_new_topic(settings, topic, value):
    client = {"bootstrap.servers": settings.kafka_servers}
    admin = AdminClient(client)
    admin.create_topics([NewTopic(topic, 1)])[topic].result()
    producer = Producer(client)
    producer.produce(topic, value)
    assert producer.flush(60) == 0


def first_value(settings, topic):
    with Consumer({"bootstrap.servers": settings.kafka_servers, "group.id": topic}) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return consumer.poll(60).value()


@pytest.mark.server
def test_start_writes_settings_that_reach_the_same_data_after_a_stop(servers, folder):
    require_java_and_maven()
    config = folder / "txhound.toml"

    started = servers("start")
    assert shlex.split(started.stdout) == ["export", f"TXHOUND_CONFIG={config}"], started.stderr
    assert stat.S_IMODE(config.stat().st_mode) == 0o600
    settings = load_settings(config)
    assert settings.state_dir == folder / "state"
    assert settings.neo4j_password.get_secret_value() not in started.stdout + started.stderr
    write_to_new_topic(settings, "notes", b"kept")
    cypher(settings, "CREATE (:Note {text: 'kept'})")

    status = servers("status")
    assert status.returncode == 0
    assert servers("start").returncode == 0
    assert "stop it first" in servers("start", f"--kafka-port={free_port()}").stderr
    assert servers("status").stdout == status.stdout

    assert servers("stop").stdout == "Kafka stopped\nNeo4j stopped\n"
    assert all(map(is_free, servers.ports.values()))
    assert servers("status").returncode == 1

    assert servers("start").returncode == 0
    assert first_value(settings, "notes") == b"kept"
    assert cypher(settings, "MATCH (note:Note) RETURN note.text") == ["kept"]


@pytest.mark.slow
def test_stop_spares_a_process_that_took_over_a_stale_pid(servers, folder):
    stale, damaged = Kafka(folder / "kafka").pid_file, Neo4j(folder / "neo4j").pid_file
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        for file, text in (stale, json.dumps({"pid": bystander.pid, "port": 1})), (damaged, "{"):
            file.parent.mkdir(parents=True)
            file.write_text(text)

        stopped = servers("stop")
        bystander.communicate(b"\n")

    assert bystander.returncode == 0
    assert stopped.stdout == "Kafka is not running\nNeo4j is not running\n"
    assert not stale.exists()


@pytest.mark.server
def test_a_taken_port_is_named_before_either_server_starts(servers, folder):
    require_java_and_maven()
    port = servers.ports["neo4j"]

    with socket.create_server(("127.0.0.1", port)):
        ending = servers("start")

    assert ending.returncode == 2
    assert ending.stderr == f"error: Neo4j cannot listen on 127.0.0.1:{port}: the port is taken\n"
    assert not folder.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("java_version", "complaint"),
    [
        (None, "Java 17 or later is needed, and no java is on PATH"),
        ("1.8.0_402", "is Java 8"),
        ("21.0.2", "Maven is needed"),
    ],
)
def test_a_missing_or_old_program_is_named(servers, tmp_path, java_version, complaint):
    if java_version:
        java = tmp_path / "java"
        java.write_text(f"#!/bin/sh\necho 'openjdk version \"{java_version}\"' >&2\n")
        java.chmod(0o700)

    ending = servers("start", PATH=str(tmp_path), JAVA_HOME="")

    assert ending.returncode == 2
    assert complaint in ending.stderr
