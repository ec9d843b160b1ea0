"""What fills the store, and takes analysts' actions to where they are kept for good.

An action is first stored, so that the store can refuse one that would overwrite another. It is
then published, at once or when that can next be done.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from txhound.labels.label import Label
from txhound_services.api.casework import verdicts_of
from txhound_services.api_store.database import Database
from txhound_services.api_store.findings import add_actions, unpublished_actions
from txhound_services.api_store.tables import store
from txhound_services.kafka.actions import Action
from txhound_services.kafka.outages import InterruptedWaitError, OutageRetry

_PUBLISH_WAIT_SECONDS, _PUBLISH_EVERY_SECONDS, _STOP_SECONDS = 2, 1, 5


class Feed(ABC):
    """Runs loops on threads until `stopping` is set. One that fails sets it, and `failure`."""

    source: Literal["kafka", "follow", "files", "simulated"]

    def __init__(self, database: Database) -> None:
        self.database = database
        self.stopping = threading.Event()
        self.failure: Exception | None = None
        self._retries: list[OutageRetry] = []
        self._threads: list[threading.Thread] = []
        self._requested = self._published = 0
        """How many calls of `publish_soon` there have been, and how many have been served."""
        self._progress = threading.Condition()

    @property
    def trouble(self) -> str | None:
        """The outage that is being waited out, if there is one."""
        return next(filter(None, (retry.waiting_for for retry in self._retries)), None)

    def start(self) -> None:
        self.repeat(self._publish_waiting)

    def stop(self) -> None:
        self.stopping.set()
        with self._progress:
            self._progress.notify_all()
        for thread in self._threads:
            thread.join(_STOP_SECONDS)

    def publish_soon(self) -> None:
        """Have the stored actions published, and wait a moment for that."""
        with self._progress:
            self._requested = ticket = self._requested + 1
            self._progress.notify_all()
            self._progress.wait_for(lambda: self._published >= ticket, _PUBLISH_WAIT_SECONDS)

    @abstractmethod
    def publish(self, action: Action, labels: Sequence[Label]) -> None:
        """Block until an action and its labels would survive the loss of the store."""

    def mark_built(self) -> None:
        with self.database.writing() as connection:
            connection.execute(store.update().values(is_built=True))

    def new_retry(self) -> OutageRetry:
        self._retries.append(OutageRetry(self.stopping))
        return self._retries[-1]

    def repeat_steps(self, steps: Callable[[], Iterator[None]]) -> None:
        """Do as `repeat` for a generator, which is begun again when it ends or meets an outage."""
        running: Iterator[None] = iter(())

        def step() -> None:
            nonlocal running
            try:
                next(running)
            except StopIteration:
                running = steps()
                next(running, None)

        self.repeat(step)

    def repeat(self, step: Callable[[], None]) -> None:
        """Call a short `step` again and again on a new thread, waiting out outages."""
        retry = self.new_retry()

        def run() -> None:
            try:
                while not self.stopping.is_set():
                    retry.retry(step)
            except InterruptedWaitError:
                pass
            except Exception as error:
                self.failure = error
                self.stopping.set()

        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()

    def _publish_waiting(self) -> None:
        with self._progress:
            if self._requested == self._published and not self.stopping.is_set():
                self._progress.wait(_PUBLISH_EVERY_SECONDS)
            ticket = self._requested
        with self.database.reading() as connection:
            waiting = [(it, verdicts_of(connection, it)) for it in unpublished_actions(connection)]
        for action, labels in waiting:
            self.publish(action, labels)
            with self.database.writing() as connection:
                add_actions(connection, [action], is_published=True)
        with self._progress:
            self._published = ticket
            self._progress.notify_all()
