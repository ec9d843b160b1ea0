"""Keeps the origins of addresses, and tells what was known of one at the end of a block."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.alerts.inputs import ANCESTORS, GENERATIONS
from txhound.chain.columns import (
    Records,
    address_words,
    as_bytes,
    byte_matrix,
    concatenate_records,
)
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import FlowKind
from txhound.chain.networks import NETWORKS, Chain
from txhound.rules.origins.kernel import EVENT, ORIGIN, Act, apply_blocks
from txhound.state.table import Addresses, RecordTable
from txhound.state.table_store import EVENTS_PER_CALL, TableStore

_MAX_PREALLOCATED = 2_000_000


class Origin(NamedTuple):
    """As far as the stream has seen. An address can be far older than `first_time`."""

    first_time: int
    """When it first signed, ran, was created or was paid more than dust."""
    is_plain: bool
    """It has signed a transaction."""
    is_contract: bool
    is_older: bool
    """Its nonce shows that it was in use before it was first seen."""
    is_hub: bool
    """It deals with so many that sharing it means nothing."""
    funder: bytes | None
    """The plain account whose payment was the first that was seen of it."""
    creator: bytes | None


class _Evicted:
    """The records that the latest batch evicted, each with the block that did."""

    def __init__(self, rounds: list[tuple[int, Records]]) -> None:
        self._records = concatenate_records((records for _, records in rounds), ORIGIN)
        self._blocks = np.repeat([block for block, _ in rounds], [len(it) for _, it in rounds] or 0)
        keys = _keys(self._records["address"])
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def put_back(self, records: Records, addresses: Addresses, blocks: NDArray[np.int64]) -> None:
        """Where an address was evicted at or after its block, the first such record counts."""
        if not len(self._keys):
            return
        keys = _keys(addresses)
        starts, ends = self._keys.searchsorted(keys), self._keys.searchsorted(keys, "right")
        for row in np.flatnonzero(starts < ends).tolist():
            own = self._order[starts[row] : ends[row]]
            if (first := self._blocks[own].searchsorted(blocks[row])) < len(own):
                records[row] = self._records[own[first]]


def _keys(addresses: Addresses) -> NDArray[np.bytes_]:
    return np.ascontiguousarray(addresses).view("S20").ravel()


class OriginTable(TableStore[RecordTable, int]):
    _STORED_AS = "origins"
    _EVICTIONS_KEPT = 0

    def __init__(self, chain: Chain, capacity: int, undo_blocks: int) -> None:
        super().__init__(capacity, undo_blocks)
        self._dust_wei = NETWORKS[chain].dust_wei
        self._evicted = _Evicted([])

    def process(self, batch: DecodedBatch) -> None:
        calls = self._process(batch, self._events(batch))
        self._evicted = _Evicted([(block, records) for block, records in calls if len(records)])

    def at(self, address: bytes, block: int) -> Origin | None:
        """None if it was not known then. The block must be of the latest batch."""
        return self.each_at([address], [block])[0]

    def each_at(self, addresses: Sequence[bytes], blocks: Sequence[int]) -> list[Origin | None]:
        """As `at`, and far quicker for many."""
        then = np.array(blocks, np.int64)
        records = self.records_at(address_words(list(addresses)), then)
        seen, plain, code, hub = (
            _held(records[f"{fact}_since"], then).tolist()
            for fact in ("seen", "signer", "contract", "hub")
        )
        columns = (records[name].tolist() for name in ("first_time", "is_older", "was_created"))
        parents = (parent if any(parent) else None for parent in as_bytes(records["parent"]))
        return [
            Origin(time, plain[i], code[i], older and plain[i], hub[i], *_parents(parent, created))
            if seen[i]
            else None
            for i, (time, older, created, parent) in enumerate(zip(*columns, parents, strict=True))
        ]

    def parents_at(self, addresses: Addresses, blocks: NDArray[np.int64]) -> Addresses:
        """Whoever created each, or funded it as a new account, unless that is a hub. Else zero."""
        records = self.records_at(addresses, blocks)
        is_new = _held(records["signer_since"], blocks) & ~records["is_older"]
        is_child = (is_new | records["was_created"]) & _held(records["seen_since"], blocks)
        parents: Addresses = records["parent"] * is_child[:, None]
        parents[_held(self.records_at(parents, blocks)["hub_since"], blocks)] = 0
        return parents

    def ancestors_of(self, parts: Iterable[Records]) -> Records:
        """Return the ANCESTORS of each record that has one at its `last_block`.

        That must be a block of the latest batch.
        """
        found = []
        for records in filter(len, parts):
            rows = np.zeros(len(records), ANCESTORS)
            rows["address"], rows["last_block"] = records["address"], records["last_block"]
            rows["ancestors"][:, 0] = self.parents_at(rows["address"], rows["last_block"])
            rows = rows[rows["ancestors"][:, 0].any(axis=1)]
            for generation in range(1, GENERATIONS):
                children = rows["ancestors"][:, generation - 1]
                rows["ancestors"][:, generation] = self.parents_at(children, rows["last_block"])
            found.append(rows)
        return concatenate_records(found, ANCESTORS)

    def records_at(self, addresses: Addresses, blocks: NDArray[np.int64]) -> Records:
        """Blank for the unknown. A record may hold facts of later blocks."""
        # The row past the last record is always blank.
        self._table.reserve(1)
        rows = self._table.rows_of(addresses)
        records = self._table.storage.take(np.where(rows < 0, len(self._table), rows))
        self._evicted.put_back(records, addresses, blocks)
        return records

    def _empty_table(self) -> RecordTable:
        return RecordTable(min(self._capacity, _MAX_PREALLOCATED) + 4 * EVENTS_PER_CALL, ORIGIN)

    def _events(self, batch: DecodedBatch) -> Records:
        flows, logs = batch.flows, batch.records.logs
        kind = flows["kind"]
        is_payment = flows["amount"] > self._dust_wei
        acts = np.select(
            [kind >= FlowKind.TOKEN, ~flows["recipient"].any(axis=1), kind == FlowKind.CREATION],
            [Act.RAN, np.where(kind == FlowKind.INTERNAL, Act.RAN, Act.SIGNED), Act.CREATED],
            np.where(
                kind == FlowKind.INTERNAL,
                np.where(is_payment, Act.PAID_BY_CODE, Act.RAN),
                np.where(is_payment, Act.PAID, Act.SIGNED),
            ),
        )
        events = np.zeros(len(flows), EVENT)
        events["block"], events["time"] = flows["block"], flows["time"]
        events["nonce"], events["target"], events["act"] = flows["nonce"], flows["recipient"], acts
        events["actor"] = np.where(
            (kind >= FlowKind.TOKEN)[:, None], flows["asset"], flows["sender"]
        )
        if not len(logs):
            return events
        logged = np.zeros(len(logs), EVENT)
        logged["block"] = logs["block_number"].to_numpy()
        logged["time"] = logs["block_timestamp"].to_numpy()
        logged["actor"], logged["act"] = byte_matrix(logs["address"]).view("<u4"), Act.RAN
        events = concatenate_records([events, logged], EVENT)
        return events.take(np.argsort(events["block"], kind="stable"))

    def _touched_by(self, events: Records) -> Addresses:
        return np.concatenate([events["actor"], events["target"]])

    def _run_kernel(self, events: Records) -> tuple[int, int]:
        """Captures only the last block that it applied."""
        table = self._table
        table.reserve(2 * len(events))
        done = apply_blocks(events, table.storage, table.index, table.salt, self._capacity)
        return done, int(events[done - 1]["block"])


def _held(since: NDArray[np.int64], blocks: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.asarray((since > 0) & (since <= blocks + 1))


def _parents(parent: bytes | None, was_created: bool) -> tuple[bytes | None, bytes | None]:
    return (None, parent) if was_created else (parent, None)
