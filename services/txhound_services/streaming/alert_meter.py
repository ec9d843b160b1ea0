"""Measures the end of the pipeline: alerts, and how long blocks took to get there."""

import time
from collections.abc import Mapping
from itertools import product
from typing import Any

from txhound.alerts import coverage
from txhound.alerts.flag import CONTRACT_DETECTOR, WALLET_DETECTOR
from txhound.alerts.severity import Severity
from txhound.chain.networks import Chain
from txhound.rules.registry import RULES
from txhound_services.streaming import metrics
from txhound_services.streaming.batches import Wallets
from txhound_services.streaming.raw import Part

_DETECTORS = (WALLET_DETECTOR, CONTRACT_DETECTOR, coverage.DETECTOR, *(it.name for it in RULES))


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

    def examined(self, batch: Part | Wallets) -> None:
        """Its alerts, if any, have been sent."""
        now = time.time()
        self._latency.observe(max(now - batch.sent_at_ms / 1000, 0))
        if batch.times:
            metrics.EXAMINED_TIME.labels(self._chain).set(min(batch.times[-1], now))
        for block_time in () if batch.replay else batch.times:
            self._block_to_alert.observe(max(now - block_time, 0))
