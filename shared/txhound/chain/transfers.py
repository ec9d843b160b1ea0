"""Transfers as an analyst sees them, in the graph and in a trace.

Unlike the detectors' flows, they include genesis allocations and system transactions, since those
are where some funds come from, and each has a position in its block whatever the source.
"""

from enum import StrEnum
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from txhound.chain.addresses import ZERO_ADDRESS
from txhound.chain.records import ChainBatch

_NO_VALUE = bytes(32)
_SHARED_COLUMNS = {
    "block_number": "block",
    "block_timestamp": "timestamp",
    "transaction_index": "transaction_index",
    "transaction_hash": "transaction_hash",
    "from_address": "sender",
    "to_address": "recipient",
    "value": "value",
}


class TransferKind(StrEnum):
    """What moved, and how."""

    NATIVE = "native"
    INTERNAL = "internal"
    ERC20 = "erc20"
    NFT = "nft"


class Transfer(NamedTuple):
    """One movement of a coin, token or NFT, with its exact amount."""

    block: int
    position: int
    timestamp: int
    transaction_index: int | None
    transaction_hash: bytes | None
    sender: bytes
    recipient: bytes
    kind: str
    token: bytes | None
    signed: bool | None
    """Whether the sender signed the transaction. None if that is not in the data."""
    value: int
    """The amount in the asset's smallest unit, or an NFT's id."""

    @property
    def units(self) -> int:
        return 1 if self.kind == TransferKind.NFT else self.value


def transfer_table(batch: ChainBatch) -> pl.DataFrame:
    """Return the transfers of transactions that are not known to have failed, in chain order.

    The columns are the fields of `Transfer`, with `value` as 32 big-endian bytes. In a transaction
    the coin comes first, then internal transfers, then tokens.
    """
    sender, recipient, transaction = pl.col("sender"), pl.col("recipient"), ["block", "transaction"]
    has_value, no_token = pl.col("value") != _NO_VALUE, pl.lit(None, pl.Binary)
    sent = _frame(batch.transactions, "succeeded", "contract_address").with_columns(
        sender.fill_null(ZERO_ADDRESS),
        recipient.fill_null(pl.col("contract_address")),
        failed=~pl.col("succeeded").fill_null(True),
    )
    failed = sent.filter("failed").select(transaction)
    signers = sent.unique(transaction, keep="last").select(*transaction, signer=sender)
    native = sent.filter(has_value, ~pl.col("failed"), recipient.is_not_null()).with_columns(
        kind=pl.lit(TransferKind.NATIVE.value), token=no_token, signed=sender != ZERO_ADDRESS
    )
    internal = (
        _frame(batch.internal_transfers)
        .filter(has_value)
        .join(failed, transaction, "anti", maintain_order="left")
        .with_columns(kind=pl.lit(TransferKind.INTERNAL.value), token=no_token, signed=False)
    )
    tokens = (
        _frame(batch.token_transfers, "token_address", "is_nft")
        .join(failed, transaction, "anti", maintain_order="left")
        .join(signers, transaction, "left", maintain_order="left")
        .with_columns(
            kind=pl.when("is_nft")
            .then(pl.lit(TransferKind.NFT.value))
            .otherwise(pl.lit(TransferKind.ERC20.value)),
            token="token_address",
            signed=pl.when(pl.col("signer").is_not_null()).then(
                (pl.col("signer") == sender) & (sender != ZERO_ADDRESS)
            ),
        )
    )
    columns = [name for name in Transfer._fields if name != "position"]
    return (
        pl.concat(part.select(columns) for part in (native, internal, tokens))
        .sort("block", "transaction_index", nulls_last=True, maintain_order=True)
        .with_columns(position=pl.int_range(pl.len()).over("block"))
        .select(Transfer._fields)
        .collect()
    )


def unpack_transfers(table: pl.DataFrame) -> list[Transfer]:
    """Convert rows of `transfer_table` to Python values."""
    return [Transfer._make((*row, int.from_bytes(value))) for *row, value in table.iter_rows()]


def _frame(table: pa.Table, *more_columns: str) -> pl.LazyFrame:
    """Select a table's columns, and add `transaction`, which names one within its block."""
    frame = pl.DataFrame(table.select([*_SHARED_COLUMNS, *more_columns])).lazy()
    index = pl.col("transaction_index").cast(pl.String).cast(pl.Binary)
    return frame.rename(_SHARED_COLUMNS).with_columns(
        transaction=pl.coalesce("transaction_hash", index)
    )


def deployments_in(batch: ChainBatch) -> pl.DataFrame:
    """Return the transactions that created a contract, one for each contract and block."""
    # Some exports fill in the contract address of ordinary transactions, with zero.
    return (
        _frame(batch.transactions, "succeeded", "contract_address")
        .filter(pl.col("recipient").is_null(), pl.col("succeeded").fill_null(True))
        .drop_nulls(["sender", "contract_address"])
        .unique(["contract_address", "block"], keep="last", maintain_order=True)
        .select("contract_address", "sender", "block", "timestamp", "transaction_hash")
        .collect()
    )


def contracts_in(batch: ChainBatch) -> dict[bytes, int]:
    """Return each address that was deployed, logged or made a call, with its first such block."""
    sightings = [deployments_in(batch).select(address="contract_address", block="block")]
    for table, column in (
        (batch.logs, "address"),
        (batch.token_transfers, "token_address"),
        (batch.internal_transfers, "from_address"),
    ):
        sightings.append(pl.DataFrame({"address": table[column], "block": table["block_number"]}))
    return dict(pl.concat(sightings).group_by("address", maintain_order=True).min().iter_rows())
