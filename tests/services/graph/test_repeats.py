from contextlib import closing

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import address, chains
from tests.findings import a_finding
from tests.services.graph.graphs import (
    ETHEREUM,
    Graph,
    alert_of,
    fresh_settings,
    hex_of,
    token_score,
)


def calls_for(records, rows):
    calls = [("write_blocks", ETHEREUM, batch) for batch in records.split(rows)]
    for step in (1, 2):
        block = (records.first_block, records.last_block)[step - 1]
        scored = [address(0), address(step)]
        calls.append(("write_scores", ETHEREUM, step, scored, [block] * 2, [step / 4] * 2, "v1"))
        tokens = [token_score(0, step / 4, step, "token", block=block), token_score(step, 0.1, 0)]
        calls.append(("write_token_scores", ETHEREUM, step, tokens, "v1"))
        finding = a_finding(suspect=hex_of(0), revision=step)
        calls.append(("write_alerts", [alert_of(finding, victim=f"victim {step}")]))
    return [*calls, ("prune", ETHEREUM)]


def contents_after(server, calls, retention_days):
    with closing(Graph(fresh_settings(server, graph_retention_days=retention_days))) as graph:
        graph.store.prepare()
        for method, *arguments in [*calls, ("prune", ETHEREUM)]:
            getattr(graph.store, method)(*arguments)
        return graph.contents()


@settings(max_examples=12)
@given(chains(most_blocks=8), st.booleans(), st.sampled_from([None, 1]), st.data())
def test_any_order_batching_and_repetition_of_calls_gives_the_same_graph(
    neo4j, chain, has_hashes, retention_days, data
):
    for row in [] if has_hashes else [row for rows in chain.rows.values() for row in rows]:
        row.update(transaction_hash=None, transaction_index=None)
    records = chain.records()
    whole = calls_for(records, records.rows)
    pieces = calls_for(records, data.draw(st.integers(1, 6)))
    repeats = data.draw(st.lists(st.sampled_from(calls_for(records, 9)), max_size=5))
    shuffled = data.draw(st.permutations(pieces + repeats))

    expected = contents_after(neo4j, whole, retention_days)
    assert contents_after(neo4j, shuffled, retention_days) == expected
