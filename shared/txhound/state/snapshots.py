"""Snapshots: a checkpoint's arrays in one checksummed .npz file, with a version and no pickle."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from txhound.chain.networks import Chain
from txhound.errors import InputError, short_error
from txhound.state.migrations import FORMAT_VERSION, migrated
from txhound.state.records import LayoutError, converted
from txhound.state.store import ALERTER_PREFIX, WALLETS_PREFIX, Checkpointed, State

# Every snapshot of these stages has had this key. Without it, the file is of another service.
_REQUIRED = f"{WALLETS_PREFIX}.wallets", f"{ALERTER_PREFIX}.incidents", "next_sequence"


@dataclass(frozen=True)
class Snapshot:
    """A snapshot that was read, and migrated to today's format."""

    path: Path
    chain: Chain
    state: State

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
        try:
            stage.restore(state)
        except msgspec.DecodeError as error:
            raise InputError(f"damaged state: {short_error(error)}", self.path) from error


def write_snapshot(file: BinaryIO, chain: Chain, state: State) -> None:
    np.savez(file, allow_pickle=False, format_version=FORMAT_VERSION, chain=chain.value, **state)


def read_snapshot(path: Path) -> Snapshot:
    """Read a snapshot file, or a chain's folder in which each service has saved its own."""
    if not path.is_dir():
        return _read_file(path)
    parts = [_read_file(file) for file in sorted(path.glob("*.npz"))]
    if not parts:
        raise InputError("there is no saved state in this folder", path)
    state = {key: array for part in parts for key, array in part.state.items()}
    return Snapshot(path, parts[0].chain, state)


def _read_file(path: Path) -> Snapshot:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            version = int(archive["format_version"])
            if not 1 <= version <= FORMAT_VERSION:
                raise InputError(
                    f"state format {version} is not one that this txhound reads: upgrade txhound",
                    path,
                )
            chain = Chain(str(archive["chain"]))
            return Snapshot(path, chain, migrated(dict(archive), version, chain))
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", path) from error
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError) as error:
        raise InputError(f"is damaged, or is not a saved state: {error}", path) from error
