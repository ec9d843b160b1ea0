"""A labelled folder as the paper's transaction graph, scaled without its test wallets."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, QuantileTransformer

from txhound.chain.columns import byte_matrix, coins
from txhound_training.datasets.examples import ExampleLabel
from txhound_training.datasets.folders import HOLDOUT, LabelledFolder, part_of
from txhound_training.research.gcn_ppo.preset import Scaling

MAX_NODES = 1000
_MAX_NEIGHBOURS = 10
_QUANTILES = 1000


class PaperFeature(IntEnum):
    """The paper's four node features, all of the transactions that a wallet sent."""

    MEAN_AMOUNT = 0
    MEAN_GAS = 1
    MEAN_GAP_SECONDS = 2
    COUNT = 3


TRANSACTION_VALUES = (
    "sender",
    "receiver",
    "amount",
    "gas_used",
    "gas_price",
    "block_timestamp",
    "block_number",
)


@dataclass(frozen=True)
class PaperWallets:
    """Some labelled wallets, by their nodes in the graph."""

    nodes: NDArray[np.int64]
    is_fraud: NDArray[np.bool_]

    def take(self, rows: NDArray[np.integer]) -> Self:
        return type(self)(self.nodes[rows], self.is_fraud[rows])


@dataclass(frozen=True)
class TransactionGraph:
    """Wallets and the payments between them. It holds no labels, so none can leak from it."""

    addresses: list[bytes]
    features: NDArray[np.float32]
    """[nodes, PaperFeature], from 0 to 1."""
    edges: NDArray[np.int64]
    """[2, edges]: sender and receiver, once for each pair, and never the same node."""
    weights: NDArray[np.float32]
    transactions: pl.DataFrame
    """The TRANSACTION_VALUES of the transactions with no test wallet at either end."""
    scaler: TransformerMixin

    @classmethod
    def of(cls, folder: LabelledFolder, scaling: Scaling = Scaling.MIN_MAX) -> Self:
        addresses, transactions = _numbered(folder)
        is_test = np.array([a in folder.labels and part_of(a) == HOLDOUT for a in addresses])
        seen = transactions.filter(
            ~is_test[transactions["sender"].to_numpy()]
            & ~is_test[transactions["receiver"].to_numpy()]
        )
        features = _sender_features(transactions, len(addresses))
        scaler = _scaler(scaling, int((~is_test).sum())).fit(features[~is_test])

        amounts = seen["amount"].to_numpy() if len(seen) else np.zeros(1)
        every = transactions["amount"].to_numpy()[:, None]
        scaled = _scaler(scaling, len(amounts)).fit(amounts[:, None]).transform(every)[:, 0]
        # A GCN adds up parallel edges, so one edge with their total weight gives the same logits.
        pairs = (
            transactions.with_columns(weight=scaled)
            .filter(pl.col("sender") != pl.col("receiver"))
            .group_by("sender", "receiver")
            .agg(pl.col("weight").sum())
            .sort("receiver", "sender")
        )
        return cls(
            addresses=addresses,
            features=scaler.transform(features).astype(np.float32),
            edges=np.stack([pairs["sender"].to_numpy(), pairs["receiver"].to_numpy()]),
            weights=pairs["weight"].to_numpy().astype(np.float32),
            transactions=seen,
            scaler=scaler,
        )

    def wallets(self, folder: LabelledFolder, parts: tuple[int, ...]) -> PaperWallets:
        """Return the folder's labelled wallets in `parts`."""
        nodes = [
            n for n, a in enumerate(self.addresses) if a in folder.labels and part_of(a) in parts
        ]
        is_fraud = [folder.labels[self.addresses[node]] for node in nodes]
        return PaperWallets(np.array(nodes, np.int64), np.array(is_fraud, np.bool_))

    def fraud_transactions(self, wallets: PaperWallets) -> NDArray[np.float64]:
        """Return the transactions with a fraud among `wallets` at either end."""
        frauds = wallets.nodes[wallets.is_fraud].tolist()
        either = pl.col("sender").is_in(frauds) | pl.col("receiver").is_in(frauds)
        return self.transactions.filter(either).cast(pl.Float64).fill_null(0).to_numpy()


