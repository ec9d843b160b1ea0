"""The feature service: raw blocks in, numbered batches of signals, wallets and tokens out."""

from dataclasses import replace

import msgspec
import numpy as np
import structlog

from txhound.chain.networks import Chain
from txhound.labels.label import Label
from txhound.models.bundle import load_bundle
from txhound.models.manifest import Pin
from txhound.models.store import BundleStore
from txhound.pipeline import FeatureStage
from txhound.settings import Settings
from txhound.state.store import (
    State,
    pack,
    unpack,
)
from txhound_services.features.batching import batches
from txhound_services.features.switcher import BundleSwitcher
from txhound_services.kafka.batches import (
    BatchHeader,
    GapHeader,
    LabelsHeader,
    RevertHeader,
    SequencedHeader,
)
from txhound_services.kafka.bodies import encode_features
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.labels.relay import LabelFeed, relay
from txhound_services.kafka.messages import FORMAT_VERSION, SIGNALS_VERSION, Message
from txhound_services.kafka.models.schedule import BundleSchedule
from txhound_services.kafka.monitoring import metrics
from txhound_services.kafka.monitoring.meters import StateMeter
from txhound_services.kafka.raw import (
    SKIPPED,
    RawBlocks,
    RawLabels,
    RawReader,
    Rejected,
    Revert,
    Shadow,
    Skip,
    UseBundle,
)
from txhound_services.kafka.service import Handler, Service, ServiceContext, StatefulHandler
from txhound_services.kafka.topics import CHAIN_OF, PARTITION_OF, Topic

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

    def open(self, context: ServiceContext, topic: Topic, partition: int) -> Handler:
        chain = CHAIN_OF[partition]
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
        self._stage.timer = lambda part: metrics.STAGE.labels(part).time()
        self._label_index = self._stage.rules.label_index
        self._switcher = BundleSwitcher(context, chain, bundles, configured)
        self._feed, self._labels_relayed = feed, 0
        self._meter = StateMeter(chain)
        self._next_sequence = 0
        for counter in (metrics.TRANSACTIONS, metrics.EVICTIONS, metrics.REPEATED_RECORDS):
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

    def tick(self) -> None:
        fresh = self._feed.labels[self._labels_relayed :]
        self._labels_relayed += len(fresh)
        relay(self._context.publisher, self._chain, self._label_index.news_among(fresh))
        self._meter.count(self._stage.usage())

    def oldest_needed(self) -> int | None:
        return self._reader.oldest_needed

    def checkpoint(self) -> State:
        state = {
            **self._stage.checkpoint(),
            "next_sequence": np.array(self._next_sequence),
            "lineup": pack(self._switcher.lineup),
        }
        return self._meter.weighed(state)

    def restore(self, state: State) -> None:
        self._stage.restore(state)
        self._next_sequence = int(state["next_sequence"])
        self._switcher.lineup = unpack(state["lineup"], BundleSchedule)

    def _apply(self, blocks: RawBlocks) -> None:
        chain, source, records = self._chain, blocks.header, blocks.records
        if source.first_block <= self._stage.last_block:
            records = records.after(self._stage.last_block)
            metrics.REPEATED_RECORDS.labels(chain).inc(blocks.records.rows - records.rows)
            log.warning("passing over applied blocks", chain=chain, block=source.first_block)
        with self._stage.start(records, final=source.replay) as run:
            due = replace(run.due, rules=run.rule_output(run.due.wallets, run.due.tokens))
        lineup = self._switcher.lineup
        parts = list(batches(due, lineup))
        # Followed blocks always make a batch: the alerter waits for it before it closes a finding.
        if source.hashes and not parts:
            parts = [(lineup.at(source.last_block), due)]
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
                shadow=lineup.candidate,
                times=() if number < len(parts) else source.times,
                chain=chain,
                sequence=self._take_sequence(),
                format_version=SIGNALS_VERSION if part.rules.signals else FORMAT_VERSION,
            )
            self._send(header, encode_features(part))
        self._switcher.reached(max(self._stage.last_block, source.last_block) + 1)
        metrics.TRANSACTIONS.labels(chain).inc(len(records.transactions))
        metrics.EVICTIONS.labels(chain).inc(len(run.evicted_wallets))
        metrics.TRACKED_ADDRESSES.labels(chain).set(self._stage.wallets.tracked)
        metrics.TRACKED_CONTRACTS.labels(chain).set(self._stage.tokens.tracked)
        metrics.LAST_BLOCK.labels(chain).set(max(self._stage.last_block, source.last_block))

    def _revert(self, block: int) -> None:
        self._stage.rollback(block)
        self._send(RevertHeader(block, chain=self._chain, sequence=self._take_sequence()))
        log.info("reverted", chain=self._chain, block=block)

    def _relabel(self, labels: list[Label]) -> None:
        # One that lies amid the parts of a large block is read again after a restart.
        if news := self._label_index.news_among(labels):
            self._label_index.update(news)
            header = LabelsHeader(chain=self._chain, sequence=self._take_sequence())
            self._send(header, msgspec.json.encode(news))

    def _reject(self, rejected: Rejected) -> None:
        self._context.reject(
            Topic.RAW, PARTITION_OF[self._chain], rejected.message, rejected.reason
        )
        lost = rejected.lost
        if lost and lost.last_block > self._stage.last_block:
            self._send_gap(lost.first_block, lost.last_block, rejected.reason, replay=lost.replay)

    def _send_gap(self, first_block: int, last_block: int, reason: str, *, replay: bool) -> None:
        gap = GapHeader(
            first_block=first_block,
            last_block=last_block,
            replay=replay,
            reason=reason,
            chain=self._chain,
            sequence=self._take_sequence(),
        )
        self._send(gap)

    def _take_sequence(self) -> int:
        self._next_sequence += 1
        return self._next_sequence - 1

    def _send(self, header: SequencedHeader, body: bytes = b"") -> None:
        partition = header.sequence % self._context.topics[Topic.FEATURES].partitions
        self._context.publisher.send(Topic.FEATURES, partition, header, body)
