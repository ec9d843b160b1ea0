"""The alerter service: scored batches in, in any order; alerts out, in the order of the chain."""

import dataclasses
import math
import time
from collections.abc import Iterator

import msgspec
import structlog
from msgspec import Struct
from msgspec.structs import replace

from txhound.alerts.alerter import Alerter
from txhound.alerts.finding import Finding
from txhound.alerts.inputs import ScoredBatch
from txhound.alerts.ocsf import coverage_gap_alert, to_ocsf
from txhound.chain.clock import now_ms
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.models.bundle import load_bundle
from txhound.models.manifest import Pin
from txhound.settings import Settings
from txhound.state.store import ALERTER_PREFIX, State, pack, prefixed, unprefixed
from txhound_services.alerter.ordering import ReorderBuffer
from txhound_services.alerter.revisions import Alert, PublishedRevisions
from txhound_services.kafka import metrics
from txhound_services.kafka.batches import (
    BatchHeader,
    GapHeader,
    LabelsHeader,
    RevertHeader,
    SequencedHeader,
    ShadowCounts,
    read_batch_header,
)
from txhound_services.kafka.bodies import decode_scores
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.bundles import BundleFaultReporter, BundleResolver
from txhound_services.kafka.messages import BadMessageError, Message, read_labels
from txhound_services.kafka.meters import AlertMeter, StateMeter
from txhound_services.kafka.notices import ComparisonNotice, announce
from txhound_services.kafka.raw import SwitchCause, UseBundle
from txhound_services.kafka.service import Handler, Service, ServiceContext, StatefulHandler
from txhound_services.kafka.topics import (
    Topic,
    chain_partitions,
    partition_of,
)

# Scorers that run side by side finish out of order all the time.
_USUAL_WAIT_SECONDS = 2
MIN_AGREEMENT = 0.5
"""The share of what the active bundle flags that a candidate must flag too."""
_ANNOUNCE_SECONDS = 5

log = structlog.get_logger()


class AlerterService(Service):
    """Runs an alerter for each chain whose scores partition it is assigned."""

    name = "alerter"
    reads = (Topic.SCORES,)
    usual_port = 9472

    def __init__(self, settings: Settings) -> None:
        self._bundles = BundleResolver(settings, load_bundle(settings.model))

    def open(self, context: ServiceContext, topic: Topic, partition: int) -> Handler:
        return ChainAlerts(context, chain_partitions()[partition], self._bundles)


