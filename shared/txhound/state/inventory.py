"""Finds a stream's state in `state_dir`, fixes it for a reader while services run, and checks it.

A stream's state is in *parts* that do not depend on each other: one for each chain, and the labels.
"""

import os
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock
from msgspec import Struct

from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError, short_error
from txhound.settings import Settings
from txhound.state.checkpoints import CHECKPOINT_PREFIX, saving_lock
from txhound.state.database import (
    RESTORE_ADVICE,
    Database,
    StorageError,
    check_table,
    link_files,
    storage_error,
)
from txhound.state.snapshots import Snapshot, folder_beside, read_snapshot
from txhound.state.storage import Storage
from txhound.state.store import BEFORE_GENESIS, WALLETS_PREFIX, unpack, unprefixed

BUNDLES_FOLDER = "_bundles"
"""The copies of bundles, beside the streams' folders. No stream can have this name."""
LABELS = "labels"

_NAME = r"[A-Za-z0-9][\w.+-]{0,127}"
_LOCK_WAIT_SECONDS = 60
_NOT_DAMAGE = "SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY"


class Position(Struct, frozen=True):
    """Where one snapshot stands. An older one may lack any of the numbers."""

    snapshot: str
    block: int | None
    offset: int | None
    reach_seconds: int | None


def parts_of(chain: Chain | None) -> list[str]:
    return [*([chain] if chain else NETWORKS), LABELS]


def is_name_in(part: str, name: str) -> bool:
    """Return whether a part can have a file of this name. Such a name leads out of no folder."""
    snapshot = rf"({part}/{_NAME}|follow-{part})\.npz(\.log|\.d/{_NAME}/{_NAME})?"
    others = rf"{part}/{_NAME}\.sqlite|{BUNDLES_FOLDER}/{_NAME}/{_NAME}"
    pattern = rf"{LABELS}\.sqlite" if part == LABELS else f"{snapshot}|{others}"
    return re.fullmatch(pattern, name, re.ASCII) is not None


def home_of(settings: Settings, name: str) -> Path:
    """Return where a file belongs. Names start from the stream's folder, but for bundles."""
    is_bundle = name.startswith(f"{BUNDLES_FOLDER}/")
    return settings.state_dir / ("" if is_bundle else settings.stream) / name


def log_beside(snapshot: Path) -> Path:
    """Return the log of the messages that an in-process `follow` has had since its snapshot."""
    return snapshot.with_name(f"{snapshot.name}.log")


def snapshots_in(folder: Path, part: str) -> list[Path]:
    """Return a part's snapshots in a stream's folder, in the order of the pipeline."""
    services = sorted(folder.glob(f"{part}/*.npz"), key=lambda path: path.stem != "features")
    return [*services, *folder.glob(f"follow-{part}.npz")]


def sqlite_files_in(folder: Path, part: str) -> list[Path]:
    return sorted([*folder.glob(f"{part}/*.sqlite"), *folder.glob(f"{part}.sqlite")])


@contextmanager
def scratch_folder(settings: Settings) -> Iterator[Path]:
    """Yield an empty folder on the state's disk. One process at a time has it, and others wait."""
    stream = settings.state_dir / settings.stream
    folder = stream / ".scratch"
    try:
        with FileLock(stream / ".scratch.lock"):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise storage_error(error, stream) from error


