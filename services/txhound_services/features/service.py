"""The feature service: raw blocks in, numbered batches of signals, wallets and tokens out."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import msgspec
import numpy as np
import structlog

from txhound.alerts.inputs import ANCESTORS, RuleOutput
from txhound.chain.clock import now_ms
from txhound.chain.columns import Records, addresses_of
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.labels.label import Label
from txhound.models.bundle import load_bundle
from txhound.models.manifest import Pin
from txhound.models.smoke_test import smoke_test
from txhound.models.store import BundleStore
from txhound.pipeline import FeatureBatch, FeatureStage
from txhound.settings import Settings
from txhound.state.store import State, pack, unpack
from txhound.tokens.layout import NO_GRAPH, TOKEN
from txhound.wallets.layout import WALLET
from txhound_services.features.lists import keep_lists_fresh
from txhound_services.kafka import metrics
from txhound_services.kafka.batches import (
    BatchHeader,
    BatchSource,
    GapHeader,
    LabelsHeader,
    RevertHeader,
    SequencedHeader,
)
from txhound_services.kafka.bodies import WALLETS_PER_BATCH, encode_features
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.labels import LabelFeed, relay
from txhound_services.kafka.messages import SOURCE_VERSION, BadMessageError, Message
from txhound_services.kafka.meters import StateMeter
from txhound_services.kafka.notices import DecisionNotice, ModelCatalog, ScheduleNotice, announce
from txhound_services.kafka.raw import (
    SKIPPED,
    RawBlocks,
    RawLabels,
    RawReader,
    Rejected,
    Revert,
    Shadow,
    Skip,
    SwitchCause,
    UseBundle,
)
from txhound_services.kafka.schedule import BundleSchedule, BundleSwitch
from txhound_services.kafka.service import Handler, Service, ServiceContext, StatefulHandler
from txhound_services.kafka.topics import (
    Topic,
    chain_partitions,
    partition_of,
)

_MAX_BYTES = WALLETS_PER_BATCH * (WALLET.itemsize + ANCESTORS.itemsize)
_NO_OFFSET = -1

log = structlog.get_logger()


class FeatureService(Service):
    """Runs the feature stage for each chain whose raw partition it is assigned."""

    name = "features"
    reads = (Topic.RAW,)
    usual_port = 9470

    def __init__(self, settings: Settings) -> None:
        bundle = load_bundle(settings.model)
        self._bundles = BundleStore(settings)
        self._bundles.keep(bundle)
        self._configured = Pin.of(bundle.manifest)
        FeatureStage.warm_up(settings)
        self._feed = LabelFeed()

    def begin(self, context: ServiceContext) -> None:
        self._feed.begin(Broker(context.settings))
        keep_lists_fresh(context)

    def open(self, context: ServiceContext, topic: Topic, partition: int) -> Handler:
        chain = chain_partitions()[partition]
        return ChainFeatures(context, chain, self._bundles, self._configured, self._feed)


class ChainFeatures(StatefulHandler):
    """Handles one chain's raw partition: its blocks, reverts, labels and bundle requests."""

    def __init__(
        self,
        context: ServiceContext,
        chain: Chain,
        bundles: BundleStore,
        configured: Pin,
        feed: LabelFeed,
    ) -> None:
        settings = context.settings
        self._context, self._chain = context, chain
        self._reader = RawReader(chain)
        self._stage = FeatureStage(chain, settings, undo_blocks=settings.undo_blocks)
        self.storages = self._stage.storages
        self._stage.timer = lambda part: metrics.STAGE.labels(part).time()
        self._label_index = self._stage.rules.label_index
        self._switcher = BundleSwitcher(context, chain, bundles, configured)
        self._feed, self._labels_relayed = feed, 0
        self._meter = StateMeter(chain, self.storages)
        self._sender = BatchSender(context)
        for counter in (metrics.TRANSACTIONS, metrics.REPEATED_RECORDS):
            counter.labels(chain)

    def start(self) -> None:
        self._switcher.start(self._stage.last_block + 1)

    def handle(self, message: Message) -> None:
        for entry in self._reader.read(message):
            match entry:
                case RawBlocks():
                    self._apply(entry)
                case Revert(block):
                    self._revert(block)
                case Skip():
                    self._send_gap(entry.first_block, entry.last_block, SKIPPED, replay=False)
                case UseBundle() | Shadow():
                    self._switcher.decide(entry, message.offset, self._stage.last_block + 1)
                case RawLabels(labels):
                    self._relabel(labels)
                case Rejected():
                    self._reject(entry)
        self._sender.send_set(message.offset)
        self._stage.tidy()

    def tick(self) -> None:
        fresh = self._feed.labels[self._labels_relayed :]
        self._labels_relayed += len(fresh)
        relay(self._context.publisher, self._chain, self._label_index.news_among(fresh))
        self._meter.count(self._stage.usage())

    def oldest_needed(self) -> int | None:
        return self._reader.oldest_needed

    def checkpoint(self) -> State:
        return {
            **self._stage.checkpoint(),
            **self._sender.checkpoint(),
            "lineup": pack(self._switcher.schedule),
        }

    def restore(self, state: State) -> None:
        self._stage.restore(state)
        self._sender.restore(state)
        self._switcher.schedule = unpack(state["lineup"], BundleSchedule)

    def _apply(self, blocks: RawBlocks) -> None:
        chain, source, records = self._chain, blocks.header, blocks.records
        if source.first_block <= self._stage.last_block:
            records = records.after(self._stage.last_block)
            metrics.REPEATED_RECORDS.labels(chain).inc(blocks.records.rows - records.rows)
            log.warning("passing over applied blocks", chain=chain, block=source.first_block)
        with self._stage.start(records, final=source.replay) as run:
            due = replace(run.due, rules=run.rule_output(run.due.wallets, run.due.tokens))
        schedule = self._switcher.schedule
        parts = list(batches(due, schedule))
        # Blocks always make a batch. The alerter waits for it before it closes a finding, and it
        # replaces any set of these blocks that a crash left unfinished.
        parts = parts or [
            (
                schedule.at(source.last_block),
                FeatureBatch(rules=RuleOutput(ticks=due.rules.ticks[-1:])),
            )
        ]
        for number, (switch, part) in enumerate(parts, start=1):
            header = BatchHeader(
                bundle=switch.bundle.version,
                first_block=source.first_block,
                last_block=source.last_block,
                replay=source.replay,
                sent_at_ms=source.sent_at_ms,
                more=number < len(parts),
                digest=switch.bundle.digest,
                fallback=switch.fallback,
                shadow=schedule.candidate,
                times=() if number < len(parts) else source.times,
                ends_input=source.ends_input and number == len(parts),
                chain=chain,
                sequence=self._sender.next_sequence,
            )
            self._sender.add(header, encode_features(part))
        self._switcher.reached(max(self._stage.last_block, source.last_block) + 1)
        metrics.TRANSACTIONS.labels(chain).inc(len(records.transactions))
        metrics.TRACKED_ADDRESSES.labels(chain).set(self._stage.wallets.tracked)
        metrics.TRACKED_CONTRACTS.labels(chain).set(self._stage.tokens.tracked)
        metrics.LAST_BLOCK.labels(chain).set(max(self._stage.last_block, source.last_block))

    def _revert(self, block: int) -> None:
        self._stage.rollback(block)
        self._sender.add(
            RevertHeader(block, chain=self._chain, sequence=self._sender.next_sequence)
        )
        log.info("reverted", chain=self._chain, block=block)

    def _relabel(self, labels: list[Label]) -> None:
        # One that lies amid the parts of a large block is read again after a restart.
        if news := self._label_index.news_among(labels):
            revealed = self._stage.relabel(news)
            header = LabelsHeader(chain=self._chain, sequence=self._sender.next_sequence)
            self._sender.add(header, msgspec.json.encode(news))
            self._send_revealed(revealed, max(label.changed_at_ms for label in news))

    def _send_revealed(self, revealed: FeatureBatch, labelled_at_ms: int) -> None:
        for switch, part in batches(revealed, self._switcher.schedule):
            header = BatchHeader(
                bundle=switch.bundle.version,
                first_block=self._stage.last_block,
                last_block=self._stage.last_block,
                replay=False,
                sent_at_ms=labelled_at_ms,
                looks_back=True,
                digest=switch.bundle.digest,
                fallback=switch.fallback,
                chain=self._chain,
                sequence=self._sender.next_sequence,
            )
            self._sender.add(header, encode_features(part))

    def _reject(self, rejected: Rejected) -> None:
        partition, lost = partition_of(self._chain), rejected.lost
        self._context.reject(Topic.RAW, partition, rejected.message, rejected.reason)
        if lost and lost.last_block > self._stage.last_block:
            self._send_gap(lost.first_block, lost.last_block, rejected.reason, replay=lost.replay)

    def _send_gap(self, first_block: int, last_block: int, reason: str, *, replay: bool) -> None:
        gap = GapHeader(
            first_block=first_block,
            last_block=last_block,
            replay=replay,
            reason=reason,
            chain=self._chain,
            sequence=self._sender.next_sequence,
        )
        self._sender.add(gap)


