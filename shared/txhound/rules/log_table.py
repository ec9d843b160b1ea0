"""A batch's logs as arrays, so that a rule pays only for those that it looks at closely."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.columns import base_units
from txhound.chain.records import ChainBatch
from txhound.features.events import LAST_IN_BLOCK
from txhound.features.layout import Records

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
    def __init__(self, batch: ChainBatch) -> None:
        self._logs, self._transactions = batch.logs, batch.transactions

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
        array["block"], array["time"] = self._blocks, _numbers(logs["block_timestamp"], 0)
        array["index"] = _numbers(logs["log_index"], 0)
        array["position"] = _numbers(logs["transaction_index"], LAST_IN_BLOCK)
        array["start"], array["end"] = self._data[0][:-1], self._data[0][1:]
        array["hash"], array["address"] = _voids(logs["transaction_hash"]), _voids(logs["address"])
        for position in range(4):
            topic = logs[f"topic{position}"]
            array[f"topic{position}"] = _voids(topic) if position else self._signatures
            array["topics"] += _are_valid(_whole(topic))
        if len(self._transactions):
            self._add_transactions(array)
        return array

    def _add_transactions(self, array: Records) -> None:
        transactions = self._transactions
        hashes = _whole(transactions["transaction_hash"])
        found = _numbers(pc.index_in(self._logs["transaction_hash"], hashes, skip_nulls=True), -1)
        # A match in another block would be there or not, according to the size of the batch.
        blocks = _numbers(transactions["block_number"], 0)
        (rows,) = ((found >= 0) & (blocks[found] == self._blocks)).nonzero()
        array["signer"][rows] = _voids(transactions["from_address"])[found[rows]]
        array["called"][rows] = _voids(transactions["to_address"])[found[rows]]
        if self._logs["transaction_index"].null_count:
            rows = rows[array["position"][rows] == LAST_IN_BLOCK]
            positions = _numbers(transactions["transaction_index"], LAST_IN_BLOCK)
            array["position"][rows] = positions[found[rows]]

    @cached_property
    def _signatures(self) -> NDArray[np.void]:
        return _voids(self._logs["topic0"])

    @cached_property
    def _heads(self) -> NDArray[np.uint64]:
        return np.ascontiguousarray(self._signatures.view("u8")[::4])

    @cached_property
    def _hash_heads(self) -> NDArray[np.uint64]:
        return np.ascontiguousarray(np.ascontiguousarray(self.array["hash"]).view("u8")[::4])

    @cached_property
    def _blocks(self) -> NDArray[np.int64]:
        return _numbers(self._logs["block_number"], 0)

    @cached_property
    def _data(self) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """Where each log's data starts, and all of it."""
        data = _whole(self._logs["data"])
        _, offsets, content = data.buffers()
        starts = np.frombuffer(offsets, np.int64, len(data) + 1, 8 * data.offset)
        return starts, np.frombuffer(content or b"", np.uint8)


# These read Arrow's buffers, since its functions cost more to call than one block takes to copy.


def _numbers(column: pa.ChunkedArray, unknown: int) -> NDArray[np.int64]:
    return _values(column, f"i{column.type.byte_width}", unknown)


def _voids(column: pa.ChunkedArray) -> NDArray[np.void]:
    return _values(column, f"V{column.type.byte_width}", bytes(column.type.byte_width))


def _values(column: pa.ChunkedArray, form: str, unknown: int | bytes) -> NDArray[Any]:
    array = _whole(column)
    values = np.frombuffer(array.buffers()[1], form, array.offset + len(array))[array.offset :]
    if array.null_count:
        values = values.copy()
        values[~_are_valid(array)] = unknown
    return values


def _are_valid(array: pa.Array) -> NDArray[np.bool_]:
    if not array.null_count:
        return np.ones(len(array), np.bool_)
    whole_bytes, skipped = divmod(array.offset, 8)
    bits = np.frombuffer(array.buffers()[0], np.uint8)[whole_bytes:]
    return np.unpackbits(bits, count=skipped + len(array), bitorder="little")[skipped:].view("?")


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
