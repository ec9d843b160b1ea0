"""A pytest plugin that provides Kafka, Neo4j and PostgreSQL, each started when first asked for.

All tests share the real servers, so a test uses names of its own, and restarts one that it stopped.
A test that asks for `any_kafka` or `stack` runs twice: on the in-memory broker and on real Kafka.
"""

import ast
import os
import shutil
import threading
from pathlib import Path

import pytest

from deploy.servers.errors import ServerError
from deploy.servers.java import check_toolchain
from deploy.servers.kafka import Kafka
from deploy.servers.neo4j import Neo4j
from tests.postgres import Postgres
from tests.services.kafka.memory_kafka import MemoryKafka
from tests.services.kafka.stack import Stack
from txhound_services.kafka import runner


def require_program(name):
    """Return the path of a program. Without it the test is skipped, or fails where CI is set."""
    return shutil.which(name) or _cannot_run(f"{name} is needed, and is not on PATH")


def require_java_and_maven():
    try:
        check_toolchain()
    except ServerError as error:
        _cannot_run(str(error))


def _cannot_run(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def _serving(server):
    require_java_and_maven()
    server.start()
    yield server
    # The data is thrown away, so a clean shutdown would only cost time.
    server.kill()


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    yield from _serving(Kafka(tmp_path_factory.mktemp("kafka"), secure=True))


@pytest.fixture
def memory_kafka(monkeypatch):
    """Give a broker in memory. Services on it tick quickly, and serve no metrics."""
    monkeypatch.setattr(runner, "_TICK_SECONDS", 0.02)
    monkeypatch.setattr(runner, "serve_http", lambda *_: None)
    # Python 3.11 may fail when two threads parse at once, as numpy does for each array it loads.
    lock, parse = threading.RLock(), ast.parse

    def parse_in_turn(*arguments, **options):
        with lock:
            return parse(*arguments, **options)

    monkeypatch.setattr(ast, "parse", parse_in_turn)
    with MemoryKafka() as broker:
        yield broker


@pytest.fixture(params=["memory", pytest.param("kafka", marks=pytest.mark.server)])
def any_kafka(request):
    """Give each broker in turn. Other processes cannot reach the one in memory."""
    return request.getfixturevalue("memory_kafka" if request.param == "memory" else "kafka")


@pytest.fixture
def stack(tmp_path, any_kafka):
    """Give a new stream on each broker in turn."""
    with Stack(tmp_path, any_kafka) as stack:
        yield stack


@pytest.fixture(scope="session")
def neo4j(tmp_path_factory):
    yield from _serving(Neo4j(tmp_path_factory.mktemp("neo4j")))


@pytest.fixture(scope="session")
def postgres():
    # Debian keeps the server's programs off the PATH.
    debians = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="initdb")
    with Postgres(Path(require_program(debians)).resolve().parent) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.server)])
def any_database(request, tmp_path):
    """Give the `api_database` of a new SQLite file, and then of a new PostgreSQL database."""
    if request.param == "sqlite":
        return str(tmp_path / "api.sqlite")
    return request.getfixturevalue("postgres").new_database()
