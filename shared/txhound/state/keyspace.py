"""One store's share of the database, and the form that records take in it.

Every value starts with the number of the block that last changed it, in eight bytes, so that old
entries can be found and dropped without knowing what they hold. Records follow that with the id of
their layout, and are converted by field name if that is no longer today's.
"""

import io
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.state.database import Database
from txhound.state.records import converted
from txhound.state.store import BEFORE_GENESIS

BLOCK_BYTES = 8
_HEADER = np.dtype([("block", "<i8"), ("layout", "V4")])
_PAGE = 4096


class KeyspaceFacts(Struct):
    """What a snapshot records of a keyspace. A new field needs a default."""

    entries: int = 0
    """How many keys are on disk and not in a cache. With none, the disk need not be asked."""
    swept_before: int = BEFORE_GENESIS
    """Entries from before this block have been dropped, or are being dropped."""
    sweep_from: bytes | None = None
    """The key at which an unfinished sweep goes on."""
    layouts: dict[bytes, bytes] = {}
    """Each layout that its records may have, as an empty .npy file, by id."""


def block_header(block: int) -> bytes:
    return block.to_bytes(BLOCK_BYTES, "little", signed=True)


def block_of(value: bytes) -> int:
    return int.from_bytes(value[:BLOCK_BYTES], "little", signed=True)


def prefix_of(name: str) -> bytes:
    return zlib.crc32(name.encode()).to_bytes(4)


class Keyspace:
    """The entries under one name. Those unchanged for `keep_seconds` may be dropped at any time.

    So a store that gives `keep_seconds` must itself ignore such entries.
    """

    def __init__(self, database: Database, name: str, keep_seconds: float | None) -> None:
        self.name, self.keep_seconds, self.facts = name, keep_seconds, KeyspaceFacts()
        self.written = 0
        """How many entries were written since the last sweep step."""
        self._database, self._prefix = database, prefix_of(name)

    def get(self, keys: Iterable[bytes]) -> list[bytes | None]:
        return self._database.get(self._whole(keys))

    def put(self, keys: Iterable[bytes], values: list[bytes]) -> None:
        self._database.write(zip(self._whole(keys), values, strict=True))
        self.written += len(values)

    def delete(self, keys: Iterable[bytes]) -> None:
        self._database.write(deleted=self._whole(keys))

    def older_than(self, block: int, start: bytes, limit: int) -> tuple[list[bytes], bytes | None]:
        """Look at `limit` entries from the key `start` on, for those last changed before `block`.

        Return their keys, and the key to go on from, which is None at the end.
        """
        cut = len(self._prefix)
        entries = self._database.scan(self._prefix + start, self._prefix, limit)
        blocks = np.array([value for _, value in entries], f"S{BLOCK_BYTES}").view("<i8")
        old = [entries[row][0][cut:] for row in np.flatnonzero(blocks < block).tolist()]
        return old, entries[-1][0][cut:] + b"\0" if len(entries) == limit else None

    def pages(self, prefix: bytes = b"", size: int = _PAGE) -> Iterator[list[tuple[bytes, bytes]]]:
        """Yield every entry that has this prefix, in the order of keys, `size` at a time."""
        start = prefix = self._prefix + prefix
        while entries := self._database.scan(start, prefix, size):
            yield [(key[len(self._prefix) :], value) for key, value in entries]
            if len(entries) < size:
                return
            start = entries[-1][0] + b"\0"

    def _whole(self, keys: Iterable[bytes]) -> list[bytes]:
        prefix = self._prefix
        return [prefix + key for key in keys]


class RecordCodec:
    """Turns a keyspace's values into records and back. A value holds one record, or a list."""

    def __init__(self, keyspace: Keyspace, dtype: np.dtype[np.void]) -> None:
        self._keyspace, self._dtype = keyspace, dtype
        self._value = np.dtype([*_HEADER.descr, ("record", f"V{dtype.itemsize}")])
        file = io.BytesIO()
        np.save(file, np.empty(0, dtype), allow_pickle=False)
        self._layout = file.getvalue()
        # It must not end in a zero byte, as those are cut off.
        self._layout_id = (zlib.crc32(self._layout) | 1).to_bytes(4)
        self._earlier: dict[bytes, np.dtype[np.void]] = {}

    def encode(self, records: Records) -> list[bytes]:
        """Return a value for each record, as of its `last_block`, without its trailing zeros."""
        self._keyspace.facts.layouts[self._layout_id] = self._layout
        values = np.empty(len(records), self._value)
        values["block"], values["layout"] = records["last_block"], self._layout_id
        values["record"] = records.view(self._value["record"])
        encoded: list[bytes] = values.view(f"S{values.itemsize}").tolist()
        return encoded

    def decode(self, values: list[bytes]) -> Records:
        """Read what `encode` wrote."""
        return np.array(self._bodies(values), f"S{self._dtype.itemsize}").view(self._dtype)

    def encode_lists(self, records: Records, ends: NDArray[np.int64]) -> list[bytes]:
        """Return a value for each run of records, as of the `block` of its last."""
        self._keyspace.facts.layouts[self._layout_id] = self._layout
        headers = np.empty(len(ends), _HEADER)
        headers["block"], headers["layout"] = records["block"][ends - 1], self._layout_id
        body, stops = records.tobytes(), (ends * records.itemsize).tolist()
        runs = zip(headers.view(f"V{_HEADER.itemsize}").tolist(), [0, *stops], stops, strict=False)
        return [header + body[start:stop] for header, start, stop in runs]

    def decode_lists(self, values: list[bytes]) -> tuple[Records, NDArray[np.int64]]:
        """Read what `encode_lists` wrote, and return the records and the length of each list."""
        bodies = self._bodies(values)
        lengths = np.fromiter(map(len, bodies), np.int64, len(bodies)) // self._dtype.itemsize
        return np.frombuffer(bytearray().join(bodies), self._dtype), lengths

    def _bodies(self, values: list[bytes]) -> list[bytes]:
        start, today = _HEADER.itemsize, self._layout_id
        return [
            value[start:] if value[BLOCK_BYTES:start] == today else self._converted(value)
            for value in values
        ]

    def _converted(self, value: bytes) -> bytes:
        layout_id, body = value[BLOCK_BYTES : _HEADER.itemsize], value[_HEADER.itemsize :]
        if layout_id not in self._earlier:
            empty = np.load(io.BytesIO(self._keyspace.facts.layouts[layout_id]), allow_pickle=False)
            self._earlier[layout_id] = empty.dtype
        dtype = self._earlier[layout_id]
        stored = np.frombuffer(body + bytes(-len(body) % dtype.itemsize), dtype)
        return converted(stored, self._dtype).tobytes()
