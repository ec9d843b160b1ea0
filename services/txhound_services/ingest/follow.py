"""`txhound follow`: delivers a node's new blocks to Kafka, or to a pipeline in this process."""

import gc
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import structlog
from filelock import FileLock, Timeout

from txhound.chain.clock import now_ms
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.settings import Settings
from txhound.sources.http import UnavailableError
from txhound.sources.nodes.blocks import NO_RECEIPTS, records_in
from txhound.sources.nodes.cursor import ChainCursor
from txhound.sources.nodes.follower import BlockRecorder, Follower, NewBlocks, Reorg
from txhound.sources.nodes.pool import NodePool
from txhound.state.store import BEFORE_GENESIS
from txhound_services.kafka import metrics
from txhound_services.kafka.monitoring import Health, serve_http
from txhound_services.kafka.outages import InterruptedWaitError, OutageRetry
from txhound_services.kafka.raw import RawHeader, Revert, Skip, encode_blocks
from txhound_services.kafka.stop_signals import stop_on_signals

USUAL_PORT = 9474

_WARNING_INTERVAL_SECONDS = 60
_next_warning_at: dict[str, float] = {}

log = structlog.get_logger()


class BlockSink(Protocol):
    """Where followed blocks go. Each sink is a log of raw messages, and is its own checkpoint."""

    name: str

    def trail(self) -> ChainCursor | None:
        """Return where the log ends, or None if it once held messages and they have expired."""

    def deliver(self, messages: Sequence[tuple[RawHeader, bytes]]) -> None:
        """Append the messages, and block until they would survive a crash."""

    def checkpoint(self, *, final: bool = False) -> None:
        """Save state if that is due. It is called often, and with `final` after a clean stop."""


@dataclass(frozen=True)
class FollowOptions:
    """The flags of `txhound follow` that are not settings."""

    chain: Chain | None
    first_block: int | None
    last_block: int | None
    allow_gap: bool
    recording: Path | None
    uses_kafka: bool
    alerts: Path | None
    state: Path | None
    feeds_console: bool = True


def run_follow(options: FollowOptions, settings: Settings) -> None:
    """Follow the chain until the last block, SIGTERM or SIGINT."""
    outage_retry = OutageRetry()
    stopping = outage_retry.stopping
    pool = NodePool(settings, options.chain, stopping=stopping, on_failure=_note_failure)
    for node in pool.names:
        metrics.NODE_FAILURES.labels(node)
    with ExitStack() as stack:
        sink = _open_sink(options, pool, outage_retry, stack)
        recorder = BlockRecorder(options.recording, pool.chain) if options.recording else None
        cursor = _resume(sink, pool, options.first_block, allow_gap=options.allow_gap)
        follower = Follower(
            pool, cursor, options.first_block, options.last_block, with_replies=bool(recorder)
        )
        health = Health(settings.stall_seconds, lambda: outage_retry.waiting_for)
        serve_http([health], settings, USUAL_PORT)
        stack.enter_context(stop_on_signals(stopping))
        # Otherwise the collector's passes over all imported objects would show in the latency.
        gc.freeze()
        stack.callback(gc.unfreeze)
        # This ends the retries of blocks that are still being fetched.
        stack.callback(stopping.set)
        where = "into Kafka" if options.uses_kafka else "in this process, with no Kafka"
        log.info(
            f"following {where}",
            chain=pool.chain,
            into=sink.name,
            next_block=cursor.last_block + 1,
            head=follower.head.number,
        )
        _FollowLoop(pool, follower, sink, recorder, health, outage_retry).run()
        log.info("stopped", last_block=cursor.last_block)


