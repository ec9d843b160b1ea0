"""Tracks how far a chain has been followed, and the hashes that a reorg could still undo."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from txhound.state.store import BEFORE_GENESIS


@dataclass
class ChainCursor:
    """A position in a chain. Snapshots store its fields by name.

    It keeps in step with the stages' undo journals, so it allows just the rollbacks that they do.
    """

    last_block: int = BEFORE_GENESIS
    floor: int = BEFORE_GENESIS
    """The oldest block that a rollback can return to."""
    is_live: bool = False
    """Whether the last blocks were followed as they came, and not replayed from history."""
    hashes: dict[int, str] = field(default_factory=dict)

    def extend(self, last_block: int, hashes: Sequence[str], *, final: bool, reach: int) -> None:
        """Advance to `last_block`, where `hashes` end. The last `reach` blocks can be undone."""
        if last_block <= self.last_block:
            return
        self.last_block, self.is_live = last_block, not final
        self.floor = max(self.floor, last_block - (0 if final else reach))
        self.hashes |= enumerate(hashes, last_block - len(hashes) + 1)
        self._trim()

    def revert(self, block: int) -> None:
        self.last_block = min(self.last_block, block)
        self._trim()

    def skip_to(self, block: int) -> None:
        self.last_block = self.floor = block
        self._trim()

    def contradicts(self, block: int, block_hash: str) -> bool:
        """Return whether a different hash is known for this block."""
        return self.hashes.get(block, block_hash) != block_hash

    def _trim(self) -> None:
        kept = range(self.floor, self.last_block + 1)
        self.hashes = {block: self.hashes[block] for block in self.hashes if block in kept}
