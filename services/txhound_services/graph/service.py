"""`txhound serve graph`: writes transfers, scores and alerts into Neo4j, off the scoring path.

Raw and scores messages that cannot be read are skipped here, since the feature service and the
alerter send them to dead letters.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec

from txhound.alerts.inputs import ScoredBatch
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError, short_error
from txhound.settings import Settings
from txhound.state.store import BEFORE_GENESIS
from txhound_services.graph.alerts import latest_by_chain
from txhound_services.graph.connection import GraphUnavailableError
from txhound_services.graph.scores import token_scores_in
from txhound_services.graph.store import ROWS_PER_TRANSACTION, GraphStore
from txhound_services.kafka import metrics
from txhound_services.kafka.batches import BatchHeader, RevertHeader, read_batch_header
from txhound_services.kafka.bodies import decode_scores
from txhound_services.kafka.messages import BadMessageError, Message
from txhound_services.kafka.raw import RawBlocks, RawReader, Revert
from txhound_services.kafka.service import Handler, Service, ServiceContext
from txhound_services.kafka.topics import Topic, chain_partitions

_Result = TypeVar("_Result")

_ALERTS_PER_WRITE = 200
_PRUNE_SECONDS = 10

_PART_BITS = 20
"""A raw message makes far fewer batches than this many bits can count."""


class GraphService(Service):
    """Consumes the raw, scores and alerts topics, and waits out any outage of Neo4j."""

    name = "graph"
    reads = (Topic.RAW, Topic.SCORES, Topic.ALERTS)
    usual_port = 9473
    may_miss_expired = True

    def __init__(self, settings: Settings) -> None:
        self._store = GraphStore(settings)
        self._is_prepared = False

    def open(self, context: ServiceContext, topic: Topic, partition: int) -> Handler:
        if not self._is_prepared:
            context.outage_retry.retry(self._store.prepare, GraphUnavailableError)
            self._is_prepared = True
        if topic is Topic.RAW:
            return _BlockWriter(context, self._store, chain_partitions()[partition])
        writer = _ScoreWriter if topic is Topic.SCORES else _AlertWriter
        return writer(context, self._store, chain_partitions()[partition])


class _GraphWriter(Handler):
    def __init__(self, context: ServiceContext, store: GraphStore, chain: Chain) -> None:
        self._context, self._store, self._chain = context, store, chain

    def _write(self, write: Callable[[], _Result]) -> _Result:
        return self._context.outage_retry.retry(write, GraphUnavailableError)


class _BlockWriter(_GraphWriter):
    """Gathers blocks until the next tick, as Neo4j takes a few large writes much faster."""

    def __init__(self, context: ServiceContext, store: GraphStore, chain: Chain) -> None:
        super().__init__(context, store, chain)
        self._reader = RawReader(chain)
        self._unwritten: list[ChainBatch] = []
        self._last_block = BEFORE_GENESIS
        self._pruned_at = time.monotonic()

    def handle(self, message: Message) -> None:
        for entry in self._reader.read(message):
            if isinstance(entry, RawBlocks):
                if entry.header.first_block <= self._last_block:
                    self._flush()
                self._unwritten.append(entry.records)
                self._last_block = entry.header.last_block
                if sum(batch.rows for batch in self._unwritten) >= ROWS_PER_TRANSACTION:
                    self._flush()
            elif isinstance(entry, Revert):
                self._flush()
                self._write(partial(self._store.revert, self._chain, entry.block))

    def oldest_needed(self) -> int | None:
        return self._reader.oldest_needed

    def tick(self) -> None:
        self._flush()
        if time.monotonic() - self._pruned_at > _PRUNE_SECONDS:
            self._write(lambda: self._store.prune(self._chain))
            self._pruned_at = time.monotonic()

    def _flush(self) -> None:
        if self._unwritten:
            records, self._unwritten = ChainBatch.joined(self._unwritten), []
            written = self._write(lambda: self._store.write_blocks(self._chain, records))
            metrics.GRAPH_TRANSFERS.labels(self._chain).inc(written)


def _place(header: BatchHeader | RevertHeader) -> int:
    """Return a number that orders a chain's batches, even if its feature state was rebuilt."""
    if header.source is None:
        return header.sequence
    return ((header.source.offset + 1) << _PART_BITS) + header.source.part


class _ScoreWriter(_GraphWriter):
    def handle(self, message: Message) -> None:
        with suppress(BadMessageError):
            header = read_batch_header(message, self._chain)
            if isinstance(header, RevertHeader):
                sequence, block = _place(header), header.block
                self._write(lambda: self._store.revert_scores(self._chain, sequence, block))
            elif isinstance(header, BatchHeader):
                self._write_batch(header, decode_scores(message.body))

    def _write_batch(self, header: BatchHeader, scored: ScoredBatch) -> None:
        store, chain, sequence, bundle = self._store, self._chain, _place(header), header.bundle
        addresses, blocks, scores = (
            scored.wallet_scores[name].tolist() for name in ("address", "block", "score")
        )
        self._write(lambda: store.write_scores(chain, sequence, addresses, blocks, scores, bundle))
        tokens = token_scores_in(scored.token_scores)
        self._write(lambda: store.write_token_scores(chain, sequence, tokens, bundle))


class _AlertWriter(_GraphWriter):
    def __init__(self, context: ServiceContext, store: GraphStore, chain: Chain) -> None:
        super().__init__(context, store, chain)
        self._unwritten: list[dict[str, Any]] = []

    def handle(self, message: Message) -> None:
        try:
            alert = msgspec.json.decode(message.body, type=dict[str, Any])
            latest_by_chain([alert])
        except (InputError, ValueError, msgspec.DecodeError, RecursionError) as error:
            raise BadMessageError(f"it is not an alert: {short_error(error)}") from error
        self._unwritten.append(alert)
        if len(self._unwritten) >= _ALERTS_PER_WRITE:
            self.tick()

    def tick(self) -> None:
        if self._unwritten:
            self._write(lambda: self._store.write_alerts(self._unwritten))
            self._unwritten = []
