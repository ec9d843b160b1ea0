"""Runs rewritten histories through the production feature kernels."""

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records, address_words
from txhound.state.compiled import allocating
from txhound.wallets.events import WALLET_EVENT
from txhound.wallets.kernel import apply_event, is_payment
from txhound.wallets.layout import WALLET
from txhound.wallets.milestones import reach_milestone
from txhound_training.wallets.self_play.histories import EventRole, FraudHistories


def last_states(histories: FraudHistories, wallets: NDArray[np.intp], deeds: Records) -> Records:
    """Each wallet after all its deeds, which are by position in `wallets` and then by time."""
    return _play(histories, wallets, deeds, room=0)[0]


def milestones(
    histories: FraudHistories, wallets: NDArray[np.intp], deeds: Records
) -> tuple[Records, NDArray[np.int64]]:
    """The wallets whenever production would score them, and the position in `wallets` of each."""
    return _play(histories, wallets, deeds, room=len(deeds))[1:]


def _play(
    histories: FraudHistories, wallets: NDArray[np.intp], deeds: Records, room: int
) -> tuple[Records, Records, NDArray[np.int64]]:
    states, captures = np.zeros(len(wallets), WALLET), np.zeros(room, WALLET)
    states["address"] = address_words(histories.about["address"][wallets].tolist())
    slots, owners = np.empty(deeds["slot"].max(initial=0) + 1, WALLET), np.empty(room, np.int64)
    captured = _apply_deeds(
        deeds,
        histories.peers,
        states,
        slots,
        np.zeros(1, WALLET),
        np.zeros(1, WALLET_EVENT),
        captures,
        owners,
    )
    return states, captures[:captured], owners[:captured]


@allocating
def _apply_deeds(
    deeds: Records,
    peers: Records,
    states: Records,
    slots: Records,
    blank: Records,
    scratch: Records,
    captures: Records,
    owners: NDArray[np.int64],
) -> int:
    event, holders, captured = scratch[0], np.full(len(slots), -1), 0
    for i in range(len(deeds)):
        deed = deeds[i]
        wallet, is_actor = states[deed.wallet], deed.role == EventRole.ACTOR.value
        event.block, event.time, event.amount = deed.block, deed.time, deed.amount
        event.gas_used, event.kind, event.is_call = deed.gas_used, deed.kind, deed.is_call
        if deed.role == EventRole.BYSTANDER.value:
            pass
        elif is_payment(event):
            if deed.copy >= 0:
                slots[deed.slot] = peers[deed.copy]
            elif holders[deed.slot] != deed.wallet:
                slots[deed.slot] = blank[0]
            holders[deed.slot], peer = deed.wallet, slots[deed.slot]
            payer, payee = (wallet, peer) if is_actor else (peer, wallet)
            for word in range(len(deed.peer)):
                peer.address[word] = deed.peer[word]
                event.actor[word], event.target[word] = payer.address[word], payee.address[word]
            apply_event(event, payer, payee)
        else:
            apply_event(event, wallet, wallet)
        is_last = i + 1 == len(deeds) or deeds[i + 1].wallet != deed.wallet
        if (
            len(captures)
            and (is_last or deeds[i + 1].block != deed.block)
            and reach_milestone(wallet)
        ):
            captures[captured], owners[captured] = wallet, deed.wallet
            captured += 1
    return captured
