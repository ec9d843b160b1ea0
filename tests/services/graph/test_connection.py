import socket
import traceback
from contextlib import closing

import pytest

from tests.chains import a_chain, a_phishing_chain
from tests.services.graph.graphs import ETHEREUM, fresh_settings
from tests.services.graph.relay import Relay
from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.graph.connection import GraphConnection, GraphUnavailableError, Statement
from txhound_services.graph.store import GraphStore


@pytest.fixture
def relay(neo4j):
    with closing(Relay(neo4j.port)) as relay:
        yield relay


def test_a_missing_password_is_named_before_any_connection():
    with pytest.raises(InputError, match="TXHOUND_NEO4J_PASSWORD"):
        GraphStore(Settings())


@pytest.mark.parametrize("uri", ["bolt://127.0.0.1:port", "bolt://127.0.0.1:1?region=eu"])
def test_a_malformed_uri_is_an_input_error(uri):
    with pytest.raises(InputError, match="neo4j_uri"):
        GraphStore(Settings(neo4j_uri=uri, neo4j_password="unused"))


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("neo4j_password", "not-the-one"),
        *[("neo4j_database", n) for n in ("absent", "system", "a b!")],
    ],
)
def test_a_wrong_setting_is_named_and_no_password_is_shown(neo4j, setting, value):
    settings = fresh_settings(neo4j, **{setting: value})

    with pytest.raises(InputError, match=setting) as raised, closing(GraphStore(settings)) as store:
        store.prepare()

    shown = "".join(traceback.format_exception(raised.value))
    assert settings.neo4j_password.get_secret_value() not in shown


def test_a_graph_in_a_newer_format_is_refused(graph):
    assert graph.query(
        "MATCH (s:Stream {stream: $stream}) SET s.format_version = s.format_version + 1 "
        "RETURN s.format_version AS version"
    ) == [{"version": 2}]

    with pytest.raises(InputError, match="has format 2"):
        graph.store.prepare()


def test_a_server_that_is_down_is_unavailable():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        uri = f"bolt://127.0.0.1:{unanswered.getsockname()[1]}"
        store = GraphStore(Settings(neo4j_uri=uri, neo4j_password="unused"))

        with closing(store), pytest.raises(GraphUnavailableError, match=uri):
            store.prepare()


def test_a_socket_that_goes_silent_is_unavailable_and_the_retry_succeeds(new_graph, relay):
    store = new_graph(neo4j_uri=relay.uri).store
    records = a_chain().pay("alice", "bob", 1).records()

    relay.silent = True
    with pytest.raises(GraphUnavailableError):
        store.write_blocks(ETHEREUM, records)
    relay.silent = False

    assert store.write_blocks(ETHEREUM, records) == 1


def test_a_slow_statement_on_a_live_server_is_not_an_outage(neo4j):
    busy = """
    WITH datetime.realtime() + duration({seconds: 2}) AS until
    UNWIND range(1, 2000000000) AS turn
    WITH until WHERE datetime.realtime() > until LIMIT 1
    RETURN 1 AS done
    """
    with closing(GraphConnection(fresh_settings(neo4j))) as connection:
        assert connection.read(Statement(busy)) == [{"done": 1}]


@pytest.mark.parametrize("statements_until_cut", [0, 1, 8, 21])
def test_a_write_that_is_cut_off_and_repeated_gives_the_same_graph(
    new_graph, relay, small_transactions, statements_until_cut
):
    chain = a_phishing_chain().token("mule", "exchange", 5)
    undisturbed, disturbed = new_graph(), new_graph(neo4j_uri=relay.uri)
    undisturbed.write(chain)

    relay.statements_until_cut = statements_until_cut
    with pytest.raises(GraphUnavailableError):
        disturbed.write(chain)
    disturbed.write(chain)

    assert disturbed.contents() == undisturbed.contents()