def _open_sink(
    options: FollowOptions, pool: NodePool, outage_retry: OutageRetry, stack: ExitStack
) -> BlockSink:
    """Lock and open the sink. Imports are late, as one needs Kafka's client and the other numba."""
    settings, chain = pool.settings, pool.chain
    folder = settings.state_dir / settings.stream
    if options.uses_kafka:
        from txhound_services.kafka.raw_topic import RawTopic

        _lock(folder / f"follow-{chain}", stack)
        return RawTopic(settings, chain, outage_retry)

    from txhound.models.bundle import load_bundle
    from txhound.pipeline import Pipeline
    from txhound_services.api_store.database import Database, database_url
    from txhound_services.api_store.mirror import PipelineMirror
    from txhound_services.ingest.in_process import InProcess
    from txhound_services.kafka.meters import export_device, timed

    state = options.state or folder / f"follow-{chain}.npz"
    _lock(state, stack)
    try:
        alerts = options.alerts and stack.enter_context(options.alerts.open("ab"))
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", options.alerts) from error
    bundle = load_bundle(settings.model)
    pipeline = Pipeline(chain, bundle, settings, undo_blocks=settings.undo_blocks, quick=True)
    log.info("loaded bundle", bundle=bundle.manifest.version, device=pipeline.scorer.wallets.device)
    export_device(settings.device, pipeline.scorer.wallets.used)
    pipeline.scorer.wallets.timer = pipeline.scorer.tokens.timer = timed
    metrics.BUNDLE.labels(chain, bundle.manifest.version).set(1)
    mirror = None
    if options.feeds_console:
        try:
            database = Database(database_url(settings), settings.stream)
        except InputError as error:
            if settings.api_database:
                raise
            # With --state, nothing else needs a state_dir that can be written.
            log.warning("going on without the console's store", cause=str(error))
        else:
            stack.callback(database.close)
            mirror = PipelineMirror(database, pipeline, settings, prunes=True)
            stack.callback(mirror.close)
    sink = InProcess(pipeline, settings, state, alerts or sys.stdout.buffer, mirror)
    stack.callback(sink.close)
    return sink


def _lock(path: Path, stack: ExitStack) -> None:
    """Keep any other follower away from `path` until `stack` closes."""
    try:
        stack.enter_context(FileLock(path.with_name(f"{path.name}.lock"), timeout=0))
    except Timeout as error:
        raise InputError("another follow of this chain and stream is running", path) from error
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", path) from error


def _note_failure(node: str, error: InputError) -> None:
    metrics.NODE_FAILURES.labels(node).inc()
    _warn_now_and_then(node, "a node failed a call", str(error))


def _warn_now_and_then(subject: str, event: str, cause: str) -> None:
    if time.monotonic() >= _next_warning_at.get(subject, 0):
        _next_warning_at[subject] = time.monotonic() + _WARNING_INTERVAL_SECONDS
        log.warning(event, cause=cause)


def _resume(
    sink: BlockSink, pool: NodePool, first_block: int | None, *, allow_gap: bool
) -> ChainCursor:
    """Return where to go on from. What was delivered wins over `first_block`, so restarts work."""
    cursor = sink.trail()
    if cursor is None and first_block is None:
        raise InputError(
            f"the blocks in {sink.name} have expired, so the place to resume is not known. "
            "Give --from-block: the block after the feature service's txhound_last_block"
        )
    cursor = cursor or ChainCursor()
    next_block = cursor.last_block + 1
    if cursor.last_block == BEFORE_GENESIS or first_block is None or first_block <= next_block:
        return cursor
    if not allow_gap:
        raise InputError(
            f"{sink.name} reaches block {cursor.last_block}, so --from-block {first_block} "
            f"would skip {first_block - next_block:,} blocks. Leave it out, or add --allow-gap"
        )
    skip = Skip(first_block=next_block, last_block=first_block - 1, chain=pool.chain)
    sink.deliver([(skip, b"")])
    cursor.skip_to(skip.last_block)
    return cursor


