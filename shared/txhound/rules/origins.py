"""Tracks what each address is: its age, its funder or creator, and whether it acts as a service.

Each fact is set once, beside the block that set it. So a record also shows what was known at any
earlier block, and a rule can ask after the whole batch has been applied.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from txhound.alerts.inputs import ANCESTORS, GENERATIONS
from txhound.chain.addresses import ENTRY_POINTS
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import (
    ADDRESS,
    Record,
    Records,
    address_words,
    as_bytes,
    byte_matrix,
    concatenate_records,
    flags_of,
    is_nonzero,
    numbers_of,
)
from txhound.chain.decoded import DecodedBatch, Event
from txhound.chain.flows import FlowKind
from txhound.chain.networks import NETWORKS, Chain
from txhound.state.compiled import compiled
from txhound.state.storage import Storage
from txhound.state.table import Addresses, Index, RecordTable, copy_words, find_or_add
from txhound.state.table_store import EVENTS_PER_CALL, TableStore

# A hub has so many counterparties that sharing it links nobody. Every service is a hub too.
_HUB_SIGNED, _HUB_CHILDREN, _HUB_PEERS_EACH_WAY = 100, 25, 8
# A service holds many strangers' money. About 32 distinct payers set 25 of a sketch's 64 bits.
_SERVICE_TRANSFERS, _SERVICE_PAYER_BITS = 500, 25
_DEPOSIT_FORWARDS = 2
"""A deposit wallet has paid one service this many times, and has paid nobody else."""
_MONEY_DOLLARS = 20
"""A smaller payment makes nobody a peer, or dust would make a service of any address."""
_TOP_UP_DUSTS = 50
"""A payment of up to so many times the chain's dust may be meant for gas."""
_MAX_PREALLOCATED = 2_000_000

# A field named `_since` holds a block's number plus one, or 0 for never.
ORIGIN = np.dtype(
    [
        ("last_block", "i8"),
        ("seen_since", "i8"),
        ("signer_since", "i8"),
        ("contract_since", "i8"),
        ("hub_since", "i8"),
        ("service_since", "i8"),
        ("deposit_since", "i8"),
        ("not_deposit_since", "i8"),
        ("next_gas_since", "i8"),
        ("payers", "u8"),  # a sketch, in which each distinct address sets one bit
        ("payees", "u8"),
        ("address", ADDRESS),
        ("parent", ADDRESS),
        ("gas_payer", ADDRESS),  # the last to top it up before it first signed
        ("next_gas_payer", ADDRESS),  # the first to do so afterwards
        ("first_time", "u4"),
        ("signed", "u2"),
        ("paid", "u2"),
        ("children", "u1"),
        ("forwards", "u1"),
        ("was_created", "?"),
        ("is_older", "?"),  # its first nonce was not 0
    ],
    align=True,
)


class _Action(IntEnum):
    """What the actor of an event did."""

    SIGNED = 0
    PAID = 1
    CREATED = 2
    RAN = 3
    PAID_BY_CODE = 4
    PAID_IN_TOKENS = 5
    CREATED_INSIDE = 6
    DELEGATED = 7


_EVENT = np.dtype(
    [
        ("block", "i8"),
        ("nonce", "i8"),
        ("actor", ADDRESS),
        ("target", ADDRESS),
        ("signer", ADDRESS),
        ("time", "u4"),
        ("action", "u1"),
        ("has_target", "?"),
        ("is_money", "?"),
        ("is_top_up", "?"),
    ],
    align=True,
)


class Origin(Struct, frozen=True):
    """What the stream has shown of an address, which can be far older than `first_time`."""

    first_time: int
    """When it first signed, ran, was created or was paid more than dust."""
    is_plain: bool = False
    """It has signed a transaction or a delegation, so it is a plain account."""
    is_contract: bool = False
    """It runs code, as a plain account also does once it has delegated."""
    is_older: bool = False
    """Its nonce shows that it was in use before it was first seen."""
    is_hub: bool = False
    """It has so many counterparties that sharing it links nobody."""
    is_service: bool = False
    """It acts as an exchange's wallet, a deposit wallet or a router does."""
    funder: bytes | None = None
    """The plain account whose payment was the first that was seen of it."""
    creator: bytes | None = None
    """Who sent the transaction that created it, even if a factory did the work."""
    gas_payers: tuple[bytes, ...] = ()
    """Who sent it a little of the coin just before it first signed, and who next did."""

    @property
    def is_code(self) -> bool:
        """Whether it is a contract, and no plain account."""
        return self.is_contract and not self.is_plain


