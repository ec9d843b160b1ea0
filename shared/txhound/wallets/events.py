"""Decides which flows and logs may affect which wallet, and puts them in one order.

Anyone can send a wallet dust, a failing transaction or a counterfeit token, and any contract can
log a transfer in its name. So a wallet is changed only by what it signed and by real payments.
"""

from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.columns import (
    ADDRESS,
    WORD,
    Records,
    are_valid,
    byte_matrix,
    coins,
    concatenate_records,
    exceeds,
    numbers_of,
    same_addresses,
)
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import (
    FLOW_ROW,
    LAST_IN_BLOCK,
    FlowKind,
    Transactions,
    in_chain_order,
    transaction_flows,
)
from txhound.chain.networks import NETWORKS

# Above any chain's supply. Keeps a forged amount from overflowing single-precision state.
_MAX_COINS = 1e12


class WalletEventKind(IntEnum):
    """What `actor` did. Only the two kinds of payment also change `target`."""

    PAYMENT = 0
    DUST = 1
    EMPTY = 2  # signed and moved nothing to another address: a call, a creation, a cancellation
    FAILURE = 3
    INTERNAL_PAYMENT = 4
    TOKEN_SENT = 5
    TOKEN_OBTAINED = 6
    DEPLOYED = 7  # the actor is a contract that was just created
    LOGGED = 8  # the actor is a contract that emitted a log


WALLET_EVENT = np.dtype(
    [
        ("block", "i8"),
        ("position", "i8"),  # of the transaction in its block
        ("amount", "f8"),
        ("hash", WORD),
        ("wei", WORD),
        ("actor", ADDRESS),
        ("target", ADDRESS),
        ("time", "u4"),
        ("gas_used", "f4"),  # zero when unknown
        ("kind", "u1"),
        ("is_call", "?"),
    ],
    align=True,
)


def wallet_events(batch: DecodedBatch) -> Records:
    """Return the batch as events, by block and then by transaction."""
    flows, dust_wei = batch.flows, NETWORKS[batch.chain].dust_wei
    kinds = flows["kind"].copy()
    signed = _add_failures(_select(flows, kinds <= FlowKind.CREATION), batch.transactions)
    parts = [_transaction_events(signed, batch.transactions, dust_wei)]
    if batch.transactions.table["to_address"].null_count:
        parts.append(_deployment_events(signed, batch.transactions))
    if len(calls := _select(flows, kinds == FlowKind.INTERNAL)):
        events, is_real = _coin_events(calls, WalletEventKind.INTERNAL_PAYMENT, dust_wei)
        parts.append(_select(events, is_real))
    if len(tokens := _select(flows, (kinds == FlowKind.TOKEN) | (kinds == FlowKind.NFT))):
        parts += _token_events(tokens, batch.transactions)
        parts.append(_new_events(tokens, WalletEventKind.LOGGED, actor="asset"))
    if len(batch.records.logs):
        parts.append(_log_events(batch.records.logs))
    return in_chain_order(parts)


def _add_failures(signed: Records, transactions: Transactions) -> Records:
    """Add the failed transactions. They are no flows, but they count against their signer."""
    failed = transactions.by_user & transactions.failed
    if not failed.any():
        return signed
    signed = concatenate_records([signed, transaction_flows(transactions, failed)], FLOW_ROW)
    return signed.take(np.argsort(signed["transaction"], kind="stable"))


def _transaction_events(signed: Records, transactions: Transactions, dust_wei: int) -> Records:
    events, is_real = _coin_events(signed, WalletEventKind.EMPTY, dust_wei)
    rows, table = signed["transaction"].copy(), transactions.table
    events["gas_used"] = numbers_of(table["gas_used"], 0)[rows]
    events["is_call"] = numbers_of(pc.binary_length(table["selector"]), 0)[rows] >= 4
    kinds = np.full(len(events), WalletEventKind.EMPTY, np.uint8)
    kinds[_pays_another(signed) & (events["amount"] > 0)] = WalletEventKind.DUST
    kinds[is_real] = WalletEventKind.PAYMENT
    kinds[transactions.failed[rows]] = WalletEventKind.FAILURE
    events["kind"] = kinds
    return events


def _deployment_events(signed: Records, transactions: Transactions) -> Records:
    creations = _select(signed, signed["kind"] == FlowKind.CREATION)
    has_address = are_valid(transactions.table["contract_address"])[creations["transaction"]]
    return _new_events(_select(creations, has_address), WalletEventKind.DEPLOYED, actor="recipient")


def _token_events(tokens: Records, transactions: Transactions) -> list[Records]:
    """Return transfers from and to the signer of their transaction, which no stranger can forge."""
    is_real = transactions.by_user[tokens["transaction"]]
    is_real &= tokens["amount"] > 0
    sides = (WalletEventKind.TOKEN_SENT, "sender"), (WalletEventKind.TOKEN_OBTAINED, "recipient")
    parts = []
    for kind, side in sides:
        is_own = is_real & same_addresses(tokens[side], tokens["signer"])
        parts.append(_new_events(_select(tokens, is_own), kind, actor=side))
    return parts


def _log_events(logs: pa.Table) -> Records:
    events = np.zeros(len(logs), WALLET_EVENT)
    events["block"] = numbers_of(logs["block_number"], 0)
    events["position"] = numbers_of(logs["transaction_index"], LAST_IN_BLOCK)
    events["actor"] = byte_matrix(logs["address"]).view("<u4")
    events["kind"] = WalletEventKind.LOGGED
    return events


def _coin_events(
    flows: Records, kind: WalletEventKind, dust_wei: int
) -> tuple[Records, NDArray[np.bool_]]:
    """Return flows of the coin as events, and whether each pays another address more than dust."""
    events = _new_events(flows, kind, actor="sender")
    amounts_wei = np.ascontiguousarray(flows["value"]).view(np.uint8)
    events["target"], events["hash"] = flows["recipient"], flows["hash"]
    events["wei"] = flows["value"]
    events["amount"] = np.minimum(coins(amounts_wei), _MAX_COINS)
    return events, _pays_another(flows) & exceeds(amounts_wei, dust_wei)


def _pays_another(flows: Records) -> NDArray[np.bool_]:
    is_creation = flows["kind"] == FlowKind.CREATION
    return np.asarray(~is_creation & ~same_addresses(flows["sender"], flows["recipient"]))


def _new_events(flows: Records, kind: WalletEventKind, actor: str) -> Records:
    events = np.zeros(len(flows), WALLET_EVENT)
    for name in ("block", "position", "time"):
        events[name] = flows[name]
    events["actor"], events["kind"] = flows[actor], kind
    return events


def _select(records: Records, is_wanted: NDArray[np.bool_]) -> Records:
    return records if is_wanted.all() else records.compress(is_wanted)
