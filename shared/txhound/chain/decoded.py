"""A batch of blocks as every stage reads it: its value flows and its logs, decoded once."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.chain.assets import ASSETS
from txhound.chain.columns import byte_matrix
from txhound.chain.flows import Flow, FlowKind, Transactions, flows_of, unpack_flows
from txhound.chain.logs import Log, LogTable
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch


class TransactionDetails(NamedTuple):
    """What a transaction says beyond its flows. None is what the source did not give."""

    nonce: int | None
    selector: bytes | None


class TransactionParties(NamedTuple):
    """Who sent any of one transaction's flows, and who received one of some value."""

    senders: set[bytes]
    paid: set[bytes]


class DecodedBatch:
    """Whole blocks as arrays, so that a stage pays for Python objects only where it looks closely.

    `final` blocks are stored history, which no reorg can undo, so stages keep no journal of them.
    """

    def __init__(self, records: ChainBatch, chain: Chain, *, final: bool = False) -> None:
        self.records, self.chain, self.final = records, chain, final
        self.first_block, self.last_block = records.first_block, records.last_block
        self.transactions = Transactions(records.transactions, chain)
        self.flows = flows_of(records, self.transactions)
        self.logs = LogTable(records.logs, self.transactions)
        self._flows_by_transaction: dict[tuple[int, bytes], list[Flow]] = {}
        self._parties: dict[tuple[int, bytes | None], TransactionParties] = {}

    @cached_property
    def dollars(self) -> NDArray[np.float64]:
        """The rough worth of each flow, or NaN for an asset that is not known."""
        worth, assets = np.full(len(self.flows), np.nan), self.flows["asset"]
        first_words = np.ascontiguousarray(assets[:, 0])
        for address, asset in ASSETS[self.chain].items():
            words = np.frombuffer(address, "<u4")
            rows = np.flatnonzero(first_words == words[0])
            worth[rows[(assets[rows] == words).all(axis=1)]] = asset.dollars / 10**asset.decimals
        worth[self.flows["kind"] == FlowKind.NFT] = np.nan
        return np.asarray(worth * self.flows["amount"])

    def flows_at(self, rows: NDArray[np.bool_] | NDArray[np.int64] | list[int]) -> list[Flow]:
        """Return these rows of `flows` as Python values, at some microseconds each."""
        return unpack_flows(self.flows[rows]) if len(rows) else []

    def transaction_flows(self, event: Flow | Log) -> list[Flow]:
        """Return every flow of the event's transaction, or none if its hash is not known."""
        if not event.hash:
            return []
        if (key := (event.block, event.hash)) not in self._flows_by_transaction:
            start, end = self._block_numbers.searchsorted([event.block, event.block + 1])
            (rows,) = (self._hash_heads[start:end] == np.frombuffer(event.hash, "<u8")[0]).nonzero()
            flows = self.flows_at(rows + start)
            self._flows_by_transaction[key] = [flow for flow in flows if flow.hash == event.hash]
        return self._flows_by_transaction[key]

    def transaction_logs(self, event: Flow | Log) -> list[Log]:
        """Return every log of the event's transaction, or none if its hash is not known."""
        return self.logs.of_transaction(event.block, event.hash)

    def transaction_parties(self, event: Flow | Log) -> TransactionParties:
        """Return the parties of the event's transaction. Thousands of its flows may each ask."""
        if (key := (event.block, event.hash)) not in self._parties:
            flows = self.transaction_flows(event)
            self._parties[key] = TransactionParties(
                senders={flow.sender for flow in flows},
                paid={flow.recipient for flow in flows if flow.value},
            )
        return self._parties[key]

    def transaction_details(self, event: Flow | Log) -> TransactionDetails:
        """Return the nonce and the selector of the event's transaction."""
        row = self._transaction_rows.get((event.block, event.hash)) if event.hash else None
        if row is None:
            return TransactionDetails(nonce=None, selector=None)
        table = self.records.transactions
        return TransactionDetails(
            nonce=table["nonce"][row].as_py(), selector=table["selector"][row].as_py()
        )

    @cached_property
    def _transaction_rows(self) -> dict[tuple[int, bytes | None], int]:
        transactions = self.records.transactions
        hashes = byte_matrix(transactions["transaction_hash"]).view("V32").ravel().tolist()
        keys = zip(transactions["block_number"].to_numpy().tolist(), hashes, strict=True)
        return dict(zip(keys, range(len(hashes)), strict=True))

    @cached_property
    def _hash_heads(self) -> NDArray[np.uint64]:
        return np.ascontiguousarray(self.flows["hash"][:, 0])

    @cached_property
    def _block_numbers(self) -> NDArray[np.int64]:
        return np.ascontiguousarray(self.flows["block"])