def _scaler(scaling: Scaling, rows: int) -> TransformerMixin:
    if scaling is Scaling.QUANTILE:
        return QuantileTransformer(n_quantiles=min(rows, _QUANTILES), subsample=None)
    logarithms = [FunctionTransformer(np.log1p)] if scaling is Scaling.LOG else []
    return make_pipeline(*logarithms, MinMaxScaler(clip=True))


def _numbered(folder: LabelledFolder) -> tuple[list[bytes], pl.DataFrame]:
    """Return the sorted addresses, and the transactions with node numbers for addresses."""
    table = folder.records.transactions
    ends = ["from_address", "to_address", "contract_address"]
    rows = (
        pl.DataFrame(table.select([*ends, *TRANSACTION_VALUES[3:]]))
        .with_columns(
            sender=pl.col("from_address"),
            receiver=pl.coalesce("to_address", "contract_address"),
            amount=coins(byte_matrix(table["value"])),
        )
        .select(TRANSACTION_VALUES)
        .drop_nulls(["sender", "receiver"])
    )
    labelled = pl.Series(list(folder.labels), dtype=pl.Binary)
    addresses = pl.concat([labelled, rows["sender"], rows["receiver"]]).unique().sort()
    numbers = np.arange(len(addresses))
    numbered = pl.col("sender", "receiver").replace_strict(
        addresses, pl.Series(numbers), return_dtype=pl.Int64
    )
    return addresses.to_list(), rows.with_columns(numbered)


def _sender_features(transactions: pl.DataFrame, nodes: int) -> NDArray[np.float64]:
    """Compute the node features. One is 0 where there is nothing to average, such as no gas."""
    time = pl.col("block_timestamp")
    definitions = {
        PaperFeature.MEAN_AMOUNT: pl.col("amount").mean(),
        PaperFeature.MEAN_GAS: pl.col("gas_used").mean(),
        PaperFeature.MEAN_GAP_SECONDS: (time.max() - time.min())
        / pl.max_horizontal(pl.len() - 1, 1),
        PaperFeature.COUNT: pl.len(),
    }
    sent = transactions.group_by("sender").agg(**{f.name: e for f, e in definitions.items()})
    features = np.zeros((nodes, len(PaperFeature)))
    for feature in PaperFeature:
        features[sent["sender"].to_numpy(), feature] = sent[feature.name].fill_null(0).to_numpy()
    return features


@dataclass(frozen=True)
class GraphSample:
    """A part of the transaction graph that is small enough to draw."""

    labels: NDArray[np.int64]
    volumes: NDArray[np.float64]
    """The weights of each node's edges in the whole graph, added up."""
    edges: NDArray[np.int64]

    @classmethod
    def of(cls, graph: TransactionGraph, folder: LabelledFolder, seed: int) -> Self:
        """Draw labelled wallets, each with some neighbours, as random nodes share few edges."""
        rng = np.random.default_rng(seed)
        labels = np.array(
            [folder.labels.get(a, ExampleLabel.UNLABELLED) for a in graph.addresses], int
        )
        senders, receivers = graph.edges
        chosen: dict[int, None] = {}
        for wallet in rng.permutation(np.flatnonzero(labels != ExampleLabel.UNLABELLED)):
            peers = np.union1d(senders[receivers == wallet], receivers[senders == wallet])
            chosen |= dict.fromkeys([wallet, *rng.permutation(peers)[:_MAX_NEIGHBOURS]])
            if len(chosen) >= MAX_NODES:
                break
        nodes = np.sort(list(chosen)[:MAX_NODES])
        edges = graph.edges[:, np.isin(graph.edges, nodes).all(axis=0)]
        volumes = np.bincount(graph.edges.ravel(), np.tile(graph.weights, 2), len(labels))
        return cls(labels[nodes], volumes[nodes].astype(np.float64), np.searchsorted(nodes, edges))
