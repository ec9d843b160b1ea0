from contextlib import ExitStack, closing

import pytest

from tests.services.graph.graphs import Graph, fresh_settings, hex_of
from txhound_services.graph import store


@pytest.fixture
def new_graph(neo4j):
    with ExitStack() as stack:

        def new_graph(**changes):
            graph = stack.enter_context(closing(Graph(fresh_settings(neo4j, **changes))))
            graph.store.prepare()
            return graph

        yield new_graph


@pytest.fixture
def graph(new_graph):
    return new_graph()


@pytest.fixture
def small_transactions(monkeypatch):
    monkeypatch.setattr(store, "ROWS_PER_TRANSACTION", 3)


@pytest.fixture
def run_trace(graph, txhound, monkeypatch):
    """Runs `txhound trace` on the test's graph, from the address of a name."""
    monkeypatch.setenv("TXHOUND_NEO4J_URI", graph.settings.neo4j_uri)
    monkeypatch.setenv("TXHOUND_NEO4J_PASSWORD", graph.settings.neo4j_password.get_secret_value())

    def run_trace(name, *flags):
        return txhound("trace", hex_of(name), "--stream", graph.settings.stream, *flags)

    return run_trace
