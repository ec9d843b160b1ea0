"""Kernels that read a block's net flows, which do not depend on the order of its transfers.

Liquidity leaves a pool as a *withdrawal*: a holder gives nearly all that it has back to whoever
funded it, perhaps through routers. A *sweep* empties a holder with several payees through one.
"""

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Record, Records
from txhound.state.compiled import compiled
from txhound.state.table import same_address
from txhound.tokens.behaviour import cite
from txhound.tokens.layout import VOID

RETURN_SHARE = 0.3
EMPTYING_SHARE = 0.9

_RELAY_KEEPS = 0.02
# A token that takes a fee without logging it seems to hold a little more than was minted.
_UNBACKED_FACTOR = 2


@compiled
def settle(
    token: Record, transfers: Records, came: NDArray[np.float64], went: NDArray[np.float64]
) -> None:
    """`came` and `went` are what each place received and sent in these, its block's transfers."""
    loser = gainer = relays = 0
    for place in range(token.holder_count):
        net = came[place] - went[place]
        loser = place if net < came[loser] - went[loser] else loser
        gainer = place if net > came[gainer] - went[gainer] else gainer
        if place != VOID and abs(net) < _RELAY_KEEPS * came[place]:
            token.holders[place].relays += 1
            relays += 1
    if loser != gainer:
        if token.creator == VOID:
            token.creator = gainer if loser == VOID else loser
            _cite_largest(token.first_transfer, transfers, token, VOID)
        _cite_largest(token.last_transfer, transfers, token, VOID)
        _describe(token, loser, gainer, went[loser] - came[loser])
        token.last_move.transfers, token.last_move.relays = len(transfers), relays
        _classify(token, loser, transfers)
        if came[gainer] - went[gainer] > token.holders[gainer].largest_gain:
            token.holders[gainer].largest_gain = came[gainer] - went[gainer]
            token.holders[gainer].funder = loser
    _book(token, came, went)


@compiled
def _describe(token: Record, loser: int, gainer: int, amount: float) -> None:
    move, lost, gained = token.last_move, token.holders[loser], token.holders[gainer]
    move.amount = amount
    move.of_balance = 0 if loser == VOID else amount / max(lost.balance, amount, 1)
    move.of_peak = 0 if loser == VOID else amount / max(lost.peak, amount, 1)
    move.is_return = gainer != VOID and lost.funder == gainer
    move.to_creator = gainer == token.creator and loser != VOID
    move.from_creator = loser == token.creator
    move.to_newcomer = gainer != VOID and gained.arrival == token.blocks
    move.loser_senders, move.loser_recipients = lost.senders, lost.recipients
    move.gainer_sends, move.gainer_arrival = gained.transfers_out, gained.arrival


@compiled
def _classify(token: Record, loser: int, transfers: Records) -> None:
    move = token.last_move
    is_relayed, empties = move.relays > 0, move.of_balance > EMPTYING_SHARE
    token.relayed_moves += is_relayed
    if move.to_creator:
        token.moves_to_creator += 1
        token.largest_to_creator = max(token.largest_to_creator, move.of_peak)
    if is_relayed and empties and move.loser_recipients > 1:
        token.sweeps += 1
        token.transfers_at_sweep = token.transfers
    if not move.is_return:
        return
    token.largest_return = max(token.largest_return, move.of_peak)
    token.returns += move.of_balance > RETURN_SHARE and not move.from_creator
    if empties and not move.from_creator:
        token.withdrawals += 1
        token.relayed_withdrawals += is_relayed
        token.creator_withdrawals += move.to_creator
        token.withdrawal_time, token.transfers_at_withdrawal = token.last_time, token.transfers
        token.holders[loser].was_emptied = True
        _cite_largest(token.last_withdrawal, transfers, token, loser)


@compiled
def _book(token: Record, came: NDArray[np.float64], went: NDArray[np.float64]) -> None:
    """Also looks for proof that the token is older than it seems: funds that nobody minted."""
    held = 0.0
    for place in range(VOID + 1, token.holder_count):
        holder = token.holders[place]
        holder.balance += came[place] - went[place]
        holder.peak = max(holder.peak, holder.balance)
        held += max(holder.balance, 0)
        token.is_older |= holder.received == 0 and not token.has_dropped
    token.is_older |= held > _UNBACKED_FACTOR * token.minted
    token.is_older &= not token.was_deployed


@compiled
def _cite_largest(evidence: Record, transfers: Records, token: Record, sender: int) -> None:
    """Of those from the place `sender`, or of all for VOID."""
    largest = 0.0
    for i in range(len(transfers)):
        transfer: Record = transfers[i]
        if transfer.amount > largest and (
            sender == VOID or same_address(transfer.sender, token.holders[sender].address)
        ):
            largest = transfer.amount
            cite(evidence, transfer)
