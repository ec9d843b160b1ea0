"""Defines the tables of chain records, and the batch of whole blocks that holds them.

Addresses and hashes are raw bytes, amounts are big-endian uint256, and times are Unix seconds.
A null means that the source did not say.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

ADDRESS = pa.binary(20)
WORD = pa.binary(32)

_PLACE = [
    pa.field("block_number", pa.int64(), nullable=False),
    pa.field("block_timestamp", pa.int64(), nullable=False),
    pa.field("transaction_index", pa.int64()),
    pa.field("transaction_hash", WORD),
]

TRANSACTIONS = pa.schema(
    [
        *_PLACE,
        pa.field("from_address", ADDRESS),  # null in genesis allocations
        pa.field("to_address", ADDRESS),  # null when a contract is created
        pa.field("value", WORD, nullable=False),
        pa.field("nonce", pa.uint64()),
        pa.field("gas", pa.uint64()),
        pa.field("gas_price", pa.uint64()),
        pa.field("gas_used", pa.uint64()),
        pa.field("selector", pa.binary()),  # the first four bytes of the input, or fewer
        pa.field("succeeded", pa.bool_()),
        pa.field("contract_address", ADDRESS),
        pa.field("code", pa.large_binary()),  # the whole input, if it creates a contract
        pa.field("authorizations", pa.binary()),  # those of EIP-7702, packed
    ]
)

# Calls below the top level that moved the native coin. Reverted ones are not records.
INTERNAL_TRANSFERS = pa.schema(
    [
        *_PLACE,
        pa.field("trace_address", pa.string()),  # the path in the call tree, as "0,2"
        pa.field("from_address", ADDRESS, nullable=False),
        pa.field("to_address", ADDRESS, nullable=False),
        pa.field("value", WORD, nullable=False),
    ]
)

# Contracts that were created or destroyed below the top level. Reverted ones are not records.
CONTRACT_CHANGES = pa.schema(
    [
        *_PLACE,
        pa.field("trace_address", pa.string()),
        pa.field("from_address", ADDRESS, nullable=False),  # the creator, or the destroyed contract
        pa.field("to_address", ADDRESS, nullable=False),  # the new contract, or the beneficiary
        pa.field("is_creation", pa.bool_(), nullable=False),
        pa.field("code", pa.large_binary()),  # the creation code
    ]
)

LOGS = pa.schema(
    [
        *_PLACE,
        pa.field("log_index", pa.int64()),
        pa.field("address", ADDRESS, nullable=False),
        *(pa.field(f"topic{position}", WORD) for position in range(4)),
        pa.field("data", pa.large_binary(), nullable=False),
    ]
)

TOKEN_TRANSFERS = pa.schema(
    [
        *_PLACE,
        pa.field("log_index", pa.int64()),
        pa.field("token_address", ADDRESS, nullable=False),
        pa.field("from_address", ADDRESS, nullable=False),  # as logged: a token can claim anything
        pa.field("to_address", ADDRESS, nullable=False),
        pa.field("value", WORD, nullable=False),  # the token's id, for an NFT
        pa.field("is_nft", pa.bool_(), nullable=False),
    ]
)


@dataclass(frozen=True)
class ChainBatch:
    """Everything known about some whole blocks.

    Each table is in chain order: by block, transaction index, then log index or trace address,
    and by content where those are missing. All records of a block have the same time.
    `token_transfers` includes the transfers decoded from `logs`.
    """

    transactions: pa.Table = field(default_factory=TRANSACTIONS.empty_table)
    internal_transfers: pa.Table = field(default_factory=INTERNAL_TRANSFERS.empty_table)
    logs: pa.Table = field(default_factory=LOGS.empty_table)
    token_transfers: pa.Table = field(default_factory=TOKEN_TRANSFERS.empty_table)
    contract_changes: pa.Table = field(default_factory=CONTRACT_CHANGES.empty_table)

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        """Concatenate batches. The blocks of each must follow those of the one before."""
        return cls(*map(pa.concat_tables, zip(*(batch.tables for batch in batches), strict=True)))

    @property
    def tables(self) -> list[pa.Table]:
        return [getattr(self, table.name) for table in fields(self)]

    @property
    def rows(self) -> int:
        return sum(table.num_rows for table in self.tables)

    @property
    def first_block(self) -> int | None:
        return min((t["block_number"][0].as_py() for t in self.tables if len(t)), default=None)

    @property
    def last_block(self) -> int | None:
        return max((t["block_number"][-1].as_py() for t in self.tables if len(t)), default=None)

    def after(self, block_number: int) -> Self:
        return self.between(block_number + 1, None)

    def between(self, first_block: int, last_block: int | None) -> Self:
        """Return the blocks from the first to the last, both included. None means no limit."""
        tables = []
        for table, blocks in zip(self.tables, self._block_numbers(), strict=True):
            start = blocks.searchsorted(first_block)
            end = len(blocks) if last_block is None else blocks.searchsorted(last_block, "right")
            tables.append(table.slice(start, max(end - start, 0)))
        return type(self)(*tables)

    def split(self, rows: int) -> Iterator[Self]:
        """Yield consecutive batches of about `rows` records. A block is never divided."""
        blocks = self._block_numbers()
        every = np.sort(np.concatenate(blocks), kind="stable")
        last_blocks = np.unique(np.concatenate([every[rows - 1 :: rows], every[-1:]]))
        bounds = [np.r_[0, numbers.searchsorted(last_blocks, "right")] for numbers in blocks]
        tables = list(zip(self.tables, bounds, strict=True))
        for i in range(len(last_blocks)):
            yield type(self)(*(table.slice(at[i], at[i + 1] - at[i]) for table, at in tables))

    def _block_numbers(self) -> list[NDArray[np.int64]]:
        return [table["block_number"].to_numpy() for table in self.tables]
