"""Links between tokens that share wallets, as of the moment at which each token is scored."""

import math
from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from txhound_training.tokens.graphs import Neighbourhoods

MIN_JACCARD = 0.01
HUB_TOKENS = 32
"""A wallet in more tokens than this is a router, a bot or an exchange, and links none of them."""
PLACES = 4
SHARD_WALLETS = 2_000_000
TOKENS_AT_A_TIME = 256


def shared_wallet_links(
    wallets_of: Callable[[int], NDArray[np.uint64]], moments: NDArray[np.int64]
) -> sparse.csr_array:
    """Return [tokens, tokens] Jaccard overlaps. A hub counts as a wallet but never as shared.

    Row i depends only on the tokens whose moment is no later than token i's.
    """
    tokens = len(moments)
    sizes = np.array([len(wallets_of(token)) for token in range(tokens)])
    shards = max(math.ceil(sizes.sum() / SHARD_WALLETS), 1)
    holds = sparse.hstack(
        [
            _linking([w[w % shards == shard] for w in map(wallets_of, range(tokens))], moments)
            for shard in range(shards)
        ],
        format="csr",
    )
    held_by = holds.T.tocsr()

    def links_from(start: int) -> sparse.csr_array:
        shared = (holds[start : start + TOKENS_AT_A_TIME] @ held_by).tocoo()
        row, other = shared.coords
        own = start + row
        jaccard = shared.data / (sizes[own] + sizes[other] - shared.data)
        kept = (jaccard > MIN_JACCARD) & (own != other) & (moments[other] <= moments[own])
        return sparse.csr_array((jaccard[kept], (row[kept], other[kept])), shape=shared.shape)

    # Most pairs share some wallet, so all of them at once would take quadratic memory.
    return sparse.vstack([*map(links_from, range(0, tokens, TOKENS_AT_A_TIME))], format="csr")


def _linking(held: list[NDArray[np.uint64]], moments: NDArray[np.int64]) -> sparse.csr_array:
    """Return [tokens, wallets]: 1 where a token has a wallet that is shared, and no hub yet."""
    token = np.repeat(np.arange(len(held), dtype=np.int32), [len(wallets) for wallets in held])
    holdings = (
        pl.DataFrame({"wallet": np.concatenate(held), "token": token, "moment": moments[token]})
        .filter(pl.col("wallet").is_duplicated())
        .filter(pl.col("moment").rank("max").over("wallet") <= HUB_TOKENS)
        .select("token", pl.col("wallet").rank("dense"))
    )
    places = holdings["token"].to_numpy(), holdings["wallet"].to_numpy()
    ones = np.ones(len(holdings), np.int32)
    return sparse.csr_array((ones, places), shape=(len(held), places[1].max(initial=0) + 1))


def strongest(links: sparse.csr_array) -> Neighbourhoods:
    """Keep each token's strongest links. A link's features are its weight and its logarithm."""
    tokens = links.shape[0]
    related = np.full((tokens, PLACES), -1)
    features = np.zeros((tokens, PLACES, 2), np.float32)
    for token in range(tokens):
        row = slice(*links.indptr[token : token + 2])
        others, weights = links.indices[row], links.data[row]
        best = np.lexsort((others, -weights))[:PLACES]
        related[token, : len(best)] = others[best]
        features[token, : len(best)] = np.column_stack([weights[best], np.log10(weights[best])])
    return Neighbourhoods(np.arange(tokens), related, features)
