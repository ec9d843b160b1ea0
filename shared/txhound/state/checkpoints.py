"""Saves a running service's state every few seconds, writing only what has changed.

    features.npz                         the snapshot, with the service's position in its input
    features.npz.d/checkpoint-*/         a database as of that snapshot, and as of the one before
    features.npz.d/working-*/            the working copies of one running process

Replacing the snapshot, which names its checkpoints, is the one step that commits. So whenever a
process dies or the disk fills, the snapshot and its checkpoints are whole and of one moment.
"""

import os
import secrets
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from txhound.chain.networks import Chain
from txhound.settings import Settings
from txhound.state.atomic import atomic_write, remove_stale_drafts
from txhound.state.database import Database, storage_error
from txhound.state.snapshots import (
    DATABASES,
    Checkpointed,
    Snapshot,
    folder_beside,
    read_snapshot,
    write_arrays,
)
from txhound.state.store import State, prefixed

CHECKPOINT_PREFIX = "checkpoint-"


def snapshot_path(settings: Settings, chain: Chain, service: str) -> Path:
    return settings.state_dir / settings.stream / chain / f"{service}.npz"


def saving_lock(snapshot: Path) -> FileLock:
    """Return the lock that keeps a snapshot and its checkpoints from changing while it is held."""
    return FileLock(folder_beside(snapshot) / "saving.lock")


def is_in_use(snapshot: Path) -> bool:
    """Return whether a running process keeps its state there."""
    return any(map(_is_held, folder_beside(snapshot).glob("working-*")))


class Checkpointer:
    """Keeps one new stage's state at `path`. Several processes may, as when one takes over."""

    def __init__(self, path: Path, chain: Chain, stage: Checkpointed) -> None:
        self.path, self._chain, self._stage = path, chain, stage
        self._folder = folder_beside(path)
        self._working = self._folder / f"working-{secrets.token_hex(8)}"
        self._running = FileLock(self._working / "lock", thread_local=False)
        self._saved: set[Path] = set()
        with self._locked():
            for folder in self._folder.glob("working-*"):
                if not _is_held(folder):
                    shutil.rmtree(folder)
            self._running.acquire()
        for storage in stage.storages.values():
            storage.database.work_in(self._working)

    def restore(self, check: Callable[[Snapshot], None]) -> Snapshot | None:
        """Restore the stage and return its snapshot, if there is one and `check` does not raise."""
        with self._locked():
            if not self.path.exists():
                return None
            check(snapshot := read_snapshot(self.path))
            snapshot.restore_into(self._stage)
        self._saved = set(snapshot.databases.values())
        # A snapshot with no database may be large, and is best written before the stream starts.
        for storage in self._stage.storages.values():
            storage.tidy()
        return snapshot

    def begin(self, position: State) -> Callable[[], None]:
        """Fix the state as it is now, and return a function that saves it with `position`.

        That function may run on another thread while the stage goes on. It must be called once.
        """
        state = {**self._stage.checkpoint(), **position}
        every = {name: storage.database for name, storage in self._stage.storages.items()}
        databases = {name: database for name, database in every.items() if database.is_open}
        for database in databases.values():
            database.freeze()
        return partial(self._save, state, databases)

    def close(self) -> None:
        """Remove the working copies. The stage cannot be used after this."""
        for storage in self._stage.storages.values():
            storage.database.close()
        with self._locked():
            self._running.release()
            shutil.rmtree(self._working, ignore_errors=True)

    def _save(self, state: State, databases: dict[str, Database]) -> None:
        folders = {
            name: self._folder / f"{CHECKPOINT_PREFIX}{secrets.token_hex(8)}" for name in databases
        }
        names = {name: np.array(folder.name) for name, folder in folders.items()}
        try:
            with self._locked():
                for name, database in databases.items():
                    database.save_checkpoint(folders[name])
                    database.thaw()
                sync_folder(self._folder)
                remove_stale_drafts(self.path)
                # Undo journals are most of it, and are mostly zeros.
                with (
                    atomic_write(self.path) as file,
                    zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
                ):
                    write_arrays(archive, self._chain, {**state, **prefixed(DATABASES, names)})
                sync_folder(self.path.parent)
                # The previous ones stay, for a reader that has only just read their names.
                kept, self._saved = self._saved | set(folders.values()), set(folders.values())
                for folder in set(self._folder.glob(f"{CHECKPOINT_PREFIX}*")) - kept:
                    shutil.rmtree(folder)
        finally:
            for database in databases.values():
                database.thaw()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with saving_lock(self.path):
                yield
        except OSError as error:
            raise storage_error(error, self.path) from error


def _is_held(working: Path) -> bool:
    with suppress(Timeout), FileLock(working / "lock", timeout=0):
        return False
    return True


def sync_folder(folder: Path) -> None:
    """Make the names in a folder outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