class StateCopy:
    """One part of a stream's state, which stays as it is. It shares its large files with that."""

    def __init__(self, settings: Settings, part: str, folder: Path) -> None:
        """Make the copy in a new folder. Raise InputError for damage outside the .sst files."""
        self._settings, self._folder = settings, folder
        self.positions: list[Position] = []
        self.bundles: list[Path] = []
        stream = settings.state_dir / settings.stream
        (folder / part).mkdir(parents=True)
        for path in snapshots_in(stream, part):
            self._add_snapshot(path, path.relative_to(stream).as_posix())
        for path in sqlite_files_in(stream, part):
            _copy_sqlite(path, folder / path.relative_to(stream))
        names = (path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")))
        self.files = {
            name: folder / name
            for name in names
            if is_name_in(part, name) and (folder / name).is_file()
        }

    def check(self, name: str) -> None:
        """Raise StorageError if one of `files` is an .sst file with a wrong checksum."""
        if name.endswith(".sst") and not check_table(self.files[name], self._folder):
            cause = f"damaged state: a checksum is wrong. {RESTORE_ADVICE}"
            raise StorageError(cause, home_of(self._settings, name))

    def _add_snapshot(self, path: Path, name: str) -> None:
        copy = self._folder / name
        # The log comes first. It is cut only after a snapshot, so it cannot begin later than that.
        if log_beside(path).exists():
            _copy_sqlite(log_beside(path), log_beside(copy))
        _link_snapshot(path, copy)
        try:
            snapshot = read_snapshot(copy)
            for stage in snapshot.databases:
                with closing(Database(8, self._folder)) as database:
                    snapshot.open_database(stage, database)
        except InputError as error:
            raise InputError(error.cause, path) from error
        for unnamed in {*folder_beside(copy).glob("*")} - {*snapshot.databases.values()}:
            shutil.rmtree(unnamed)
        self.positions.append(_position(name, snapshot))
        named = _versions_in(snapshot)
        for bundle in sorted((self._settings.state_dir / BUNDLES_FOLDER).glob("*/")):
            if bundle.name in named:
                shutil.copytree(bundle, self._folder / BUNDLES_FOLDER / bundle.name)
                self.bundles.append(bundle)


def rows_in(path: Path) -> int:
    """Check a SQLite file, and count the rows of all its tables."""
    with _open_sqlite(path) as database:
        _check_sqlite(database)
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        quoted = (name.replace('"', '""') for (name,) in tables)
        return sum(database.execute(f'SELECT count(*) FROM "{it}"').fetchone()[0] for it in quoted)


def _link_snapshot(path: Path, copy: Path) -> None:
    # A released snapshot has no folder. Should one appear now, its checkpoints last for a while.
    with saving_lock(path) if folder_beside(path).exists() else nullcontext():
        try:
            os.link(path, copy)
        except OSError:
            shutil.copyfile(path, copy)
        for checkpoint in folder_beside(path).glob(f"{CHECKPOINT_PREFIX}*"):
            (target := folder_beside(copy) / checkpoint.name).mkdir(parents=True)
            link_files(checkpoint, target)


def _copy_sqlite(path: Path, copy: Path) -> None:
    with _open_sqlite(path) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
        _check_sqlite(target)


def _check_sqlite(database: sqlite3.Connection) -> None:
    if (verdict := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(verdict)


@contextmanager
def _open_sqlite(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path.absolute(), _LOCK_WAIT_SECONDS)) as database:
            yield database
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
            raise InputError(f"cannot be read or copied: {short_error(error)}", path) from error
        cause = f"damaged state: {short_error(error)}. {RESTORE_ADVICE}"
        raise StorageError(cause, path) from error


def _position(name: str, snapshot: Snapshot) -> Position:
    state = snapshot.state
    blocks, reaches = [int(state.get(f"{WALLETS_PREFIX}.last_block", BEFORE_GENESIS))], []
    for key in (key for key in state if key.endswith("storage.catalog")):
        storage = Storage()
        storage.restore(unprefixed(key.removesuffix(".catalog"), state))
        blocks.append(storage.clock.last_block)
        reaches.append(storage.clock.seconds_since(storage.cut_before))
    offset = state.get("next_offset", state.get("follow.offset"))
    return Position(
        snapshot=name,
        block=None if max(blocks) == BEFORE_GENESIS else max(blocks),
        offset=None if offset is None else int(offset),
        reach_seconds=min(reaches, default=None),
    )


def _versions_in(snapshot: Snapshot) -> set[str]:
    """Return the versions of the bundles that a feature service's schedule names."""

    def versions(value: object) -> Iterator[str]:
        if isinstance(value, dict):
            yield from (value[key] for key in ("version", "configured") if key in value)
            value = list(value.values())
        for item in value if isinstance(value, list) else ():
            yield from versions(item)

    schedule = snapshot.state.get("lineup")
    return set() if schedule is None else set(versions(unpack(schedule, dict[str, Any])))
