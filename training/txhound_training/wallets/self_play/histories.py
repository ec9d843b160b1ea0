"""Real fraud wallets' histories, in a form that can be rewritten and replayed one by one.

The graph model also sees a wallet's counterparties, whose own histories are too long to replay at
every step. So an event carries a copy of its counterparty as the real replay had it at that moment.
A rewritten history is replayed through the same kernel as in production.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import ADDRESS, Records, address_words, concatenate_records
from txhound.chain.networks import Chain
from txhound.state.compiled import allocating
from txhound.state.table import Addresses, Index, RecordTable, find_or_add
from txhound.wallets.events import WALLET_EVENT, WalletEventKind, wallet_events
from txhound.wallets.kernel import apply_event, is_payment, reach_milestone
from txhound.wallets.layout import WALLET
from txhound.wallets.neighbours import place_of
from txhound_training.datasets.examples import ABOUT, ExampleLabel
from txhound_training.datasets.folders import LabelledFolder, part_of
from txhound_training.datasets.replay import part_history, priced_batches


class EventRole(IntEnum):
    """The fraud wallet's part in an event."""

    ACTOR = 0
    PAYEE = 1
    BYSTANDER = 2
    """A fresh wallet passes the loot on to `peer`. The fraud wallet has no part in it."""


HISTORY_EVENT = np.dtype(
    [
        ("block", "i8"),
        ("time", "i8"),
        ("amount", "f8"),
        ("units_per_coin", "f8"),
        ("nonce", "u4"),
        ("wallet", "i4"),
        ("peer", ADDRESS),
        ("slot", "i4"),  # the same for all of one wallet's events with one peer
        ("copy", "i4"),  # a row of `peers`, or -1 if the peer did nothing else meanwhile
        ("gas_used", "f4"),
        ("kind", "u1"),
        ("role", "u1"),
        ("is_call", "?"),
        ("is_decoy", "?"),
    ],
    align=True,
)

_PAYMENTS = (WalletEventKind.PAYMENT, WalletEventKind.INTERNAL_PAYMENT)


@dataclass(frozen=True)
class FraudHistories:
    """The events of some fraud wallets, with what is needed to rewrite and replay them."""

    about: Records
    """One row of `ABOUT` for each fraud wallet in each folder."""
    events: Records
    """Rows of `HISTORY_EVENT`, ordered by wallet and then in chain order."""
    peers: Records
    benign_amounts: NDArray[np.float64]
    """The amounts that benign wallets were paid, sorted. Decoys imitate them."""
    benign_gas: NDArray[np.float32]
    """The gas that benign wallets used, which padding imitates."""

    @classmethod
    def of(cls, folders: Sequence[LabelledFolder], chain: Chain, parts: Sequence[int]) -> Self:
        """Replay as `replay_folders` does, so an unchanged history gives the same example."""
        pieces = [
            _of_part(folder, number, part, chain)
            for number, folder in enumerate(folders)
            for part in parts
        ]
        wallets = copies = 0
        for piece in pieces:
            piece.events["wallet"] += wallets
            piece.events["copy"][piece.events["copy"] >= 0] += copies
            wallets, copies = wallets + len(piece.about), copies + len(piece.peers)
        return cls(
            about=np.concatenate([piece.about for piece in pieces]),
            events=concatenate_records((piece.events for piece in pieces), HISTORY_EVENT),
            peers=concatenate_records((piece.peers for piece in pieces), WALLET),
            benign_amounts=np.sort(np.concatenate([piece.benign_amounts for piece in pieces])),
            benign_gas=np.concatenate([piece.benign_gas for piece in pieces]),
        )

    def __len__(self) -> int:
        return len(self.about)

    def events_of(self, wallets: NDArray[np.intp]) -> Records:
        """Copy the events of some wallets. In the copy, `wallet` is the position in `wallets`."""
        starts = _starts(self.events["wallet"], wallets)
        lengths = _starts(self.events["wallet"], wallets + 1) - starts
        rows = np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
        events: Records = self.events.take(rows)
        events["wallet"] = np.repeat(np.arange(len(wallets)), lengths)
        return events

    def replay(
        self, wallets: NDArray[np.intp], events: Records, *, with_milestones: bool = False
    ) -> tuple[Records, Records, NDArray[np.int64]]:
        """Apply events, which are ordered by `wallet` and then by time, to blank wallets.

        Returns the last states, then any milestones and the position in `wallets` of each.
        """
        states, room = np.zeros(len(wallets), WALLET), len(events) if with_milestones else 0
        states["address"] = address_words(self.about["address"][wallets].tolist())
        captures, owners = np.zeros(room, WALLET), np.empty(room, np.int64)
        blank, scratch = np.zeros(1, WALLET), np.zeros(1, WALLET_EVENT)
        slots = np.empty(events["slot"].max(initial=0) + 1, WALLET)
        count = _apply_events(events, self.peers, states, slots, blank, scratch, captures, owners)
        return states, captures[:count], owners[:count]


