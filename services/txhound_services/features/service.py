"""Raw blocks in, numbered batches out: signals, and wallets and tokens that are due a score."""

import msgspec
import numpy as np
import structlog

from txhound.bundles.bundle import load_bundle
from txhound.bundles.pin import Pin
from txhound.bundles.store import BundleStore
from txhound.chain.networks import Chain
from txhound.contracts.stage import TokenStage
from txhound.features.stage import FeatureStage
from txhound.labels.label import Label
from txhound.rules.ancestry import descents
from txhound.rules.stage import RuleStage
from txhound.settings import Settings
from txhound.stages import CONTRACTS, RULES, State, pack, prefixed, unpack, unprefixed
from txhound_services.features.batching import batches
from txhound_services.features.switchboard import Switchboard
from txhound_services.labels.relay import LabelFeed, relay
from txhound_services.models.lineup import Lineup
from txhound_services.streaming import metrics
from txhound_services.streaming.batches import Batch, Gap, Relabelled, Reverted, Wallets
from txhound_services.streaming.bodies import Due, Ruled
from txhound_services.streaming.broker import Broker
from txhound_services.streaming.messages import FORMAT_VERSION, RULED_VERSION, Message
from txhound_services.streaming.raw import (
    SKIPPED,
    Blocks,
    Labels,
    RawReader,
    Rejected,
    Revert,
    Shadow,
    Skip,
    UseBundle,
)
from txhound_services.streaming.service import Context, Handler, Service, StatefulHandler
from txhound_services.streaming.state_meter import StateMeter
from txhound_services.streaming.topics import CHAIN_OF, PARTITION_OF, Topic

log = structlog.get_logger()


class FeatureService(Service):
    name = "features"
    reads = (Topic.RAW,)
    usual_port = 9470

    def __init__(self, settings: Settings) -> None:
        bundle = load_bundle(settings.model)
        self._bundles = BundleStore(settings)
        self._bundles.keep(bundle)
        self._configured = Pin.of(bundle.manifest)
        FeatureStage.warm_up()
        TokenStage.warm_up()
        RuleStage.warm_up(settings)
        self._feed = LabelFeed()

    def begin(self, context: Context) -> None:
        self._feed.begin(Broker(context.settings))

    def open(self, context: Context, topic: Topic, partition: int) -> Handler:
        chain = CHAIN_OF[partition]
        return ChainFeatures(context, chain, self._bundles, self._configured, self._feed)


