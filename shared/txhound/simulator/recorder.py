"""Turns simulated events into chain records."""

import random
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from txhound.chain.records import (
    INTERNAL_TRANSFERS,
    LOGS,
    TOKEN_TRANSFERS,
    TRANSACTIONS,
    ChainBatch,
)

BLOCK_SECONDS = 12
FIRST_BLOCK = 19_000_000
FIRST_TIMESTAMP = 1_704_067_200

_TRANSFER_TOPIC = bytes.fromhex("ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef")
_TOPIC_PADDING = bytes(12)
# Python rows take several times the memory of Arrow's, so few are kept at a time.
_CHUNK_ROWS = 8192


class _Rows:
    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._pending: list[Sequence[Any]] = []
        self._chunks: list[pa.RecordBatch] = []

    def add(self, row: Sequence[Any]) -> None:
        self._pending.append(row)
        if len(self._pending) == _CHUNK_ROWS:
            self._flush()

    def table(self) -> pa.Table:
        self._flush()
        return pa.Table.from_batches(self._chunks, self._schema)

    def _flush(self) -> None:
        if self._pending:
            columns = list(zip(*self._pending, strict=True))
            self._chunks.append(pa.record_batch(columns, schema=self._schema))
            self._pending.clear()


class RecordBuilder:
    """Gives each event its place in the chain. Transfers belong to the latest transaction."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._transactions = _Rows(TRANSACTIONS)
        self._internal_transfers = _Rows(INTERNAL_TRANSFERS)
        self._logs = _Rows(LOGS)
        self._token_transfers = _Rows(TOKEN_TRANSFERS)
        self._block = -1
        self._next_transaction = self._next_log = self._next_trace = 0
        self._place: tuple[Any, ...] = ()

    def transaction(self, seconds: float, details: tuple[Any, ...]) -> None:
        """`details` are the columns of `TRANSACTIONS` that follow the hash."""
        block = int(seconds // BLOCK_SECONDS)
        if block != self._block:
            self._block, self._next_transaction, self._next_log = block, 0, 0
        self._place = (
            FIRST_BLOCK + block,
            FIRST_TIMESTAMP + block * BLOCK_SECONDS,
            self._next_transaction,
            self._rng.randbytes(32),
        )
        self._next_transaction += 1
        self._next_trace = 0
        self._transactions.add(self._place + details)

    def internal_transfer(self, sender: bytes, recipient: bytes, value_wei: int) -> None:
        trace = str(self._next_trace)
        self._next_trace += 1
        self._internal_transfers.add(
            (*self._place, trace, sender, recipient, value_wei.to_bytes(32))
        )

    def token_transfer(
        self, token: bytes, sender: bytes, recipient: bytes, value: int, *, is_nft: bool = False
    ) -> None:
        """Log a Transfer event, true or not."""
        word = value.to_bytes(32)
        origin = (*self._place, self._next_log, token)
        self._next_log += 1
        topics = (_TRANSFER_TOPIC, _TOPIC_PADDING + sender, _TOPIC_PADDING + recipient)
        self._logs.add(origin + topics + ((word, b"") if is_nft else (None, word)))
        self._token_transfers.add((*origin, sender, recipient, word, is_nft))

    def records(self) -> ChainBatch:
        return ChainBatch(
            transactions=self._transactions.table(),
            internal_transfers=self._internal_transfers.table(),
            logs=self._logs.table(),
            token_transfers=self._token_transfers.table(),
        )
