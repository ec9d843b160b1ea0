"""Measures the end of the pipeline: alerts, and how long blocks took to get there.

Measures a chain's state. Each part has the name that it has in a snapshot.
"""

import time
from collections import Counter
from collections.abc import Mapping
from itertools import product
from typing import Any

from txhound.alerts import coverage
from txhound.alerts.severity import Severity
from txhound.alerts.signal import TOKEN_DETECTOR, WALLET_DETECTOR
from txhound.chain.networks import Chain
from txhound.rules.registry import RULES
from txhound.state.store import State, Usage
from txhound_services.kafka.batches import BatchHeader
from txhound_services.kafka.monitoring import metrics
from txhound_services.kafka.raw import BlocksHeader


class StateMeter:
    """For the thread that changes the state, and for the time between blocks."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._counted: dict[str, Usage] = {}

    def count(self, usage: Mapping[str, Usage]) -> None:
        """Export how full each store is."""
        for part, own in usage.items():
            self._count(part, own)

    def weighed(self, state: State) -> State:
        sizes = Counter[str]()
        for key, array in state.items():
            sizes[key if key in self._counted else key.rpartition(".")[0]] += array.nbytes
        for part in filter(None, sizes):
            metrics.STATE_BYTES.labels(self._chain, part).set(sizes[part])
        return state

    def _count(self, part: str, usage: Usage) -> None:
        before = self._counted.get(part, Usage(0, -1, 0))
        if usage != before:
            self._counted[part], labels = usage, (self._chain, part)
            metrics.STATE_ENTRIES.labels(*labels).set(usage.entries)
            metrics.STATE_CAPACITY.labels(*labels).set(usage.capacity)
            metrics.STATE_EVICTIONS.labels(*labels).inc(usage.evictions - before.evictions)


_DETECTORS = (WALLET_DETECTOR, TOKEN_DETECTOR, coverage.DETECTOR, *(it.name for it in RULES))


class AlertMeter:
    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        # Prometheus sees no increase in a counter that first appears at 1.
        self._latency = metrics.LATENCY.labels(chain)
        self._block_to_alert = metrics.BLOCK_TO_ALERT.labels(chain)
        for detector, severity, source in product(_DETECTORS, Severity, ("live", "replay")):
            metrics.ALERTS.labels(chain, detector)
            metrics.GRADED_ALERTS.labels(chain, detector, severity.name.lower(), source)

    def sent(self, alert: Mapping[str, Any]) -> None:
        named = alert["finding_info"]["types"][0]
        # A signal's detector is read from a topic, and labels must stay few.
        detector = named if named in _DETECTORS else "other"
        metrics.ALERTS.labels(self._chain, detector).inc()
        if alert["is_alert"]:
            source = "replay" if alert["unmapped"]["replay"] else "live"
            severity = alert["severity"].lower()
            metrics.GRADED_ALERTS.labels(self._chain, detector, severity, source).inc()

    def examined(self, batch: BlocksHeader | BatchHeader) -> None:
        """Its alerts, if any, have been sent."""
        now = time.time()
        self._latency.observe(max(now - batch.sent_at_ms / 1000, 0))
        if batch.times:
            metrics.EXAMINED_TIME.labels(self._chain).set(min(batch.times[-1], now))
        for block_time in () if batch.replay else batch.times:
            self._block_to_alert.observe(max(now - block_time, 0))
