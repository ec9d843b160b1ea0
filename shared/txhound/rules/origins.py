"""Tracks where each address came from: its age, its funder or creator, and whether it is a hub.

Each fact is set once, beside the block that set it. So a record also shows what was known at any
earlier block, and a rule can ask after the whole batch has been applied.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from txhound.alerts.inputs import ANCESTORS, GENERATIONS
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import (
    ADDRESS,
    Record,
    Records,
    address_words,
    as_bytes,
    byte_matrix,
    concatenate_records,
)
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.logs import Log
from txhound.chain.networks import NETWORKS, Chain
from txhound.state.compiled import compiled
from txhound.state.storage import Storage
from txhound.state.table import Addresses, Index, RecordTable, copy_words, find_or_add
from txhound.state.table_store import EVENTS_PER_CALL, TableStore

HUB_TRANSFERS = 500
"""An address is a hub once it has signed this many transactions, or received as many payments."""
HUB_CHILDREN = 25
"""An address that has funded this many new addresses is a hub."""
_MAX_PREALLOCATED = 2_000_000

# A field named `_since` holds a block's number plus one, or 0 for never.
ORIGIN = np.dtype(
    [
        ("last_block", "i8"),
        ("seen_since", "i8"),
        ("signer_since", "i8"),
        ("contract_since", "i8"),
        ("hub_since", "i8"),
        ("address", ADDRESS),
        ("parent", ADDRESS),
        ("first_time", "u4"),
        ("signed", "u2"),
        ("paid", "u2"),
        ("children", "u1"),
        ("was_created", "?"),
        ("is_older", "?"),  # its first nonce was not 0
    ],
    align=True,
)


class _Action(IntEnum):
    """What the actor of an event did. Only a payment or a creation has a target."""

    SIGNED = 0
    PAID = 1
    CREATED = 2
    RAN = 3
    PAID_BY_CODE = 4


_EVENT = np.dtype(
    [
        ("block", "i8"),
        ("nonce", "i8"),
        ("actor", ADDRESS),
        ("target", ADDRESS),
        ("time", "u4"),
        ("action", "u1"),
    ],
    align=True,
)


class Origin(Struct, frozen=True):
    """What the stream has shown of an address, which can be far older than `first_time`."""

    first_time: int
    """When it first signed, ran, was created or was paid more than dust."""
    is_plain: bool = False
    """It has signed a transaction, so it is a plain account."""
    is_contract: bool = False
    is_older: bool = False
    """Its nonce shows that it was in use before it was first seen."""
    is_hub: bool = False
    """It has so many counterparties that sharing it links nobody."""
    funder: bytes | None = None
    """The plain account whose payment was the first that was seen of it."""
    creator: bytes | None = None


class OriginTable(TableStore[RecordTable, None]):
    """Keeps the origin of each address, and returns it as of any block up to the latest."""

    _STORED_AS = "origins"

    def __init__(self, storage: Storage, capacity: int, chain: Chain) -> None:
        super().__init__(storage, capacity)
        self._dust_wei = NETWORKS[chain].dust_wei

    def process(self, batch: DecodedBatch) -> None:
        list(self._process(batch, self._events(batch)))

    def at(self, address: bytes, block: int) -> Origin | None:
        """Return the origin at the end of that block, or None if the address was not known then."""
        return self.each_at([address], [block])[0]

    def each_at(self, addresses: Sequence[bytes], blocks: Sequence[int]) -> list[Origin | None]:
        """Do as `at` for each address and its block. It is far quicker for many."""
        then = np.array(blocks, np.int64)
        records = self._records_of(address_words(list(addresses)))
        seen, plain, contract, hub = (
            _was_known(records[f"{fact}_since"], then).tolist()
            for fact in ("seen", "signer", "contract", "hub")
        )
        columns = (records[name].tolist() for name in ("first_time", "is_older", "was_created"))
        parents = (parent if any(parent) else None for parent in as_bytes(records["parent"]))
        return [
            Origin(
                first_time=time,
                is_plain=plain[i],
                is_contract=contract[i],
                is_older=older and plain[i],
                is_hub=hub[i],
                funder=None if created else parent,
                creator=parent if created else None,
            )
            if seen[i]
            else None
            for i, (time, older, created, parent) in enumerate(zip(*columns, parents, strict=True))
        ]

    def parents_at(self, addresses: Addresses, blocks: NDArray[np.int64]) -> Addresses:
        """Return each address's creator, or funder if it was new. It is zero for a hub or none."""
        records = self._records_of(addresses)
        is_new = _was_known(records["signer_since"], blocks) & ~records["is_older"]
        is_child = (is_new | records["was_created"]) & _was_known(records["seen_since"], blocks)
        parents: Addresses = records["parent"] * is_child[:, None]
        parents[_was_known(self._records_of(parents)["hub_since"], blocks)] = 0
        return parents

    def ancestors_of(self, parts: Iterable[Records]) -> Records:
        """Return the ANCESTORS of each record that has any at its `last_block`."""
        found = []
        for records in filter(len, parts):
            rows = np.zeros(len(records), ANCESTORS)
            rows["address"], rows["last_block"] = records["address"], records["last_block"]
            rows["ancestors"][:, 0] = self.parents_at(rows["address"], rows["last_block"])
            # Indexing would leave old memory in the padding, which goes into messages.
            rows = rows.compress(rows["ancestors"][:, 0].any(axis=1))
            for generation in range(1, GENERATIONS):
                children = rows["ancestors"][:, generation - 1]
                rows["ancestors"][:, generation] = self.parents_at(children, rows["last_block"])
            found.append(rows)
        return concatenate_records(found, ANCESTORS)

    def _records_of(self, addresses: Addresses) -> Records:
        """Return the records, blank for an unknown address. They may hold facts of later blocks."""
        rows = self._fetch(addresses)
        # The row past the last record is always blank.
        self._table.reserve(1)
        return self._table.storage.take(np.where(rows < 0, len(self._table), rows))

    def _empty_table(self) -> RecordTable:
        return RecordTable(min(self._capacity, _MAX_PREALLOCATED) + 4 * EVENTS_PER_CALL, ORIGIN)

    def _events(self, batch: DecodedBatch) -> Records:
        flows, logs = batch.flows, batch.records.logs
        kind = flows["kind"]
        is_payment = flows["amount"] > self._dust_wei
        has_no_recipient, is_logged = ~flows["recipient"].any(axis=1), kind >= FlowKind.TOKEN
        by_code = np.where(is_payment & ~has_no_recipient, _Action.PAID_BY_CODE, _Action.RAN)
        events = np.zeros(len(flows), _EVENT)
        events["action"] = np.select(
            [is_logged, kind == FlowKind.INTERNAL, has_no_recipient, kind == FlowKind.CREATION],
            [_Action.RAN, by_code, _Action.SIGNED, _Action.CREATED],
            default=np.where(is_payment, _Action.PAID, _Action.SIGNED),
        )
        events["block"], events["time"] = flows["block"], flows["time"]
        events["nonce"], events["target"] = flows["nonce"], flows["recipient"]
        events["actor"] = np.where(is_logged[:, None], flows["asset"], flows["sender"])
        if not len(logs):
            return events
        logged = np.zeros(len(logs), _EVENT)
        logged["block"] = logs["block_number"].to_numpy()
        logged["time"] = logs["block_timestamp"].to_numpy()
        logged["actor"], logged["action"] = byte_matrix(logs["address"]).view("<u4"), _Action.RAN
        events = concatenate_records([events, logged], _EVENT)
        return events.take(np.argsort(events["block"], kind="stable"))

    def _touched_by(self, events: Records) -> Addresses:
        has_target = (events["action"] != _Action.SIGNED) & (events["action"] != _Action.RAN)
        return np.concatenate([events["actor"], events["target"][has_target]])

    def _run_kernel(self, events: Records) -> None:
        table = self._table
        table.reserve(2 * len(events))
        _apply_events(events, table.storage, table.index, table.salt)


