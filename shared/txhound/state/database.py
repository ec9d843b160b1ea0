"""The embedded database behind the caches: RocksDB, opened when something is first written.

The open database is a working copy. It has no write-ahead log, and is thrown away with its process.
What lasts is a *checkpoint*: a folder of links to its files, which RocksDB never changes.
"""

import ctypes
import os
import resource
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import cast

import rocksdict

from txhound.errors import InputError, short_error

_MEGABYTE = 2**20
_TRIM_EVERY_BYTES = 128 * _MEGABYTE
"""Freed memory is returned after this much is written, or a backfill holds a gigabyte more."""
_OPEN_FILES = 10_000
_STALE_PERCENT = 50
"""The whole database is compacted once it has grown by this much since the last time."""
RESTORE_ADVICE = "Put a backup in its place with `txhound state restore`"


class StorageError(InputError):
    """The disk is full, or what is on it is damaged. The last checkpoint is as it was."""


class Database:
    """Ordered keys and values on disk. Two threads may use it at once, for different keys."""

    def __init__(self, cache_megabytes: int, temp_dir: Path | None = None) -> None:
        self._cache_megabytes = cache_megabytes
        self.folder = temp_dir
        """Where the working copy goes. None is the system's folder for temporary files."""
        self._shown_as = temp_dir or Path(tempfile.gettempdir())
        self._open: rocksdict.Rdict | None = None
        self._opening, self._writable = threading.Lock(), threading.Event()
        self._writable.set()
        self._compactions: list[threading.Thread] = []
        self._unlogged = rocksdict.WriteOptions()
        self._unlogged.disable_wal = True  # type: ignore[method-assign, assignment]
        self._bytes_since_trim = 0
        self.is_checkpointed = False
        """Whether a service saves it every few seconds, so that little may wait to be written."""

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @property
    def is_frozen(self) -> bool:
        """Whether a checkpoint is being made. A write would wait for it."""
        return not self._writable.is_set()

    @property
    def is_compacting(self) -> bool:
        return any(thread.is_alive() for thread in self._compactions)

    @property
    def size_bytes(self) -> int:
        if self._open is None:
            return 0
        return self._open.property_int_value("rocksdb.live-sst-files-size") or 0

    def work_in(self, folder: Path) -> None:
        """Keep the working copy in a service's own folder. Call it before any other method."""
        self.folder, self._shown_as, self.is_checkpointed = folder, folder.parent, True

    @contextmanager
    def filling(self, source: Path) -> Iterator[Path]:
        """Yield a new folder, and open the checkpoint that the caller puts in it from `source`."""
        self._shown_as = source
        with self._errors():
            folder = Path(tempfile.mkdtemp(prefix="txhound-state-", dir=self.folder))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            yield folder
            self._open_in(folder, is_new=not any(folder.iterdir()))

    def open_copy_of(self, checkpoint: Path) -> None:
        """Start from a checkpoint, which stays as it is."""
        with self.filling(checkpoint) as folder:
            # Reading RocksDB's entry file proves that this is no empty or missing folder.
            (checkpoint / "CURRENT").read_bytes()
            link_files(checkpoint, folder, may_point=not self.is_checkpointed)

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        """Return each key's value, or None. Sorted keys are quickest."""
        if self._open is None or not keys:
            return [None] * len(keys)
        with self._errors():
            return cast(list[bytes | None], self._open.get(list[object](keys)))  # type: ignore[arg-type]

    def scan(self, start: bytes, prefix: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        """Return the first `limit` entries from the key `start` on that have this prefix."""
        if self._open is None:
            return []
        with self._errors():
            items = cast(Iterator[tuple[bytes, bytes]], self._open.items(from_key=start))
            entries = list(islice(takewhile(lambda item: item[0].startswith(prefix), items), limit))
            if len(entries) < limit:
                # `items` is several times quicker than a cursor, but takes an error for the end.
                cursor = self._open.iter()
                cursor.seek(entries[-1][0] + b"\0" if entries else start)
                cursor.status()
            return entries

    def write(
        self, entries: Iterable[tuple[bytes, bytes]] = (), deleted: Iterable[bytes] = ()
    ) -> None:
        """Set some keys and delete others. Deleting opens no database."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in entries:
            batch.put(key, value)
        for key in deleted if self.is_open else ():
            batch.delete(key)
        if not batch.is_empty():
            self._write(batch)

    def delete_prefix(self, prefix: bytes) -> None:
        if self.is_open:
            batch = rocksdict.WriteBatch(raw_mode=True)
            batch.delete_range(prefix, prefix + b"\xff" * 1024)
            self._write(batch)

    def compact(self) -> None:
        """Start to give the room of deleted entries back, on another thread."""

        def run(database: rocksdict.Rdict) -> None:
            # RocksDB keeps any error, and the next write raises it.
            with suppress(Exception):
                database.compact_range(None, None)

        self._compactions[:] = [threading.Thread(target=run, args=(self._open,), daemon=True)]
        self._compactions[0].start()

    def freeze(self) -> None:
        """Hold writes back until `thaw`, so that another thread can save a checkpoint."""
        self._writable.clear()

    def thaw(self) -> None:
        self._writable.set()

    def save_checkpoint(self, folder: Path) -> None:
        """Make a new folder a checkpoint of the open database."""
        assert self._open is not None
        with self._errors():
            # A checkpoint would flush too, but would hold Python's lock all the while.
            self._open.flush(True)
            rocksdict.Checkpoint(self._open).create_checkpoint(str(folder))
        self._trim_heap()

    def close(self) -> None:
        if self._open is not None:
            self._open = None
            self._close()

    def _write(self, batch: rocksdict.WriteBatch) -> None:
        self._writable.wait()
        with self._opening:
            if self._open is None:
                with self.filling(self._shown_as):
                    pass
        assert self._open is not None
        self._bytes_since_trim += batch.size_in_bytes()
        with self._errors():
            self._open.write(batch, self._unlogged)
        if self._bytes_since_trim >= _TRIM_EVERY_BYTES:
            self._trim_heap()

    def _trim_heap(self) -> None:
        """Return freed memory to the system. With glibc, each flush and compaction leaves more."""
        self._bytes_since_trim = 0
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)

    def _open_in(self, folder: Path, *, is_new: bool) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            wanted = min(_OPEN_FILES, hard) if hard >= 0 else _OPEN_FILES
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        options = _options(self._cache_megabytes)
        options.create_if_missing(is_new)
        # Naming the column family keeps rocksdict from using the options that were saved with it.
        self._open = rocksdict.Rdict(str(folder), options, {"default": options})
        self._close = weakref.finalize(self, _close, self._open, self._compactions, folder)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # rocksdict raises nothing more exact.
            raise storage_error(error, self._shown_as) from error


def storage_error(error: Exception, path: Path) -> StorageError:
    """Return what to tell the user of a failure to read or write stored state."""
    text = short_error(error)
    if any(cause in text for cause in ("No space left", "quota exceeded", "File too large")):
        return StorageError(
            "the disk is full. Nothing that was saved is lost: make room, or lower "
            f"state_gigabytes, and start again ({text})",
            path,
        )
    if isinstance(error, FileNotFoundError) or text.startswith(("Corruption", "NotFound")):
        return StorageError(f"damaged state: {text}. {RESTORE_ADVICE}", path)
    return StorageError(f"the state cannot be read or written: {text}", path)


def link_files(checkpoint: Path, folder: Path, *, may_point: bool = False) -> None:
    """Put a checkpoint's files in a folder, sharing the large ones, which never change.

    Where a hard link cannot be made they are copied, or with `may_point` linked symbolically.
    """
    for file in checkpoint.iterdir():
        target = folder / file.name
        if file.suffix == ".sst":
            with suppress(OSError):
                os.link(file, target)
            if may_point and not target.exists():
                target.symlink_to(file.resolve())
        if not target.exists():
            shutil.copyfile(file, target)


def check_table(file: Path, scratch: Path) -> bool:
    """Read every checksum of one .sst file, and return whether all hold."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        Path(folder, file.name).symlink_to(file.resolve())
        # rocksdict has no call for this, but a repair reads each file and sets bad ones aside.
        try:
            rocksdict.Rdict.repair(folder, _options(8))
        except Exception as error:
            raise storage_error(error, scratch) from error
        return not Path(folder, "lost", file.name).is_symlink()


def _options(cache_megabytes: int) -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.set_block_cache(rocksdict.Cache(cache_megabytes * _MEGABYTE))
    # Most keys that are asked for are new. The filters that say so count against the cache, in
    # parts, so that memory does not grow with the database.
    table.set_bloom_filter(10, False)
    table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    table.set_cache_index_and_filter_blocks(True)
    table.set_pin_l0_filter_and_index_blocks_in_cache(True)
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(64 * _MEGABYTE)
    options.set_max_write_buffer_number(3)
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(0.02)
    # Levelled compaction rewrites each entry so often that a backfill has to wait for it.
    tiers = rocksdict.UniversalCompactOptions()
    tiers.max_size_amplification_percent = _STALE_PERCENT
    options.set_compaction_style(rocksdict.DBCompactionStyle.universal())
    options.set_universal_compaction_options(tiers)
    options.set_level_zero_file_num_compaction_trigger(8)
    # With one thread, new files would pile up behind a compaction of the whole database.
    options.set_max_background_jobs(3)
    options.set_bytes_per_sync(4 * _MEGABYTE)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(8 * _MEGABYTE)
    return options


def _close(database: rocksdict.Rdict, compactions: list[threading.Thread], folder: Path) -> None:
    # The working copy is of no further use, so a failure to flush it does not matter.
    with suppress(Exception):
        database.cancel_all_background(True)
    for thread in compactions:
        thread.join()
    with suppress(Exception):
        database.close()
    shutil.rmtree(folder, ignore_errors=True)
