"""Starts a retraining when one is due, and publishes its candidate if that has won."""

import threading
from pathlib import Path

import numpy as np
import structlog
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from txhound.alerts.ocsf import now_ms
from txhound.errors import InputError
from txhound.models.bundle import Bundle, load_bundle
from txhound.models.object_store import StoreUnavailableError
from txhound.models.store import BundleStore
from txhound.settings import Settings
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.models.catalog import ModelCatalog
from txhound_services.kafka.models.notices import (
    TRAINER,
    PublishedNotice,
    RetrainingNotice,
    TrainerNotice,
    announce,
)
from txhound_services.kafka.models.publishing import publish_bundle
from txhound_services.kafka.models.resolver import BundleResolver
from txhound_services.kafka.monitoring import metrics
from txhound_services.kafka.raw import Shadow
from txhound_services.kafka.service import ServiceContext
from txhound_services.kafka.topics import PARTITION_OF, Topic, group_of
from txhound_services.trainer import child
from txhound_services.trainer.archiver import Intercom
from txhound_training.retraining.drift import Drift
from txhound_training.retraining.job import (
    CANDIDATE_BUNDLE,
    RetrainingJob,
    RetrainingOutcome,
    RetrainingResult,
)
from txhound_training.retraining.schedule import (
    Attempt,
    RetrainingNotDue,
    next_step,
    read_memory,
    write_memory,
)

_INTERRUPTED = "the trainer was stopped while it ran"

log = structlog.get_logger()


def trainer_folder(settings: Settings) -> Path:
    return settings.state_dir / settings.stream / "trainer"


def archive_folder(settings: Settings) -> Path:
    return (settings.archive_dir or settings.state_dir) / settings.stream / "archive"


