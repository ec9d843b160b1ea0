import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records, address_words
from txhound.state.compiled import allocating
from txhound.wallets.events import WALLET_EVENT
from txhound.wallets.kernel import apply_event, is_payment, reach_milestone
from txhound.wallets.layout import WALLET
from txhound_training.wallets.self_play.histories import EventRole, FraudHistories


def last_states(histories: FraudHistories, wallets: NDArray[np.intp], events: Records) -> Records:
    """Return each wallet after its events, which are ordered by `wallet` and then by time."""
    return _replay(histories, wallets, events, max_captures=0)[0]


def milestones(
    histories: FraudHistories, wallets: NDArray[np.intp], events: Records
) -> tuple[Records, NDArray[np.int64]]:
    """Return the wallets whenever production would score them, and their places in `wallets`."""
    return _replay(histories, wallets, events, max_captures=len(events))[1:]


def _replay(
    histories: FraudHistories, wallets: NDArray[np.intp], events: Records, max_captures: int
) -> tuple[Records, Records, NDArray[np.int64]]:
    states, captures = np.zeros(len(wallets), WALLET), np.zeros(max_captures, WALLET)
    states["address"] = address_words(histories.about["address"][wallets].tolist())
    slots, owners = (
        np.empty(events["slot"].max(initial=0) + 1, WALLET),
        np.empty(max_captures, np.int64),
    )
    captured = _apply_events(
        events,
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
    chain_event, holders, captured = scratch[0], np.full(len(slots), -1), 0
    for i in range(len(events)):
        event = events[i]
        wallet, is_actor = states[event.wallet], event.role == EventRole.ACTOR.value
        chain_event.block, chain_event.time, chain_event.amount = (
            event.block,
            event.time,
            event.amount,
        )
        chain_event.gas_used, chain_event.kind, chain_event.is_call = (
            event.gas_used,
            event.kind,
            event.is_call,
        )
        if event.role == EventRole.BYSTANDER.value:
            pass
        elif is_payment(chain_event):
            if event.copy >= 0:
                slots[event.slot] = peers[event.copy]
            elif holders[event.slot] != event.wallet:
                slots[event.slot] = blank[0]
            holders[event.slot], peer = event.wallet, slots[event.slot]
            payer, payee = (wallet, peer) if is_actor else (peer, wallet)
            for word in range(len(event.peer)):
                peer.address[word] = event.peer[word]
                chain_event.actor[word], chain_event.target[word] = (
                    payer.address[word],
                    payee.address[word],
                )
            apply_event(chain_event, payer, payee)
        else:
            apply_event(chain_event, wallet, wallet)
        is_last = i + 1 == len(events) or events[i + 1].wallet != event.wallet
        if (
            len(captures)
            and (is_last or events[i + 1].block != event.block)
            and reach_milestone(wallet)
        ):
            captures[captured], owners[captured] = wallet, event.wallet
            captured += 1
    return captured
