"""Reads logs: as arrays for a whole batch, one at a time, and as token transfers."""

import struct
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from txhound.chain.addresses import ZERO_ADDRESS
from txhound.chain.columns import Records, are_valid, base_units, numbers_of, one_array, voids_of
from txhound.chain.events import EVENTS, TRANSFER, UNDECLARED, WORD_BYTES, EventType
from txhound.chain.flows import Transactions
from txhound.chain.records import TOKEN_TRANSFERS, WORD

Rows = NDArray[np.intp]

_NO_ROWS: Rows = np.empty(0, np.intp)
_NO_HASH = bytes(32)
_ROW = np.dtype(
    [
        *((name, "i8") for name in ("block", "position", "index", "time", "start", "end")),
        ("transaction", "i8"),
        ("hash", "V32"),
        *((name, "V20") for name in ("signer", "actor", "called", "address")),
        ("topics", "u1"),
        *((f"topic{position}", "V32") for position in range(4)),
    ]
)
_PACKED = struct.Struct("=7q32s20s20s20s20sB32s32s32s32s")
"""The same row. It unpacks several times faster than numpy's `tolist`."""


class Log(Struct, frozen=True, gc=False):
    """One log as Python values. Its first seven fields mean what they do in a `Flow`."""

    place: tuple[int, int, int]
    block: int
    time: int
    hash: bytes | None
    signer: bytes | None
    actor: bytes | None
    called: bytes | None
    address: bytes
    event: EventType
    """What its first topic claims. Any contract can log anything, in any shape."""
    topics: tuple[bytes, ...]
    data: bytes

    @property
    def arguments(self) -> Any:
        """Its `EventArguments`, such as `log.arguments.amount1_out`."""
        return self.event.arguments_type(self.topics, self.data)

    @property
    def extra_topics(self) -> int:
        """How many more topics it has than its event declares. It is negative if any is missing."""
        return len(self.topics) - self.event.topic_count

    def arguments_in_order(self) -> dict[str, int]:
        """Return the arguments that are there as numbers, if contracts differ in what they index.

        The topics, and then the whole words of the data, are given the names in declared order.
        """
        names = self.event.parameters
        words = self.first_words(min(len(self.data) // WORD_BYTES, len(names)))
        return dict(zip(names, [*map(int.from_bytes, self.topics[1:]), *words], strict=False))

    def first_words(self, count: int) -> list[int]:
        """Return the first words of the data as numbers, with 0 for those past its end."""
        starts = range(0, WORD_BYTES * count, WORD_BYTES)
        return [int.from_bytes(self.data[start : start + WORD_BYTES]) for start in starts]


class HasTopic(Protocol):
    """An event, whether it is declared here or by a user."""

    @property
    def topic(self) -> bytes: ...


class LogTable:
    """A batch's logs as arrays, so that a rule pays only for those that it looks at closely."""

    def __init__(self, logs: pa.Table, transactions: Transactions) -> None:
        self._logs, self._transactions = logs, transactions

    def rows(self, *events: HasTopic, min_words: int = 0) -> Rows:
        """Return the rows of the logs of these events that have at least so many words of data."""
        if not len(self._logs):
            return _NO_ROWS
        wanted = np.frombuffer(b"".join([event.topic for event in events]), "V32")
        (rows,) = (self._topic_heads == wanted.view("u8")[::4, None]).any(axis=0).nonzero()
        if len(rows):
            rows = rows[(self._first_topics[rows] == wanted[:, None]).any(axis=0)]
        if min_words and len(rows):
            sizes = self.array["end"][rows] - self.array["start"][rows]
            rows = rows[sizes >= WORD_BYTES * min_words]
        return np.asarray(rows)

    def at(self, rows: Rows | list[int]) -> list[Log]:
        """Return these rows as Python values, at about a microsecond each."""
        if not len(rows):
            return []
        data, event_of = self._data[1].data, EVENTS.get
        return [
            Log(
                (block, position, index),
                block,
                time,
                None if hashed == _NO_HASH else hashed,
                None if signer == ZERO_ADDRESS else signer,
                None if actor == ZERO_ADDRESS else actor,
                None if called == ZERO_ADDRESS else called,
                address,
                event_of(first, UNDECLARED),
                (first, second, third, fourth)[:count],
                data[start:end].tobytes(),
            )
            for block, position, index, time, start, end, _, hashed, signer, actor, called,
            address, count, first, second, third, fourth
            in _PACKED.iter_unpack(self.array.take(rows).tobytes())
        ]  # fmt: skip

    def matching(self, *events: EventType, min_words: int = 0) -> list[Log]:
        """Return the logs that `rows` finds, in the order of the chain."""
        return self.at(self.rows(*events, min_words=min_words))

    def amounts(self, event: EventType, rows: Rows) -> SimpleNamespace:
        """Return a column of floats for each unindexed parameter, such as `amount1_out`.

        There must be a row at least, and each must have all the event's words of data.
        """
        words = self.words(rows, event.word_count)
        columns = base_units(words).reshape(-1, event.word_count).T
        names = [name for name, parameter in event.parameters.items() if not parameter.is_indexed]
        return SimpleNamespace(**dict(zip(names, columns, strict=True)))

    def words(self, rows: Rows, count: int) -> NDArray[np.uint8]:
        """Return a row of bytes for each of the first words of each log, which must have them."""
        content, width = self._data[1], WORD_BYTES * count
        windows = np.ndarray((len(content) - width + 1, width), np.uint8, content, strides=(1, 1))
        return np.asarray(windows[self.array["start"][rows]].reshape(-1, WORD_BYTES))

    def addresses(self, event: EventType, name: str, rows: Rows) -> NDArray[np.void]:
        """Return the column of an indexed address, all zero where a log lacks it."""
        words = np.ascontiguousarray(self.array[event.column(name)][rows])
        return words.view([("padding", "V12"), ("address", "V20")])["address"]

    def of_transaction(self, block: int, hashed: bytes | None) -> list[Log]:
        """Return the logs of the transaction with this hash, or none if that is not known."""
        if not (hashed and len(self._logs)):
            return []
        start, end = self._blocks.searchsorted([block, block + 1])
        (rows,) = (self._hash_heads[start:end] == np.frombuffer(hashed, "u8")[0]).nonzero()
        return [log for log in self.at(rows + start) if log.hash == hashed]

    @cached_property
    def array(self) -> Records:
        """A record for each log. An address or hash that is not known is all zero."""
        logs, array = self._logs, np.zeros(len(self._logs), _ROW)
        array["block"], array["time"] = self._blocks, numbers_of(logs["block_timestamp"], 0)
        array["index"] = numbers_of(logs["log_index"], 0)
        array["start"], array["end"] = self._data[0][:-1], self._data[0][1:]
        array["hash"] = voids_of(logs["transaction_hash"])
        array["address"] = voids_of(logs["address"])
        for position in range(4):
            topic = logs[f"topic{position}"]
            array[f"topic{position}"] = voids_of(topic) if position else self._first_topics
            array["topics"] += are_valid(topic)
        transactions = self._transactions
        array["transaction"] = rows = transactions.rows_of(logs)
        array["position"] = transactions.positions_of(logs, rows)
        array["signer"] = array["actor"] = transactions.signer.view("V20")[rows, 0]
        array["called"] = transactions.called.view("V20")[rows, 0]
        return array

    @cached_property
    def _first_topics(self) -> NDArray[np.void]:
        return voids_of(self._logs["topic0"])

    @cached_property
    def _topic_heads(self) -> NDArray[np.uint64]:
        return np.ascontiguousarray(self._first_topics.view("u8")[::4])

    @cached_property
    def _hash_heads(self) -> NDArray[np.uint64]:
        return np.ascontiguousarray(np.ascontiguousarray(self.array["hash"]).view("u8")[::4])

    @cached_property
    def _blocks(self) -> NDArray[np.integer]:
        return numbers_of(self._logs["block_number"], 0)

    @cached_property
    def _data(self) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """The offset of each log's data, and the data of all logs."""
        data = one_array(self._logs["data"])
        _, offsets, content = data.buffers()
        starts = np.frombuffer(offsets, np.int64, len(data) + 1, 8 * data.offset)
        return starts, np.frombuffer(content or b"", np.uint8)


def decode_transfers(logs: pa.Table) -> pa.Table:
    """Return the ERC-20 and ERC-721 transfers among `logs`, in the same order.

    The two standards share a signature. ERC-20 has three topics and the amount as its data;
    ERC-721 has the token's id as a fourth topic. Any other shape is not a transfer.
    """
    sender, recipient = TRANSFER.column("from"), TRANSFER.column("to")
    token_id = f"topic{TRANSFER.topic_count}"
    logs = logs.filter(pc.equal(logs["topic0"], pa.scalar(TRANSFER.topic, WORD)))
    has_amount = pc.equal(pc.binary_length(logs["data"]), WORD.byte_width)
    has_parties = pc.and_(logs[sender].is_valid(), logs[recipient].is_valid())
    logs = logs.filter(pc.and_(has_parties, pc.or_(logs[token_id].is_valid(), has_amount)))
    decoded = {
        "token_address": logs["address"],
        "from_address": _addresses_in(logs[sender]),
        "to_address": _addresses_in(logs[recipient]),
        "value": pc.coalesce(logs[token_id].cast(pa.large_binary()), logs["data"]),
        "is_nft": logs[token_id].is_valid(),
    }
    columns = [decoded[name] if name in decoded else logs[name] for name in TOKEN_TRANSFERS.names]
    return pa.table(columns, schema=TOKEN_TRANSFERS)


def _addresses_in(topic: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_slice(topic.cast(pa.large_binary()), 12, 32)
