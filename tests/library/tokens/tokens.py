"""Builds token histories for tests, by hand or at random, and reads what a stage made of them."""

from itertools import pairwise

import msgspec
from hypothesis import strategies as st

from tests.chains import HOUR, PAUSES, a_chain, address, decoded
from tests.pipelines import changed, records_of
from txhound.chain.columns import addresses_of
from txhound.state.storage import Storage
from txhound.tokens.features import TOKEN_FEATURES, Roles, token_values
from txhound.tokens.layout import NO_GRAPH
from txhound.tokens.stage import TokenStage

ZERO, DEAD = bytes(20), bytes(18) + b"\xde\xad"
SUPPLY = 10**27


def a_launch(chain=None, token="token", creator="creator", buyers=6):
    """A creator mints a token and funds a pool, and strangers buy from that."""
    chain, pool = chain or a_chain(), f"pool of {token}"
    chain.later().token(ZERO, creator, SUPPLY, token)
    chain.later(300).token(creator, pool, SUPPLY * 9 // 10, token)
    for buyer in range(buyers):
        chain.later(600).token(pool, f"buyer {buyer} of {token}", SUPPLY // 1000, token)
    return chain


def a_rug_pull(chain=None, token="token", creator="creator", buyers=6):
    """The creator takes the pool back, through a router."""
    left = SUPPLY * 9 // 10 - buyers * SUPPLY // 1000
    chain = a_launch(chain, token, creator, buyers).later(HOUR)
    return chain.token(f"pool of {token}", "router", left, token).token(
        "router", creator, left, token
    )


@st.composite
def token_chains(draw, tokens=5, wallets=7, most_blocks=25):
    """Mostly minted first and spent within means, so that many of the tokens can alert."""
    chain, balances = a_chain(), {}
    for _ in range(draw(st.integers(4, most_blocks))):
        chain.later(draw(st.sampled_from(PAUSES)), draw(st.integers(1, 2)))
        for _ in range(draw(st.integers(1, 5))):
            token, twist = draw(st.integers(0, tokens - 1)), draw(st.integers(0, 24))
            held = balances.setdefault(f"token {token}", {ZERO: SUPPLY})
            sender = draw(st.sampled_from(list(held)))
            recipient = {1: DEAD, 2: f"token {token}"}.get(twist, draw(st.integers(0, wallets - 1)))
            units = held[sender] * draw(st.sampled_from([100, 95, 50, 1, 0])) // 100
            if twist == 3:
                chain.token("stranger", recipient, 2**256 - 1, f"token {token}")
                continue
            held[sender] -= units * (sender != ZERO)
            held[recipient] = held.get(recipient, 0) + units
            hops = [sender, "router", recipient] if twist > 20 else [sender, recipient]
            for source, target in pairwise(hops):
                chain.token(source, target, units, f"token {token}")
    return chain


def eager_for_tokens(bundle, threshold=1e-6):
    """Alerts on every token that may alert at all, whatever the weights."""
    contracts = msgspec.structs.replace(bundle.manifest.contracts, threshold=threshold)
    return changed(bundle, contracts=contracts)


class TidiedTokenStage(TokenStage):
    """Tidies its storage after each batch, as the feature stage does."""

    def __init__(self, storage, capacity):
        super().__init__(storage, capacity)
        self.storage = storage

    def process(self, batch):
        captures = super().process(batch)
        self.storage.tidy()
        return captures


def a_token_stage(max_contracts=1000, **options):
    return TidiedTokenStage(Storage(**options), max_contracts)


def stage_after(chain, max_contracts=1000):
    stage = a_token_stage(max_contracts)
    stage.process(decoded(chain.records()))
    return stage


def features_of(chain, token="token"):
    values = token_values(Roles(stage_after(chain).lookup(address(token))), list(TOKEN_FEATURES))
    return dict(zip(TOKEN_FEATURES, values[0].tolist(), strict=True))


def links_of(captured, row=0):
    """The strongest first: each related token, its shared holders, and if it shares its creator."""
    tokens = addresses_of(captured.graphs)
    links = captured.captures["links"][row].tolist()
    return [(tokens[graph], shared, same) for graph, shared, same, _ in links if graph != NO_GRAPH]


def contents_of(captured):
    """All that a scorer can tell of the captures, however their graphs are numbered."""
    graphs = [graph.tobytes() for graph in captured.graphs] + [None]
    return [
        (graphs[own], [(graphs[graph], shared, same) for graph, shared, same, _ in links.tolist()])
        for own, links in zip(captured.captures["graph"], captured.captures["links"], strict=True)
    ]


def state_of(stage):
    captured = stage.capture(sorted(addresses_of(records_of(stage))))
    return contents_of(captured)
