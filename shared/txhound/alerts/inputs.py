"""What the alerter is given for some blocks: the rules' signals, and the models' scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from txhound.alerts.signal import RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.columns import ADDRESS, Records, addresses_of, as_bytes
from txhound.labels.index import LabelIndex
from txhound.models.scorers import ScoredTokens, Scores
from txhound.state.clock import TICK
from txhound.tokens.layout import MAX_RELATED

GENERATIONS = 2

ANCESTORS = np.dtype(
    [("last_block", "i8"), ("address", ADDRESS), ("ancestors", ADDRESS, GENERATIONS)], align=True
)
"""Who funded or created an address, and who that one, as known at a block. Zero is unknown."""

WALLET_SCORE = np.dtype([("address", "V20"), ("block", "i8"), ("score", "f8")])
_RELATED = np.dtype([("address", "V20"), ("shared", "i1"), ("same_creator", "?"), ("weight", "f4")])
TOKEN_SCORE = np.dtype([*WALLET_SCORE.descr, ("related", _RELATED, MAX_RELATED)])
"""A token's score with the tokens that are related to it. `shared` is 0 in an empty place."""


PRICED_TICK = np.dtype([*TICK.descr, ("coin_dollars", "f8")])
"""The chain's clock at a block, and the price of its coin there, or 0 if that is not known."""


@dataclass(frozen=True)
class RuleOutput:
    """What the rule stage adds to a batch. The scorer only passes it on."""

    signals: Sequence[tuple[RuleSignal, ...]] = ()
    """In block order, in groups that are each of one block."""
    ancestors: Records = field(default_factory=lambda: np.empty(0, ANCESTORS))
    """Of the batch's wallets and tokens."""
    ticks: Records = field(default_factory=lambda: np.empty(0, PRICED_TICK))
    """The chain's clock, at least at each block with a signal, wallet or token, and at the last."""

    def coin_dollars_at(self, block: int) -> float:
        row = int(self.ticks["block"].searchsorted(block))
        return float(self.ticks["coin_dollars"][row]) if row < len(self.ticks) else 0


@dataclass(frozen=True)
class ScoredBatch:
    """Every score of a batch, and the whole records of what may raise an alert."""

    wallet_scores: Records
    suspects: Records
    """The wallets that passed the bundle's threshold."""
    suspect_scores: Scores
    token_scores: Records = field(default_factory=lambda: np.empty(0, TOKEN_SCORE))
    flagged_tokens: ScoredTokens = field(default_factory=ScoredTokens)
    rules: RuleOutput = field(default_factory=RuleOutput)


class Ancestry:
    """Looks addresses up in rows of ANCESTORS."""

    def __init__(self, rows: Records, label_index: LabelIndex) -> None:
        keys = zip(addresses_of(rows), rows["last_block"].tolist(), strict=True)
        self._ancestors = dict(zip(keys, rows["ancestors"], strict=True))
        self._label_index = label_index

    def of(self, address: str, block: int, seconds: int) -> tuple[str, ...]:
        """Return its ancestors, the nearest first, up to any service or other cleared address."""
        found = []
        if (ancestors := self._ancestors.get((bytes.fromhex(address[2:]), block))) is not None:
            for ancestor in as_bytes(ancestors):
                if self._label_index.is_cleared(ancestor, seconds):
                    break
                found.append(to_hex(ancestor))
        return tuple(found)
