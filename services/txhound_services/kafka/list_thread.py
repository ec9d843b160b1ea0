"""The thread that refreshes lists for a service, or for a `follow` that has no Kafka."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

import structlog

from txhound.alerts.ocsf import list_outage_alert
from txhound.chain.networks import Chain
from txhound.labels.refresh import ListRefresher
from txhound.labels.store import LabelStore
from txhound.settings import Settings

_POLL_SECONDS, _RETRY_SECONDS = 1, 30

log = structlog.get_logger()


class ListThread(threading.Thread):
    """Saves each list that is due. One that fails has an open alert until it succeeds."""

    def __init__(
        self,
        settings: Settings,
        chain: Chain,
        open_store: Callable[[], AbstractContextManager[LabelStore]],
        publish: Callable[[dict[str, Any]], None],
        stopping: threading.Event,
    ) -> None:
        super().__init__(name="lists", daemon=True)
        self._refresher, self._chain = ListRefresher(settings), chain
        self._console = settings.console_address
        self._open_store, self._publish, self._stopping = open_store, publish, stopping

    def run(self) -> None:
        pause = 0
        while not self._stopping.wait(pause):
            pause = _POLL_SECONDS
            for name in self._refresher.due():
                try:
                    self._refresh(name)
                except Exception:
                    log.exception("a list will be tried again", list=name)
                    pause = _RETRY_SECONDS

    def _refresh(self, name: str) -> None:
        save = self._refresher.read(name)
        with self._open_store() as store:
            refresh = save(store)
        before, after = refresh.before.failing_since_ms, refresh.after.failing_since_ms
        if refresh.counts:
            log.info("refreshed a list", list=name, **asdict(refresh.counts))
        else:
            log.error("a list could not be refreshed", list=name, cause=refresh.after.cause)
        if before != after:
            cause = refresh.after.cause or None
            self._publish(
                list_outage_alert(self._chain, name, before or after or 0, cause, self._console)
            )
        self._refresher.confirm(refresh)
