"""Saved state: a stage's arrays in one checksummed .npz file, with a version and no pickle."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from txhound.alerts.migration import with_incidents
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.stages import CONTRACTS, RULES, Restorable, State, pack, prefixed, unprefixed

FORMAT_VERSION = 4


@dataclass(frozen=True)
class Snapshot:
    path: Path
    chain: Chain
    state: State
    lacks_contracts: bool
    """Versions 1 and 2 kept no tokens, so every token starts afresh."""

    def restore_into(self, stage: Restorable) -> None:
        """`stage` is new and empty."""
        state = {}
        for key, model in stage.snapshot().items():
            stage_name = key.partition(".")[0]
            is_later = stage_name == RULES or (stage_name == CONTRACTS and self.lacks_contracts)
            array = self.state.get(key, model if is_later else None)
            if array is None or array.dtype != model.dtype or array.ndim != model.ndim:
                raise InputError(f"damaged state: {key} is missing or malformed", self.path)
            # A file does not keep the flag that marks a record type as aligned; kernels need it.
            state[key] = array.view(model.dtype)
        stage.restore(state)


def write_snapshot(file: BinaryIO, chain: Chain, state: State) -> None:
    np.savez(file, allow_pickle=False, format_version=FORMAT_VERSION, chain=chain.value, **state)


def read_snapshot(path: Path) -> Snapshot:
    """Of a file, or of a chain's folder in which each service of a stream has saved its own."""
    if not path.is_dir():
        return _read_file(path)
    parts = [_read_file(file) for file in sorted(path.glob("*.npz"))]
    if not parts:
        raise InputError("there is no saved state in this folder", path)
    state = {key: array for part in parts for key, array in part.state.items()}
    return Snapshot(path, parts[0].chain, state, any(part.lacks_contracts for part in parts))


def _read_file(path: Path) -> Snapshot:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            version = int(archive["format_version"])
            if not 1 <= version <= FORMAT_VERSION:
                raise InputError(
                    f"state format {version} is not one that this txhound reads: upgrade txhound",
                    path,
                )
            chain, state = Chain(str(archive["chain"])), _with_bundle_switches(dict(archive))
            if version < 4:
                state = _with_incidents(chain, state)
            return Snapshot(path, chain, state, lacks_contracts=version < 3)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", path) from error
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError) as error:
        raise InputError(f"is damaged, or is not a saved state: {error}", path) from error


def _with_bundle_switches(state: State) -> State:
    """A service once knew of one bundle, the configured one, and of no candidate."""
    if "bundle" in state:
        version = str(state["bundle"])
        switch = {"from_block": 0, "bundle": {"version": version}}
        return {**state, "lineup": pack({"switches": [switch], "configured": version})}
    if "next_sequence" in state and "alerter.findings" in state:
        return {"trial": pack(None), **state}
    return state


def _with_incidents(chain: Chain, state: State) -> State:
    if "alerter.findings" not in state:
        return state
    alerter = with_incidents(chain, unprefixed("alerter", state))
    return {**state, **prefixed("alerter", alerter)}
