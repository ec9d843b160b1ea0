"""What every stateful stage offers to the runner that drives it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from txhound.errors import InputError

State: TypeAlias = Mapping[str, NDArray[Any]]
"""A stage's whole state as named arrays of plain values. It shares no memory with the stage."""

BEFORE_GENESIS = -1

CONTRACTS = "contracts"
"""The prefix of all state that concerns token contracts."""

RULES = "rules"
"""The prefix of the rule stage's state. What a snapshot lacks of it starts afresh."""

_Value = TypeVar("_Value")


class RollbackError(InputError):
    """The block is older than the undo journal reaches. The stage is left as it was."""

    def __init__(self, block: int, oldest_block: int) -> None:
        super().__init__(
            f"a revert to block {block} is too deep: the oldest within reach is {oldest_block}"
        )


class UndoFloor:
    """The oldest block that a stage can still return to."""

    def __init__(self, undo_blocks: int) -> None:
        self._undo_blocks = undo_blocks
        self.block = BEFORE_GENESIS

    def advance(self, last_block: int, *, final: bool) -> None:
        self.block = max(self.block, last_block - (0 if final else self._undo_blocks))

    def check(self, block: int) -> None:
        if block < self.block:
            raise RollbackError(block, self.block)

    def snapshot(self) -> State:
        return {"undo_floor": np.array(self.block)}

    def restore(self, state: State) -> None:
        self.block = int(state["undo_floor"])


class Usage(NamedTuple):
    """Of one bounded part of the state. `evictions` counts from the start of the process."""

    entries: int
    capacity: int
    evictions: int


class Restorable(Protocol):
    def snapshot(self) -> State: ...

    def restore(self, state: State) -> None: ...


class Stateful(Restorable, Protocol):
    def rollback(self, block: int) -> None:
        """Returns to the state at the end of `block`. Raises RollbackError if it cannot."""


def pack(value: object) -> NDArray[np.uint8]:
    """As MessagePack, for a part of the state that is not a table."""
    return np.frombuffer(msgspec.msgpack.encode(value), np.uint8)


def unpack(array: NDArray[Any], kind: type[_Value]) -> _Value:
    return msgspec.msgpack.decode(array.tobytes(), type=kind)


def prefixed(stage: str, state: State) -> State:
    """So that the states of several stages can share one file."""
    return {f"{stage}.{key}": array for key, array in state.items()}


def unprefixed(stage: str, state: State) -> State:
    prefix = f"{stage}."
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
