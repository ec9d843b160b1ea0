"""Decides which chain records may affect which wallet, and puts them in one order.

Anyone can send a wallet dust, a failing transaction or a counterfeit token, and any contract can
log a transfer in its name. So a wallet is changed only by what it signed and by real payments.
"""

from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.columns import byte_matrix, coins, exceeds, is_nonzero
from txhound.chain.networks import NETWORKS, Chain
from txhound.chain.records import ChainBatch
from txhound.features.layout import ADDRESS, WORD, Records, joined

# Above any chain's supply. Keeps a forged amount from overflowing single-precision state.
_MOST_COINS = 1e12
LAST_IN_BLOCK = np.iinfo(np.int64).max
_BSC_SYSTEM_CONTRACTS = [bytes(18) + b"\x10\x00", bytes(18) + b"\x10\x02"]


class Kind(IntEnum):
    """What `actor` did. Only the two kinds of payment also change `target`."""

    PAYMENT = 0
    DUST = 1
    EMPTY = 2  # signed and moved nothing to another address: a call, a creation, a cancellation
    FAILURE = 3
    INTERNAL_PAYMENT = 4
    TOKEN_SENT = 5
    TOKEN_OBTAINED = 6
    DEPLOYED = 7
    LOGGED = 8


EVENT = np.dtype(
    [
        ("block", "i8"),
        ("position", "i8"),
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


def wallet_events(batch: ChainBatch, chain: Chain) -> Records:
    """The batch as events, by block and then by transaction."""
    dust_wei = NETWORKS[chain].dust_wei
    transactions = rows_where(batch.transactions, signed_by_users(batch.transactions, chain))
    parts = [_transactions(transactions, dust_wei)]
    if transactions["to_address"].null_count:
        parts.append(_events(_deployments(transactions), Kind.DEPLOYED, "contract_address"))
    if len(batch.internal_transfers):
        parts.append(_internal_payments(batch.internal_transfers, dust_wei))
    if len(batch.token_transfers):
        parts += _own_token_transfers(batch.token_transfers, transactions)
    for logged, emitter in ((batch.logs, "address"), (batch.token_transfers, "token_address")):
        if len(logged):
            parts.append(_events(logged, Kind.LOGGED, emitter))
    return in_chain_order(parts)


def in_chain_order(parts: list[Records]) -> Records:
    """By `block` and `position`, and then in the order given."""
    parts = [part for part in parts if len(part)] or parts[:1]
    records = joined(parts, parts[0].dtype) if len(parts) > 1 else parts[0]
    blocks, positions = records["block"].copy(), records["position"].copy()
    if len(parts) == 1 and np.all((blocks[1:] > blocks[:-1]) | (positions[1:] >= positions[:-1])):
        return records
    return records.take(np.lexsort((positions, blocks)))


def rows_where(table: pa.Table, is_wanted: NDArray[np.bool_]) -> pa.Table:
    return table if is_wanted.all() else table.filter(is_wanted)


def signed_by_users(transactions: pa.Table, chain: Chain) -> NDArray[np.bool_]:
    """Leaves out genesis allocations and the system transactions of Polygon and BSC."""
    by_user = is_nonzero(byte_matrix(transactions["from_address"]).view("<u4"))
    if chain is Chain.BSC:
        recipients = transactions["to_address"]
        to_system = pc.is_in(recipients, pa.array(_BSC_SYSTEM_CONTRACTS, recipients.type))
        by_user &= ~(flags_of(to_system) & (numbers_of(transactions["gas_price"], 0) == 0))
    return by_user


def _transactions(table: pa.Table, dust_wei: int) -> Records:
    events, to_another, above_dust = _transfers(table, Kind.EMPTY, dust_wei)
    events["gas_used"] = numbers_of(table["gas_used"], 0)
    events["is_call"] = numbers_of(pc.binary_length(table["selector"]), 0) >= 4
    kinds = np.full(len(events), Kind.EMPTY, np.uint8)
    kinds[to_another & (events["amount"] > 0)] = Kind.DUST
    kinds[to_another & above_dust] = Kind.PAYMENT
    kinds[flags_of(pc.invert(table["succeeded"]))] = Kind.FAILURE
    events["kind"] = kinds
    return events


def _deployments(transactions: pa.Table) -> pa.Table:
    # Some exports fill in the contract address of ordinary transactions, with zero.
    created = flags_of(transactions["to_address"].is_null())
    return transactions.filter(created & flags_of(transactions["contract_address"].is_valid()))


def _internal_payments(table: pa.Table, dust_wei: int) -> Records:
    events, to_another, above_dust = _transfers(table, Kind.INTERNAL_PAYMENT, dust_wei)
    return events[to_another & above_dust]


def _own_token_transfers(transfers: pa.Table, transactions: pa.Table) -> list[Records]:
    """Token transfers from or to the signer of their transaction, which it cannot be framed by."""
    rows = pc.index_in(
        transfers["transaction_hash"],
        value_set=transactions["transaction_hash"].combine_chunks(),
        skip_nulls=True,
    )
    signers = transactions["from_address"].take(rows)
    real = flags_of(pc.equal(transactions["block_number"].take(rows), transfers["block_number"]))
    real &= exceeds(byte_matrix(transfers["value"]), 0) | flags_of(transfers["is_nft"])
    return [
        _events(transfers.filter(real & flags_of(pc.equal(transfers[side], signers))), kind, side)
        for kind, side in ((Kind.TOKEN_SENT, "from_address"), (Kind.TOKEN_OBTAINED, "to_address"))
    ]


def _transfers(
    table: pa.Table, kind: Kind, dust_wei: int
) -> tuple[Records, NDArray[np.bool_], NDArray[np.bool_]]:
    events = _events(table, kind, "from_address")
    amounts_wei = byte_matrix(table["value"])
    events["target"] = byte_matrix(table["to_address"]).view("<u4")
    events["hash"] = byte_matrix(table["transaction_hash"]).view("<u8")
    events["wei"] = amounts_wei.view("<u8")
    events["amount"] = np.minimum(coins(amounts_wei), _MOST_COINS)
    to_another = flags_of(pc.not_equal(table["from_address"], table["to_address"]))
    return events, to_another, exceeds(amounts_wei, dust_wei)


def _events(table: pa.Table, kind: Kind, actor: str) -> Records:
    events = np.zeros(len(table), EVENT)
    events["block"] = table["block_number"].to_numpy()
    events["time"] = table["block_timestamp"].to_numpy()
    events["position"] = numbers_of(table["transaction_index"], LAST_IN_BLOCK)
    events["actor"] = byte_matrix(table[actor]).view("<u4")
    events["kind"] = kind
    return events


def flags_of(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    return np.array(_filled(column, False), np.bool_)


def numbers_of(column: pa.ChunkedArray, unknown: int) -> NDArray[np.integer]:
    return _filled(column, unknown)


def _filled(column: pa.ChunkedArray, unknown: int) -> NDArray[Any]:
    return np.asarray((pc.fill_null(column, unknown) if column.null_count else column).to_numpy())
