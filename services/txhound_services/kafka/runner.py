"""Runs a service: joins its consumer to its partition workers, and ends the process."""

import asyncio
import gc
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NoReturn, TypeVar

import structlog

from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.kafka.broker import Broker, Publisher, clients_for
from txhound_services.kafka.messages import Message
from txhound_services.kafka.monitoring import Health, serve_http
from txhound_services.kafka.outages import InterruptedWaitError, OutageError, OutageRetry
from txhound_services.kafka.service import Service, ServiceContext
from txhound_services.kafka.stop_signals import stop_on_signals
from txhound_services.kafka.topics import PartitionKey
from txhound_services.kafka.worker import PartitionWorker

_Result = TypeVar("_Result")

_TICK_SECONDS = 0.5
_SILENCE_SECONDS = 5
_LEAVE_SECONDS = 5

log = structlog.get_logger()


def run_service(service_class: type[Service], settings: Settings) -> NoReturn:
    """Run a service as this process, until SIGTERM or SIGINT."""
    process = ServiceProcess()
    with stop_on_signals(process.stopping):
        process.run(service_class, settings)


class ServiceProcess:
    """Runs all the instances of a service until `stopping` is set, or one of them fails."""

    def __init__(self, terminate: Callable[[int], NoReturn] = os._exit) -> None:
        self.stopping = threading.Event()
        self._terminate = terminate

    def run(self, service_class: type[Service], settings: Settings) -> NoReturn:
        try:
            services = service_class.instances(settings)
            self.all_stopped = threading.Barrier(len(services))
            runners = [_Runner(service, settings, self) for service in services]
            serve_http([runner.health for runner in runners], settings, service_class.usual_port)
            for runner in runners:
                runner.connect()
            # Full collections of all that the imports made would otherwise show in the latency.
            gc.freeze()
            asyncio.run(self._run_all(runners))
        except Exception as error:
            self.exit(error)

    def exit(self, error: BaseException | None = None) -> NoReturn:
        """End the process: with 0 after a stop, 2 for what the operator must fix, and 1 for a bug.

        It ends at once, so that no destructor, retry or supervisor can go on or commit.
        """
        if error is None or isinstance(error, InterruptedWaitError):
            log.info("stopped", drained=error is None)
            self._terminate(0)
        if isinstance(error, InputError):
            log.error("cannot go on", cause=str(error))
            self._terminate(2)
        log.error("stopped by a fault", exc_info=error)
        self._terminate(1)

    async def _run_all(self, runners: Sequence["_Runner"]) -> NoReturn:
        await asyncio.gather(*(runner.run() for runner in runners))
        self.exit()


