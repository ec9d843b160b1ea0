"""Simulated dense blocks with hubs, of any length. They are for speed and memory, not accuracy.

A block has 300 transactions. A third of them move one of 3,000 tokens, some far more often than
others. A fifth of the parties are among 200 hubs, and the rest are mostly recent addresses. One
transaction in `new_every` brings a new address.
"""

import numpy as np
import pyarrow as pa

from txhound.chain.records import TOKEN_TRANSFERS, TRANSACTIONS, ChainBatch

BLOCK_TRANSACTIONS = 300
HUBS, TOKENS = 200, 3000
_TOKEN_IDS = 2**40


def dense_blocks(transactions, rows=15_000, *, start=0, new_every=5):
    for first in range(start, transactions, rows):
        yield _batch(np.arange(first, min(first + rows, transactions)), new_every)


def strangers(addresses, first_time, rows=60 * BLOCK_TRANSACTIONS):
    """Yield payments between two new addresses each, a block a second, to fill a state."""
    for first in range(0, addresses // 2, rows):
        numbers = np.arange(first, min(first + rows, addresses // 2))
        blocks = 1 + numbers // BLOCK_TRANSACTIONS
        columns = {
            "block_number": blocks,
            "block_timestamp": first_time + blocks,
            "transaction_index": numbers % BLOCK_TRANSACTIONS,
            "transaction_hash": _scrambled(numbers, 32),
            "from_address": _scrambled(2 * numbers, 20),
            "to_address": _scrambled(2 * numbers + 1, 20),
            "value": _words(np.full(len(numbers), 10**17)),
        }
        yield ChainBatch(_table(columns, TRANSACTIONS, len(numbers)))


def _batch(numbers, new_every):
    rng, size = np.random.default_rng(numbers[0]), len(numbers)
    newest = HUBS + 1 + numbers // new_every

    def parties():
        hubs = (HUBS * rng.random(size) ** 4).astype(int)
        others = newest - 1 - ((newest - HUBS) * rng.random(size) ** 4).astype(int)
        return np.where(rng.random(size) < 0.2, hubs, others)

    senders, recipients = parties(), np.where(numbers % new_every, parties(), newest)
    is_token = rng.random(size) < 1 / 3
    tokens = _TOKEN_IDS + (TOKENS * rng.random(size) ** 6).astype(int)
    amounts = np.minimum(rng.lognormal(39, 2, size), 1.8e19).astype(np.uint64)
    blocks = 1 + numbers // BLOCK_TRANSACTIONS
    shared = {
        "block_number": blocks,
        "block_timestamp": 1_700_000_000 + 12 * blocks,
        "transaction_index": numbers % BLOCK_TRANSACTIONS,
        "transaction_hash": _scrambled(numbers, 32),
        "from_address": _scrambled(senders, 20),
    }
    transactions = shared | {
        "to_address": _scrambled(np.where(is_token, tokens, recipients), 20),
        "value": _words(amounts * ~is_token),
        "succeeded": np.ones(size, np.bool_),
    }
    transfers = shared | {
        "log_index": numbers % BLOCK_TRANSACTIONS,
        "token_address": _scrambled(tokens, 20),
        "to_address": _scrambled(recipients, 20),
        "value": _words(amounts),
        "is_nft": np.zeros(size, np.bool_),
    }
    logged = _table(transfers, TOKEN_TRANSFERS, size).filter(is_token)
    return ChainBatch(_table(transactions, TRANSACTIONS, size), token_transfers=logged)


def _table(columns, schema, size):
    return pa.table({f.name: columns.get(f.name, pa.nulls(size, f.type)) for f in schema}, schema)


def _scrambled(numbers, width):
    words = 4 * numbers.astype(np.uint64)[:, None] + np.arange(1, 5, dtype=np.uint64)
    for _ in range(2):
        words *= np.uint64(0x9E3779B97F4A7C15)
        words ^= words >> np.uint64(29)
    return _binary(words.view(np.uint8)[:, :width])


def _words(amounts):
    words = np.zeros((len(amounts), 4), ">u8")
    words[:, 3] = amounts
    return _binary(words.view(np.uint8))


def _binary(rows):
    data = pa.py_buffer(np.ascontiguousarray(rows))
    return pa.FixedSizeBinaryArray.from_buffers(pa.binary(rows.shape[1]), len(rows), [None, data])
