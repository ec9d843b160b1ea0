"""How far a chain has been followed, and the hashes of the blocks that a reorg could still undo."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from txhound.state.store import BEFORE_GENESIS


@dataclass
class ChainCursor:
    """Keeps in step with the stages' undo journals, so it allows just the reverts that they do."""

    last_block: int = BEFORE_GENESIS
    floor: int = BEFORE_GENESIS
    """The oldest block that can be returned to."""
    is_live: bool = False
    """The last blocks were followed as they came, and were not a replay of history."""
    hashes: dict[int, str] = field(default_factory=dict)

    def extend(self, last_block: int, hashes: Sequence[str], *, final: bool, reach: int) -> None:
        """`hashes` end at `last_block`."""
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
        return self.hashes.get(block, block_hash) != block_hash

    def _trim(self) -> None:
        self.hashes = {n: h for n, h in self.hashes.items() if self.floor <= n <= self.last_block}