class _Runner:
    """Runs one instance of a service, with a worker for each partition that it is assigned."""

    def __init__(self, service: Service, settings: Settings, process: ServiceProcess) -> None:
        self._service, self._settings, self._process = service, settings, process
        self._retry = OutageRetry(process.stopping)
        self.health = Health(settings.stall_seconds, lambda: self._retry.waiting_for)
        # Handlers run off the event loop, which must stay free to answer a rebalance.
        self._handler_thread = ThreadPoolExecutor(1, "handlers")
        self._snapshot_thread = ThreadPoolExecutor(1, "snapshots")
        self._workers: dict[PartitionKey, PartitionWorker] = {}
        self._committed: dict[PartitionKey, int] = {}
        self._watched_offsets: dict[PartitionKey, int] = {}
        self._last_rewinds: dict[PartitionKey, tuple[int, float]] = {}
        self._is_handling = False

    def connect(self) -> None:
        """Wait for Kafka, create the stream's topics, and start the service's background work."""
        self._broker = Broker(self._settings)
        self._context = ServiceContext(
            service=self._service.name,
            settings=self._settings,
            topics=self._retry.retry(self._broker.create_topics),
            publisher=Publisher(self._settings, self._retry),
            outage_retry=self._retry,
        )
        self._service.begin(self._context)
        self._active_at = time.monotonic()

    async def run(self) -> None:
        service, settings = self._service, self._settings
        self._consumer = clients_for(settings).group_consumer(
            settings, service=service.name, topics=service.reads, receive=self._receive
        )
        consuming = asyncio.create_task(self._consumer.run())
        watching = asyncio.create_task(self._watch())
        while not self._process.stopping.is_set():
            await asyncio.sleep(_TICK_SECONDS)
            for task in (consuming, watching):
                if task.done():
                    self._process.exit(task.exception())
            if (assigned := self._consumer.assignment) is not None:
                await self._in_thread(self._assign, assigned)
            await self._checkpoint(final=False)
        watching.cancel()
        await self._checkpoint(final=True)
        await self._in_thread(self._assign, set())
        consuming.cancel()
        await asyncio.wait([asyncio.create_task(self._consumer.stop())], timeout=_LEAVE_SECONDS)
        await self._in_thread(self._process.all_stopped.wait)

    async def _receive(self, key: PartitionKey, message: Message, generation: int) -> None:
        if self._process.stopping.is_set():
            return
        self._is_handling = True
        try:
            accepted = await self._in_thread(lambda: self._worker(key).offer(message, generation))
        finally:  # A consumer that joins again cancels this call.
            self._is_handling, self._active_at = False, time.monotonic()
        if not accepted:
            await self._rewind(key)

    async def _checkpoint(self, *, final: bool) -> None:
        def advance() -> dict[PartitionKey, int]:
            for worker in self._workers.values():
                worker.checkpoint(self._snapshot_thread, final=final)
            return {key: worker.safe_offset for key, worker in self._workers.items()}

        safe = await self._in_thread(advance)
        # 4. Commit the offsets that are delivered and saved.
        owned = safe.keys() & (self._consumer.assignment or set())
        due = {key: safe[key] for key in owned if safe[key] != self._committed.get(key)}
        if due and await self._consumer.commit(due):
            self._committed |= due

    async def _watch(self) -> None:
        """Measure progress against the ends of the partitions, and restart a silent fetch."""
        while True:
            await asyncio.sleep(2 * _TICK_SECONDS)
            workers = self._workers.copy()
            read_to = {key: worker.next_offset for key, worker in workers.items()}
            try:
                ends = await asyncio.to_thread(self._broker.end_offsets, list(workers))
            except OutageError as error:
                self.health.report(str(error))
                continue
            for key, worker in workers.items():
                if ends[key] < read_to[key]:
                    await self._in_thread(worker.check_log)
                gauge, labels = self._service.lag_series(*key)
                gauge.labels(*labels).set(max(ends[key] - worker.next_offset, 0))
            behind = [key for key, worker in workers.items() if worker.next_offset < ends[key]]
            self.health.report(self._trouble(workers, behind))
            if not behind or self._is_handling:
                self._active_at = time.monotonic()
            elif time.monotonic() - self._active_at > _SILENCE_SECONDS:
                for key in behind:
                    await self._in_thread(workers[key].check_log)
                    await self._rewind(key)
                self._active_at = time.monotonic()

    def _trouble(
        self, workers: dict[PartitionKey, PartitionWorker], behind: list[PartitionKey]
    ) -> str | None:
        before = self._watched_offsets
        self._watched_offsets = {key: worker.next_offset for key, worker in workers.items()}
        if outage := self._retry.waiting_for:
            return outage
        if self._consumer.assignment is None:
            return "joining the consumer group"
        if behind and all(before.get(key) == self._watched_offsets[key] for key in behind):
            return "messages are waiting, and none is being handled"
        return next(filter(None, (worker.handler.trouble() for worker in workers.values())), None)

    async def _rewind(self, key: PartitionKey) -> None:
        if (worker := self._workers.get(key)) is None:
            return
        offset = worker.next_offset
        # What was fetched before a rewind keeps arriving for a moment after it.
        last_offset, last_time = self._last_rewinds.get(key, (-1, 0.0))
        if offset != last_offset or time.monotonic() - last_time > _SILENCE_SECONDS:
            self._last_rewinds[key] = offset, time.monotonic()
            log.info("rewinding", topic=key[0], partition=key[1], offset=offset)
            await self._consumer.rewind(key, offset)

    def _worker(self, key: PartitionKey) -> PartitionWorker:
        if key not in self._workers:
            self._workers[key] = PartitionWorker(self._service, self._context, self._broker, key)
        return self._workers[key]

    def _assign(self, assigned: set[PartitionKey]) -> None:
        """Open workers for new partitions, and drop the others: they resume from a checkpoint."""
        for key in self._workers.keys() - assigned:
            self._workers.pop(key).close()
            self._committed.pop(key, None)
            gauge, labels = self._service.lag_series(*key)
            with suppress(KeyError):
                gauge.remove(*labels)
        for key in sorted(assigned):
            self._worker(key)

    async def _in_thread(self, task: Callable[..., _Result], *arguments: object) -> _Result:
        """Run a task on the handlers' thread. If it raises, the process ends."""

        def guarded() -> _Result:
            try:
                return task(*arguments)
            except InterruptedWaitError as error:
                # This thread does nothing more, but the process's other services may still commit.
                self._process.all_stopped.wait()
                self._process.exit(error)
            except Exception as error:
                # On this thread, so that a checkpoint queued behind the failure never runs.
                self._process.exit(error)

        return await asyncio.get_running_loop().run_in_executor(self._handler_thread, guarded)
