"""Following money from a suspect: where a trail goes on, where it ends, and how much is told."""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from txhound.alerts.signal import Role
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.mixers import POOLS, ROUTERS
from txhound.rules.rule import Rule


class _Day(Struct, frozen=True):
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


def signed_by_sender(batch: DecodedBatch) -> NDArray[np.bool_]:
    """Moves of some amount of a token, which their sender did ask for."""
    flows = batch.flows
    signed = (flows["kind"] == FlowKind.TOKEN) & (flows["amount"] > 0)
    signed[signed] = (flows["signer"][signed] == flows["sender"][signed]).all(axis=1)
    return np.asarray(signed)


def role_of(rule: Rule[Any], batch: DecodedBatch, flow: Flow, party: bytes) -> Role | None:
    """That of a party at which a trail ends: a service or a contract. None for a plain account."""
    if party in POOLS[rule.chain] or party in ROUTERS[rule.chain]:
        return Role.CONTRACT
    origin = rule.origins.at(party, flow.block)
    if rule.label_index.is_cleared(party, flow.time) or (origin and origin.is_hub):
        return Role.SERVICE
    if origin and origin.is_plain:
        return None
    if origin and origin.is_contract:
        return Role.CONTRACT
    if party == flow.recipient:
        # Only code can pass on within the transaction that pays it, or log a token's moves for it.
        is_called = party == flow.called and len(batch.transaction_flows(flow)) > 1
        if (
            flow.kind is FlowKind.CREATION
            or is_called
            or party in batch.transaction_parties(flow).senders
        ):
            return Role.CONTRACT
    return None
