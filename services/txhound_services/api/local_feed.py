"""Keeps the store up to date where there is no Kafka: over a scan, or beside `follow`.

Actions go to a file that stands in for their topic, and verdicts to the label store, where `follow`
and later scans find them.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import msgspec

from txhound.alerts.ocsf import replay_alert
from txhound.labels.label import VERDICT, Label, LabelKind
from txhound.labels.store import (
    DatabaseSchema,
    open_database,
    open_store,
    store_path,
    stored_labels,
)
from txhound.scan_job import ScanJob
from txhound.settings import Settings
from txhound_services.api.feed import Feed
from txhound_services.api_store.activity import add_labels
from txhound_services.api_store.database import Database
from txhound_services.api_store.findings import StoredAlert, add_actions, add_alerts
from txhound_services.api_store.mirror import PipelineMirror
from txhound_services.kafka.actions import Action

_POLL_SECONDS = 0.3
_ACTIONS = DatabaseSchema(
    "log of actions",
    application_id=int.from_bytes(b"txAC"),
    version=1,
    statements=("CREATE TABLE actions (id TEXT PRIMARY KEY, action TEXT NOT NULL)",),
)


class LocalFeed(Feed):
    """Reads the labels and actions in `state_dir`. `follow` or `scan` writes the rest."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        source: Literal["follow", "files", "simulated"],
    ) -> None:
        super().__init__(database)
        self.source, self._settings = source, settings
        self._actions_path = settings.state_dir / settings.stream / "actions.sqlite"
        self._labels_changed_at: int | None = None
        self._job: ScanJob | None = None
        with open_database(self._actions_path, _ACTIONS, create=False) as log:
            texts = log.execute("SELECT action FROM actions").fetchall()
            self._earlier = [msgspec.json.decode(text, type=Action) for (text,) in texts]

    def labels_to_scan_with(self) -> list[Label]:
        """Return the stored labels, but for those that would hide a resolved finding."""
        cleared = {it for action in self._earlier if not action.verdict for it in action.addresses}
        return [
            label
            for label in stored_labels(self._settings)
            if (label.source, label.kind) != (VERDICT, LabelKind.BENIGN)
            or label.address not in cleared
        ]

    def scan(self, job: ScanJob, on_rows: Callable[[int], None]) -> None:
        """Run a scan into the store. Its pipeline stays, so that verdicts close its findings."""
        self._job, console = job, self._settings.console_address
        mirror = PipelineMirror(self.database, job.pipeline, self._settings, prunes=False)
        try:
            for batch, result in job.run():
                mirror.add_alerts(replay_alert(finding, console) for finding in result.findings)
                if batch.first_block is not None and batch.last_block is not None:
                    mirror.add_blocks(batch, result.due, (batch.first_block, batch.last_block))
                on_rows(batch.rows)
            mirror.wait()
        finally:
            mirror.close()

    def start(self) -> None:
        self._load_labels()
        with self.database.writing() as connection:
            add_actions(connection, self._earlier, is_published=True)
        self.mark_built()
        super().start()
        self.repeat(self._watch_labels)

    def publish(self, action: Action, labels: Sequence[Label]) -> None:
        if labels:
            with open_store(store_path(self._settings)) as store, store.transaction():
                held = {it.key: it for own in labels for it in store.find(address=own.address)}
                store.save(it for it in labels if it.key not in held or it.rank > held[it.key].rank)
        with open_database(self._actions_path, _ACTIONS) as log:
            row = action.id, msgspec.json.encode(action).decode()
            log.execute("INSERT OR IGNORE INTO actions VALUES (?, ?)", row)

    def _watch_labels(self) -> None:
        if not self.stopping.wait(_POLL_SECONDS):
            self._load_labels()

    def _load_labels(self) -> None:
        path = store_path(self._settings)
        if not path.exists() or (changed_at := path.stat().st_mtime_ns) == self._labels_changed_at:
            return
        labels, revised = stored_labels(self._settings), []
        if self._job:
            pipeline, console = self._job.pipeline, self._settings.console_address
            findings = pipeline.relabel(pipeline.alerter.label_index.news_among(labels))
            revised = [StoredAlert.of(replay_alert(finding, console)) for finding in findings]
        with self.database.writing() as connection:
            add_labels(connection, labels)
            add_alerts(connection, revised)
        self._labels_changed_at = changed_at
