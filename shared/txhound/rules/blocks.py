"""What a rule is shown: some whole blocks, in forms that let it pass over most of them quickly."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.alerts.signal import Signal
from txhound.chain.assets import ASSETS
from txhound.chain.columns import byte_matrix
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.features.layout import as_bytes
from txhound.rules.log_table import Log as Log
from txhound.rules.log_table import LogTable
from txhound.rules.moves import Move, Way, moves_of, unpacked


class Call(NamedTuple):
    """More of a transaction than its moves tell. None is what the source did not say."""

    nonce: int | None
    selector: bytes | None


class Parties(NamedTuple):
    """Of one transaction's moves."""

    senders: set[bytes]
    paid: set[bytes]


class Blocks:
    def __init__(self, batch: ChainBatch, chain: Chain, *, final: bool) -> None:
        self.batch, self._chain, self.final = batch, chain, final
        self.moves, self.log_table = moves_of(batch, chain), LogTable(batch)
        self.signals: list[Signal] = []
        """What the rules that are registered earlier found in these blocks, in block order."""
        self._by_transaction: dict[tuple[int, bytes], list[Move]] = {}
        self._parties: dict[tuple[int, bytes | None], Parties] = {}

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
        """All of the same transaction, or none if it has no hash."""
        if not event.hash:
            return []
        if (key := (event.block, event.hash)) not in self._by_transaction:
            start, end = self._block_numbers.searchsorted([event.block, event.block + 1])
            (rows,) = (self._hash_heads[start:end] == np.frombuffer(event.hash, "<u8")[0]).nonzero()
            self._by_transaction[key] = [it for it in self.pick(rows + start) if it.hash == key[1]]
        return self._by_transaction[key]

    def parties_beside(self, event: Move | Log) -> Parties:
        """Found once, since a transaction may have thousands of moves that each ask."""
        if (key := (event.block, event.hash)) not in self._parties:
            moves = self.moves_beside(event)
            paid = {move.recipient for move in moves if move.value}
            self._parties[key] = Parties({move.sender for move in moves}, paid)
        return self._parties[key]

    def logs(self, *signatures: bytes) -> list[Log]:
        """Those whose first topic is one of these, in the order of the chain."""
        return self.log_table.at(self.log_table.rows(*signatures))

    def logs_beside(self, event: Move | Log) -> list[Log]:
        """All of the same transaction, or none if it has no hash."""
        return self.log_table.of_transaction(event.block, event.hash)

    def call_of(self, event: Move | Log) -> Call:
        row = self._transaction_rows.get((event.block, event.hash)) if event.hash else None
        columns = (self.batch.transactions[name] for name in Call._fields)
        return Call(*(None if row is None else column[row].as_py() for column in columns))

    @cached_property
    def _transaction_rows(self) -> dict[tuple[int, bytes | None], int]:
        transactions = self.batch.transactions
        hashes = byte_matrix(transactions["transaction_hash"]).view("V32").ravel().tolist()
        keys = zip(transactions["block_number"].to_numpy().tolist(), hashes, strict=True)
        return dict(zip(keys, range(len(hashes)), strict=True))

    @cached_property
    def _hash_heads(self) -> NDArray[np.uint64]:
        return np.ascontiguousarray(self.moves["hash"][:, 0])

    @cached_property
    def _block_numbers(self) -> NDArray[np.int64]:
        return np.ascontiguousarray(self.moves["block"])
