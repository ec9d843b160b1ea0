"""Rules on a chain's control messages, and keeps its lineup of bundles."""

from functools import cached_property

import structlog
from msgspec.structs import replace

from txhound.alerts.ocsf import now_ms
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.models.manifest import Pin
from txhound.models.smoke_test import smoke_test
from txhound.models.store import BundleStore
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.messages import BadMessageError
from txhound_services.kafka.models.catalog import ModelCatalog
from txhound_services.kafka.models.notices import DecisionNotice, ScheduleNotice, announce
from txhound_services.kafka.models.schedule import BundleSchedule, BundleSwitch
from txhound_services.kafka.monitoring import metrics
from txhound_services.kafka.raw import Shadow, SwitchCause, UseBundle
from txhound_services.kafka.service import ServiceContext
from txhound_services.kafka.topics import PARTITION_OF, Topic

log = structlog.get_logger()


class BundleSwitcher:
    def __init__(
        self, context: ServiceContext, chain: Chain, store: BundleStore, configured: Pin
    ) -> None:
        self._context, self._chain, self._store = context, chain, store
        self._configured, self._shipped = configured, context.settings.model is None
        self.lineup = BundleSchedule(
            (BundleSwitch(0, configured),), configured.version, self._shipped
        )
        self._has_ordered = False
        self._active: str | None = None

    def start(self, next_block: int) -> None:
        self._order_configured(self.lineup.configured, self.lineup.shipped)
        self._tell(next_block)

    def obey(self, order: UseBundle | Shadow, offset: int, next_block: int) -> None:
        """Raises BadMessageError for a bundle that is refused, and then nothing changes."""
        # One that lies amid the parts of a large block is read again after a restart.
        if offset <= self.lineup.offset:
            return
        self.lineup = replace(self.lineup, offset=offset)
        if isinstance(order, UseBundle) and order.cause is SwitchCause.CONFIGURED:
            self._order_configured(order.bundle, order.shipped)
        if isinstance(order, UseBundle) and self.lineup.is_moot(order):
            return
        request = order.request or f"{self._context.topics[Topic.RAW].identity}/{offset}"
        ruling = self._ruling(request, order.pin)
        if ruling.refusal is None:
            self.lineup = (
                self.lineup.after(order, next_block)
                if isinstance(order, UseBundle)
                else self.lineup.shadowing(order.pin)
            )
            self._tell(next_block)
        announce(self._context.publisher, ruling)
        # No batch may depend on a ruling that a crash could lose.
        self._context.publisher.flush()
        if ruling.refusal is not None:
            metrics.BUNDLE_REFUSALS.inc()
            raise BadMessageError(f"bundle {ruling.bundle} is refused: {ruling.refusal}")

    def reached(self, next_block: int) -> None:
        if self.lineup.at(next_block).bundle.version != self._active:
            self._tell(next_block)

    def _order_configured(self, known: str, known_as_shipped: bool) -> None:
        if self._has_ordered or (known, known_as_shipped) == (
            self._configured.version,
            self._shipped,
        ):
            return
        self._has_ordered = True
        # Through the log, so that the switch falls at the same block however often it is read.
        order = UseBundle.ordering(
            self._chain, self._configured, SwitchCause.CONFIGURED, None, "", now_ms()
        )
        order = replace(order, shipped=self._shipped)
        self._context.publisher.send(Topic.RAW, PARTITION_OF[self._chain], order)

    def _ruling(self, request: str, pin: Pin | None) -> DecisionNotice:
        """The store may have changed since a crash, so an earlier ruling is not made anew."""
        self._context.outage_retry.retry(self._catalog.refresh)
        if earlier := self._catalog.ruling(self._chain, request):
            return earlier
        refusal = None
        try:
            if pin:
                smoke_test(self._store.get(pin))
        except (InputError, OSError) as error:
            refusal = str(error)[:1000]
        version = pin.version if pin else None
        return DecisionNotice(self._chain, request, version, refusal, at_ms=now_ms())

    @cached_property
    def _catalog(self) -> ModelCatalog:
        return ModelCatalog(Broker(self._context.settings))

    def _tell(self, next_block: int) -> None:
        active = self.lineup.at(next_block).bundle.version
        if active != self._active:
            event = "switched bundle" if self._active else "using bundle"
            log.info(event, chain=self._chain, bundle=active)
            if self._active:
                metrics.BUNDLE.remove(self._chain, self._active)
            metrics.BUNDLE.labels(self._chain, active).set(1)
        self._active = active
        announce(
            self._context.publisher,
            ScheduleNotice(self._chain, self.lineup, active, at_ms=now_ms()),
        )
