"""The loop of `txhound follow`: where it starts, and what it does with each step of the chain."""

import time
from contextlib import suppress

import structlog

from txhound.alerts.ocsf import now_ms
from txhound.errors import InputError
from txhound.sources.http import UnavailableError
from txhound.sources.nodes.blocks import NO_RECEIPTS, records_in
from txhound.sources.nodes.follower import Advance, Follower, Fork
from txhound.sources.nodes.pool import NodePool
from txhound.sources.nodes.recorder import BlockRecorder
from txhound.sources.nodes.trail import ChainCursor
from txhound.state.store import BEFORE_GENESIS
from txhound_services.ingest.destination import Destination
from txhound_services.kafka.monitoring import metrics
from txhound_services.kafka.monitoring.health import Health
from txhound_services.kafka.outages import InterruptedWaitError, OutageRetry
from txhound_services.kafka.raw import Revert, Skip, encode_blocks

log = structlog.get_logger()


def resume(
    destination: Destination, pool: NodePool, first_block: int | None, *, allow_gap: bool
) -> ChainCursor:
    """What was followed before wins over `first_block`, so a restart needs no other options."""
    trail = destination.trail()
    if trail is None and first_block is None:
        raise InputError(
            f"the blocks in {destination.name} have expired, so the place to resume is not known. "
            "Give --from-block: the block after the feature service's txhound_last_block"
        )
    trail = trail or ChainCursor()
    next_block = trail.last_block + 1
    if trail.last_block == BEFORE_GENESIS or first_block is None or first_block <= next_block:
        return trail
    if not allow_gap:
        raise InputError(
            f"{destination.name} reaches block {trail.last_block}, so --from-block {first_block} "
            f"would skip {first_block - next_block:,} blocks. Leave it out, or add --allow-gap"
        )
    skip = Skip(first_block=next_block, last_block=first_block - 1, chain=pool.chain)
    destination.deliver([(skip, b"")])
    trail.skip_to(skip.last_block)
    return trail


class Following:
    def __init__(
        self,
        pool: NodePool,
        follower: Follower,
        destination: Destination,
        recorder: BlockRecorder | None,
        health: Health,
        outage_retry: OutageRetry,
    ) -> None:
        self._pool, self._follower, self._destination = pool, follower, destination
        self._recorder, self._health, self._stopping = recorder, health, outage_retry.stopping
        self._chain, self._settings = pool.chain, pool.settings
        self._trouble: str | None = None
        self._has_warned_of_receipts = False
        self._highest_head = BEFORE_GENESIS
        self._head_moved_at = self._switched_at = time.monotonic()
        for counter in (metrics.REORGS, metrics.ORPHANED_BLOCKS):
            counter.labels(self._chain)

    def run(self) -> None:
        """Until the last block, or until told to stop. Waits out any outage of a node or Kafka."""
        with suppress(InterruptedWaitError):
            while not (self._stopping.is_set() or self._follower.is_done):
                began_at = time.monotonic()
                try:
                    self._catch_up()
                    self._report(self._stall())
                except UnavailableError as error:
                    self._report(str(error))
                self._destination.checkpoint()
                if not self._follower.is_done:
                    spent = time.monotonic() - began_at
                    self._stopping.wait(self._settings.node_poll_seconds - spent)
        self._destination.checkpoint(final=True)

    def _catch_up(self) -> None:
        for step in self._follower.poll():
            if isinstance(step, Fork):
                self._revert(step)
                continue
            self._pass_on(step)
            self._watch_head()
            self._report(None)
            self._destination.checkpoint()
            if self._stopping.is_set():
                return
        self._watch_head()

    def _revert(self, fork: Fork) -> None:
        self._destination.deliver([(Revert(fork.block, chain=self._chain), b"")])
        metrics.REORGS.labels(self._chain).inc()
        metrics.ORPHANED_BLOCKS.labels(self._chain).inc(fork.orphaned)
        log.warning("reorg", last_standing_block=fork.block, orphaned_blocks=fork.orphaned)

    def _pass_on(self, advance: Advance) -> None:
        blocks = advance.blocks
        if not self._has_warned_of_receipts and any(block.lacks_receipts for block in blocks):
            self._has_warned_of_receipts = True
            log.warning(NO_RECEIPTS)
        messages = encode_blocks(
            self._chain,
            records_in(blocks),
            replay=advance.is_backfill,
            sent_at_ms=now_ms(),
            first_block=blocks[0].header.number,
            hashes=[block.header.hash for block in blocks],
            times=[block.header.timestamp for block in blocks],
        )
        if self._recorder:
            self._recorder.add(blocks, settled=self._follower.trail.floor)
        self._destination.deliver(messages)
        metrics.FOLLOWED_BLOCK.labels(self._chain).set(blocks[-1].header.number)
        log.debug("passed on", first=blocks[0].header.number, last=blocks[-1].header.number)

    def _watch_head(self) -> None:
        head = self._follower.head
        metrics.HEAD_BLOCK.labels(self._chain).set(head.number)
        metrics.HEAD_TIME.labels(self._chain).set(head.timestamp)
        wait = head.timestamp - self._follower.confirmed.timestamp
        metrics.CONFIRMATION_WAIT.labels(self._chain).set(max(wait, 0))
        if head.number > self._highest_head:
            self._highest_head = head.number
            self._head_moved_at = self._switched_at = time.monotonic()

    def _stall(self) -> str | None:
        """A node can answer every call and still have lost the chain."""
        patience_seconds, now = self._settings.stall_seconds, time.monotonic()
        if now - self._switched_at > patience_seconds:
            self._switched_at = now
            self._pool.prefer_next()
        if now - self._head_moved_at > patience_seconds:
            return f"no node has a block after {self._highest_head}"
        return None

    def _report(self, trouble: str | None) -> None:
        if trouble and trouble != self._trouble and not self._stopping.is_set():
            log.warning("waiting for a node", cause=trouble)
        elif self._trouble and not trouble:
            log.info("following again")
        self._trouble = trouble
        self._health.report(trouble)
