"""What a rule is shown: some whole blocks, in forms that let it pass over most of them quickly."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.alerts.signal import Signal
from txhound.chain.assets import ASSETS
from txhound.chain.networks import Chain
from txhound.chain.records import WORD, ChainBatch
from txhound.rules.moves import (
    Move,
    Way,
    as_bytes,
    moves_of,
    positions_of,
    transactions_of,
    unpacked,
)


class Log(NamedTuple):
    """Any contract can log anything. Its first fields are as in Move."""

    place: tuple[int, int, int]
    block: int
    time: int
    hash: bytes | None
    signer: bytes | None
    called: bytes | None
    address: bytes
    topics: tuple[bytes, ...]
    data: bytes

    def word(self, number: int) -> int:
        """Of the data. 0 past its end."""
        return int.from_bytes(self.data[32 * number : 32 * number + 32])

    def party(self, topic: int) -> bytes:
        return self.topics[topic][12:]


class Blocks:
    def __init__(self, batch: ChainBatch, chain: Chain, *, final: bool) -> None:
        self.batch, self._chain, self.final = batch, chain, final
        self.moves = moves_of(batch, chain)
        self.signals: list[Signal] = []
        """What the rules that are registered earlier found in these blocks, in block order."""
        self._by_transaction: tuple[int, dict[bytes | None, list[Move]]] = -1, {}

    @cached_property
    def senders(self) -> list[bytes]:
        return as_bytes(self.moves["sender"])

    @cached_property
    def recipients(self) -> list[bytes]:
        return as_bytes(self.moves["recipient"])

    @cached_property
    def dollars(self) -> NDArray[np.float64]:
        """The rough worth of each move, or NaN for an asset that is not known."""
        worth, assets = np.full(len(self.moves), np.nan), self.moves["asset"]
        first_words = np.ascontiguousarray(assets[:, 0])
        for address, asset in ASSETS[self._chain].items():
            words = np.frombuffer(address, "<u4")
            rows = np.flatnonzero(first_words == words[0])
            worth[rows[(assets[rows] == words).all(axis=1)]] = asset.dollars / 10**asset.decimals
        worth[self.moves["way"] == Way.NFT] = np.nan
        return np.asarray(worth * self.moves["amount"])

    def pick(self, rows: NDArray[np.bool_] | NDArray[np.int64] | list[int]) -> list[Move]:
        """Each costs some microseconds, so narrow them down first."""
        return unpacked(self.moves[rows]) if len(rows) else []

    def moves_beside(self, event: Move | Log) -> list[Move]:
        """All of the same transaction, or none if it has no hash. Ask in block order."""
        if self._by_transaction[0] != event.block:
            start, end = np.searchsorted(self._block_numbers, [event.block, event.block + 1])
            self._by_transaction = event.block, defaultdict(list)
            for move in unpacked(self.moves[start:end]):
                self._by_transaction[1][move.hash].append(move)
        return self._by_transaction[1].get(event.hash, []) if event.hash else []

    def logs(self, *signatures: bytes) -> list[Log]:
        """Those whose first topic is one of these, in the order of the chain."""
        logs = self.batch.logs
        if len(logs):
            logs = logs.filter(pc.is_in(logs["topic0"], pa.array(signatures, WORD)))
        if not len(logs):
            return []
        transactions = transactions_of(logs, self.batch.transactions)
        own = zip(*(logs[name].to_pylist() for name in _LOG_COLUMNS), strict=True)
        signers, called = (
            transactions[name].to_pylist() for name in ("from_address", "to_address")
        )
        positions = positions_of(logs, transactions).tolist()
        return [
            Log(
                (block, positions[row], index or 0),
                *(block, time, hashed, signers[row], called[row], address),
                tuple(topic for topic in topics if topic is not None),
                data,
            )
            for row, (block, time, hashed, index, address, data, *topics) in enumerate(own)
        ]

    @cached_property
    def _block_numbers(self) -> NDArray[np.int64]:
        return np.ascontiguousarray(self.moves["block"])


_LOG_COLUMNS = (
    *("block_number", "block_timestamp", "transaction_hash", "log_index", "address", "data"),
    *(f"topic{position}" for position in range(4)),
)
