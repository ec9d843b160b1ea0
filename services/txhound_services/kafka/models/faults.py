"""Says that a service could not use a bundle: in its log, its metrics and the models topic."""

import math
import time

import structlog

from txhound.alerts.ocsf import now_ms
from txhound_services.kafka.models.notices import FaultNotice, announce
from txhound_services.kafka.monitoring import metrics
from txhound_services.kafka.service import ServiceContext

_QUIET_SECONDS = 60

log = structlog.get_logger()


class BundleFaultReporter:
    """Reports a bundle that a service could not use, at most once a minute for each bundle."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._reported_at: dict[str, float] = {}

    def report(self, version: str, reason: str) -> None:
        metrics.BUNDLE_REFUSALS.inc()
        if time.monotonic() > self._reported_at.get(version, -math.inf) + _QUIET_SECONDS:
            self._reported_at[version] = time.monotonic()
            log.error("refused bundle", bundle=version, reason=reason)
            fault = FaultNotice(self._context.service, version, reason, at_ms=now_ms())
            announce(self._context.publisher, fault)
