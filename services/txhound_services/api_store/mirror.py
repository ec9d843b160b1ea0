"""Fills the store from a pipeline in this process, where there are no topics to read."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from sqlalchemy import Connection

from txhound.chain.records import ChainBatch
from txhound.pipeline import FeatureBatch, Pipeline, Scorer
from txhound.settings import Device, Settings
from txhound_services.api_store import activity, findings
from txhound_services.api_store.database import Database

_MAX_WAITING = 32


class PipelineMirror:
    """Writes a pipeline's results in order, on a thread of its own, so that alerts do not wait.

    A failed write stops all later ones, and is raised by every later call.
    """

    def __init__(
        self, database: Database, pipeline: Pipeline, settings: Settings, *, prunes: bool
    ) -> None:
        self._database, self._chain = database, pipeline.chain
        # The pipeline scores only what can alert, and its scorer is busy on another thread.
        on_cpu = settings.model_copy(update={"device": Device.CPU})
        self._scorer = Scorer(pipeline.bundle, on_cpu, quick=False)
        self._retention_days = settings.api_retention_days if prunes else None
        self._reader = activity.ActivityReader(pipeline.chain, settings)
        self._thread = ThreadPoolExecutor(1, "api-store")
        self._waiting: deque[Future[None]] = deque()
        self._waiting_lock = threading.Lock()
        self._has_failed = False

    def begin_anew(self) -> None:
        """Take the alerts from now on as news, whatever their revisions."""
        self._write(lambda connection: findings.forget_revisions(connection, self._chain))

    def add_alerts(self, alerts: Iterable[Mapping[str, Any]]) -> None:
        if stored := list(map(findings.StoredAlert.of, alerts)):
            self._write(lambda connection: findings.add_alerts(connection, stored))

    def add_blocks(
        self,
        records: ChainBatch,
        due: FeatureBatch,
        span: tuple[int, int],
        times: Sequence[int] = (),
    ) -> None:
        """Write blocks, from the first of `span` to its last, after their alerts."""
        self._submit(partial(self._add_blocks, records, due, span, times))

    def revert(self, block: int) -> None:
        def revert(connection: Connection) -> None:
            activity.revert(connection, self._chain, block)
            activity.revert_scores(connection, self._chain, block)

        self._write(revert)

    def wait(self, most: int = 0) -> None:
        """Block until at most so many writes are left."""
        with self._waiting_lock:
            while self._waiting and (len(self._waiting) > most or self._waiting[0].done()):
                self._waiting[0].result()
                self._waiting.popleft()

    def close(self) -> None:
        self._thread.shutdown()

    def _add_blocks(
        self, records: ChainBatch, due: FeatureBatch, span: tuple[int, int], times: Sequence[int]
    ) -> None:
        blocks = self._reader.read(records, *span, times)
        (scored,) = self._scorer.process([due])
        with self._database.writing() as connection:
            activity.add_activity(connection, blocks)
            activity.add_scores(connection, self._chain, scored.wallet_scores, scored.token_scores)
            activity.mark_examined(connection, self._chain, blocks.last_block, blocks.last_time)
            if self._retention_days:
                activity.prune(connection, self._chain, self._retention_days)

    def _write(self, write: Callable[[Connection], None]) -> None:
        def transact() -> None:
            with self._database.writing() as connection:
                write(connection)

        self._submit(transact)

    def _submit(self, job: Callable[[], None]) -> None:
        def run() -> None:
            if not self._has_failed:
                self._has_failed = True
                job()
                self._has_failed = False

        self._waiting.append(self._thread.submit(run))
        self.wait(_MAX_WAITING)
