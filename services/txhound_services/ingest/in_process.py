"""Runs the pipeline inside `follow`, behind a log on disk that stands in for the raw topic.

A snapshot alone would not do. An alert printed after it, on a block that is orphaned while the
process is down, would never be closed.
"""

import sqlite3
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from txhound.alerts.finding import Finding
from txhound.alerts.ocsf import coverage_gap_alert, to_ocsf
from txhound.chain.clock import now_ms
from txhound.errors import InputError
from txhound.labels.store import open_store, store_path, stored_labels
from txhound.pipeline import Pipeline
from txhound.settings import Settings
from txhound.sources.nodes.cursor import ChainCursor
from txhound.state.checkpoints import Checkpointer
from txhound.state.inventory import log_beside
from txhound.state.snapshots import Snapshot
from txhound.state.store import pack, unpack
from txhound_services.api_store.mirror import PipelineMirror
from txhound_services.kafka import metrics
from txhound_services.kafka.labels import label_messages
from txhound_services.kafka.list_thread import ListThread
from txhound_services.kafka.messages import Message
from txhound_services.kafka.meters import AlertMeter, StateMeter
from txhound_services.kafka.raw import (
    SKIPPED,
    RawBlocks,
    RawHeader,
    RawLabels,
    RawReader,
    Rejected,
    Revert,
    Skip,
)
from txhound_services.kafka.raw_topic import advance_cursor


