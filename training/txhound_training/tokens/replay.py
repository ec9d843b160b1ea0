"""Captures labelled tokens for training, with the same stage that serves them."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.clock import DAY_SECONDS
from txhound.chain.decoded import DecodedBatch
from txhound.chain.networks import ETHEREUM
from txhound.chain.records import ADDRESS, ChainBatch
from txhound.prices.book import PriceBook
from txhound.settings import Settings
from txhound.state.storage import Storage
from txhound.tokens.captures import TokenCaptures
from txhound.tokens.stage import TokenStage
from txhound.tokens.tensors import GraphTensors, link_features
from txhound_training.datasets.folders import Payments
from txhound_training.tokens.graphs import Neighbourhoods, TransferGraph


@dataclass(frozen=True)
class ReplayedTokens:
    """Tokens at their milestones and at their last transfers, in block order."""

    captured: TokenCaptures
    is_last: NDArray[np.bool_]

    @classmethod
    def of(
        cls, transfers: pa.Table, wanted: Container[bytes], payments: Payments | None = None
    ) -> Self:
        """Replay the transfers, and keep the captures of the wanted tokens."""
        stage = TokenStage(Storage(), Settings.model_fields["max_contracts"].default)
        stage.with_latest = True
        captured = stage.process(_decoded(transfers, payments))
        captured = captured.take(np.array([token in wanted for token in captured.addresses], bool))
        is_last = np.zeros(len(captured), np.bool_)
        is_last[list({token: row for row, token in enumerate(captured.addresses)}.values())] = True
        return cls(captured, is_last)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        captured = TokenCaptures.joined(part.captured for part in parts)
        return cls(captured, np.concatenate([part.is_last for part in parts]))

    def latest(self) -> Self:
        """Select each token's last capture."""
        return type(self)(self.captured.take(self.is_last), self.is_last[self.is_last])

    @cached_property
    def addresses(self) -> list[bytes]:
        return self.captured.addresses

    def peaks(self, scores: NDArray[np.float64]) -> dict[bytes, float]:
        """Return each token's highest score at a moment when it could have alerted, or 0."""
        alerting = np.where(self.captured.can_alert(), scores, 0).tolist()
        peaks = dict.fromkeys(self.addresses, 0.0)
        for token, score in zip(self.addresses, alerting, strict=True):
            peaks[token] = max(peaks[token], score)
        return peaks


def _decoded(transfers: pa.Table, payments: Payments | None) -> DecodedBatch:
    if payments is None:
        # Without money, token records are computed alike on every chain.
        return DecodedBatch(ChainBatch(token_transfers=transfers), ETHEREUM)
    prices, every = PriceBook.in_memory(payments.chain), payments.records.token_transfers
    trusted = list(prices.assets.trusted)
    money = every.filter(pc.is_in(every["token_address"], pa.array(trusted, ADDRESS)))
    merged = pa.concat_tables([without(transfers, trusted), money]).sort_by("block_number")
    records = replace(payments.records, token_transfers=merged)
    prices.process(batch := DecodedBatch(records, payments.chain, final=True))
    return batch


class BoundedGraphs:
    """The `GraphSet` of some captures, and their `neighbourhoods`."""

    def __init__(self, captured: TokenCaptures, names: Sequence[str]) -> None:
        self._tensors = GraphTensors.of(captured.graphs, names)
        self.summaries = self._tensors.summaries
        own = captured.captures["graph"].astype(np.int64)
        self.neighbourhoods = Neighbourhoods(own, captured.related, link_features(captured))

    def parts(self, graph: int) -> Iterator[TransferGraph]:
        tensors = self._tensors
        first = tensors.members[graph, 0]
        rows = slice(first, tensors.members[graph].max() + 1)
        receivers, places = np.nonzero(tensors.peers[rows] >= 0)
        edge_index = np.stack([tensors.peers[rows][receivers, places] - first, receivers])
        yield TransferGraph(tensors.nodes[rows], edge_index, tensors.edges[rows][receivers, places])


def first_day(transfers: pa.Table) -> pa.Table:
    """Select the transfers within a day of their token's first."""
    time = pl.col("block_timestamp")
    frame = pl.DataFrame(transfers.select(["token_address", "block_timestamp"]))
    early = frame.select(time < time.min().over("token_address") + DAY_SECONDS).to_series()
    return transfers.filter(early.to_numpy())


def without(transfers: pa.Table, tokens: Sequence[bytes]) -> pa.Table:
    """Drop the transfers of some tokens."""
    is_dropped = pc.is_in(transfers["token_address"], pa.array(tokens, ADDRESS))
    return transfers.filter(pc.invert(is_dropped))
