"""Decides on a chain's requests to switch bundles, and keeps its bundle schedule."""

from functools import cached_property

import structlog
from msgspec.structs import replace

from txhound.alerts.ocsf import now_ms
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.models.manifest import Pin
from txhound.models.smoke_test import smoke_test
from txhound.models.store import BundleStore
from txhound_services.kafka import metrics
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.messages import BadMessageError
from txhound_services.kafka.notices import DecisionNotice, ModelCatalog, ScheduleNotice, announce
from txhound_services.kafka.raw import Shadow, SwitchCause, UseBundle
from txhound_services.kafka.schedule import BundleSchedule, BundleSwitch
from txhound_services.kafka.service import ServiceContext
from txhound_services.kafka.topics import PARTITION_OF, Topic

log = structlog.get_logger()


class BundleSwitcher:
    """One chain's schedule. The feature service owns it, as it sees the whole chain in order."""

    def __init__(
        self, context: ServiceContext, chain: Chain, store: BundleStore, configured: Pin
    ) -> None:
        self._context, self._chain, self._store = context, chain, store
        self._configured, self._shipped = configured, context.settings.model is None
        self.schedule = BundleSchedule(
            (BundleSwitch(0, configured),), configured.version, self._shipped
        )
        self._has_requested = False
        self._active: str | None = None

    def start(self, next_block: int) -> None:
        self._request_configured(self.schedule.configured, self.schedule.shipped)
        self._announce_schedule(next_block)

    def decide(self, request: UseBundle | Shadow, offset: int, next_block: int) -> None:
        """Apply a request and announce the decision. A refused bundle raises BadMessageError."""
        # One that lies amid the parts of a large block is read again after a restart.
        if offset <= self.schedule.offset:
            return
        self.schedule = replace(self.schedule, offset=offset)
        if isinstance(request, UseBundle) and request.cause is SwitchCause.CONFIGURED:
            self._request_configured(request.bundle, request.shipped)
        if isinstance(request, UseBundle) and self.schedule.is_stale(request):
            return
        request_id = request.request or f"{self._context.topics[Topic.RAW].identity}/{offset}"
        decision = self._decision(request_id, request.pin)
        if decision.refusal is None:
            self.schedule = (
                self.schedule.after(request, next_block)
                if isinstance(request, UseBundle)
                else self.schedule.shadowing(request.pin)
            )
            self._announce_schedule(next_block)
        announce(self._context.publisher, decision)
        # No batch may depend on a decision that a crash could lose.
        self._context.publisher.flush()
        if decision.refusal is not None:
            metrics.BUNDLE_REFUSALS.inc()
            raise BadMessageError(f"bundle {decision.bundle} is refused: {decision.refusal}")

    def reached(self, next_block: int) -> None:
        """Announce a scheduled switch once the stream has come to its block."""
        if self.schedule.at(next_block).bundle.version != self._active:
            self._announce_schedule(next_block)

    def _request_configured(self, known: str, known_as_shipped: bool) -> None:
        """Request the configured bundle, once, if the schedule knows of another."""
        is_known = known == self._configured.version and known_as_shipped == self._shipped
        if self._has_requested or is_known:
            return
        self._has_requested = True
        # Through the log, so that the switch falls at the same block however often it is read.
        request = UseBundle.of(
            self._chain, self._configured, SwitchCause.CONFIGURED, from_block=None
        )
        request = replace(request, shipped=self._shipped)
        self._context.publisher.send(Topic.RAW, PARTITION_OF[self._chain], request)

    def _decision(self, request_id: str, pin: Pin | None) -> DecisionNotice:
        """Test the bundle. An earlier decision stands, as the store may have changed since."""
        self._context.outage_retry.retry(self._catalog.refresh)
        if earlier := self._catalog.decision(self._chain, request_id):
            return earlier
        refusal = None
        try:
            if pin:
                smoke_test(self._store.get(pin))
        except (InputError, OSError) as error:
            refusal = str(error)[:1000]
        version = pin.version if pin else None
        return DecisionNotice(self._chain, request_id, version, refusal, at_ms=now_ms())

    @cached_property
    def _catalog(self) -> ModelCatalog:
        return ModelCatalog(Broker(self._context.settings))

    def _announce_schedule(self, next_block: int) -> None:
        active = self.schedule.at(next_block).bundle.version
        if active != self._active:
            event = "switched bundle" if self._active else "using bundle"
            log.info(event, chain=self._chain, bundle=active)
            if self._active:
                metrics.BUNDLE.remove(self._chain, self._active)
            metrics.BUNDLE.labels(self._chain, active).set(1)
        self._active = active
        announce(
            self._context.publisher,
            ScheduleNotice(self._chain, self.schedule, active, at_ms=now_ms()),
        )
