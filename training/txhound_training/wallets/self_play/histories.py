"""Real fraud wallets' histories, in a form that can be rewritten and replayed one by one.

The graph model also sees a wallet's counterparties, whose own histories are too long to replay at
every move. So a deed carries a copy of its counterparty as the real replay had it at that moment.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import ADDRESS, Records, address_words, concatenate_records
from txhound.chain.decoded import DecodedBatch
from txhound.chain.networks import Chain
from txhound.state.compiled import allocating
from txhound.state.table import Addresses, Index, RecordTable, find_or_add
from txhound.wallets import kernel
from txhound.wallets.events import WalletEventKind, wallet_events
from txhound.wallets.layout import WALLET
from txhound.wallets.neighbours import place_of
from txhound_training.datasets.examples import ABOUT, ExampleLabel
from txhound_training.datasets.folders import LabelledFolder
from txhound_training.datasets.replay import part_history
from txhound_training.datasets.split import part_of


class EventRole(IntEnum):
    ACTOR = 0
    PAYEE = 1
    BYSTANDER = 2
    """A fresh wallet passes the loot on to `peer`. The fraud wallet has no part in it."""


DEED = np.dtype(
    [
        ("block", "i8"),
        ("time", "i8"),
        ("amount", "f8"),
        ("wallet", "i4"),
        ("peer", ADDRESS),
        ("slot", "i4"),  # the same for all of one wallet's deeds with one peer
        ("copy", "i4"),  # a row of `Histories.peers`, or -1 if the peer did nothing else meanwhile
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
    about: Records
    """One row of `ABOUT` for each fraud wallet in each folder."""
    deeds: Records
    """By wallet, then in chain order."""
    peers: Records
    benign_amounts: NDArray[np.float64]
    """What benign wallets were paid, sorted, and below it the gas they used: to be imitated."""
    benign_gas: NDArray[np.float32]

    @classmethod
    def of(cls, folders: Sequence[LabelledFolder], chain: Chain, parts: Sequence[int]) -> Self:
        """Replayed as `replay_folders` does, so an unchanged history gives the same example."""
        pieces = [
            _of_part(folder, number, part, chain)
            for number, folder in enumerate(folders)
            for part in parts
        ]
        wallets = copies = 0
        for piece in pieces:
            piece.deeds["wallet"] += wallets
            piece.deeds["copy"][piece.deeds["copy"] >= 0] += copies
            wallets, copies = wallets + len(piece.about), copies + len(piece.peers)
        return cls(
            np.concatenate([piece.about for piece in pieces]),
            concatenate_records((piece.deeds for piece in pieces), DEED),
            concatenate_records((piece.peers for piece in pieces), WALLET),
            np.sort(np.concatenate([piece.benign_amounts for piece in pieces])),
            np.concatenate([piece.benign_gas for piece in pieces]),
        )

    def __len__(self) -> int:
        return len(self.about)

    def deeds_of(self, wallets: NDArray[np.intp]) -> Records:
        """A copy, in which `wallet` is the position in `wallets`."""
        starts = _starts(self.deeds["wallet"], wallets)
        lengths = _starts(self.deeds["wallet"], wallets + 1) - starts
        rows = np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
        deeds: Records = self.deeds.take(rows)
        deeds["wallet"] = np.repeat(np.arange(len(wallets)), lengths)
        return deeds


@allocating
def _starts(ordered: NDArray[np.int32], wanted: NDArray[np.intp]) -> NDArray[np.intp]:
    # numpy would first copy the whole strided column.
    return np.searchsorted(ordered, wanted)


def _of_part(folder: LabelledFolder, number: int, part: int, chain: Chain) -> FraudHistories:
    wallets = {address for address in folder.labels if part_of(address) == part}
    frauds = sorted(address for address in wallets if folder.labels[address])
    events = wallet_events(DecodedBatch(part_history(folder, wallets), chain))
    is_payment = np.isin(events["kind"], _PAYMENTS)
    deeds, sources, pairs = _deeds(events, is_payment, frauds)

    table = RecordTable(2 * len(events), WALLET)
    table.reserve(2 * len(events))
    copies = np.zeros(len(deeds), WALLET)
    copied = _copy_peers(
        events, deeds, sources, pairs, copies, table.storage, table.index, table.salt
    )
    deeds = deeds.take(np.argsort(deeds["wallet"], kind="stable"))

    about = np.zeros(len(frauds), ABOUT)
    about["address"], about["folder"], about["part"] = frauds, number, part
    about["label"], about["is_last"] = ExampleLabel.FRAUD, True
    benign = sorted(wallets.difference(frauds))
    amounts = events["amount"][is_payment & (_positions(events["target"], benign) >= 0)]
    gas = events["gas_used"][_positions(events["actor"], benign) >= 0]
    return FraudHistories(
        about, deeds, concatenate_records([copies[:copied]], WALLET), amounts, gas[gas > 0]
    )


def _deeds(
    events: Records, is_payment: NDArray[np.bool_], frauds: list[bytes]
) -> tuple[Records, NDArray[np.intp], NDArray[np.intp]]:
    """In chain order, with the event of each, and a number for its pair of wallet and peer."""
    payees = np.where(is_payment, _positions(events["target"], frauds), -1)
    parties = np.column_stack([_positions(events["actor"], frauds), payees])
    sources, roles = np.nonzero(parties >= 0)
    own, deeds = events.take(sources), np.zeros(len(sources), DEED)
    for name in ("block", "time", "amount", "gas_used", "kind", "is_call"):
        deeds[name] = own[name]
    deeds["wallet"], deeds["role"], deeds["copy"] = parties[sources, roles], roles, -1
    deeds["peer"] = np.where((roles == EventRole.ACTOR)[:, None], own["target"], own["actor"])
    distinct, pairs = np.unique(
        np.column_stack([deeds["wallet"], deeds["peer"]]), axis=0, return_inverse=True
    )
    deeds["slot"] = pairs - np.searchsorted(distinct[:, 0], deeds["wallet"])
    return deeds, np.ascontiguousarray(sources), pairs


def _positions(addresses: Addresses, among: list[bytes]) -> NDArray[np.int64]:
    """-1 for an address that is not among them."""
    listed, table = np.zeros(len(among), WALLET), RecordTable(len(among), WALLET)
    listed["address"] = address_words(among)
    table.put(listed)
    return table.rows_of(addresses)


@allocating
def _copy_peers(
    events: Records,
    deeds: Records,
    sources: NDArray[np.intp],
    pairs: NDArray[np.intp],
    copies: Records,
    storage: Records,
    index: Index,
    salt: Addresses,
) -> int:
    """Only a peer among the wallet's largest is copied, as the models see no other."""
    known_activity = np.zeros(len(deeds), np.int64)
    before = np.empty(2, copies.dtype)
    done = copied = 0
    for position in range(len(events)):
        event, first = events[position], done
        while done < len(deeds) and sources[done] == position:
            done += 1
        last = done if kernel.is_payment(event) else first
        for i in range(first, last):
            before[i - first] = storage[find_or_add(storage, index, salt, deeds[i].peer)]
        actor = payee = storage[find_or_add(storage, index, salt, event.actor)]
        if kernel.is_payment(event):
            payee = storage[find_or_add(storage, index, salt, event.target)]
        kernel.apply_event(event, actor, payee)
        for i in range(first, last):
            deed, activity = deeds[i], before[i - first].activity
            own = event.actor if deed.role == EventRole.ACTOR.value else event.target
            is_stale = activity != known_activity[pairs[i]]
            if (
                is_stale
                and place_of(storage[find_or_add(storage, index, salt, own)], deed.peer) >= 0
            ):
                copies[copied] = before[i - first]
                deed.copy, copied, is_stale = copied, copied + 1, False
            known_activity[pairs[i]] = -1 if is_stale else activity + 1
    return copied
