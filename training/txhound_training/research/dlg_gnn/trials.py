"""Trials: the tokens that a model learns from and scores, and what it may see of them.

It sees a window of each token's history, and the links between tokens that share wallets, both as
of the moment at which the token is scored.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from txhound.chain.clock import DAY_SECONDS
from txhound.sources.limits import MAX_TIMESTAMP
from txhound.sources.merging.spill_file import SpillFile
from txhound_training.datasets.folders import PARTS, part_of
from txhound_training.research.dlg_gnn.dataset import TokenDataset, TokenHistory
from txhound_training.tokens.graphs import Neighbourhoods

BORN_BEFORE_CUT = 0.7
"""The share of tokens that the split in time trains on."""
MIN_JACCARD = 0.01
HUB_TOKENS = 32
"""A wallet in more tokens than this is a router, a bot or an exchange, and links none of them."""
PLACES = 4
SHARD_WALLETS = 2_000_000
TOKENS_AT_A_TIME = 256
_END_OF_DATA = MAX_TIMESTAMP + 1
_WALLETS = pa.schema({"wallet": pa.uint64()})

Scores = Mapping[str, NDArray[np.float64]]
"""By the name of a table's row, a score for each of `Trial.testing`. Higher means more suspect."""


class Horizon(StrEnum):
    """How much of each token's history a model is shown."""

    WHOLE = "whole histories"
    FIRST_DAY = "first 24 hours"
    """Transfers less than DAY_SECONDS after the token's first."""


@dataclass(frozen=True)
class Trial:
    """One split of a data set into training and test tokens, at one horizon."""

    horizon: Horizon
    training: Mapping[bytes, bool]
    """True means fraud. These are the only labels that a model may use."""
    testing: Sequence[bytes]
    part: int | None = None
    """In cross-validation, the one of PARTS that is tested."""
    cut_seconds: int | None = None
    """In the split in time, training may use no transfer at or after this block time."""


def fold_trials(dataset: TokenDataset, horizon: Horizon) -> list[Trial]:
    """Return a trial for each of PARTS, which tests on that part and trains on the others."""
    parts = {token: part_of(token) for token in dataset.labels}
    return [
        Trial(
            horizon,
            {token: is_fraud for token, is_fraud in dataset.labels.items() if parts[token] != part},
            [token for token in dataset.labels if parts[token] == part],
            part=part,
        )
        for part in PARTS
    ]


def time_trial(dataset: TokenDataset, horizon: Horizon) -> Trial:
    """Return the trial that trains on the older tokens and tests on the newer."""
    births = dict(zip(dataset.labels, dataset.histories.first_seconds, strict=True))
    cut = sorted(births.values())[int(BORN_BEFORE_CUT * len(births))]
    return Trial(
        horizon,
        {token: is_fraud for token, is_fraud in dataset.labels.items() if births[token] < cut},
        [token for token in dataset.labels if births[token] >= cut],
        cut_seconds=cut,
    )


@dataclass(frozen=True)
class Window:
    """A token's transfers before a moment. Windows with all of a token's transfers are equal."""

    token: int
    end_seconds: int

    def of(self, dataset: TokenDataset) -> TokenHistory:
        return dataset.histories[self.token].before(self.end_seconds)


def windows_of(dataset: TokenDataset, trial: Trial) -> list[Window]:
    """Return the windows of the training tokens, and then those of the test tokens."""
    last_seconds = dataset.histories.last_seconds
    return [
        Window(token, min(moment, last_seconds[token] + 1))
        for token, moment in _moments(dataset, trial).items()
    ]


def _moments(dataset: TokenDataset, trial: Trial) -> dict[int, int]:
    """Return when each token is scored. That is not at its last transfer, which needs hindsight."""
    numbers = {address: token for token, address in enumerate(dataset.labels)}

    def until(addresses: Iterable[bytes], latest: int) -> dict[int, int]:
        tokens = [numbers[address] for address in addresses]
        if trial.horizon is Horizon.WHOLE:
            return dict.fromkeys(tokens, latest)
        return {t: min(dataset.histories.first_seconds[t] + DAY_SECONDS, latest) for t in tokens}

    training = until(trial.training, trial.cut_seconds or _END_OF_DATA)
    return training | until(trial.testing, _END_OF_DATA)


class Neighbours:
    """Finds each token's strongest links in a trial. Graph numbers are places in `windows_of`."""

    def __init__(self, dataset: TokenDataset) -> None:
        self._dataset = dataset
        self._wallets = SpillFile(_WALLETS, dataset.histories.temp_dir)
        self._key_of: dict[Window, int] = {}

    def in_training(self, trial: Trial) -> Neighbourhoods:
        """Link the training tokens as if the test tokens did not exist, even to make a hub."""
        return self._among_first(len(trial.training), trial)

    def in_testing(self, trial: Trial) -> Neighbourhoods:
        """Link every token, with the test tokens last."""
        return self._among_first(len(trial.training) + len(trial.testing), trial)

    def _among_first(self, count: int, trial: Trial) -> Neighbourhoods:
        windows = windows_of(self._dataset, trial)[:count]
        published = self._dataset.published_links
        if published is not None and trial.horizon is Horizon.WHOLE and not trial.cut_seconds:
            tokens = [window.token for window in windows]
            return strongest(published[tokens][:, tokens])
        moments = np.array([*_moments(self._dataset, trial).values()][:count])
        return strongest(shared_wallet_links(lambda n: self._wallets_in(windows[n]), moments))

    def _wallets_in(self, window: Window) -> NDArray[np.uint64]:
        if window not in self._key_of:
            key = self._key_of[window] = len(self._key_of)
            self._wallets.put(key, pa.table([window.of(self._dataset).wallets()], _WALLETS.names))
        return np.asarray(self._wallets[self._key_of[window]]["wallet"])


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
