"""Decides which flows and logs may affect which wallet, and puts them in one order.

Anyone can send a wallet dust, a failing transaction or a counterfeit token, and any contract can
log a transfer in its name. So a wallet is changed only by what it signed and by real payments:
those of the coin, and those of trusted tokens once the batch has been priced.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.assets import rough_coin_dollars
from txhound.chain.columns import (
    ADDRESS,
    WORD,
    Records,
    address_words,
    are_valid,
    byte_matrix,
    coins,
    concatenate_records,
    exceeds,
    is_nonzero,
    numbers_of,
    same_addresses,
)
from txhound.chain.decoded import DecodedBatch
from txhound.chain.delegations import Delegation
from txhound.chain.flows import (
    FLOW_ROW,
    LAST_IN_BLOCK,
    UNKNOWN,
    FlowKind,
    Transactions,
    in_chain_order,
    transaction_flows,
)
from txhound.chain.networks import NETWORKS, WEI_PER_COIN

# Above any chain's supply. Keeps a forged amount from overflowing single-precision state.
_MAX_COINS = 1e12
_TRANSFER_GAS = 21_000
_MAX_TRANSFER_LIMIT = 100_000
"""Wallets rarely allow more gas than this for a plain transfer."""


class WalletEventKind(IntEnum):
    """What `actor` did. Only the two kinds of payment also change `target`."""

    PAYMENT = 0
    DUST = 1
    EMPTY = 2  # signed and moved nothing to another address: a call, a creation, a cancellation
    FAILURE = 3
    INTERNAL_PAYMENT = 4  # by a contract, or any other that is not the transaction itself
    TOKEN_SENT = 5
    TOKEN_OBTAINED = 6
    DEPLOYED = 7  # the actor is a contract that was just created
    LOGGED = 8  # the actor is a contract that emitted a log
    DELEGATED = 9  # the actor signed an EIP-7702 authorization


WALLET_EVENT = np.dtype(
    [
        ("block", "i8"),
        ("position", "i8"),  # of the transaction in its block
        ("amount", "f8"),
        ("units_per_coin", "f8"),  # of a token, and zero for the coin
        ("hash", WORD),
        ("wei", WORD),
        ("asset", ADDRESS),
        ("actor", ADDRESS),
        ("target", ADDRESS),
        ("time", "u4"),
        ("nonce", "u4"),  # zero when unknown
        ("coin_dollars", "f4"),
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
    if len(rows := np.flatnonzero(batch.coins > dust_wei / WEI_PER_COIN)):
        parts.append(_token_payments(batch, rows, parts[0], signed["transaction"]))
    if batch.delegations:
        parts.append(_delegation_events(batch.delegations))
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
    events = in_chain_order(parts)
    events["coin_dollars"] = rough_coin_dollars(batch.chain)
    return events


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
    events["is_call"] = _are_calls(table)[rows]
    events["nonce"] = np.clip(signed["nonce"], 0, np.iinfo("u4").max)
    kinds = np.full(len(events), WalletEventKind.EMPTY, np.uint8)
    kinds[_pays_another(signed) & (events["amount"] > 0)] = WalletEventKind.DUST
    kinds[is_real] = WalletEventKind.PAYMENT
    kinds[transactions.failed[rows]] = WalletEventKind.FAILURE
    events["kind"] = kinds
    return events


def _are_calls(transactions: pa.Table) -> NDArray[np.bool_]:
    """Select those with call data. Where a source has none, their gas has to show it."""
    selectors = transactions["selector"]
    is_call = numbers_of(pc.binary_length(selectors), 0) >= 4
    if selectors.null_count:
        used, limit = (numbers_of(transactions[name], 0) for name in ("gas_used", "gas"))
        by_gas = np.where(used > 0, used > _TRANSFER_GAS, limit > _MAX_TRANSFER_LIMIT)
        is_call |= by_gas & ~are_valid(selectors)
    return np.asarray(is_call)


def _token_payments(
    batch: DecodedBatch, rows: NDArray[np.intp], signed: Records, signed_rows: NDArray[np.int32]
) -> Records:
    """Return these flows as payments, less the plain transfers that are written into `signed`.

    A plain transfer is one event, as in the coin: its transaction is the payment, and no call.
    """
    flows = batch.flows.take(rows)
    is_real = _pays_another(flows) & is_nonzero(flows["sender"]) & is_nonzero(flows["recipient"])
    flows, worth = flows.compress(is_real), np.minimum(batch.coins[rows[is_real]], _MAX_COINS)
    events = _new_events(flows, WalletEventKind.INTERNAL_PAYMENT, actor="sender")
    events["target"], events["hash"] = flows["recipient"], flows["hash"]
    events["wei"], events["asset"] = flows["value"], flows["asset"]
    events["amount"], events["units_per_coin"] = worth, flows["amount"] / worth
    events["is_call"] = same_addresses(flows["called"], flows["recipient"])
    if (is_unsigned := flows["transaction"] == UNKNOWN).any():
        events["kind"][is_unsigned & _are_alone(flows, batch.flows)] = WalletEventKind.PAYMENT
    is_plain = same_addresses(flows["sender"], flows["signer"])
    plain = np.flatnonzero(is_plain & same_addresses(flows["called"], flows["asset"]))
    transactions, firsts = np.unique(flows["transaction"][plain], return_index=True)
    _, own, found = np.intersect1d(signed_rows, transactions, return_indices=True)
    is_empty = signed["kind"][own] == WalletEventKind.EMPTY
    own, merged = own[is_empty], plain[firsts[found[is_empty]]]
    for name in ("target", "wei", "asset", "amount", "units_per_coin", "is_call"):
        signed[name][own] = events[name][merged]
    signed["kind"][own] = WalletEventKind.PAYMENT
    return np.delete(events, merged)


def _are_alone(flows: Records, among: Records) -> NDArray[np.bool_]:
    """Select the flows that are the only one of their transaction, or that have no hash."""
    own, every = (it["hash"][:, 0] + it["block"].astype("u8") for it in (flows, among))
    every = np.sort(every)
    counts = every.searchsorted(own, side="right") - every.searchsorted(own)
    return np.asarray((counts == 1) | ~flows["hash"].any(axis=1))


def _delegation_events(delegations: Sequence[Delegation]) -> Records:
    events = np.zeros(len(delegations), WALLET_EVENT)
    events["block"], events["position"], _ = zip(*(it.place for it in delegations), strict=True)
    events["actor"] = address_words([it.authorization.account for it in delegations])
    events["kind"] = WalletEventKind.DELEGATED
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
