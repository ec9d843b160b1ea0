"""Kernels that classify a block's net flows, which do not depend on the order of its transfers.

The largest net flow goes from the holder that lost most to the one that gained most. It is a
*return* if it goes back to whoever funded the loser. Liquidity leaves a pool as a *withdrawal*: a
return of nearly all that the holder has, perhaps through routers. A *sweep* empties a holder that
has several payees through a router.
"""

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Record, Records
from txhound.state.compiled import compiled
from txhound.state.table import copy_words, same_address
from txhound.tokens.layout import NULL_HOLDER

_RETURN_SHARE = 0.3
_EMPTYING_SHARE = 0.9

_MAX_SHARE_KEPT_BY_RELAY = 0.02
# A token that takes a fee without logging it seems to hold a little more than was minted.
_UNBACKED_FACTOR = 2


@compiled
def record_net_flows(
    token: Record, transfers: Records, inflow: NDArray[np.float64], outflow: NDArray[np.float64]
) -> None:
    """Close the token's block, given what each slot received and sent in the block's transfers."""
    loser = gainer = relays = 0
    for slot in range(token.holder_count):
        net = inflow[slot] - outflow[slot]
        loser = slot if net < inflow[loser] - outflow[loser] else loser
        gainer = slot if net > inflow[gainer] - outflow[gainer] else gainer
        if slot != NULL_HOLDER and abs(net) < _MAX_SHARE_KEPT_BY_RELAY * inflow[slot]:
            token.holders[slot].relays += 1
            relays += 1
    if loser != gainer:
        if token.creator == NULL_HOLDER:
            token.creator = gainer if loser == NULL_HOLDER else loser
            _keep_largest(token.first_transfer, transfers, token, NULL_HOLDER)
        _keep_largest(token.last_transfer, transfers, token, NULL_HOLDER)
        _record_last_flow(token, loser, gainer, outflow[loser] - inflow[loser])
        token.last_move.transfers, token.last_move.relays = len(transfers), relays
        _classify(token, loser, transfers)
        if inflow[gainer] - outflow[gainer] > token.holders[gainer].largest_gain:
            token.holders[gainer].largest_gain = inflow[gainer] - outflow[gainer]
            token.holders[gainer].funder = loser
    _update_balances(token, inflow, outflow)


@compiled
def _record_last_flow(token: Record, loser: int, gainer: int, amount: float) -> None:
    flow, lost, gained = token.last_move, token.holders[loser], token.holders[gainer]
    flow.amount = amount
    flow.of_balance = 0 if loser == NULL_HOLDER else amount / max(lost.balance, amount, 1)
    flow.of_peak = 0 if loser == NULL_HOLDER else amount / max(lost.peak, amount, 1)
    flow.is_return = gainer != NULL_HOLDER and lost.funder == gainer
    flow.to_creator = gainer == token.creator and loser != NULL_HOLDER
    flow.from_creator = loser == token.creator
    flow.to_newcomer = gainer != NULL_HOLDER and gained.arrival == token.blocks
    flow.loser_senders, flow.loser_recipients = lost.senders, lost.recipients
    flow.gainer_sends, flow.gainer_arrival = gained.transfers_out, gained.arrival


@compiled
def _classify(token: Record, loser: int, transfers: Records) -> None:
    """Count the last net flow as a return, a withdrawal or a sweep, where it is one."""
    flow = token.last_move
    is_relayed, empties = flow.relays > 0, flow.of_balance > _EMPTYING_SHARE
    token.relayed_moves += is_relayed
    if flow.to_creator:
        token.moves_to_creator += 1
        token.largest_to_creator = max(token.largest_to_creator, flow.of_peak)
    if is_relayed and empties and flow.loser_recipients > 1:
        token.sweeps += 1
        token.transfers_at_sweep = token.transfers
    if not flow.is_return:
        return
    token.largest_return = max(token.largest_return, flow.of_peak)
    token.returns += flow.of_balance > _RETURN_SHARE and not flow.from_creator
    if empties and not flow.from_creator:
        token.withdrawals += 1
        token.relayed_withdrawals += is_relayed
        token.creator_withdrawals += flow.to_creator
        token.withdrawal_time, token.transfers_at_withdrawal = token.last_time, token.transfers
        token.holders[loser].was_emptied = True
        _keep_largest(token.last_withdrawal, transfers, token, loser)


@compiled
def _update_balances(
    token: Record, inflow: NDArray[np.float64], outflow: NDArray[np.float64]
) -> None:
    """Update the balances, and mark the token as older if it has funds that nobody minted."""
    held = 0.0
    for slot in range(NULL_HOLDER + 1, token.holder_count):
        holder = token.holders[slot]
        holder.balance += inflow[slot] - outflow[slot]
        holder.peak = max(holder.peak, holder.balance)
        held += max(holder.balance, 0)
        token.is_older |= holder.received == 0 and not token.has_dropped
    token.is_older |= held > _UNBACKED_FACTOR * token.minted
    token.is_older &= not token.was_deployed


@compiled
def _keep_largest(evidence: Record, transfers: Records, token: Record, sender: int) -> None:
    """Keep as evidence the largest transfer from the slot `sender`, or from any if NULL_HOLDER."""
    largest = 0.0
    for i in range(len(transfers)):
        transfer: Record = transfers[i]
        if transfer.amount > largest and (
            sender == NULL_HOLDER or same_address(transfer.sender, token.holders[sender].address)
        ):
            largest = transfer.amount
            _copy_evidence(evidence, transfer)


@compiled
def _copy_evidence(evidence: Record, transfer: Record) -> None:
    copy_words(transfer.hash, evidence.hash)
    copy_words(transfer.value, evidence.value)
    copy_words(transfer.sender, evidence.sender)
    copy_words(transfer.recipient, evidence.recipient)
    evidence.block, evidence.time = transfer.block, transfer.time
