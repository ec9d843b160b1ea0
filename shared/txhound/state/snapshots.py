"""Snapshots: a stage's state as one checksummed .npz file, with a version and no pickle.

The arrays hold what is not in a database. A snapshot that is meant to be moved also holds each
database's files. One that a service saves every few seconds names a folder beside it instead: see
`checkpoints.py`.
"""

import errno
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Protocol

import msgspec
import numpy as np

from txhound.chain.networks import Chain, parse_chain
from txhound.errors import InputError, short_error
from txhound.state.database import Database, storage_error
from txhound.state.migrations import FORMAT_VERSION, migrated
from txhound.state.records import LayoutError, converted
from txhound.state.storage import Storage
from txhound.state.store import ALERTER_PREFIX, WALLETS_PREFIX, State, prefixed, unprefixed

DATABASES = "databases"
"""The prefix of the arrays that name each database's checkpoint, and the folder of their files."""

# Every snapshot of these stages has had this key. Without it, the file is of another service.
_REQUIRED = f"{WALLETS_PREFIX}.wallets", f"{ALERTER_PREFIX}.incidents", "next_sequence"
_PLAIN_NAME = re.compile(r"\w[\w.-]*")


class Checkpointed(Protocol):
    """What a snapshot can be taken of and restored into: a stage, or a service that holds one."""

    @property
    def storages(self) -> Mapping[str, Storage]:
        """The storage of each stage in it, by the stage's prefix."""

    def checkpoint(self) -> State: ...

    def restore(self, state: State) -> None: ...


@dataclass(frozen=True)
class Snapshot:
    """A snapshot that was read, and migrated to today's format."""

    path: Path
    chain: Chain
    state: State
    databases: Mapping[str, Path] = field(default_factory=dict)
    """Where each stage's database is: a checkpoint's folder, or the snapshot file that holds it."""

    @property
    def is_of_services(self) -> bool:
        """Whether services saved it, each of which holds only its own stage."""
        return "topic_identity" in self.state

    def has_stage(self, prefix: str) -> bool:
        return any(key.startswith(f"{prefix}.") and key in self.state for key in _REQUIRED)

    def restore_into(self, stage: Checkpointed) -> None:
        """Restore a stage that is new and empty, or raise InputError.

        Records are converted to today's layout by field name. A store that the snapshot lacks, such
        as that of a later rule or of one that was switched off, starts empty.
        """
        state = {}
        for key, empty in stage.checkpoint().items():
            array = self.state.get(key, None if key in _REQUIRED else empty)
            if array is None or array.ndim != empty.ndim:
                raise InputError(f"damaged state: {key} is missing or malformed", self.path)
            try:
                state[key] = converted(array, empty.dtype)
            except LayoutError as error:
                raise InputError(
                    f"damaged state: {key} is malformed: {error}", self.path
                ) from error
        for name in stage.storages.keys() & self.databases.keys():
            self.open_database(name, stage.storages[name].database)
        try:
            stage.restore(state)
        except msgspec.DecodeError as error:
            raise InputError(f"damaged state: {short_error(error)}", self.path) from error

    def open_database(self, name: str, database: Database) -> None:
        """Give a new database the contents of one of the snapshot's, which stays as it is."""
        source = self.databases[name]
        if not source.is_file():
            database.open_copy_of(source)
            return
        with (
            database.filling(source) as folder,
            _read_errors(source),
            zipfile.ZipFile(source) as archive,
        ):
            for file in zipfile.Path(archive, f"{DATABASES}/{name}/").iterdir():
                with file.open("rb") as packed, (folder / _plain(file.name)).open("wb") as copy:
                    shutil.copyfileobj(packed, copy)


def folder_beside(snapshot: Path) -> Path:
    """Return the folder in which a service keeps the databases of its snapshot."""
    return snapshot.with_name(f"{snapshot.name}.d")


def write_snapshot(file: BinaryIO, chain: Chain, stage: Checkpointed) -> None:
    """Write a stage's whole state, its databases included."""
    state = stage.checkpoint()
    databases = {name: own.database for name, own in stage.storages.items() if own.database.is_open}
    names = prefixed(DATABASES, dict.fromkeys(databases, np.array("")))
    with zipfile.ZipFile(file, "w") as archive:
        write_arrays(archive, chain, {**state, **names})
        for name, database in databases.items():
            with tempfile.TemporaryDirectory(dir=database.folder) as temporary:
                database.save_checkpoint(folder := Path(temporary, name))
                for path in sorted(folder.iterdir()):
                    archive.write(path, f"{DATABASES}/{name}/{path.name}")


def write_arrays(archive: zipfile.ZipFile, chain: Chain, state: State) -> None:
    header = {"format_version": np.array(FORMAT_VERSION), "chain": np.array(chain)}
    for key, array in {**state, **header}.items():
        with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array(member, array, allow_pickle=False)


def read_snapshot(path: Path) -> Snapshot:
    """Read a snapshot file, or a chain's folder in which each service has saved its own."""
    if not path.is_dir():
        return _read_file(path)
    parts = [_read_file(file) for file in sorted(path.glob("*.npz"))]
    if not parts:
        raise InputError("there is no saved state in this folder", path)
    state = {key: array for part in parts for key, array in part.state.items()}
    databases = {name: source for part in parts for name, source in part.databases.items()}
    return Snapshot(path, parts[0].chain, state, databases)


def read_with_siblings(path: Path) -> Snapshot:
    """Do as `read_snapshot`, but take one service's file to stand for its chain's folder."""
    snapshot = read_snapshot(path)
    return read_snapshot(path.parent) if path.is_file() and snapshot.is_of_services else snapshot


def _read_file(path: Path) -> Snapshot:
    with _read_errors(path):
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            version = int(archive["format_version"])
            if not 1 <= version <= FORMAT_VERSION:
                raise InputError(
                    f"state format {version} is not one that this txhound reads: upgrade txhound",
                    path,
                )
            state = {key: archive[key] for key in archive if not key.startswith(f"{DATABASES}/")}
        chain = parse_chain(str(state["chain"]))
        databases = {
            _plain(name): folder_beside(path) / _plain(str(folder)) if str(folder) else path
            for name, folder in unprefixed(DATABASES, state).items()
        }
        return Snapshot(path, chain, migrated(state, version, chain), databases)


def _plain(name: str) -> str:
    if not _PLAIN_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a file")
    return name


@contextmanager
def _read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise storage_error(error, path) from error
        raise InputError(f"cannot be read: {error.strerror or error}", path) from error
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError) as error:
        raise InputError(f"is damaged, or is not a saved state: {error}", path) from error
