"""Follows money from a suspect: which flows count, where a trail ends, how much is reported."""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from txhound.alerts.signal import Role
from txhound.chain.addresses import MIXER_POOLS, MIXER_ROUTERS
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow, FlowKind
from txhound.rules.rule import Rule


class _QuotaDay(Struct, frozen=True):
    since: int
    signals: int
    largest: float


class SignalQuota:
    """Allows so many signals a day for each key, then only sums over twice the largest so far."""

    def __init__(self, rule: Rule[Any], name: str, per_day: int) -> None:
        self._days = rule.add_map(name, str, _QuotaDay, keep_seconds=DAY_SECONDS)
        self._per_day = per_day

    def admits(self, key: str, flow: Flow, dollars: float) -> bool:
        """Return whether a signal about this sum may be raised, and count it if so."""
        day = self._days.get(key)
        if not day or flow.time >= day.since + DAY_SECONDS:
            day = _QuotaDay(since=flow.time, signals=0, largest=0)
        if day.signals >= self._per_day and dollars <= 2 * day.largest:
            return False
        day = _QuotaDay(day.since, signals=day.signals + 1, largest=max(day.largest, dollars))
        self._days.put(key, day, flow.block)
        return True


def traceable_rows(batch: DecodedBatch, min_dollars: float) -> NDArray[np.intp]:
    """Return the flows worth at least this, and those of unknown tokens that the sender signed."""
    flows = batch.flows
    signed = (flows["kind"] == FlowKind.TOKEN) & (flows["amount"] > 0)
    signed[signed] = (flows["signer"][signed] == flows["sender"][signed]).all(axis=1)
    return np.flatnonzero((batch.dollars >= min_dollars) | (np.isnan(batch.dollars) & signed))


def role_of(rule: Rule[Any], batch: DecodedBatch, flow: Flow, party: bytes) -> Role | None:
    """Return the role of a service or contract, where a trail ends, or None for a plain account."""
    if party in MIXER_POOLS[rule.chain] or party in MIXER_ROUTERS[rule.chain]:
        return Role.CONTRACT
    origin = rule.origins.at(party, flow.block)
    if rule.label_index.is_cleared(party, flow.time) or (origin and origin.is_hub):
        return Role.SERVICE
    if origin and origin.is_plain:
        return None
    if origin and origin.is_contract:
        return Role.CONTRACT
    if party != flow.recipient:
        return None
    # Only code can cause more flows when it is called, or pass on within the same transaction.
    is_called = party == flow.called and len(batch.transaction_flows(flow)) > 1
    if flow.kind is FlowKind.CREATION or is_called:
        return Role.CONTRACT
    return Role.CONTRACT if party in batch.transaction_parties(flow).senders else None
