"""The public API for rules written in Python: see docs/own-rules.md.

A plug-in is a function from a `Block` to `Signal`s, under the entry-point group `txhound.rules`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    import polars as pl

__all__ = ["Block", "Signal"]


@dataclass(frozen=True, kw_only=True)
class Signal:
    """Something that a plug-in found in a block. Addresses and hashes are hex."""

    message: str
    severity: Literal["low", "medium", "high", "critical"] = "medium"
    transaction_hash: str | None = None
    suspect: str | None = None
    victim: str | None = None
    value_usd: float = 0
    key: str | None = None
    """Signals with one key in one day are one finding. Without it, each transaction's are."""
    action: str = ""
    """What whoever is paged should do next."""


class Block(Protocol):
    """One block, as a plug-in sees it. It must not be kept after the call."""

    @property
    def chain(self) -> str: ...

    @property
    def number(self) -> int: ...

    @property
    def time(self) -> int:
        """In Unix seconds."""

    @property
    def options(self) -> Mapping[str, Any]:
        """The plug-in's own keys in its table `[rules.NAME]` of the settings."""

    @property
    def transactions(self) -> "pl.DataFrame": ...

    @property
    def flows(self) -> "pl.DataFrame": ...

    def events(self, signature: str) -> "pl.DataFrame":
        """Return the logs of an event, such as `Paused(address account)`, with their arguments."""

    def recall(self, key: str, default: Any = None) -> Any:
        """Return what `remember` last stored under a key."""

    def remember(self, key: str, value: Any) -> None:
        """Store a value that JSON can hold, or forget it with None.

        It outlasts a restart, and a reorg takes it back. Nothing else that a plug-in keeps does.
        """