@allocating
def _starts(ordered: NDArray[np.int32], wanted: NDArray[np.intp]) -> NDArray[np.intp]:
    # numpy would first copy the whole strided column.
    return np.searchsorted(ordered, wanted)


def _of_part(folder: LabelledFolder, number: int, part: int, chain: Chain) -> FraudHistories:
    wallets = {address for address in folder.labels if part_of(address) == part}
    frauds = sorted(address for address in wallets if folder.labels[address])
    batches = priced_batches(part_history(folder, wallets), chain)
    chain_events = concatenate_records(map(wallet_events, batches), WALLET_EVENT)
    payments = np.isin(chain_events["kind"], _PAYMENTS)
    events, sources, pairs = _fraud_events(chain_events, payments, frauds)

    table = RecordTable(2 * len(chain_events), WALLET)
    table.reserve(2 * len(chain_events))
    copies = np.zeros(len(events), WALLET)
    copied = _copy_peers(
        chain_events, events, sources, pairs, copies, table.storage, table.index, table.salt
    )
    events = events.take(np.argsort(events["wallet"], kind="stable"))

    about = np.zeros(len(frauds), ABOUT)
    about["address"], about["folder"], about["part"] = frauds, number, part
    about["label"], about["is_last"] = ExampleLabel.FRAUD, True
    benign = sorted(wallets.difference(frauds))
    amounts = chain_events["amount"][payments & (_positions(chain_events["target"], benign) >= 0)]
    gas = chain_events["gas_used"][_positions(chain_events["actor"], benign) >= 0]
    peers = concatenate_records([copies[:copied]], WALLET)
    return FraudHistories(about, events, peers, benign_amounts=amounts, benign_gas=gas[gas > 0])


def _fraud_events(
    chain_events: Records, payments: NDArray[np.bool_], frauds: list[bytes]
) -> tuple[Records, NDArray[np.intp], NDArray[np.intp]]:
    """Select the frauds' events, each with its source row and a number for its wallet and peer."""
    payees = np.where(payments, _positions(chain_events["target"], frauds), -1)
    parties = np.column_stack([_positions(chain_events["actor"], frauds), payees])
    sources, roles = np.nonzero(parties >= 0)
    own, events = chain_events.take(sources), np.zeros(len(sources), HISTORY_EVENT)
    for name in (
        "block",
        "time",
        "amount",
        "units_per_coin",
        "nonce",
        "gas_used",
        "kind",
        "is_call",
    ):
        events[name] = own[name]
    events["wallet"], events["role"], events["copy"] = parties[sources, roles], roles, -1
    events["peer"] = np.where((roles == EventRole.ACTOR)[:, None], own["target"], own["actor"])
    distinct, pairs = np.unique(
        np.column_stack([events["wallet"], events["peer"]]), axis=0, return_inverse=True
    )
    events["slot"] = pairs - np.searchsorted(distinct[:, 0], events["wallet"])
    return events, np.ascontiguousarray(sources), pairs


