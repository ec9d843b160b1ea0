"""The one interface of everything that a stage remembers.

A table, a map, a log and a whole stage are each a `Store`. A stage is a `StoreGroup` of the others,
so a runner measures, saves, restores and rolls back all of it without knowing what it holds.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from txhound.errors import InputError

State: TypeAlias = Mapping[str, NDArray[Any]]
"""Named arrays of plain values, as a snapshot holds them. They share no memory with their store."""

BEFORE_GENESIS = -1

OWN = ""
"""The key of a store's only array or measure. Inside a group it becomes the store's own name."""

# The prefixes of the stages' keys in snapshots, messages and metrics.
WALLETS_PREFIX, TOKENS_PREFIX, RULES_PREFIX = "features", "contracts", "rules"
ALERTER_PREFIX = "alerter"

_Value = TypeVar("_Value")


class RollbackError(InputError):
    """The block is older than the undo journals reach. The store is left as it was."""

    def __init__(self, block: int, oldest_block: int) -> None:
        super().__init__(
            f"a revert to block {block} is too deep: the oldest within reach is {oldest_block}"
        )


class Usage(NamedTuple):
    """How full one store's cache is, and how far back the whole store reaches in block time."""

    entries: int
    capacity: int
    evictions: int
    """How many entries have left memory since the process started."""
    size_bytes: int
    reach_seconds: float
    is_cut_short: bool
    """Whether the disk limit has left it less history than it should have."""


class Store(ABC):
    """State that can be measured, saved, restored, and rolled back after a reorg."""

    def usage(self) -> Mapping[str, Usage]:
        """Return the usage of each cache in it."""
        return {}

    @abstractmethod
    def checkpoint(self) -> State:
        """Return a copy of the state that is not on disk, with its journal. Its keys never vary."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Load a checkpoint into a store that is new and empty."""

    @abstractmethod
    def rollback(self, block: int) -> None:
        """Return to the state at the end of `block`, or raise RollbackError."""


class StoreGroup(Store):
    """Stores that are saved and rolled back together, each with its name before its keys.

    They are rolled back in order. Put the `RollbackLimit` first, so that a rollback that is too
    deep changes nothing.
    """

    def __init__(self, stores: Mapping[str, Store]) -> None:
        self.stores = dict(stores)

    def usage(self) -> Mapping[str, Usage]:
        usage: dict[str, Usage] = {}
        for name, store in self.stores.items():
            usage |= prefixed(name, store.usage())
        return usage

    def checkpoint(self) -> State:
        state: dict[str, NDArray[Any]] = {}
        for name, store in self.stores.items():
            state |= prefixed(name, store.checkpoint())
        return state

    def restore(self, state: State) -> None:
        for name, store in self.stores.items():
            store.restore(unprefixed(name, state))

    def rollback(self, block: int) -> None:
        for store in self.stores.values():
            store.rollback(block)


class RollbackLimit(Store):
    """The oldest block that can still be returned to. Undo journals keep only later changes."""

    STORED_AS = "undo_floor"
    """Its name in every store that has one."""

    def __init__(self, undo_blocks: int) -> None:
        self._undo_blocks = undo_blocks
        self.block = BEFORE_GENESIS

    def advance(self, last_block: int, *, final: bool) -> None:
        """Call before the blocks up to `last_block` are applied. `final` ones cannot be undone."""
        self.block = max(self.block, last_block - (0 if final else self._undo_blocks))

    def checkpoint(self) -> State:
        return {OWN: np.array(self.block)}

    def restore(self, state: State) -> None:
        self.block = int(state[OWN])

    def rollback(self, block: int) -> None:
        if block < self.block:
            raise RollbackError(block, self.block)


def pack(value: object) -> NDArray[np.uint8]:
    """Encode a value as MessagePack, for state that is not a table."""
    return np.frombuffer(msgspec.msgpack.encode(value), np.uint8)


def unpack(array: NDArray[Any], kind: type[_Value]) -> _Value:
    """Decode what `pack` encoded."""
    return msgspec.msgpack.decode(array.tobytes(), type=kind)


def prefixed(name: str, entries: Mapping[str, _Value]) -> dict[str, _Value]:
    """Put `name` and a dot before each key, so that several stores can share one file."""
    return {".".join(filter(None, (name, key))): value for key, value in entries.items()}


def unprefixed(name: str, entries: Mapping[str, _Value]) -> dict[str, _Value]:
    """Return the entries that `prefixed` put under `name`, with their own keys."""
    if not name:
        return dict(entries)
    return {
        key[len(name) + 1 :]: value
        for key, value in entries.items()
        if key == name or key.startswith(f"{name}.")
    }
