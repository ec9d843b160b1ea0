"""Backs a stream's state up to a folder or an object store, and fetches it from there.

    STREAM/PART/files/SHA256        a file's content, which any number of backups share
    STREAM/PART/NAME.json           a backup's manifest, which is written last

Each part (see `inventory.py`) has backups of its own, and one run gives them all one name.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fsspec.implementations.local import LocalFileSystem
from msgspec import Meta, Struct

from txhound.errors import InputError, short_error
from txhound.state.atomic import atomic_write
from txhound.state.checkpoints import sync_folder
from txhound.state.database import storage_error
from txhound.state.inventory import (
    Position,
    StateCopy,
    is_name_in,
)
from txhound.state.object_store import ObjectStore

FORMAT_VERSION = 1

_MANIFEST_NAME = re.compile(r"(\d{8}T\d{6}\.\d{3}Z)\.json", re.ASCII)
_MAX_MANIFEST_BYTES = 2**26
_CHUNK_BYTES = 2**23
# A call is given up after this long, plus the time that its bytes take at this rate.
_LIMIT_SECONDS, _SLOWEST_BYTES_PER_SECOND = 300, 100_000


class DamagedBackupError(InputError):
    """A backup is not whole. An earlier one may be."""


class StoredFile(Struct, frozen=True):
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    size: Annotated[int, Meta(ge=0, le=2**40)]
    identity: str = ""
    """Tells the next backup that a local file is this one, without its being read."""


class Backup(Struct, frozen=True):
    """One part's manifest."""

    name: str
    positions: list[Position]
    files: dict[str, StoredFile]

    @property
    def size_bytes(self) -> int:
        return sum(file.size for file in self.files.values())


class _Envelope(Struct):
    format_version: int
    sha256: str = ""
    backup: msgspec.Raw = msgspec.Raw()


def name_for_now() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3] + "Z"


