import stat

import psutil
import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from neo4j import GraphDatabase
from neo4j.exceptions import AuthError

pytestmark = pytest.mark.server


@pytest.fixture(params=["kafka", "neo4j"])
def server(request):
    return request.getfixturevalue(request.param)


def secure_client(kafka, mechanism, password, **more):
    return AdminClient(
        {
            "bootstrap.servers": kafka.secure_address,
            "security.protocol": "sasl_ssl",
            "ssl.ca.location": str(kafka.ca_file),
            "sasl.mechanism": mechanism,
            "sasl.username": kafka.username,
            "sasl.password": password,
            **more,
        }
    )


def test_a_server_listens_on_loopback_only(server):
    sockets = server.running().process.net_connections()

    assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}
    assert server.port in {s.laddr.port for s in sockets if s.status == psutil.CONN_LISTEN}


def test_the_password_is_in_no_command_line_and_no_file_that_others_can_read(server):
    files = [*server.folder.glob("*"), *server.folder.glob("conf/*"), *server.folder.glob("logs/*")]
    holders = [f for f in files if f.is_file() and server.password.encode() in f.read_bytes()]

    assert {stat.S_IMODE(file.stat().st_mode) for file in holders} == {0o600}
    assert server.password not in " ".join(server.running().process.cmdline())


def test_a_second_object_for_the_folder_finds_the_server_and_launches_no_other(server):
    before = server.running()

    second = type(server)(server.folder)
    second.start()

    assert second.running() == before
    assert second.port == server.port


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_kafka_accepts_its_password_over_tls(kafka, mechanism):
    brokers = secure_client(kafka, mechanism, kafka.password).list_topics(timeout=30).brokers

    assert [f"{b.host}:{b.port}" for b in brokers.values()] == [kafka.secure_address]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_kafka_refuses_a_wrong_password(kafka, mechanism):
    codes = []
    client = secure_client(kafka, mechanism, "wrong", error_cb=lambda e: codes.append(e.code()))

    with pytest.raises(KafkaException):
        client.list_topics(timeout=0.5)
    for _ in range(300):
        if KafkaError._AUTHENTICATION not in codes:
            client.poll(0.1)

    assert KafkaError._AUTHENTICATION in codes


def test_kafka_creates_no_topic_that_a_client_only_asks_about(kafka):
    client = AdminClient({"bootstrap.servers": kafka.address, "allow.auto.create.topics": True})

    topic = client.list_topics("never-created", timeout=30).topics["never-created"]

    assert topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_neo4j_refuses_the_password_it_ships_with(neo4j):
    driver = GraphDatabase.driver(neo4j.uri, auth=("neo4j", "neo4j"))

    with driver, pytest.raises(AuthError, match="unauthorized"):
        driver.verify_connectivity()


def test_neo4j_sends_no_usage_report(neo4j):
    with GraphDatabase.driver(neo4j.uri, auth=(neo4j.username, neo4j.password)) as driver:
        (setting,) = driver.execute_query("SHOW SETTINGS 'dbms.usage_report.enabled'").records

    assert setting["value"] == "false"