class ChainFeatures(StatefulHandler):
    def __init__(
        self, context: Context, chain: Chain, bundles: BundleStore, configured: Pin, feed: LabelFeed
    ) -> None:
        settings = context.settings
        self._context, self._chain = context, chain
        self._reader = RawReader(chain)
        self._stage = FeatureStage(
            chain, max_addresses=settings.max_addresses, undo_blocks=settings.undo_blocks
        )
        self._tokens = TokenStage(
            max_contracts=settings.max_contracts, undo_blocks=settings.undo_blocks
        )
        self._rules = RuleStage(chain, settings, undo_blocks=settings.undo_blocks)
        self._switchboard = Switchboard(context, chain, bundles, configured)
        self._feed, self._labels_fed = feed, 0
        self._meter = StateMeter(chain)
        self._next_sequence = 0
        for counter in (metrics.TRANSACTIONS, metrics.EVICTIONS, metrics.REPEATED_RECORDS):
            counter.labels(chain)

    def start(self) -> None:
        self._switchboard.start(self._stage.last_block + 1)

    def handle(self, message: Message) -> None:
        for entry in self._reader.read(message):
            match entry:
                case Blocks():
                    self._apply(entry)
                case Revert(block):
                    self._revert(block)
                case Skip():
                    self._report(entry.first_block, entry.last_block, SKIPPED, replay=False)
                case UseBundle() | Shadow():
                    self._switchboard.obey(entry, message.offset, self._stage.last_block + 1)
                case Labels(labels):
                    self._relabel(labels)
                case Rejected():
                    self._reject(entry)

    def tick(self) -> None:
        fresh = self._feed.labels[self._labels_fed :]
        self._labels_fed += len(fresh)
        relay(self._context.publisher, self._chain, self._rules.roster.news_among(fresh))
        self._meter.count_features(self._stage, self._tokens, self._rules)

    def oldest_needed(self) -> int | None:
        return self._reader.oldest_needed

    def snapshot(self) -> State:
        state = {
            **prefixed("features", self._stage.snapshot()),
            **prefixed(CONTRACTS, self._tokens.snapshot()),
            **prefixed(RULES, self._rules.snapshot()),
            "next_sequence": np.array(self._next_sequence),
            "lineup": pack(self._switchboard.lineup),
        }
        return self._meter.weighed(state)

    def restore(self, state: State) -> None:
        self._stage.restore(unprefixed("features", state))
        self._tokens.restore(unprefixed(CONTRACTS, state))
        self._rules.restore(unprefixed(RULES, state))
        self._next_sequence = int(state["next_sequence"])
        self._switchboard.lineup = unpack(state["lineup"], Lineup)

    def _apply(self, blocks: Blocks) -> None:
        chain, source, records = self._chain, blocks.header, blocks.records
        if source.first_block <= self._stage.last_block:
            records = records.after(self._stage.last_block)
            metrics.REPEATED_RECORDS.labels(chain).inc(blocks.records.rows - records.rows)
            log.warning("passing over applied blocks", chain=chain, block=source.first_block)
        with metrics.STAGE.labels("wallets").time():
            captures = self._stage.process(records, final=source.replay)
        with metrics.STAGE.labels("tokens").time():
            tokens = self._tokens.process(records, final=source.replay)
        with metrics.STAGE.labels("rules").time():
            signals = self._rules.process(records, final=source.replay)
        ancestry = descents(self._rules.origins, [captures.milestones, tokens.tokens])
        due = Due(captures.milestones, tokens, Ruled(signals, ancestry))
        span = source.first_block, source.last_block
        lineup = self._switchboard.lineup
        parts = list(batches(due, lineup))
        # Followed blocks always make a batch: the alerter waits for it before it closes a finding.
        if source.hashes and not parts:
            parts = [(lineup.at(source.last_block), due)]
        for number, (switch, part) in enumerate(parts, start=1):
            header = Wallets(
                switch.bundle.version,
                *span,
                source.replay,
                source.sent_at_ms,
                more=number < len(parts),
                digest=switch.bundle.digest,
                fallback=switch.fallback,
                shadow=lineup.candidate,
                times=() if number < len(parts) else source.times,
                chain=chain,
                sequence=self._number(),
                format_version=RULED_VERSION if part.ruled.signals else FORMAT_VERSION,
            )
            self._send(header, part.encode())
        self._switchboard.reached(max(self._stage.last_block, source.last_block) + 1)
        metrics.TRANSACTIONS.labels(chain).inc(len(records.transactions))
        metrics.EVICTIONS.labels(chain).inc(len(captures.evicted))
        metrics.TRACKED_ADDRESSES.labels(chain).set(self._stage.tracked)
        metrics.TRACKED_CONTRACTS.labels(chain).set(len(self._tokens.tokens))
        metrics.LAST_BLOCK.labels(chain).set(max(self._stage.last_block, source.last_block))

    def _revert(self, block: int) -> None:
        self._stage.rollback(block)
        self._tokens.rollback(block)
        self._rules.rollback(block)
        self._send(Reverted(block, chain=self._chain, sequence=self._number()))
        log.info("reverted", chain=self._chain, block=block)

    def _relabel(self, labels: list[Label]) -> None:
        # One that lies amid the parts of a large block is read again after a restart.
        if news := self._rules.roster.news_among(labels):
            self._rules.roster.update(news)
            header = Relabelled(chain=self._chain, sequence=self._number())
            self._send(header, msgspec.json.encode(news))

    def _reject(self, rejected: Rejected) -> None:
        self._context.reject(
            Topic.RAW, PARTITION_OF[self._chain], rejected.message, rejected.reason
        )
        lost = rejected.lost
        if lost and lost.last_block > self._stage.last_block:
            self._report(lost.first_block, lost.last_block, rejected.reason, replay=lost.replay)

    def _report(self, first_block: int, last_block: int, reason: str, *, replay: bool) -> None:
        span = first_block, last_block
        self._send(Gap(*span, replay, reason, chain=self._chain, sequence=self._number()))

    def _number(self) -> int:
        self._next_sequence += 1
        return self._next_sequence - 1

    def _send(self, header: Batch, body: bytes = b"") -> None:
        partition = header.sequence % self._context.topics[Topic.FEATURES].partitions
        self._context.publisher.send(Topic.FEATURES, partition, header, body)
