"""Runs rewritten histories through the production feature kernels."""

import numpy as np
from numpy.typing import NDArray

from txhound.features.blocks import act, be_paid, enter_block
from txhound.features.compiled import allocating
from txhound.features.events import EVENT, Kind
from txhound.features.layout import WALLET, Records, address_words
from txhound.features.milestones import reach_milestone
from txhound_training.game.histories import Histories, Role


def last_states(histories: Histories, wallets: NDArray[np.intp], deeds: Records) -> Records:
    """Each wallet after all its deeds, which are by position in `wallets` and then by time."""
    return _play(histories, wallets, deeds, room=0)[0]


def milestones(
    histories: Histories, wallets: NDArray[np.intp], deeds: Records
) -> tuple[Records, NDArray[np.int64]]:
    """The wallets whenever production would score them, and the position in `wallets` of each."""
    return _play(histories, wallets, deeds, room=len(deeds))[1:]


def _play(
    histories: Histories, wallets: NDArray[np.intp], deeds: Records, room: int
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
        np.zeros(1, EVENT),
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
        wallet, is_actor = states[deed.wallet], deed.role == Role.ACTOR.value
        event.block, event.time, event.amount = deed.block, deed.time, deed.amount
        event.gas_used, event.kind, event.is_call = deed.gas_used, deed.kind, deed.is_call
        if deed.role == Role.BYSTANDER.value:
            pass
        elif deed.kind == Kind.LOGGED.value:
            wallet.ran_code |= wallet.active_blocks > 0
        elif deed.kind == Kind.PAYMENT.value or deed.kind == Kind.INTERNAL_PAYMENT.value:
            if deed.copy >= 0:
                slots[deed.slot] = peers[deed.copy]
            elif holders[deed.slot] != deed.wallet:
                slots[deed.slot] = blank[0]
            holders[deed.slot], peer = deed.wallet, slots[deed.slot]
            payer, payee = (wallet, peer) if is_actor else (peer, wallet)
            for word in range(len(deed.peer)):
                peer.address[word] = deed.peer[word]
                event.actor[word], event.target[word] = payer.address[word], payee.address[word]
            enter_block(wallet, deed.block)
            act(payer, event)
            be_paid(payee, payer, event)
        else:
            enter_block(wallet, deed.block)
            act(wallet, event)
        is_last = i + 1 == len(deeds) or deeds[i + 1].wallet != deed.wallet
        if (
            len(captures)
            and (is_last or deeds[i + 1].block != deed.block)
            and reach_milestone(wallet)
        ):
            captures[captured], owners[captured] = wallet, deed.wallet
            captured += 1
    return captured