class Retrainer:
    """`observe` is called from the handlers' thread, and `step` from another."""

    def __init__(self, context: ServiceContext, intercom: Intercom) -> None:
        self._context, self._intercom = context, intercom
        self._settings = settings = context.settings
        self._chain = settings.trainer_chain
        self._broker = Broker(settings)
        self._catalog = ModelCatalog(self._broker)
        self._bundles = BundleResolver(settings, load_bundle(settings.model))
        self._job_folder = trainer_folder(settings) / f"{self._chain}-job"
        self._memory_path = trainer_folder(settings) / f"{self._chain}.json"
        self._memory = read_memory(self._memory_path, now_ms())
        self._lock = threading.Lock()
        self._child: child.Child | None = None
        self._ending = _INTERRUPTED
        self._catch_up_to: int | None = None
        self._doing: str | None = None
        self._save()

    def observe(self, bundle: str, scores: NDArray[np.float64]) -> None:
        with self._lock:
            if self._memory.drift.bundle != bundle:
                self._memory.drift = Drift(bundle)
            drift = self._memory.drift
            drift.add(scores, self._settings.trainer_drift_scores)
        metrics.SCORE_DRIFT.set(drift.psi)
        if len(scores) and not any(drift.window):
            self._save()

    def step(self, labels: dict[str, bool]) -> None:
        """Does what can be done now. After an InputError it may be called again."""
        if self._child:
            if (ending := self._child.ending()) is None:
                return
            self._child, self._ending, self._intercom.is_being_read = None, ending, False
        if (last := self._memory.last) and last.outcome is None:
            self._conclude(last)
        place = Topic.RAW, PARTITION_OF[self._chain]
        end = self._broker.end_offsets([place])[place]
        step = next_step(self._memory, labels, end, now_ms(), self._settings)
        if isinstance(step, RetrainingNotDue):
            self._catch_up_to = None
            self.tell(step.reason)
        elif self._has_archived(end):
            self._catch_up_to = None
            self._start(step.trigger, labels, end)

    def tell(self, doing: str) -> None:
        if doing != self._doing:
            self._doing = doing
            log.info("trainer", doing=doing)
            announce(self._context.publisher, TrainerNotice(self._chain, doing, at_ms=now_ms()))

    def _has_archived(self, end: int) -> bool:
        """All that was in the raw topic when the retraining fell due."""
        if self._catch_up_to is None:
            self._catch_up_to = end
        place = Topic.RAW, PARTITION_OF[self._chain]
        committed = self._broker.committed(group_of(self._settings.stream, TRAINER), *place) or 0
        passed = max(self._intercom.next_offset, committed, self._broker.first_offset(*place))
        if passed < self._catch_up_to:
            self.tell("archiving the raw topic, before it retrains")
            return False
        self._intercom.wants_all_written.set()
        while self._intercom.wants_all_written.is_set():
            if self._context.outage_retry.stopping.wait(0.1):
                return False
        return True

    def _start(self, trigger: str, labels: dict[str, bool], raw_offset: int) -> None:
        settings, current = self._settings, self._current()
        job = RetrainingJob(
            chain=self._chain,
            archive=str(archive_folder(settings) / self._chain),
            base_data=[str(path) for path in settings.trainer_data],
            labels=labels,
            recipe=settings.trainer_recipe,
            attack_steps=settings.trainer_attack_steps,
            least_holdout=settings.trainer_least_holdout,
            most_rows=settings.trainer_max_rows,
            contract_chain=settings.trainer_contract_chain,
        )
        child.prepare(self._job_folder, job, current)
        # Saved first, so that a run which takes the machine down with it still counts as one.
        with self._lock:
            self._memory.last = Attempt(now_ms(), trigger, current.manifest.version, raw_offset)
            self._memory.labels, self._memory.drift = labels, Drift()
        self._save()
        self._intercom.is_being_read = True
        self._child = child.Child(self._job_folder, settings)
        log.info(
            "retraining", trigger=trigger, current=current.manifest.version, pid=self._child.pid
        )
        self.tell(f"retraining ({trigger})")

    def _current(self) -> Bundle:
        self._catalog.refresh()
        lineup = self._catalog.lineups().get(self._chain)
        return self._bundles.get(lineup.latest.bundle) if lineup else self._bundles.configured

    def _conclude(self, attempt: Attempt) -> None:
        result = child.result_in(self._job_folder) or RetrainingResult(
            RetrainingOutcome.FAILED, self._ending
        )
        if result.outcome is RetrainingOutcome.PUBLISHED:
            result = self._publish(result, attempt)
        started = self._chain, attempt.started_at_ms, attempt.trigger, attempt.current
        announce(
            self._context.publisher, RetrainingNotice(*started, **asdict(result), at_ms=now_ms())
        )
        self._context.publisher.flush()
        attempt.ended_at_ms, attempt.outcome, attempt.reason = (
            now_ms(),
            result.outcome,
            result.reason,
        )
        self._memory.failures = (
            self._memory.failures + 1 if result.outcome is RetrainingOutcome.FAILED else 0
        )
        self._save()
        metrics.RETRAININGS.labels(result.outcome).inc()
        log.info("retrained", trigger=attempt.trigger, current=attempt.current, **asdict(result))

    def _publish(self, result: RetrainingResult, attempt: Attempt) -> RetrainingResult:
        self._catalog.refresh()
        lineup, publisher = self._catalog.lineups().get(self._chain), self._context.publisher
        if lineup and lineup.latest.bundle.version not in (attempt.current, result.candidate):
            reason = f"{attempt.current}, which it beat, was replaced meanwhile"
            return replace(result, outcome=RetrainingOutcome.FAILED, reason=reason)
        try:
            candidate = load_bundle(self._job_folder / CANDIDATE_BUNDLE)
            store = BundleStore(self._settings)
            pin = publish_bundle(candidate, TRAINER, store, self._catalog, publisher)
        except StoreUnavailableError:
            raise
        except InputError as error:
            return replace(result, outcome=RetrainingOutcome.FAILED, reason=str(error))
        ours = [
            notice.bundle
            for notice in self._catalog.all(PublishedNotice)
            if notice.author == TRAINER
        ]
        if lineup and lineup.candidate and lineup.candidate not in [*ours, pin]:
            reason = f"{result.reason}. An operator's candidate keeps the place in shadow"
            return replace(result, reason=reason)
        publisher.send(Topic.RAW, PARTITION_OF[self._chain], Shadow(pin=pin, chain=self._chain))
        return result

    def _save(self) -> None:
        with self._lock:
            write_memory(self._memory, self._memory_path)
