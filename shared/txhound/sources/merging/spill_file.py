"""Keeps rows in a temporary file, in numbered partitions that are read back one at a time."""

import os
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from txhound.errors import InputError

# A piece is copied on its way to disk, so it is kept small.
_PIECE_ROWS = 65_536


class SpillFile:
    """A table for each partition, whose rows come back in the order in which they were put.

    The file has no name, so the system frees it however the process ends.
    Raises InputError when the disk is full or the folder cannot be used.
    """

    def __init__(self, schema: pa.Schema, folder: Path | None) -> None:
        self.schema = schema
        self.rows = 0
        """How many rows were ever put."""
        self._folder = folder
        self._pieces: dict[int, array[int]] = {}
        """For each partition, the offset and the size of each of its pieces in turn."""
        self._size = 0
        with self._as_input_error():
            file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        self._descriptor = file.fileno()
        weakref.finalize(self, file.close)

    def __getitem__(self, partition: int) -> pa.Table:
        extents = self._pieces.get(partition)
        if not extents:
            return self.schema.empty_table()
        return pa.Table.from_batches(map(self._read, extents[::2], extents[1::2]), self.schema)

    def __setitem__(self, partition: int, table: pa.Table) -> None:
        self._pieces.pop(partition, None)
        self.put(partition, table)

    def pop(self, partition: int) -> pa.Table:
        """Remove and return the rows of a partition."""
        table = self[partition]
        self._pieces.pop(partition, None)
        return table

    def values(self) -> Iterator[pa.Table]:
        """Yield the partitions that hold any rows, in order."""
        return (self[partition] for partition in sorted(self._pieces))

    def put(self, partition: int, table: pa.Table) -> None:
        self.rows += len(table)
        for start in range(0, len(table), _PIECE_ROWS):
            for piece in table.slice(start, _PIECE_ROWS).combine_chunks().to_batches():
                content = piece.serialize()
                self._pieces.setdefault(partition, array("q")).extend((self._size, len(content)))
                self._append(memoryview(content))

    def scatter(self, partitions: NDArray[np.int64], table: pa.Table) -> None:
        """Put each row of `table` in the partition that `partitions` gives for it."""
        if not len(table):
            return
        if np.any(partitions[1:] < partitions[:-1]):
            order = np.argsort(partitions, kind="stable")
            partitions, table = partitions[order], table.take(order)
        starts = np.flatnonzero(np.diff(partitions, prepend=-1))
        for start, end in zip(starts, [*starts[1:], len(table)], strict=True):
            self.put(int(partitions[start]), table.slice(start, end - start))

    def _append(self, content: memoryview) -> None:
        with self._as_input_error():
            while content:
                written = os.pwrite(self._descriptor, content, self._size)
                self._size += written
                content = content[written:]

    def _read(self, offset: int, size: int) -> pa.RecordBatch:
        content = pa.allocate_buffer(size)
        room = memoryview(content)
        with self._as_input_error():
            # One call reads at most 2 GiB.
            while room and (count := os.preadv(self._descriptor, [room], offset)):
                offset, room = offset + count, room[count:]
        return pa.ipc.read_record_batch(content, self.schema)

    @contextmanager
    def _as_input_error(self) -> Iterator[None]:
        # As an OSError, it would be blamed on the input file that is open at the time.
        try:
            yield
        except OSError as error:
            raise InputError(
                f"cannot hold the temporary files of a large input: {error.strerror}. Set "
                "TXHOUND_TEMP_DIR to a folder on a disk with room, or raise TXHOUND_MEMORY_ROWS",
                self._folder or tempfile.tempdir,
            ) from error
