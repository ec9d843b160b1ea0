"""What was last said about each suspect, so that it is not said again."""

import heapq
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, KeysView
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from txhound.alerts.finding import Finding
from txhound.stages import State, pack, unpack


@dataclass(slots=True)
class Raised:
    revision: int
    """As it would be had there been no reorg."""
    block: int
    score: float
    received: float
    """What is at stake: a wallet's takings, or the number of addresses that a token has reached."""
    said: bytes = b""
    """The whole finding, compressed. Version 1 of the snapshot did not keep it."""

    def in_words(self) -> str:
        return (
            f"Its latest alert, revision {self.revision}, was raised at block {self.block} "
            f"with a score of {self.score:.4f}."
        )

    def keep(self, finding: Finding) -> None:
        self.said = zlib.compress(msgspec.json.encode(finding))

    def finding(self) -> Finding | None:
        return msgspec.json.decode(zlib.decompress(self.said), type=Finding) if self.said else None


class _Change(NamedTuple):
    block: int
    address: bytes
    before: Raised | None


_RAISED = [("revision", "i8"), ("block", "i8"), ("score", "f8"), ("received", "f8")]
_ENTRY = np.dtype([("address", "V20"), *_RAISED])
_ABSENT = Raised(revision=0, block=0, score=0, received=0)

# Making room for many findings at once spreads the cost of searching for the oldest.
_SPARE_SHARE = 64


class Ledger:
    """Holds `capacity` suspects at most, and forgets those that were reported longest ago."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._raised: dict[bytes, Raised] = {}
        self._changes: deque[_Change] = deque()

    @property
    def suspects(self) -> KeysView[bytes]:
        return self._raised.keys()

    def get(self, address: bytes) -> Raised | None:
        return self._raised.get(address)

    def put(self, address: bytes, raised: Raised) -> None:
        if address not in self._raised and len(self._raised) >= self._capacity:
            surplus = len(self._raised) - self._capacity + 1 + self._capacity // _SPARE_SHARE
            by_age = ((entry.block, suspect) for suspect, entry in self._raised.items())
            for _, oldest in heapq.nsmallest(surplus, by_age):
                self._changes.append(_Change(raised.block, oldest, self._raised.pop(oldest)))
        self._changes.append(_Change(raised.block, address, self._raised.get(address)))
        self._raised[address] = raised

    def settle_through(self, block: int) -> None:
        """Gives up the means to undo `block` and all before it."""
        while self._changes and self._changes[0].block <= block:
            self._changes.popleft()

    def undo_after(self, block: int) -> dict[bytes, Raised]:
        """Returns the latest entry that was taken back for each suspect."""
        undone: dict[bytes, Raised] = {}
        while self._changes and self._changes[-1].block > block:
            _, address, before = self._changes.pop()
            if latest := self._raised.pop(address, None):
                undone.setdefault(address, latest)
            if before:
                self._raised[address] = before
        return undone

    def snapshot(self) -> State:
        undos = ((change.address, change.before or _ABSENT) for change in self._changes)
        return {
            **save_entries("findings", self._raised.items()),
            "undo_blocks": np.array([change.block for change in self._changes], np.int64),
            **save_entries("undo_findings", undos),
        }

    def restore(self, state: State) -> None:
        self._raised = dict(load_entries("findings", state))
        undos = zip(
            state["undo_blocks"].tolist(), load_entries("undo_findings", state), strict=True
        )
        self._changes = deque(
            _Change(block, address, None if before == _ABSENT else before)
            for block, (address, before) in undos
        )


def save_entries(name: str, entries: Iterable[tuple[bytes, Raised]]) -> State:
    entries = list(entries)
    rows = [(address, r.revision, r.block, r.score, r.received) for address, r in entries]
    return {name: np.array(rows, _ENTRY), f"{name}_said": pack([r.said for _, r in entries])}


def load_entries(name: str, state: State) -> Iterator[tuple[bytes, Raised]]:
    rows, said = state[name].tolist(), unpack(state[f"{name}_said"], list[bytes])
    for (address, revision, block, score, received), finding in zip(rows, said, strict=True):
        yield address, Raised(revision, block, score, received, finding)
