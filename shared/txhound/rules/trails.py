"""Following money from a suspect: where a trail goes on, where it ends, and how much is told."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from txhound.alerts.signal import Role
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.mixers import POOLS, ROUTERS
from txhound.rules.blocks import Blocks
from txhound.rules.moves import Move, Way
from txhound.rules.rule import Rule


@dataclass(frozen=True)
class _Day:
    since: int
    signals: int
    largest: float


class Quota:
    """So many signals a day for each key. Past that, only sums that double the day's largest."""

    def __init__(self, rule: Rule[Any], name: str, per_day: int) -> None:
        self._days, self._per_day = rule.memory(name, str, _Day), per_day

    def admits(self, key: str, block: int, seconds: int, dollars: float) -> bool:
        day = self._days.get(key)
        if not day or seconds >= day.since + DAY_SECONDS:
            day = _Day(seconds, 0, 0)
        if day.signals >= self._per_day and dollars <= 2 * day.largest:
            return False
        self._days.put(key, _Day(day.since, day.signals + 1, max(day.largest, dollars)), block)
        return True


def signed_by_sender(blocks: Blocks) -> NDArray[np.bool_]:
    """Moves of some amount of a token, which their sender did ask for."""
    moves = blocks.moves
    signed = (moves["way"] == Way.TOKEN) & (moves["amount"] > 0)
    signed[signed] = (moves["signer"][signed] == moves["sender"][signed]).all(axis=1)
    return np.asarray(signed)


def role_of(rule: Rule[Any], blocks: Blocks, move: Move, party: bytes) -> Role | None:
    """That of a party at which a trail ends: a service or a contract. None for a plain account."""
    if party in POOLS[rule.chain] or party in ROUTERS[rule.chain]:
        return Role.CONTRACT
    origin = rule.origins.at(party, move.block)
    if rule.roster.is_cleared(party, move.time) or (origin and origin.is_hub):
        return Role.SERVICE
    if origin and origin.is_plain:
        return None
    if origin and origin.is_contract:
        return Role.CONTRACT
    if party == move.recipient:
        # Only code can pass on within the transaction that pays it, or log a token's moves for it.
        is_called = party == move.called and len(blocks.moves_beside(move)) > 1
        if move.way is Way.CREATION or is_called or party in blocks.parties_beside(move).senders:
            return Role.CONTRACT
    return None
