"""What each transaction did to the reserves of a Uniswap v2 pair, or of a copy of one."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from txhound.chain.logs import Log
from txhound.chain.signatures import BURN, MINT, SWAP, SYNC

Pair: TypeAlias = tuple[float, float]
"""An amount of each of a pool's two tokens, in base units."""

_WORDS = {SYNC: 2, MINT: 2, BURN: 2, SWAP: 4}


@dataclass
class Shift:
    log: Log
    """The pool's first in the transaction."""
    after: tuple[int, int] | None = None
    gained: list[int] = field(default_factory=lambda: [0, 0])
    signatures: set[bytes] = field(default_factory=set)

    @property
    def before(self) -> Pair:
        after = self.after or (0, 0)
        return float(after[0] - self.gained[0]), float(after[1] - self.gained[1])

    @property
    def is_launch(self) -> bool:
        return MINT in self.signatures and max(self.before) <= 0

    @property
    def kept(self) -> Pair:
        """The reserves after, as shares of those before. Over 1 for a gain."""
        first, second = (
            max(1 + gained / before, 0) if before > 0 else 1.0
            for gained, before in zip(self.gained, self.before, strict=True)
        )
        return first, second


def shifts_in(logs: Iterable[Log]) -> list[Shift]:
    """The logs are those of one transaction. A trade that is undone within it comes to nothing."""
    shifts: dict[bytes, Shift] = {}
    for log in logs:
        signature = log.topics[0] if log.topics else b""
        if signature not in _WORDS or len(log.data) != 32 * _WORDS[signature]:
            continue
        shift = shifts.get(log.address) or shifts.setdefault(log.address, Shift(log))
        if signature == SYNC:
            shift.after = log.word(0), log.word(1)
            continue
        shift.signatures.add(signature)
        for side in (0, 1):
            units = log.word(side) - log.word(2 + side)
            shift.gained[side] += -units if signature == BURN else units
    return [shift for shift in shifts.values() if shift.after and shift.signatures]
