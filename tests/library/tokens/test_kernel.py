import random
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings

from tests.chains import a_chain
from tests.library.tokens.tokens import ZERO, links_of, stage_after, token_chains
from tests.library.tokens.twin import links_among, tokens_after
from tests.pipelines import records_of
from txhound.tokens.layout import MAX_EDGES, MAX_HOLDERS


def assert_equals_twin(chain):
    stage, twins = stage_after(chain), tokens_after(chain.records())
    assert len(records_of(stage)) == len(twins)
    for address, twin in twins.items():
        (token,) = stage.lookup(address)
        holders, edges = token["holders"][: token["holder_count"]], token["edges"]
        slots = [holder["address"].tobytes() for holder in holders]
        assert slots == twin.slots
        assert (slots[token["creator"]], token["is_older"]) == (twin.creator, twin.is_older)
        assert {name: token[name] for name in twin.counts} == pytest.approx(dict(twin.counts))
        for holder, wallet in zip(holders, slots, strict=True):
            expected = asdict(twin.holders[wallet])
            assert slots[holder["funder"]] == expected.pop("funder")
            assert {name: holder[name].item() for name in expected} == pytest.approx(expected)
        for edge, expected in zip(edges[: token["edge_count"]], twin.edges, strict=True):
            assert [slots[edge["source"]], slots[edge["target"]]] == expected[:2]
            assert [edge["amount"], edge["transfers"]] == pytest.approx(expected[2:])
        pauses = np.diff(twin.times)
        for sums, logs in (("log_amounts", twin.log_amounts), ("log_pauses", np.log1p(pauses))):
            assert token[sums].tolist() == pytest.approx((np.sum(logs), np.dot(logs, logs)))
        assert token["longest_pause"] == pauses.max(initial=0)
        assert links_of(stage.capture([address])) == links_among(twins, twin)
    return stage


@settings(max_examples=25)
@given(token_chains())
def test_small_graphs_and_their_links_equal_the_plain_python_twin(chain):
    assert_equals_twin(chain)


@pytest.mark.parametrize(("tokens", "wallets"), [(2, 20), (3, 90), (24, 60)])
def test_full_graphs_and_hubs_equal_the_twin(tokens, wallets):
    rng, chain = random.Random(wallets), a_chain()
    for _ in range(300):
        chain.later(rng.randrange(4000))
        for _ in range(rng.choice([1, 2, 3, 40])):
            sender, recipient = (int(wallets * rng.random() ** 2) or ZERO for _ in range(2))
            chain.token(sender, recipient, rng.randrange(2**40), f"token {rng.randrange(tokens)}")

    full = records_of(assert_equals_twin(chain))

    assert full["holder_count"].max() == min(wallets, MAX_HOLDERS)
    assert full["edge_count"].max() > MAX_EDGES - 10
