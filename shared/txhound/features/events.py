"""Decides which chain records may affect which wallet, and puts them in one order.

Anyone can send a wallet dust, a failing transaction or a counterfeit token, and any contract can
log a transfer in its name. So a wallet is changed only by what it signed and by real payments.
"""

from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.columns import byte_matrix, coins, exceeds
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
    transactions = batch.transactions.filter(signed_by_users(batch.transactions, chain))
    events = joined(
        [
            _transactions(transactions, dust_wei),
            _events(_deployments(transactions), Kind.DEPLOYED, "contract_address"),
            _internal_payments(batch.internal_transfers, dust_wei),
            *_own_token_transfers(batch.token_transfers, transactions),
            _events(batch.logs, Kind.LOGGED, "address"),
            _events(batch.token_transfers, Kind.LOGGED, "token_address"),
        ],
        EVENT,
    )
    return events.take(np.lexsort((events["position"], events["block"])))


def signed_by_users(transactions: pa.Table, chain: Chain) -> NDArray[np.bool_]:
    """Leaves out genesis allocations and the system transactions of Polygon and BSC."""
    by_user = np.asarray(byte_matrix(transactions["from_address"]).any(axis=1))
    if chain is Chain.BSC:
        recipients = transactions["to_address"]
        to_system = pc.is_in(recipients, pa.array(_BSC_SYSTEM_CONTRACTS, recipients.type))
        by_user &= ~(flags_of(to_system) & (numbers_of(transactions["gas_price"], 0) == 0))
    return by_user


def _transactions(table: pa.Table, dust_wei: int) -> Records:
    events, to_another, above_dust = _transfers(table, Kind.EMPTY, dust_wei)
    events["gas_used"] = numbers_of(table["gas_used"], 0)
    events["is_call"] = numbers_of(pc.binary_length(table["selector"]), 0) >= 4
    events["kind"][to_another & (events["amount"] > 0)] = Kind.DUST
    events["kind"][to_another & above_dust] = Kind.PAYMENT
    events["kind"][flags_of(pc.invert(table["succeeded"]))] = Kind.FAILURE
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
    return np.array(pc.fill_null(column, False).to_numpy(), np.bool_)


def numbers_of(column: pa.ChunkedArray, unknown: int) -> NDArray[np.integer]:
    return np.asarray(pc.fill_null(column, unknown).to_numpy())