class OriginTable(TableStore[RecordTable, None]):
    """Keeps the origin of each address, and returns it as of any block up to the latest."""

    _STORED_AS = "origins"

    def __init__(self, storage: Storage, capacity: int, chain: Chain) -> None:
        super().__init__(storage, capacity)
        self._dust_wei = NETWORKS[chain].dust_wei

    def process(self, batch: DecodedBatch) -> None:
        """Apply a batch whose `dollars` are filled in."""
        list(self._process(batch, self._events(batch)))

    def at(self, address: bytes, block: int) -> Origin | None:
        """Return the origin at the end of that block, or None if the address was not known then."""
        return self.each_at([address], [block])[0]

    def each_at(self, addresses: Sequence[bytes], blocks: Sequence[int]) -> list[Origin | None]:
        """Do as `at` for each address and its block. It is far quicker for many."""
        then = np.array(blocks, np.int64)
        records = self._records_of(address_words(list(addresses)))
        seen, plain, contract, next_gas = (
            _was_known(records[f"{fact}_since"], then).tolist()
            for fact in ("seen", "signer", "contract", "next_gas")
        )
        hub, service = _are_hubs(records, then).tolist(), _are_services(records, then).tolist()
        columns = (records[name].tolist() for name in ("first_time", "is_older", "was_created"))
        addresses_named = (
            (address if any(address) else None for address in as_bytes(records[name]))
            for name in ("parent", "gas_payer", "next_gas_payer")
        )
        rows = enumerate(zip(*columns, *addresses_named, strict=True))
        return [
            Origin(
                first_time=time,
                is_plain=plain[i],
                is_contract=contract[i],
                is_older=older and plain[i],
                is_hub=hub[i],
                is_service=service[i],
                funder=None if created else parent,
                creator=parent if created else None,
                gas_payers=tuple(filter(None, (plain[i] and payer, next_gas[i] and next_payer))),
            )
            if seen[i]
            else None
            for i, (time, older, created, parent, payer, next_payer) in rows
        ]

    def are_plain(self, addresses: Addresses, blocks: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether each address was known to be a plain account at its block."""
        return _was_known(self._records_of(addresses)["signer_since"], blocks)

    def parents_at(self, addresses: Addresses, blocks: NDArray[np.int64]) -> Addresses:
        """Return each address's creator, or funder if it was new. It is zero for a hub or none."""
        records = self._records_of(addresses)
        is_new = _was_known(records["signer_since"], blocks) & ~records["is_older"]
        is_child = (is_new | records["was_created"]) & _was_known(records["seen_since"], blocks)
        parents: Addresses = records["parent"] * is_child[:, None]
        parents[_are_hubs(self._records_of(parents), blocks)] = 0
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
        parts = [
            _inner_creations(batch),
            _delegations(batch),
            *self._flow_events(batch),
            _log_events(batch),
        ]
        if len(parts := [part for part in parts if len(part)]) == 1:
            return parts[0]
        events = concatenate_records(parts, _EVENT)
        return events.take(np.argsort(events["block"], kind="stable"))

    def _flow_events(self, batch: DecodedBatch) -> tuple[Records, Records]:
        """Return an event for each flow, and one more for each payment of money in a token."""
        flows = batch.flows
        kind, amount = flows["kind"], flows["amount"]
        is_payment = amount > self._dust_wei
        has_no_recipient, is_logged = ~is_nonzero(flows["recipient"]), kind >= FlowKind.TOKEN
        by_code = np.where(is_payment & ~has_no_recipient, _Action.PAID_BY_CODE, _Action.RAN)
        events = np.zeros(len(flows), _EVENT)
        events["action"] = np.select(
            [is_logged, kind == FlowKind.INTERNAL, has_no_recipient, kind == FlowKind.CREATION],
            [_Action.RAN, by_code, _Action.SIGNED, _Action.CREATED],
            default=np.where(is_payment, _Action.PAID, _Action.SIGNED),
        )
        for name in ("block", "time", "nonce", "signer"):
            events[name] = flows[name]
        events["actor"], events["target"] = flows["sender"], flows["recipient"]
        is_money = (batch.dollars >= _MONEY_DOLLARS) & ~has_no_recipient
        in_tokens = events.compress(is_money & is_logged & is_nonzero(flows["sender"]))
        in_tokens["action"] = _Action.PAID_IN_TOKENS
        in_tokens["has_target"] = in_tokens["is_money"] = True
        pays_coins = ~is_logged & ~has_no_recipient & (amount > 0)
        events["actor"][is_logged] = flows["asset"][is_logged]
        events["has_target"] = pays_coins | (events["action"] == _Action.CREATED)
        events["is_money"] = is_money & ~is_logged
        events["is_top_up"] = pays_coins & (amount <= _TOP_UP_DUSTS * self._dust_wei)
        return events, in_tokens

    def _touched_by(self, events: Records) -> Addresses:
        return np.concatenate([events["actor"], events["target"][events["has_target"]]])

    def _run_kernel(self, events: Records) -> None:
        table = self._table
        table.reserve(2 * len(events))
        _apply_events(events, table.storage, table.index, table.salt)


def _was_known(since: NDArray[np.int64], blocks: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.asarray((since > 0) & (since <= blocks + 1))


def _are_services(records: Records, blocks: NDArray[np.int64]) -> NDArray[np.bool_]:
    is_deposit = _was_known(records["deposit_since"], blocks)
    is_deposit &= ~_was_known(records["not_deposit_since"], blocks)
    return is_deposit | _was_known(records["service_since"], blocks)


def _are_hubs(records: Records, blocks: NDArray[np.int64]) -> NDArray[np.bool_]:
    return _was_known(records["hub_since"], blocks) | _are_services(records, blocks)


def _events_of(table: pa.Table, action: _Action, actor: str) -> Records:
    events = np.zeros(len(table), _EVENT)
    if len(table):
        events["block"] = numbers_of(table["block_number"], 0)
        events["time"] = numbers_of(table["block_timestamp"], 0)
        events["actor"], events["action"] = byte_matrix(table[actor]).view("<u4"), action
    return events


def _log_events(batch: DecodedBatch) -> Records:
    return _events_of(batch.records.logs, _Action.RAN, actor="address")


def _inner_creations(batch: DecodedBatch) -> Records:
    """Credit each to the signer. What a bundle creates is not the bundler's, and has no creator."""
    table, transactions = batch.records.contract_changes, batch.transactions
    events = _events_of(table, _Action.CREATED_INSIDE, actor="from_address")
    if not len(events):
        return events
    rows = transactions.rows_of(table)
    events["target"], events["has_target"] = byte_matrix(table["to_address"]).view("<u4"), True
    is_bundle = [called in ENTRY_POINTS for called in as_bytes(transactions.called[rows])]
    events["signer"] = transactions.signer[rows] * ~np.array(is_bundle)[:, None]
    return events.compress(flags_of(table["is_creation"]))


def _delegations(batch: DecodedBatch) -> Records:
    events = np.zeros(len(batch.delegations), _EVENT)
    if len(events):
        _, events["block"], events["time"], _, signed = zip(*batch.delegations, strict=True)
        events["actor"] = address_words([authorization.account for authorization in signed])
        # A stale authorization may claim any nonce, so it shows only whether the account is new.
        events["nonce"] = [min(authorization.nonce, 1) for authorization in signed]
        events["action"] = _Action.DELEGATED
    return events


class PartyOrigins:
    """The origins of one event's parties, fetched at once. Any other address reads as unseen."""

    def __init__(self, origins: OriginTable, at: Event, addresses: Iterable[bytes | None]) -> None:
        asked = [address for address in dict.fromkeys(addresses) if address]
        known = origins.each_at(asked, [at.block] * len(asked))
        self._origins: dict[bytes | None, Origin | None] = dict(zip(asked, known, strict=True))
        self._now = at.time
        self._unseen = Origin(first_time=at.time)

    def __getitem__(self, address: bytes | None) -> Origin:
        return self._origins.get(address) or self._unseen

    def was_seen(self, address: bytes | None) -> bool:
        return self._origins.get(address) is not None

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

    def backers(self, address: bytes) -> set[bytes]:
        """Return whoever created or funded the address, or paid for its gas."""
        return set(filter(None, (self.parent(address), *self[address].gas_payers)))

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
        _update_actor(actor, event)
        if event.has_target:
            target: Record = storage[find_or_add(storage, index, salt, event.target)]
            _update_target(target, actor, event)
            if event.is_money:
                _count_peers(actor, target, event)


@compiled
def _update_actor(actor: Record, event: Record) -> None:
    actor.last_block, action = event.block, event.action
    if action == _Action.PAID_IN_TOKENS.value:
        return
    _mark_seen(actor, event)
    if action <= _Action.CREATED.value or action == _Action.DELEGATED.value:
        if not actor.signer_since:
            actor.signer_since, actor.is_older = event.block + 1, event.nonce > 0
        actor.signed = min(max(actor.signed + 1, event.nonce), _SERVICE_TRANSFERS)
        _update_standing(actor, event)
    if action > _Action.CREATED.value and not actor.contract_since:
        actor.contract_since = event.block + 1


@compiled
def _mark_seen(origin: Record, event: Record) -> bool:
    """Record activity, and return whether it is the first."""
    if origin.seen_since:
        return False
    origin.seen_since, origin.first_time = event.block + 1, event.time
    return True


@compiled
def _update_target(target: Record, actor: Record, event: Record) -> None:
    target.last_block, action = event.block, event.action
    if event.is_top_up and not target.signer_since:
        copy_words(event.signer, target.gas_payer)
    elif event.is_top_up and not target.next_gas_since:
        copy_words(event.signer, target.next_gas_payer)
        target.next_gas_since = event.block + 1
    if action == _Action.CREATED.value or action == _Action.CREATED_INSIDE.value:
        if _mark_seen(target, event):
            copy_words(event.signer, target.parent)
            target.was_created = True
            actor.children = min(actor.children + 1, _HUB_CHILDREN)
        if not target.contract_since:
            target.contract_since = event.block + 1
    elif action == _Action.PAID.value or action == _Action.PAID_BY_CODE.value:
        if _mark_seen(target, event) and action == _Action.PAID.value:
            copy_words(event.actor, target.parent)
            actor.children = min(actor.children + 1, _HUB_CHILDREN)
        target.paid = min(target.paid + 1, _SERVICE_TRANSFERS)
        if target.paid == _SERVICE_TRANSFERS and not target.service_since:
            target.service_since = event.block + 1
    if actor.children == _HUB_CHILDREN and not actor.hub_since:
        actor.hub_since = event.block + 1


@compiled
def _count_peers(payer: Record, payee: Record, event: Record) -> None:
    # One account's transactions count as one payer, or an exploit would make a hub of its contract.
    is_others = event.signer[2] != 0 and event.signer[2] != event.target[2]
    # The middle of an address is random even in one that was ground for its ends.
    payer_bit = np.uint64(1) << np.uint64((event.signer[2] if is_others else event.actor[2]) & 63)
    payee_bit = np.uint64(1) << np.uint64(event.target[2] & 63)
    payee.payers |= payer_bit
    payer.payees |= payee_bit
    if payer.payees != payee_bit:
        if not payer.not_deposit_since:
            payer.not_deposit_since = event.block + 1
    elif payee.service_since and (payee.signer_since or not payee.contract_since):
        payer.forwards = min(payer.forwards + 1, _DEPOSIT_FORWARDS)
        if payer.forwards == _DEPOSIT_FORWARDS and not payer.deposit_since:
            payer.deposit_since = event.block + 1
    _update_standing(payer, event)
    _update_standing(payee, event)


@compiled
def _update_standing(origin: Record, event: Record) -> None:
    if origin.service_since:
        return
    payers = _count_bits(origin.payers)
    if origin.signed == _SERVICE_TRANSFERS or payers >= _SERVICE_PAYER_BITS:
        # An address that only ever holds tokens is first seen here.
        _mark_seen(origin, event)
        origin.service_since = event.block + 1
    is_two_sided = min(payers, _count_bits(origin.payees)) >= _HUB_PEERS_EACH_WAY
    if (is_two_sided or origin.signed >= _HUB_SIGNED) and not origin.hub_since:
        origin.hub_since = event.block + 1


@compiled
def _count_bits(sketch: np.uint64) -> int:
    count = 0
    while sketch:
        sketch &= sketch - np.uint64(1)
        count += 1
    return count