def _was_known(since: NDArray[np.int64], blocks: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.asarray((since > 0) & (since <= blocks + 1))


class PartyOrigins:
    """The origins of one event's parties, fetched at once. Any other address reads as unseen."""

    def __init__(
        self, origins: OriginTable, at: Flow | Log, addresses: Iterable[bytes | None]
    ) -> None:
        asked = [address for address in dict.fromkeys(addresses) if address]
        known = origins.each_at(asked, [at.block] * len(asked))
        self._origins: dict[bytes | None, Origin | None] = dict(zip(asked, known, strict=True))
        self._now = at.time
        self._unseen = Origin(first_time=at.time)

    def __getitem__(self, address: bytes | None) -> Origin:
        return self._origins.get(address) or self._unseen

    def is_new(self, address: bytes | None, days: float) -> bool:
        """Return whether nothing shows that it was in use more than `days` ago."""
        origin = self[address]
        return not origin.is_older and self._now - origin.first_time <= days * DAY_SECONDS

    def is_new_contract(self, address: bytes | None, days: float) -> bool:
        """Return whether it was seen to be created within `days`, and is not yet a hub."""
        origin = self[address]
        return origin.creator is not None and not origin.is_hub and self.is_new(address, days)

    def parent(self, address: bytes | None) -> bytes | None:
        """Return whoever created or funded the address."""
        origin = self[address]
        # Anyone can pay a stranger, so a funder counts only once a nonce shows the account is new.
        is_new_account = origin.is_plain and not origin.is_older
        return origin.creator or (origin.funder if is_new_account else None)

    def are_related(self, one: bytes | None, other: bytes | None) -> bool:
        """Return whether they are the same, or one created or funded the other."""
        return bool(one and other) and (
            one in (other, self.parent(other)) or other == self.parent(one)
        )


@compiled
def _apply_events(events: Records, storage: Records, index: Index, salt: Addresses) -> None:
    for row in range(len(events)):
        event: Record = events[row]
        actor: Record = storage[find_or_add(storage, index, salt, event.actor)]
        _mark_seen(actor, event)
        by_code = event.action == _Action.RAN.value or event.action == _Action.PAID_BY_CODE.value
        if not by_code:
            _count_signature(actor, event)
        elif not actor.contract_since:
            actor.contract_since = event.block + 1
        if event.action != _Action.SIGNED.value and event.action != _Action.RAN.value:
            _update_target(storage[find_or_add(storage, index, salt, event.target)], actor, event)


@compiled
def _mark_seen(origin: Record, event: Record) -> bool:
    """Record activity, and return whether it is the first."""
    origin.last_block = event.block
    if origin.seen_since:
        return False
    origin.seen_since, origin.first_time = event.block + 1, event.time
    return True


@compiled
def _count_signature(actor: Record, event: Record) -> None:
    if not actor.signer_since:
        actor.signer_since, actor.is_older = event.block + 1, event.nonce > 0
    actor.signed = min(max(actor.signed + 1, event.nonce), HUB_TRANSFERS)
    _update_hub(actor, event)


@compiled
def _update_target(target: Record, actor: Record, event: Record) -> None:
    is_creation = event.action == _Action.CREATED.value
    if _mark_seen(target, event) and event.action != _Action.PAID_BY_CODE.value:
        copy_words(event.actor, target.parent)
        target.was_created = is_creation
        actor.children = min(actor.children + 1, HUB_CHILDREN)
        _update_hub(actor, event)
    if not is_creation:
        target.paid = min(target.paid + 1, HUB_TRANSFERS)
        _update_hub(target, event)
    elif not target.contract_since:
        target.contract_since = event.block + 1


@compiled
def _update_hub(origin: Record, event: Record) -> None:
    is_busy = max(origin.signed, origin.paid) == HUB_TRANSFERS or origin.children == HUB_CHILDREN
    if is_busy and not origin.hub_since:
        origin.hub_since = event.block + 1