class _FollowLoop:
    """Polls the follower, delivers its blocks and reorgs, and reports health and metrics."""

    def __init__(
        self,
        pool: NodePool,
        follower: Follower,
        sink: BlockSink,
        recorder: BlockRecorder | None,
        health: Health,
        outage_retry: OutageRetry,
    ) -> None:
        self._pool, self._follower, self._sink = pool, follower, sink
        self._recorder, self._health, self._stopping = recorder, health, outage_retry.stopping
        self._chain, self._settings = pool.chain, pool.settings
        self._trouble: str | None = None
        self._has_warned_of_receipts = False
        self._highest_head = BEFORE_GENESIS
        self._head_moved_at = self._switched_at = time.monotonic()
        for counter in (metrics.REORGS, metrics.ORPHANED_BLOCKS):
            counter.labels(self._chain)

    def run(self) -> None:
        """Run until the last block or a stop. Wait out any outage of a node or of Kafka."""
        with suppress(InterruptedWaitError):
            while not (self._stopping.is_set() or self._follower.is_done):
                next_poll_at = time.monotonic() + self._settings.node_poll_seconds
                try:
                    self._catch_up()
                    self._set_trouble(self._check_for_stall())
                except UnavailableError as error:
                    self._set_trouble(str(error))
                    next_poll_at = max(next_poll_at, time.monotonic() + error.retry_after_seconds)
                self._sink.checkpoint()
                if not self._follower.is_done:
                    self._stopping.wait(next_poll_at - time.monotonic())
        self._sink.checkpoint(final=True)

    def _catch_up(self) -> None:
        for step in self._follower.poll():
            if isinstance(step, Reorg):
                self._revert(step)
                continue
            self._deliver(step)
            self._watch_head()
            self._set_trouble(None)
            self._sink.checkpoint()
            if self._stopping.is_set():
                return
        self._watch_head()

    def _revert(self, reorg: Reorg) -> None:
        self._sink.deliver([(Revert(reorg.block, chain=self._chain), b"")])
        metrics.REORGS.labels(self._chain).inc()
        metrics.ORPHANED_BLOCKS.labels(self._chain).inc(reorg.orphaned)
        log.warning("reorg", last_standing_block=reorg.block, orphaned_blocks=reorg.orphaned)

    def _deliver(self, step: NewBlocks) -> None:
        blocks = step.blocks
        if not self._has_warned_of_receipts and any(block.lacks_receipts for block in blocks):
            self._has_warned_of_receipts = True
            log.warning(NO_RECEIPTS)
        messages = encode_blocks(
            self._chain,
            records_in(blocks),
            replay=step.is_backfill,
            sent_at_ms=now_ms(),
            first_block=blocks[0].header.number,
            hashes=[block.header.hash for block in blocks],
            times=[block.header.timestamp for block in blocks],
        )
        if self._recorder:
            self._recorder.add(blocks, settled=self._follower.cursor.floor)
        self._sink.deliver(messages)
        metrics.FOLLOWED_BLOCK.labels(self._chain).set(blocks[-1].header.number)
        log.debug("passed on", first=blocks[0].header.number, last=blocks[-1].header.number)

    def _watch_head(self) -> None:
        head = self._follower.head
        metrics.HEAD_BLOCK.labels(self._chain).set(head.number)
        metrics.HEAD_TIME.labels(self._chain).set(head.timestamp)
        if complaint := head.clock_complaint():
            subject = f"the head of {self._pool.names}"
            _warn_now_and_then(subject, "the node is not at the present", complaint)
        wait = head.timestamp - self._follower.confirmed.timestamp
        metrics.CONFIRMATION_WAIT.labels(self._chain).set(max(wait, 0))
        if head.number > self._highest_head:
            self._highest_head = head.number
            self._head_moved_at = self._switched_at = time.monotonic()

    def _check_for_stall(self) -> str | None:
        """Switch nodes if the head stands still, and return a complaint until it moves again."""
        stall_seconds, now = self._settings.stall_seconds, time.monotonic()
        if now - self._switched_at > stall_seconds:
            self._switched_at = now
            self._pool.prefer_next()
        if now - self._head_moved_at > stall_seconds:
            return f"no node has a block after {self._highest_head}"
        return None

    def _set_trouble(self, trouble: str | None) -> None:
        if trouble and trouble != self._trouble and not self._stopping.is_set():
            log.warning("waiting for a node", cause=trouble)
        elif self._trouble and not trouble:
            log.info("following again")
        self._trouble = trouble
        self._health.report(trouble)