class BackupStore:
    """The backups of one part of a stream. One process at a time may add or prune."""

    def __init__(self, url: str, stream: str, part: str) -> None:
        self._store = ObjectStore(url, named="the backups' location")
        self._folder, self.part = f"{stream}/{part}", part
        self.location = f"{self._store.location}/{self._folder}"

    def names(self) -> list[str]:
        """Return the backups' names, the latest first."""
        matches = map(_MANIFEST_NAME.fullmatch, self._sizes(""))
        return sorted((match[1] for match in matches if match), reverse=True)

    def read(self, name: str) -> Backup:
        """Return the manifest of one of `names`."""

        def fetch(files: Any, root: str) -> bytes:
            with files.open(f"{root}/{self._folder}/{name}.json", "rb") as file:
                return bytes(file.read(_MAX_MANIFEST_BYTES))

        location = f"{self.location}/{name}.json"
        try:
            envelope = msgspec.json.decode(self._store.call(fetch, _LIMIT_SECONDS), type=_Envelope)
            if envelope.format_version > FORMAT_VERSION:
                raise InputError(f"has format {envelope.format_version}: upgrade txhound", location)
            if hashlib.sha256(envelope.backup).hexdigest() != envelope.sha256:
                raise ValueError("its checksum is wrong")
            backup = msgspec.json.decode(envelope.backup, type=Backup)
            for file in (*backup.files, *(position.snapshot for position in backup.positions)):
                if not is_name_in(self.part, file):
                    raise ValueError(f"{file} is not a file of the state")
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise DamagedBackupError(f"damaged backup: {short_error(error)}", location) from error
        return msgspec.structs.replace(backup, name=name)

    def add(self, name: str, copy: StateCopy) -> tuple[Backup, int]:
        """Store a backup, and return it with the number of bytes that had to be sent.

        New files are checked first, so that damage never takes the place of a good backup.
        """
        sizes = self._sizes("files")
        # A file that no manifest names may be the half of one.
        earlier = [
            file for backup in self._readable(self.names()) for file in backup.files.values()
        ]
        earlier = [file for file in earlier if sizes.get(file.sha256) == file.size]
        known, stored = {file.identity: file for file in earlier}, {file.sha256 for file in earlier}
        files, sent = {}, 0
        for file_name, path in copy.files.items():
            identity = _identity(path)
            if (file := known.get(identity) if path.suffix == ".sst" else None) is None:
                copy.check(file_name)
                file = _described(path, identity)
            if file.sha256 not in stored:
                self._write(f"files/{file.sha256}", path, file.size)
                stored.add(file.sha256)
                sent += file.size
            files[file_name] = file
        backup = Backup(name, copy.positions, files)
        text = msgspec.Raw(msgspec.json.encode(backup))
        envelope = _Envelope(FORMAT_VERSION, hashlib.sha256(text).hexdigest(), text)
        manifest = msgspec.json.encode(envelope)
        self._write(f"{name}.json", manifest, len(manifest))
        return backup, sent

    def prune(self, keep: int, newest: str) -> None:
        """Remove all but `keep` backups, and the files that those do not need. `newest` stays."""
        others = [name for name in self.names() if name != newest]
        kept = self._readable([newest, *others])[:keep]
        needed = {file.sha256 for backup in kept for file in backup.files.values()}
        # Manifests go first, so that a crash leaves no backup that lacks its files.
        unwanted = [f"{name}.json" for name in {*others} - {backup.name for backup in kept}]
        unwanted += [f"files/{name}" for name in self._sizes("files").keys() - needed]
        for name in unwanted:
            self._remove(name)

    def fetch(self, backup: Backup, folder: Path | None) -> None:
        """Read every checksum of a backup and, if a folder is given, write its files there."""
        for name, file in backup.files.items():
            self._fetch(name, file, folder and folder / name)

    def _readable(self, names: Sequence[str]) -> list[Backup]:
        backups = []
        for name in names:
            with suppress(DamagedBackupError):
                backups.append(self.read(name))
        return backups

    def _sizes(self, folder: str) -> dict[str, int]:
        def sizes(files: Any, root: str) -> dict[str, int]:
            try:
                entries = files.ls(f"{root}/{self._folder}/{folder}".rstrip("/"), detail=True)
            except FileNotFoundError:
                return {}
            plain = (entry for entry in entries if entry["type"] == "file")
            return {entry["name"].rpartition("/")[2]: entry["size"] for entry in plain}

        return self._store.call(sizes, _LIMIT_SECONDS)

    def _write(self, name: str, content: Path | bytes, size: int) -> None:
        def upload(files: Any, root: str) -> None:
            path = f"{root}/{self._folder}/{name}"
            files.makedirs(folder := path.rpartition("/")[0], exist_ok=True)
            is_local = isinstance(files, LocalFileSystem)
            with atomic_write(Path(path)) if is_local else files.open(path, "wb") as target:
                if isinstance(content, bytes):
                    target.write(content)
                else:
                    with content.open("rb") as source:
                        shutil.copyfileobj(source, target, _CHUNK_BYTES)
            if is_local:
                sync_folder(Path(folder))

        self._store.call(upload, _limit_for(size))

    def _remove(self, name: str) -> None:
        self._store.call(
            lambda files, root: files.rm_file(f"{root}/{self._folder}/{name}"), _LIMIT_SECONDS
        )

    def _fetch(self, name: str, file: StoredFile, target: Path | None) -> None:
        def download(files: Any, root: str) -> str | None:
            try:
                source = files.open(f"{root}/{self._folder}/files/{file.sha256}", "rb")
            except FileNotFoundError:
                return "is missing"
            digest, left = hashlib.sha256(), file.size + 1
            _append(target, b"")
            with source:
                while left and (chunk := source.read(min(left, _CHUNK_BYTES))):
                    digest.update(chunk)
                    _append(target, chunk)
                    left -= len(chunk)
            return None if digest.hexdigest() == file.sha256 else "has a wrong checksum"

        if fault := self._store.call(download, _limit_for(file.size)):
            location = f"{self.location}/files/{file.sha256}"
            raise DamagedBackupError(f"damaged backup: this copy of {name} {fault}", location)


def _limit_for(size: int) -> float:
    return _LIMIT_SECONDS + size / _SLOWEST_BYTES_PER_SECOND


def _identity(path: Path) -> str:
    """Links to an .sst file keep all of these. Its name alone can recur after a restore."""
    status = path.stat()
    return f"{path.name}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def _described(path: Path, identity: str) -> StoredFile:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return StoredFile(digest, path.stat().st_size, identity)


def _append(path: Path | None, chunk: bytes) -> None:
    """Add to a local file, whose faults must not be taken for the store's."""
    if path is None:
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(chunk)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise storage_error(error, path) from error