class ChainAlerts(StatefulHandler):
    """Handles one chain's scores partition, in the order of the raw topic."""

    def __init__(self, context: ServiceContext, chain: Chain, bundles: BundleResolver) -> None:
        settings = context.settings
        self._context, self._chain, self._bundles = context, chain, bundles
        self._alerter = Alerter(
            chain, bundles.configured, settings, undo_blocks=settings.undo_blocks
        )
        self.storages = self._alerter.storages
        self._last_usable = bundles.configured
        self._faults, self._shadow = BundleFaultReporter(context), ShadowComparer(context, chain)
        self._alert_meter, self._state_meter = AlertMeter(chain), StateMeter(chain, self.storages)
        self._waiting = ReorderBuffer(self._read_scores)
        self._revisions = PublishedRevisions()
        self._next_offset = self._redo_until = 0
        self._advanced_at = time.monotonic()

    def start(self) -> None:
        """Read the alerts that were sent since the state was saved, so as not to repeat them."""
        # This process may have had the partition before, and still hold some of its alerts.
        self._context.publisher.flush()
        self._context.outage_retry.retry(self._read_alerts)

    def handle(self, message: Message) -> None:
        self._next_offset = message.offset
        self._reconcile_if_caught_up()
        self._next_offset += 1
        self._waiting.add(read_batch_header(message, self._chain), message)
        for header, due in self._waiting.take_due(self._context.outage_retry):
            self._apply(header, due)
        metrics.WAITING_BATCHES.labels(self._chain).set(len(self._waiting))

    def oldest_needed(self) -> int | None:
        return self._waiting.oldest_offset()

    def trouble(self) -> str | None:
        if len(self._waiting) and time.monotonic() - self._advanced_at > _USUAL_WAIT_SECONDS:
            return (
                f"batch {self._waiting.next_sequence} of {self._chain} has not come from a scorer"
            )
        return None

    def tick(self) -> None:
        self._reconcile_if_caught_up()
        self._shadow.tick()
        self._state_meter.count(prefixed(ALERTER_PREFIX, self._alerter.usage()))

    def checkpoint(self) -> State:
        state = prefixed(ALERTER_PREFIX, self._alerter.checkpoint())
        trial = pack(self._shadow.trial)
        return {
            **state,
            **self._waiting.checkpoint(),
            **self._revisions.checkpoint(),
            "trial": trial,
        }

    def restore(self, state: State) -> None:
        self._alerter.restore(unprefixed(ALERTER_PREFIX, state))
        self._waiting.restore(state)
        self._revisions.restore(state)
        trial = state["trial"].tobytes()
        self._shadow.trial = msgspec.msgpack.decode(trial, type=ShadowTrial | None)

    def _read_alerts(self) -> None:
        broker, partition = Broker(self._context.settings), partition_of(self._chain)
        ends = broker.end_offsets([(Topic.SCORES, partition), (Topic.ALERTS, partition)])
        self._redo_until, end = ends[Topic.SCORES, partition], ends[Topic.ALERTS, partition]
        start = self._revisions.unread_offset(self._context.topics[Topic.ALERTS].identity, end)
        self._revisions.read(broker.read(Topic.ALERTS, {partition: start}) if start < end else ())

    def _read_scores(self) -> Iterator[Message]:
        broker, partition = Broker(self._context.settings), partition_of(self._chain)
        return broker.read(Topic.SCORES, {partition: broker.first_offset(Topic.SCORES, partition)})

    def _reconcile_if_caught_up(self) -> None:
        if self._next_offset >= self._redo_until:
            self._publish(self._revisions.caught_up())

    def _apply(self, header: SequencedHeader, message: Message) -> None:
        try:
            match header:
                case BatchHeader():
                    with metrics.STAGE.labels("alerter").time():
                        self._alert(header, decode_scores(message.body))
                case LabelsHeader():
                    self._send_findings(self._alerter.relabel(read_labels(message)), replay=False)
                case GapHeader():
                    self._send_gap(header)
                case RevertHeader(block):
                    self._alerter.rollback(block)
        except BadMessageError as error:
            self._context.reject(Topic.SCORES, partition_of(self._chain), message, str(error))
            if isinstance(header, BatchHeader):
                self._send_gap(GapHeader.in_place_of(header, str(error)))
        self._advanced_at = time.monotonic()

    def _alert(self, header: BatchHeader, scored: ScoredBatch) -> None:
        if header.bundle != self._alerter.manifest.version:
            self._switch_bundle(header)
        self._shadow.add(header)
        findings = self._alerter.process(scored, header.last_block, final=header.replay)
        if not (header.more or header.looks_back):
            findings += self._alerter.settle()
        if header.ends_input:
            findings += self._alerter.flush()
        self._send_findings(findings, replay=header.replay)
        if not header.looks_back:
            self._alert_meter.examined(header)

    def _switch_bundle(self, header: BatchHeader) -> None:
        try:
            if header.fallback:
                bundle = self._bundles.get(header.pin)
            else:
                bundle = self._context.outage_retry.retry(lambda: self._bundles.get(header.pin))
            self._alerter.use(bundle)
            self._last_usable = bundle
        except InputError as error:
            self._faults.report(header.bundle, str(error))
            # The scorer had it whole and has applied its threshold, so only the reasons are lost.
            manifest = replace(
                self._last_usable.manifest, version=header.bundle, threshold=math.ulp(0)
            )
            self._alerter.use(dataclasses.replace(self._last_usable, manifest=manifest))

    def _send_findings(self, findings: list[Finding], *, replay: bool) -> None:
        console = self._context.settings.console_address
        for finding in findings:
            self._send(to_ocsf(finding, detected_at_ms=now_ms(), replay=replay, console=console))

    def _send_gap(self, gap: GapHeader) -> None:
        alert = coverage_gap_alert(
            self._chain,
            first_block=gap.first_block,
            last_block=gap.last_block,
            cause=gap.reason,
            detected_at_ms=now_ms(),
            replay=gap.replay,
            console=self._context.settings.console_address,
        )
        self._send(alert)

    def _send(self, alert: Alert) -> None:
        self._publish(self._revisions.to_send(alert))

    def _publish(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            key, body = alert["finding_info"]["uid"], msgspec.json.encode(alert)
            self._context.publisher.send(Topic.ALERTS, partition_of(self._chain), None, body, key)
            self._alert_meter.sent(alert)


class ShadowTrial(Struct, frozen=True):
    """One candidate's comparison with one active bundle so far."""

    active: str
    candidate: Pin
    tally: ShadowCounts = ShadowCounts()
    promoted: bool = False


def has_earned_promotion(tally: ShadowCounts, settings: Settings) -> bool:
    """Return whether a candidate agrees enough with the active bundle to replace it unasked."""
    return (
        settings.auto_promote_scores is not None
        and tally.wallets >= settings.auto_promote_scores
        and tally.failures == 0
        and tally.both >= max(MIN_AGREEMENT * tally.active, 1)
        and tally.candidate <= settings.auto_promote_ratio * tally.active
    )


class ShadowComparer:
    """Adds up the scorers' comparisons for one chain, announces them, and promotes a winner."""

    def __init__(self, context: ServiceContext, chain: Chain) -> None:
        self._context, self._chain = context, chain
        self.trial: ShadowTrial | None = None
        self._announced: ShadowTrial | None = None
        self._announced_at = -math.inf
        self._flagged = {
            by: metrics.SHADOW_FLAGS.labels(chain, by) for by in ("active", "candidate", "both")
        }

    def add(self, header: BatchHeader) -> None:
        trial, tally = self.trial, header.tally
        if trial and (trial.active, trial.candidate) != (header.bundle, header.shadow):
            self._announce()
            trial = self.trial = None
        if header.shadow is None or tally is None:
            return
        trial = trial or ShadowTrial(header.bundle, header.shadow)
        self.trial = trial = replace(trial, tally=trial.tally + tally)
        metrics.SHADOW_SCORES.labels(self._chain).inc(tally.wallets)
        for by, counter in self._flagged.items():
            counter.inc(getattr(tally, by))
        if not trial.promoted and has_earned_promotion(trial.tally, self._context.settings):
            self.trial = replace(trial, promoted=True)
            self._promote(trial, header)

    def tick(self) -> None:
        if time.monotonic() > self._announced_at + _ANNOUNCE_SECONDS:
            self._announce()

    def _promote(self, trial: ShadowTrial, header: BatchHeader) -> None:
        block = header.last_block + 1 + self._context.settings.switch_lead_blocks
        request = UseBundle.of(
            self._chain, trial.candidate, SwitchCause.AUTOMATIC, from_block=block
        )
        self._context.publisher.send(Topic.RAW, partition_of(self._chain), request)
        log.info("promoting", chain=self._chain, bundle=request.bundle, tally=repr(trial.tally))

    def _announce(self) -> None:
        if (trial := self.trial) and trial != self._announced:
            comparison = ComparisonNotice(
                chain=self._chain,
                active=trial.active,
                candidate=trial.candidate.version,
                tally=trial.tally,
                at_ms=now_ms(),
            )
            announce(self._context.publisher, comparison)
            self._announced, self._announced_at = trial, time.monotonic()