class InProcess:
    """A `BlockSink` that scores blocks here. Opening it repeats the alerts since its snapshot."""

    def __init__(
        self,
        pipeline: Pipeline,
        settings: Settings,
        path: Path,
        alerts: BinaryIO,
        mirror: PipelineMirror | None = None,
    ) -> None:
        self.name = str(path)
        self._pipeline, self._settings, self._path, self._alerts = pipeline, settings, path, alerts
        self._mirror = mirror
        self._reader = RawReader(pipeline.chain)
        self._alert_meter = AlertMeter(pipeline.chain)
        self._state_meter = StateMeter(pipeline.chain, pipeline.storages)
        self._cursor = ChainCursor()
        self._next_offset = 0
        self._saved_offset: int | None = None
        self._saved_at = time.monotonic()
        self._writer = ThreadPoolExecutor(1, "snapshots")
        self._saving: tuple[Future[None], int] | None = None
        """The snapshot that is being written, and its offset."""
        self._log_path = log_beside(path)
        self._checkpointer = Checkpointer(path, pipeline.chain, pipeline)
        if snapshot := self._checkpointer.restore(self._check_chain):
            self._resume(snapshot)
        elif mirror:
            mirror.begin_anew()
        try:
            self._log = self._open_log()
        except sqlite3.Error as error:
            raise InputError(f"cannot be used: {error}", self._log_path) from error
        self._labels_changed_at = 0
        self.checkpoint(final=True)
        self._load_new_labels()
        self._closed = threading.Event()
        opened = partial(open_store, store_path(settings))
        ListThread(
            settings, pipeline.chain, opened, lambda it: self._print([it]), self._closed
        ).start()

    def trail(self) -> ChainCursor:
        return deepcopy(self._cursor)

    def deliver(self, messages: Sequence[tuple[RawHeader, bytes]]) -> None:
        rows = [
            (offset, msgspec.json.encode(header), body)
            for offset, (header, body) in enumerate(messages, self._next_offset)
        ]
        self._write_log("INSERT INTO messages VALUES (?, ?, ?)", rows)
        for row in rows:
            self._apply(Message(*row))

    def checkpoint(self, *, final: bool = False) -> None:
        self._state_meter.count(self._pipeline.usage())
        # Labels are logged, and nothing may be logged before the first snapshot exists.
        if self._saved_offset is not None:
            self._load_new_labels()
        self._collect_snapshot(wait=final)
        is_due = final or time.monotonic() - self._saved_at > self._settings.snapshot_seconds
        if self._saved_offset == self._next_offset or self._saving or not is_due:
            return
        if self._mirror:
            # The snapshot cuts the log, from which a restart would write these again.
            self._mirror.wait()
        position = {
            "follow.trail": pack(self._cursor),
            "follow.offset": np.array(self._next_offset),
        }
        with metrics.SNAPSHOT_PAUSE.time():
            save = self._checkpointer.begin(position)
        self._saving = self._writer.submit(save), self._next_offset
        self._collect_snapshot(wait=final)

    def close(self) -> None:
        """Remove the working copies. What was not saved is still in the log."""
        self._closed.set()
        self._writer.shutdown()
        self._log.close()
        self._checkpointer.close()

    def _collect_snapshot(self, *, wait: bool) -> None:
        """Cut the log if the snapshot that was being written is finished."""
        if self._saving and (wait or self._saving[0].done()):
            (saved, offset), self._saving = self._saving, None
            saved.result()
            self._write_log("DELETE FROM messages WHERE position < ?", [(offset,)])
            self._saved_offset, self._saved_at = offset, time.monotonic()

    def _load_new_labels(self) -> None:
        path = store_path(self._settings)
        if path.exists() and (changed_at := path.stat().st_mtime_ns) != self._labels_changed_at:
            self._labels_changed_at = changed_at
            changes = self._pipeline.alerter.label_index.news_among(stored_labels(self._settings))
            self.deliver(list(label_messages(self._pipeline.chain, changes)))

    def _check_chain(self, snapshot: Snapshot) -> None:
        if snapshot.chain != (chain := self._pipeline.chain):
            raise InputError(f"this state is of {snapshot.chain}, not {chain}", self._path)

    def _resume(self, snapshot: Snapshot) -> None:
        if "follow.trail" in snapshot.state:
            self._cursor = unpack(snapshot.state["follow.trail"], ChainCursor)
            self._saved_offset = self._next_offset = int(snapshot.state["follow.offset"])
        else:
            self._cursor.skip_to(self._pipeline.features.last_block)

    def _open_log(self) -> sqlite3.Connection:
        log = sqlite3.connect(self._log_path)
        if self._saved_offset is None:
            # Whatever it holds follows a state that has since been removed or replaced.
            log.execute("DROP TABLE IF EXISTS messages")
        log.execute(
            "CREATE TABLE IF NOT EXISTS messages (position INTEGER PRIMARY KEY, header, body)"
        )
        query = "SELECT * FROM messages WHERE position >= ? ORDER BY position"
        for message in (Message(*row) for row in log.execute(query, (self._next_offset,))):
            if message.offset != self._next_offset:
                raise InputError("is of a later state than this one: remove it", self._log_path)
            self._apply(message)
        return log

    def _write_log(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        try:
            with self._log:
                self._log.executemany(statement, rows)
        except sqlite3.Error as error:
            raise InputError(f"cannot be written: {error}", self._log_path) from error

    def _apply(self, message: Message) -> None:
        for entry in self._reader.read(message):
            match entry:
                case RawBlocks():
                    self._examine(entry)
                case RawLabels(labels):
                    self._print(self._as_alerts(self._pipeline.relabel(labels), replay=False))
                case Revert(block):
                    self._pipeline.rollback(block)
                    if self._mirror:
                        self._mirror.revert(block)
                case Skip():
                    gap = coverage_gap_alert(
                        self._pipeline.chain,
                        first_block=entry.first_block,
                        last_block=entry.last_block,
                        cause=SKIPPED,
                        detected_at_ms=now_ms(),
                        replay=False,
                        console=self._settings.console_address,
                    )
                    self._print([gap])
                case Rejected():
                    raise InputError(f"holds a damaged message: {entry.reason}", self._log_path)
            advance_cursor(self._cursor, entry, self._settings.undo_blocks)
        self._next_offset = message.offset + 1

    def _examine(self, blocks: RawBlocks) -> None:
        header, records, chain = blocks.header, blocks.records, self._pipeline.chain
        with metrics.STAGE.labels("all").time():
            result = self._pipeline.process(records, final=header.replay)
        self._print(self._as_alerts(result.findings, replay=header.replay))
        self._alert_meter.examined(header)
        metrics.TRANSACTIONS.labels(chain).inc(len(records.transactions))
        metrics.LAST_BLOCK.labels(chain).set(header.last_block)
        if self._mirror:
            span = header.first_block, header.last_block
            self._mirror.add_blocks(records, result.due, span, header.times)

    def _print(self, alerts: Sequence[dict[str, Any]]) -> None:
        """Write each alert in one call, since the thread that refreshes lists writes too."""
        for alert in alerts:
            self._alerts.write(msgspec.json.encode(alert) + b"\n")
            self._alerts.flush()
            self._alert_meter.sent(alert)
        if self._mirror:
            self._mirror.add_alerts(alerts)

    def _as_alerts(self, findings: Sequence[Finding], *, replay: bool) -> list[dict[str, Any]]:
        console = self._settings.console_address
        return [
            to_ocsf(it, detected_at_ms=now_ms(), replay=replay, console=console) for it in findings
        ]
