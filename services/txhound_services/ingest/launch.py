"""Sets `txhound follow` up: the nodes, the destination, and a lock against a second one."""

import gc
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import structlog
from filelock import FileLock, Timeout

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.settings import Settings
from txhound.sources.nodes.follower import Follower
from txhound.sources.nodes.pool import NodePool
from txhound.sources.nodes.recorder import BlockRecorder
from txhound_services.ingest.destination import Destination
from txhound_services.ingest.follow import Following, resume
from txhound_services.kafka.monitoring import metrics
from txhound_services.kafka.monitoring.health import Health, serve_http
from txhound_services.kafka.outages import OutageRetry

USUAL_PORT = 9474

_QUIET_SECONDS = 60
_quiet_until: dict[str, float] = {}

log = structlog.get_logger()


@dataclass(frozen=True)
class FollowOptions:
    chain: Chain | None
    first_block: int | None
    last_block: int | None
    allow_gap: bool
    recording: Path | None
    uses_kafka: bool
    alerts: Path | None
    state: Path | None


def run_follow(plan: FollowOptions, settings: Settings) -> None:
    outage_retry = OutageRetry()
    pool = NodePool(settings, plan.chain, stopping=outage_retry.stopping, on_failure=_note_failure)
    for node in pool.names:
        metrics.NODE_FAILURES.labels(node)
    with ExitStack() as stack:
        destination = _destination(plan, pool, outage_retry, stack)
        recorder = BlockRecorder(plan.recording, pool.chain) if plan.recording else None
        trail = resume(destination, pool, plan.first_block, allow_gap=plan.allow_gap)
        follower = Follower(
            pool, trail, plan.first_block, plan.last_block, with_replies=bool(recorder)
        )
        health = Health(settings.stall_seconds, lambda: outage_retry.waiting_for)
        serve_http(health, settings, USUAL_PORT)
        for number in (signal.SIGTERM, signal.SIGINT):
            before = signal.signal(number, lambda *_: outage_retry.stopping.set())
            stack.callback(signal.signal, number, before)
        # Full collections of all that the imports made would otherwise show in the latency.
        gc.freeze()
        stack.callback(gc.unfreeze)
        # Ends the retries of blocks that are still being fetched.
        stack.callback(outage_retry.stopping.set)
        log.info(
            "following into Kafka"
            if plan.uses_kafka
            else "following in this process, with no Kafka",
            chain=pool.chain,
            into=destination.name,
            next_block=trail.last_block + 1,
            head=follower.head.number,
        )
        Following(pool, follower, destination, recorder, health, outage_retry).run()
        log.info("stopped", last_block=trail.last_block)


def _destination(
    plan: FollowOptions, pool: NodePool, outage_retry: OutageRetry, stack: ExitStack
) -> Destination:
    """Each is imported only if it is used: one needs Kafka's client, the other the compiler."""
    settings, chain = pool.settings, pool.chain
    folder = settings.state_dir / settings.stream
    if plan.uses_kafka:
        from txhound_services.kafka.raw_topic import RawTopic

        stack.enter_context(_only_follower(folder / f"follow-{chain}"))
        return RawTopic(settings, chain, outage_retry)

    from txhound.models.bundle import load_bundle
    from txhound.pipeline import Pipeline
    from txhound_services.ingest.in_process import InProcess
    from txhound_services.kafka.monitoring.devices import export_device, timed

    state = plan.state or folder / f"follow-{chain}.npz"
    stack.enter_context(_only_follower(state))
    alerts = stack.enter_context(_appending(plan.alerts)) if plan.alerts else sys.stdout.buffer
    bundle = load_bundle(settings.model)
    pipeline = Pipeline(chain, bundle, settings, undo_blocks=settings.undo_blocks)
    log.info("loaded bundle", bundle=bundle.manifest.version, device=pipeline.scorer.wallets.device)
    export_device(settings.device, pipeline.scorer.wallets.used)
    pipeline.scorer.wallets.timer = pipeline.scorer.tokens.timer = timed
    metrics.BUNDLE.labels(chain, bundle.manifest.version).set(1)
    return InProcess(pipeline, settings, state, alerts)


@contextmanager
def _only_follower(path: Path) -> Iterator[None]:
    lock = FileLock(path.with_name(f"{path.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError("another follow of this chain and stream is running", path) from error
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", path) from error
    try:
        yield
    finally:
        lock.release()


def _appending(path: Path) -> BinaryIO:
    try:
        return path.open("ab")
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", path) from error


def _note_failure(node: str, error: InputError) -> None:
    metrics.NODE_FAILURES.labels(node).inc()
    if time.monotonic() >= _quiet_until.get(node, 0):
        _quiet_until[node] = time.monotonic() + _QUIET_SECONDS
        log.warning("a node failed a call", cause=str(error))
