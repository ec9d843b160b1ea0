"""Runs a service: the one loop that joins the consumer to its lanes, and how the process ends."""

import asyncio
import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NoReturn, TypeVar

import structlog

from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.consumer import GroupConsumer, Place
from txhound_services.kafka.messages import Message
from txhound_services.kafka.monitoring.health import Health, serve_http
from txhound_services.kafka.outages import InterruptedWaitError, OutageError, OutageRetry
from txhound_services.kafka.publisher import Publisher
from txhound_services.kafka.service import Service, ServiceContext
from txhound_services.kafka.worker import PartitionWorker

_Result = TypeVar("_Result")

_TICK_SECONDS = 0.5
_SILENCE_SECONDS = 5
_LEAVE_SECONDS = 5

log = structlog.get_logger()


def run_service(kind: type[Service], settings: Settings) -> NoReturn:
    """Exits 0 when told to stop, 2 for something the operator must fix, and 1 for a bug."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    try:
        services = kind.instances(settings)
        patiences = [OutageRetry(stopping) for _ in services]
        healths = [_health_of(outage_retry, settings) for outage_retry in patiences]
        serve_http(healths, settings, kind.usual_port)
        all_stopped = threading.Barrier(len(services))
        runners = []
        for service, outage_retry, health in zip(services, patiences, healths, strict=True):
            broker = Broker(settings)
            topics = outage_retry.retry(broker.create_topics)
            publisher = Publisher(settings, outage_retry)
            context = ServiceContext(service.name, settings, topics, publisher, outage_retry)
            service.begin(context)
            runners.append(_Runner(service, context, broker, health, all_stopped))
        # Full collections of all that the imports made would otherwise show in the latency.
        gc.freeze()
        asyncio.run(_run_all(runners))
    except Exception as error:
        _exit(error)


def _health_of(outage_retry: OutageRetry, settings: Settings) -> Health:
    return Health(settings.stall_seconds, lambda: outage_retry.waiting_for)


async def _run_all(runners: Sequence["_Runner"]) -> NoReturn:
    await asyncio.gather(*(runner.run() for runner in runners))
    _exit()


def _exit(error: BaseException | None = None) -> NoReturn:
    """At once: no destructor, retry or supervisor gets the chance to go on or to commit."""
    if error is None or isinstance(error, InterruptedWaitError):
        log.info("stopped", drained=error is None)
        os._exit(0)
    if isinstance(error, InputError):
        log.error("cannot go on", cause=str(error))
        os._exit(2)
    log.error("stopped by a fault", exc_info=error)
    os._exit(1)


class _Runner:
    def __init__(
        self,
        service: Service,
        context: ServiceContext,
        broker: Broker,
        health: Health,
        all_stopped: threading.Barrier,
    ) -> None:
        self._service, self._context, self._broker, self._health = service, context, broker, health
        self._all_stopped = all_stopped
        self._stopping = context.outage_retry.stopping
        # Handlers run off the event loop, which must stay free to answer a rebalance.
        self._worker = ThreadPoolExecutor(1, "handlers")
        self._writer = ThreadPoolExecutor(1, "snapshots")
        self._lanes: dict[Place, PartitionWorker] = {}
        self._committed: dict[Place, int] = {}
        self._seen_at: dict[Place, int] = {}
        self._rewound: dict[Place, tuple[int, float]] = {}
        self._in_hand = False
        self._heard_at = time.monotonic()

    async def run(self) -> None:
        service, settings = self._service, self._context.settings
        self._consumer = GroupConsumer(settings, service.name, service.reads, self._receive)
        starting = asyncio.create_task(self._consumer.start())
        watching = asyncio.create_task(self._watch())
        while not self._stopping.is_set():
            await asyncio.sleep(_TICK_SECONDS)
            failures = [task.exception() for task in (starting, watching) if task.done()]
            for failure in filter(None, [self._consumer.crash, *failures]):
                _exit(failure)
            if (assigned := self._consumer.assignment) is not None:
                await self._work(self._adopt, assigned)
            await self._checkpoint(final=False)
        watching.cancel()
        await self._checkpoint(final=True)
        await asyncio.wait([asyncio.create_task(self._consumer.stop())], timeout=_LEAVE_SECONDS)
        await self._work(self._all_stopped.wait)

    async def _receive(self, place: Place, message: Message, generation: int) -> None:
        if self._stopping.is_set():
            return
        self._in_hand = True
        accepted = await self._work(lambda: self._lane(place).offer(message, generation))
        self._in_hand, self._heard_at = False, time.monotonic()
        if not accepted:
            await self._rewind(place)

    async def _checkpoint(self, *, final: bool) -> None:
        def advance() -> dict[Place, int]:
            for lane in self._lanes.values():
                lane.checkpoint(self._writer, final=final)
            return {place: lane.safe_offset for place, lane in self._lanes.items()}

        safe = await self._work(advance)
        # 4. Commit the offsets that are delivered and saved.
        assigned = self._consumer.assignment or set()
        due = {p: safe[p] for p in assigned & safe.keys() if safe[p] != self._committed.get(p)}
        if due and await self._consumer.commit(due):
            self._committed |= due

    async def _watch(self) -> None:
        """Measures progress against the ends of the partitions, and restarts a silent fetch."""
        while True:
            await asyncio.sleep(2 * _TICK_SECONDS)
            lanes = self._lanes.copy()
            read_to = {place: lane.next_offset for place, lane in lanes.items()}
            try:
                ends = await asyncio.to_thread(self._broker.end_offsets, list(lanes))
            except OutageError as error:
                self._health.report(str(error))
                continue
            for place in (place for place in lanes if ends[place] < read_to[place]):
                await self._work(lanes[place].check_log)
            behind = [place for place, lane in lanes.items() if lane.next_offset < ends[place]]
            for (topic, partition), lane in lanes.items():
                gauge, labels = self._service.lag_series(topic, partition)
                gauge.labels(*labels).set(max(ends[topic, partition] - lane.next_offset, 0))
            self._health.report(self._trouble(lanes, behind))
            if not behind or self._in_hand:
                self._heard_at = time.monotonic()
            elif time.monotonic() - self._heard_at > _SILENCE_SECONDS:
                for place in behind:
                    await self._work(lanes[place].check_log)
                    await self._rewind(place)
                self._heard_at = time.monotonic()

    def _trouble(self, lanes: dict[Place, PartitionWorker], behind: list[Place]) -> str | None:
        before, self._seen_at = self._seen_at, {p: lane.next_offset for p, lane in lanes.items()}
        if outage := self._context.outage_retry.waiting_for:
            return outage
        if self._consumer.assignment is None:
            return "joining the consumer group"
        if behind and all(before.get(place) == self._seen_at[place] for place in behind):
            return "messages are waiting, and none is being handled"
        return next(filter(None, (lane.handler.trouble() for lane in lanes.values())), None)

    async def _rewind(self, place: Place) -> None:
        if (lane := self._lanes.get(place)) is None:
            return
        offset = lane.next_offset
        # What was fetched before a rewind keeps arriving for a moment after it.
        last_offset, last_time = self._rewound.get(place, (-1, 0.0))
        if offset != last_offset or time.monotonic() - last_time > _SILENCE_SECONDS:
            self._rewound[place] = offset, time.monotonic()
            log.info("rewinding", topic=place[0], partition=place[1], offset=offset)
            await self._consumer.rewind(place, offset)

    def _lane(self, place: Place) -> PartitionWorker:
        if place not in self._lanes:
            self._lanes[place] = PartitionWorker(self._service, self._context, self._broker, *place)
        return self._lanes[place]

    def _adopt(self, assigned: set[Place]) -> None:
        """A lane that moves away is just dropped: its new owner starts at its last checkpoint."""
        for place in self._lanes.keys() - assigned:
            self._lanes.pop(place).collect_snapshot(wait=True)
            self._committed.pop(place, None)
            gauge, labels = self._service.lag_series(*place)
            with suppress(KeyError):
                gauge.remove(*labels)
        for place in sorted(assigned):
            self._lane(place)

    async def _work(self, task: Callable[..., _Result], *arguments: object) -> _Result:
        def guarded() -> _Result:
            try:
                return task(*arguments)
            except InterruptedWaitError as error:
                # This thread does nothing more, but the process's other services may still commit.
                self._all_stopped.wait()
                _exit(error)
            except Exception as error:
                # On this thread, so that a checkpoint queued behind the failure never runs.
                _exit(error)

        return await asyncio.get_running_loop().run_in_executor(self._worker, guarded)
