"""Links between tokens that share wallets, as of the moment at which each token is scored."""

import math
from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from txhound_training.contracts.graphs import Neighbourhoods

LEAST_JACCARD = 0.01
HUB_TOKENS = 32
"""A wallet in more tokens than this is a router, a bot or an exchange, and links none of them."""
PLACES = 4
SHARD_WALLETS = 4_000_000


def shared_wallet_links(
    wallets_of: Callable[[int], NDArray[np.uint64]], moments: NDArray[np.int64]
) -> sparse.csr_array:
    """[tokens, tokens]: Jaccard overlaps, in which a hub counts as a wallet but never as shared.

    Row i depends only on the tokens whose moment is no later than token i's.
    """
    tokens = len(moments)
    sizes = np.array([len(wallets_of(token)) for token in range(tokens)])
    shards = max(math.ceil(sizes.sum() / SHARD_WALLETS), 1)
    total = sparse.csr_array((tokens, tokens), dtype=np.int32)
    for shard in range(shards):
        held = [wallets[wallets % shards == shard] for wallets in map(wallets_of, range(tokens))]
        total += _shared_wallets(held, moments)
    shared = total.tocoo()
    own, other = shared.coords
    jaccard = shared.data / (sizes[own] + sizes[other] - shared.data)
    kept = (jaccard > LEAST_JACCARD) & (own != other) & (moments[other] <= moments[own])
    return sparse.csr_array((jaccard[kept], (own[kept], other[kept])), shape=total.shape)


def _shared_wallets(held: list[NDArray[np.uint64]], moments: NDArray[np.int64]) -> sparse.csr_array:
    token = np.repeat(np.arange(len(held), dtype=np.int32), [len(wallets) for wallets in held])
    holdings = (
        pl.DataFrame({"wallet": np.concatenate(held), "token": token, "moment": moments[token]})
        .filter(pl.col("wallet").is_duplicated())
        .filter(pl.col("moment").rank("max").over("wallet") <= HUB_TOKENS)
        .select("token", pl.col("wallet").rank("dense"))
    )
    places = holdings["token"].to_numpy(), holdings["wallet"].to_numpy()
    ones = np.ones(len(holdings), np.int32)
    holds = sparse.csr_array((ones, places), shape=(len(held), len(holdings) + 1))
    return holds @ holds.T


def strongest(links: sparse.csr_array) -> Neighbourhoods:
    """A link's features are its weight and the logarithm of that."""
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
