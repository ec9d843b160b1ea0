"""A batch's logs as arrays, so that a rule pays only for those that it looks at closely."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from txhound.chain.columns import Records, are_valid, base_units, numbers_of, one_array, voids_of
from txhound.chain.flows import Transactions

Rows = NDArray[np.intp]

_NO_ROWS: Rows = np.empty(0, np.intp)
_NO_ADDRESS, _NO_HASH = bytes(20), bytes(32)
_ROW = np.dtype(
    [
        *((name, "i8") for name in ("block", "position", "index", "time", "start", "end")),
        ("hash", "V32"),
        *((name, "V20") for name in ("signer", "called", "address")),
        ("topics", "u1"),
        *((f"topic{position}", "V32") for position in range(4)),
    ]
)


class Log(NamedTuple):
    """Any contract can log anything. Its first fields are as in Move."""

    place: tuple[int, int, int]
    block: int
    time: int
    hash: bytes | None
    signer: bytes | None
    called: bytes | None
    address: bytes
    topics: tuple[bytes, ...]
    data: bytes

    def word(self, number: int) -> int:
        """Of the data. 0 past its end."""
        return int.from_bytes(self.data[32 * number : 32 * number + 32])

    def party(self, topic: int) -> bytes:
        return self.topics[topic][12:]

    def unindexed_party(self, word: int) -> bytes:
        return self.word(word).to_bytes(32)[12:]


class LogTable:
    def __init__(self, logs: pa.Table, transactions: Transactions) -> None:
        self._logs, self._transactions = logs, transactions

    def rows(self, *signatures: bytes, words: int = 0) -> Rows:
        """Of the logs with one of these first topics, and at least so many words of data."""
        if not len(self._logs):
            return _NO_ROWS
        wanted, topics = np.frombuffer(b"".join(signatures), "V32"), self._signatures
        (rows,) = (self._heads == wanted.view("u8")[::4, None]).any(axis=0).nonzero()
        if len(rows):
            rows = rows[(topics[rows] == wanted[:, None]).any(axis=0)]
        if words and len(rows):
            rows = rows[self.array["end"][rows] - self.array["start"][rows] >= 32 * words]
        return np.asarray(rows)

    def at(self, rows: Rows | list[int]) -> list[Log]:
        """Each costs about two microseconds."""
        if not len(rows):
            return []
        data = self._data[1].data
        return [
            Log(
                (block, position, index),
                block,
                time,
                None if hashed == _NO_HASH else hashed,
                None if signer == _NO_ADDRESS else signer,
                None if called == _NO_ADDRESS else called,
                address,
                tuple(topics[:count]),
                bytes(data[start:end]),
            )
            for block, position, index, time, start, end, hashed, signer, called, address, count,
            *topics in self.array[rows].tolist()
        ]  # fmt: skip

    def matching(self, *signatures: bytes) -> list[Log]:
        """Return the logs whose first topic is one of these, in the order of the chain."""
        return self.at(self.rows(*signatures))

    def amounts(self, rows: Rows, words: int) -> NDArray[np.float64]:
        """The first words of each one's data, which must have that many. One row at least."""
        content, width = self._data[1], 32 * words
        windows = np.ndarray((len(content) - width + 1, width), np.uint8, content, strides=(1, 1))
        return base_units(windows[self.array["start"][rows]].reshape(-1, 32)).reshape(-1, words)

    def parties(self, rows: Rows, topic: int) -> NDArray[np.void]:
        """The address in that topic of each."""
        words = np.ascontiguousarray(self.array[f"topic{topic}"][rows])
        return words.view([("padding", "V12"), ("address", "V20")])["address"]

    def of_transaction(self, block: int, hashed: bytes | None) -> list[Log]:
        if not (hashed and len(self._logs)):
            return []
        start, end = self._blocks.searchsorted([block, block + 1])
        (rows,) = (self._hash_heads[start:end] == np.frombuffer(hashed, "u8")[0]).nonzero()
        return [log for log in self.at(rows + start) if log.hash == hashed]

    @cached_property
    def array(self) -> Records:
        """An address or hash that is not known is all zero."""
        logs, array = self._logs, np.zeros(len(self._logs), _ROW)
        array["block"], array["time"] = self._blocks, numbers_of(logs["block_timestamp"], 0)
        array["index"] = numbers_of(logs["log_index"], 0)
        array["start"], array["end"] = self._data[0][:-1], self._data[0][1:]
        array["hash"], array["address"] = (
            voids_of(logs["transaction_hash"]),
            voids_of(logs["address"]),
        )
        for position in range(4):
            topic = logs[f"topic{position}"]
            array[f"topic{position}"] = voids_of(topic) if position else self._signatures
            array["topics"] += are_valid(topic)
        transactions = self._transactions
        rows = transactions.rows_of(logs)
        array["position"] = transactions.positions_of(logs, rows)
        array["signer"] = transactions.signer.view("V20")[rows, 0]
        array["called"] = transactions.called.view("V20")[rows, 0]
        return array

    @cached_property
    def _signatures(self) -> NDArray[np.void]:
        return voids_of(self._logs["topic0"])

    @cached_property
    def _heads(self) -> NDArray[np.uint64]:
        return np.ascontiguousarray(self._signatures.view("u8")[::4])

    @cached_property
    def _hash_heads(self) -> NDArray[np.uint64]:
        return np.ascontiguousarray(np.ascontiguousarray(self.array["hash"]).view("u8")[::4])

    @cached_property
    def _blocks(self) -> NDArray[np.integer]:
        return numbers_of(self._logs["block_number"], 0)

    @cached_property
    def _data(self) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """Where each log's data starts, and all of it."""
        data = one_array(self._logs["data"])
        _, offsets, content = data.buffers()
        starts = np.frombuffer(offsets, np.int64, len(data) + 1, 8 * data.offset)
        return starts, np.frombuffer(content or b"", np.uint8)