class BatchSender:
    """Sends all the batches of one raw message as a set, which the alerter applies as a whole."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self.next_sequence = 0
        self._last_offset = _NO_OFFSET
        self._unsent: list[tuple[SequencedHeader, bytes]] = []

    def add(self, header: SequencedHeader, body: bytes = b"") -> None:
        """Add a batch, numbered `next_sequence`, to the set of the message being handled."""
        self._unsent.append((header, body))
        self.next_sequence += 1

    def send_set(self, raw_offset: int) -> None:
        """Send the batches that were added, if there are any."""
        unsent, self._unsent = self._unsent, []
        if not unsent:
            return
        digest = hashlib.sha256()
        for header, body in unsent:
            digest.update(msgspec.json.encode(header))
            digest.update(body)
        for part, (header, body) in enumerate(unsent):
            source = BatchSource(
                offset=raw_offset,
                after=None if self._last_offset == _NO_OFFSET else self._last_offset,
                digest=digest.hexdigest()[:16],
                part=part,
                parts=len(unsent),
            )
            placed = msgspec.structs.replace(header, source=source, format_version=SOURCE_VERSION)
            partition = header.sequence % self._context.topics[Topic.FEATURES].partitions
            self._context.publisher.send(Topic.FEATURES, partition, placed, body)
        # A message amid the parts of a large block is read again after a restart.
        self._last_offset = max(self._last_offset, raw_offset)

    def checkpoint(self) -> State:
        return {
            "next_sequence": np.array(self.next_sequence),
            "last_set_offset": np.array(self._last_offset),
        }

    def restore(self, state: State) -> None:
        self.next_sequence = int(state["next_sequence"])
        self._last_offset = int(state["last_set_offset"])


def batches(
    due: FeatureBatch, schedule: BundleSchedule
) -> Iterator[tuple[BundleSwitch, FeatureBatch]]:
    """Yield batches in the order of alerts: by block, then signals, wallets and tokens.

    No batch reaches across a switch of bundle.
    """
    signals, wallets, tokens = due.rules.signals, due.wallets, due.tokens
    ticks = due.rules.ticks
    signal_blocks = np.array([group[0].block_number for group in signals], np.int64)
    blocks = np.r_[signal_blocks, wallets["last_block"], tokens.blocks]
    sizes = np.r_[
        [len(msgspec.json.encode(group)) for group in signals],
        np.full(len(wallets), WALLET.itemsize),
        (1 + (tokens.related != NO_GRAPH).sum(axis=1)) * TOKEN.itemsize,
    ]
    order = np.argsort(blocks, kind="stable")
    blocks, bytes_before = blocks[order], np.r_[0, (sizes[order] + ANCESTORS.itemsize).cumsum()]
    kinds = np.repeat(np.arange(3), [len(signals), len(wallets), len(tokens)])[order]
    counts_before = [np.r_[0, (kinds == kind).cumsum()] for kind in range(3)]
    ends = np.searchsorted(blocks, [switch.from_block for switch in schedule.switches[1:]])
    start = 0
    for switch, end in zip(schedule.switches, [*ends.tolist(), len(blocks)], strict=True):
        while start < end:
            fits = np.searchsorted(bytes_before, bytes_before[start] + _MAX_BYTES, side="right")
            stop = min(max(int(fits) - 1, start + 1), end)
            signal_rows, wallet_rows, token_rows = (
                slice(before[start], before[stop]) for before in counts_before
            )
            part = FeatureBatch(wallets[wallet_rows], tokens.take(token_rows))
            ancestors = _ancestors_of(part, due.rules.ancestors, blocks[start], blocks[stop - 1])
            needed = np.isin(ticks["block"], blocks[start:stop])
            needed[-1:] |= stop == len(blocks)
            rules = RuleOutput(signals[signal_rows], ancestors, ticks[needed])
            yield switch, replace(part, rules=rules)
            start = stop


def _ancestors_of(
    part: FeatureBatch, ancestors: Records, first_block: int, last_block: int
) -> Records:
    blocks = ancestors["last_block"]
    ancestors = ancestors.compress((blocks >= first_block) & (blocks <= last_block))
    present = {*addresses_of(part.wallets), *part.tokens.addresses}
    return ancestors.compress([address in present for address in addresses_of(ancestors)])


class BundleSwitcher:
    """Decides on a chain's bundle requests and keeps its schedule, as it sees them all in order."""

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
        self.schedule = msgspec.structs.replace(self.schedule, offset=offset)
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
        request = msgspec.structs.replace(request, shipped=self._shipped)
        self._context.publisher.send(Topic.RAW, partition_of(self._chain), request)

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
        notice = ScheduleNotice(self._chain, self.schedule, active, at_ms=now_ms())
        announce(self._context.publisher, notice)