def _positions(addresses: Addresses, among: list[bytes]) -> NDArray[np.int64]:
    """Return the position of each address in `among`, or -1 if it is not there."""
    listed, table = np.zeros(len(among), WALLET), RecordTable(len(among), WALLET)
    listed["address"] = address_words(among)
    table.put(listed)
    return table.rows_of(addresses)


@allocating
def _copy_peers(
    chain_events: Records,
    events: Records,
    sources: NDArray[np.intp],
    pairs: NDArray[np.intp],
    copies: Records,
    storage: Records,
    index: Index,
    salt: Addresses,
) -> int:
    """Replay the chain, copy each peer as its event found it, and return the number of copies.

    Only a peer among the wallet's largest is copied, as the models see no other.
    """
    known_activity = np.zeros(len(events), np.int64)
    before = np.empty(2, copies.dtype)
    done = copied = 0
    for position in range(len(chain_events)):
        chain_event, first = chain_events[position], done
        while done < len(events) and sources[done] == position:
            done += 1
        last = done if is_payment(chain_event) else first
        for i in range(first, last):
            before[i - first] = storage[find_or_add(storage, index, salt, events[i].peer)]
        actor = payee = storage[find_or_add(storage, index, salt, chain_event.actor)]
        if is_payment(chain_event):
            payee = storage[find_or_add(storage, index, salt, chain_event.target)]
        apply_event(chain_event, actor, payee)
        for i in range(first, last):
            event, activity = events[i], before[i - first].activity
            own = chain_event.actor if event.role == EventRole.ACTOR.value else chain_event.target
            wallet = storage[find_or_add(storage, index, salt, own)]
            is_stale = activity != known_activity[pairs[i]]
            if is_stale and place_of(wallet, event.peer) >= 0:
                copies[copied] = before[i - first]
                event.copy, copied, is_stale = copied, copied + 1, False
            known_activity[pairs[i]] = -1 if is_stale else activity + 1
    return copied


@allocating
def _apply_events(
    events: Records,
    peers: Records,
    states: Records,
    slots: Records,
    blank: Records,
    scratch: Records,
    captures: Records,
    owners: NDArray[np.int64],
) -> int:
    """Apply the events to `states`, and return the number of milestones captured."""
    applied, holders, captured = scratch[0], np.full(len(slots), -1), 0
    for i in range(len(events)):
        event = events[i]
        wallet, is_actor = states[event.wallet], event.role == EventRole.ACTOR.value
        applied.block, applied.time, applied.amount = event.block, event.time, event.amount
        applied.gas_used, applied.kind, applied.is_call = event.gas_used, event.kind, event.is_call
        applied.units_per_coin, applied.nonce = event.units_per_coin, event.nonce
        if event.role == EventRole.BYSTANDER.value:
            pass
        elif is_payment(applied):
            if event.copy >= 0:
                slots[event.slot] = peers[event.copy]
            elif holders[event.slot] != event.wallet:
                slots[event.slot] = blank[0]
            holders[event.slot], peer = event.wallet, slots[event.slot]
            payer, payee = (wallet, peer) if is_actor else (peer, wallet)
            for word in range(len(event.peer)):
                peer.address[word] = event.peer[word]
                applied.actor[word], applied.target[word] = payer.address[word], payee.address[word]
            apply_event(applied, payer, payee)
        else:
            apply_event(applied, wallet, wallet)
        is_last = i + 1 == len(events) or events[i + 1].wallet != event.wallet
        ends_block = is_last or events[i + 1].block != event.block
        if len(captures) and ends_block and reach_milestone(wallet):
            captures[captured], owners[captured] = wallet, event.wallet
            captured += 1
    return captured
