"""All that moved in a batch, as one array: coins, tokens and NFTs, with who signed for it."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.columns import base_units, byte_matrix
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.features.events import (
    LAST_IN_BLOCK,
    flags_of,
    in_chain_order,
    numbers_of,
    rows_where,
    signed_by_users,
)
from txhound.features.layout import ADDRESS, WORD, Records, as_bytes

UNKNOWN_NONCE = -1


class Way(IntEnum):
    TRANSACTION = 0
    """Any that did not fail, with or without value."""
    CREATION = 1
    """The recipient is the new contract."""
    INTERNAL = 2
    TOKEN = 3
    """As the token logged it, which proves nothing about the sender."""
    NFT = 4


# An address or hash that is not known is all zero.
MOVE = np.dtype(
    [
        ("block", "i8"),
        ("position", "i8"),
        ("log_index", "i8"),
        ("nonce", "i8"),
        ("amount", "f8"),  # in base units, or an NFT's id
        ("hash", WORD),
        ("value", WORD),
        ("asset", ADDRESS),
        ("sender", ADDRESS),
        ("recipient", ADDRESS),
        ("signer", ADDRESS),
        ("called", ADDRESS),
        ("time", "u4"),
        ("way", "u1"),
    ],
    align=True,
)


class Move(NamedTuple):
    """One row of the array, for the few that a rule looks at closely."""

    place: tuple[int, int, int]
    """Block, transaction and log. Moves and logs sort by it together, if the sort is stable."""
    block: int
    time: int
    hash: bytes | None
    signer: bytes | None
    """None where the source has no transactions."""
    called: bytes | None
    """What the transaction was sent to."""
    way: Way
    asset: bytes
    """A token's address, or NATIVE."""
    sender: bytes
    recipient: bytes
    value: int


def moves_of(batch: ChainBatch, chain: Chain) -> Records:
    """In the order of the chain. Within a transaction, coins come before tokens."""
    transactions = batch.transactions
    succeeded = ~flags_of(pc.invert(transactions["succeeded"]))
    signed = rows_where(transactions, signed_by_users(transactions, chain) & succeeded)
    target = pc.coalesce(signed["to_address"], signed["contract_address"])
    top = _moves(signed, target, signed)
    top["nonce"] = np.where(
        flags_of(signed["nonce"].is_valid()), numbers_of(signed["nonce"], 0).astype("i8"), -1
    )
    top["way"] = np.where(flags_of(signed["to_address"].is_null()), Way.CREATION, Way.TRANSACTION)
    parts = [top]
    if len(calls := batch.internal_transfers):
        parts.append(_moves(calls, calls["to_address"], transactions_of(calls, transactions)))
        parts[-1]["way"] = Way.INTERNAL
    if len(logged := batch.token_transfers):
        tokens = _moves(logged, logged["to_address"], transactions_of(logged, transactions))
        tokens["asset"] = byte_matrix(logged["token_address"]).view("<u4")
        tokens["log_index"] = numbers_of(logged["log_index"], 0)
        tokens["way"] = np.where(flags_of(logged["is_nft"]), Way.NFT, Way.TOKEN)
        parts.append(tokens)
    return top if len(parts) == 1 else in_chain_order(parts)


def transactions_of(table: pa.Table, transactions: pa.Table) -> pa.Table:
    """For each row, its transaction's parties and index, which are null if that is not known."""
    hashes = transactions["transaction_hash"].combine_chunks()
    rows = pc.index_in(table["transaction_hash"], value_set=hashes, skip_nulls=True)
    # A match in another block would be there or not, according to the size of the batch.
    is_own = pc.equal(transactions["block_number"].take(rows), table["block_number"])
    columns = transactions.select(["from_address", "to_address", "transaction_index"])
    return columns.take(pc.if_else(is_own, rows, None))


def positions_of(table: pa.Table, transactions: pa.Table) -> NDArray[np.integer]:
    index = pc.coalesce(table["transaction_index"], transactions["transaction_index"])
    return numbers_of(index, LAST_IN_BLOCK)


def unpacked(moves: Records) -> list[Move]:
    numbers = (moves[name].tolist() for name in ("block", "position", "log_index", "time", "way"))
    names = "hash", "signer", "called", "asset", "sender", "recipient", "value"
    rows = zip(*numbers, *(as_bytes(moves[name]) for name in names), strict=True)
    return [
        Move(
            (block, position, log_index),
            block,
            time,
            hashed if any(hashed) else None,
            signer if any(signer) else None,
            called if any(called) else None,
            Way(way),
            asset,
            sender,
            to,
            int.from_bytes(value),
        )
        for block, position, log_index, time, way, hashed, signer, called, asset, sender, to, value
        in rows
    ]  # fmt: skip


def _moves(table: pa.Table, recipients: pa.ChunkedArray, transactions: pa.Table) -> Records:
    moves, values = np.zeros(len(table), MOVE), byte_matrix(table["value"])
    moves["block"] = table["block_number"].to_numpy()
    moves["time"] = table["block_timestamp"].to_numpy()
    moves["position"] = positions_of(table, transactions)
    moves["log_index"], moves["nonce"] = -1, UNKNOWN_NONCE
    moves["amount"], moves["value"] = base_units(values), values.view("<u8")
    moves["hash"] = byte_matrix(table["transaction_hash"]).view("<u8")
    moves["sender"] = byte_matrix(table["from_address"]).view("<u4")
    moves["recipient"] = byte_matrix(recipients).view("<u4")
    moves["signer"] = byte_matrix(transactions["from_address"]).view("<u4")
    moves["called"] = byte_matrix(transactions["to_address"]).view("<u4")
    return moves
