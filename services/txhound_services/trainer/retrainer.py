"""Starts a retraining in a child process when one is due, and publishes a candidate that wins."""

import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import msgspec
import numpy as np
import structlog
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from txhound.chain.clock import now_ms
from txhound.errors import InputError, short_error
from txhound.models.bundle import Bundle, load_bundle, save_bundle
from txhound.models.store import BundleStore
from txhound.settings import Settings
from txhound.state.object_store import StoreUnavailableError
from txhound_services.kafka import metrics
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.bundles import BundleResolver, publish_bundle
from txhound_services.kafka.notices import (
    TRAINER,
    ModelCatalog,
    PublishedNotice,
    RetrainingNotice,
    TrainerNotice,
    announce,
)
from txhound_services.kafka.raw import Shadow
from txhound_services.kafka.service import ServiceContext
from txhound_services.kafka.topics import (
    Topic,
    group_of,
    partition_of,
)
from txhound_services.trainer.archiver import ArchiveControl
from txhound_training.retraining.job import (
    CANDIDATE_BUNDLE,
    CURRENT_BUNDLE,
    JOB_FILE,
    RESULT_FILE,
    RetrainingJob,
    RetrainingOutcome,
    RetrainingResult,
)
from txhound_training.retraining.schedule import Attempt, Drift, next_step, read_state, write_state

_INTERRUPTED = "the trainer was stopped while it ran"
_LOG_FILE = "training.log"
_THREAD_CAPS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
)

log = structlog.get_logger()


def trainer_folder(settings: Settings) -> Path:
    return settings.state_dir / settings.stream / "trainer"


def archive_folder(settings: Settings) -> Path:
    return (settings.archive_dir or settings.state_dir) / settings.stream / "archive"


class Retrainer:
    """Schedules one chain's retrainings. The handlers' thread calls `observe`, another `step`."""

    def __init__(self, context: ServiceContext, control: ArchiveControl) -> None:
        self._context, self._control = context, control
        self._settings = settings = context.settings
        self._chain = settings.trainer_chain
        self._raw = Topic.RAW, partition_of(self._chain)
        self._broker = Broker(settings)
        self._catalog = ModelCatalog(self._broker)
        self._bundles = BundleResolver(settings, load_bundle(settings.model))
        self._job_folder = trainer_folder(settings) / f"{self._chain}-job"
        self._state_path = trainer_folder(settings) / f"{self._chain}.json"
        self._state = read_state(self._state_path, now_ms())
        self._lock = threading.Lock()
        self._training: RetrainingProcess | None = None
        self._exit_reason = _INTERRUPTED
        self._catch_up_to: int | None = None
        self._status: str | None = None
        self._save()

    def observe(self, bundle: str, scores: NDArray[np.float64]) -> None:
        """Add a batch's wallet scores to the measure of drift."""
        with self._lock:
            if self._state.drift.bundle != bundle:
                self._state.drift = Drift(bundle)
            drift = self._state.drift
            drift.add(scores, self._settings.trainer_drift_scores)
        metrics.SCORE_DRIFT.set(drift.psi)
        if len(scores) and not any(drift.window):
            self._save()

    def step(self, labels: dict[str, bool]) -> None:
        """Finish or start a retraining, if it is time. It may be called again after InputError."""
        if self._training:
            if (exit_reason := self._training.exit_reason()) is None:
                return
            self._training, self._exit_reason = None, exit_reason
            self._control.is_being_read = False
        if (last := self._state.last) and last.outcome is None:
            self._finish(last)
        end = self._broker.end_offsets([self._raw])[self._raw]
        step = next_step(self._state, labels, end, now_ms(), self._settings)
        if not step.is_due:
            self._catch_up_to = None
            self.report_status(step.reason)
        elif self._has_archived(end):
            self._catch_up_to = None
            self._start(step.reason, labels, end)

    def report_status(self, status: str) -> None:
        """Log and announce what the trainer is doing, if that has changed."""
        if status != self._status:
            self._status = status
            log.info("trainer", doing=status)
            announce(self._context.publisher, TrainerNotice(self._chain, status, at_ms=now_ms()))

    def _has_archived(self, end: int) -> bool:
        """Return whether the archive has all that the raw topic held when retraining fell due."""
        if self._catch_up_to is None:
            self._catch_up_to = end
        group = group_of(self._settings.stream, TRAINER)
        committed = self._broker.committed(group, *self._raw) or 0
        passed = max(self._control.next_offset, committed, self._broker.first_offset(*self._raw))
        if passed < self._catch_up_to:
            self.report_status("archiving the raw topic, before it retrains")
            return False
        self._control.wants_all_written.set()
        while self._control.wants_all_written.is_set():
            if self._context.outage_retry.stopping.wait(0.1):
                return False
        return True

    def _start(self, trigger: str, labels: dict[str, bool], raw_offset: int) -> None:
        settings, current = self._settings, self._current_bundle()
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
            added_chains={chain: it.model_dump_json() for chain, it in settings.chains.items()},
        )
        if self._job_folder.exists():
            shutil.rmtree(self._job_folder)
        save_bundle(current, self._job_folder / CURRENT_BUNDLE)
        (self._job_folder / JOB_FILE).write_bytes(msgspec.json.encode(job))
        # Save first, so that a run which takes the machine down with it still counts as one.
        with self._lock:
            self._state.last = Attempt(
                started_at_ms=now_ms(),
                trigger=trigger,
                current=current.manifest.version,
                raw_offset=raw_offset,
            )
            self._state.labels, self._state.drift = labels, Drift()
        self._save()
        self._control.is_being_read = True
        self._training = RetrainingProcess(self._job_folder, settings)
        log.info(
            "retraining", trigger=trigger, current=current.manifest.version, pid=self._training.pid
        )
        self.report_status(f"retraining ({trigger})")

    def _current_bundle(self) -> Bundle:
        self._catalog.refresh()
        schedule = self._catalog.schedules().get(self._chain)
        return self._bundles.get(schedule.latest.bundle) if schedule else self._bundles.configured

    def _finish(self, attempt: Attempt) -> None:
        try:
            saved = (self._job_folder / RESULT_FILE).read_bytes()
            result = msgspec.json.decode(saved, type=RetrainingResult)
        except (FileNotFoundError, msgspec.DecodeError):
            result = RetrainingResult(RetrainingOutcome.FAILED, self._exit_reason)
        if result.outcome is RetrainingOutcome.PUBLISHED:
            result = self._publish(result, attempt)
        notice = RetrainingNotice(
            chain=self._chain,
            started_at_ms=attempt.started_at_ms,
            trigger=attempt.trigger,
            current=attempt.current,
            at_ms=now_ms(),
            **asdict(result),
        )
        announce(self._context.publisher, notice)
        self._context.publisher.flush()
        attempt.ended_at_ms = now_ms()
        attempt.outcome, attempt.reason = result.outcome, result.reason
        has_failed = result.outcome is RetrainingOutcome.FAILED
        self._state.failures = self._state.failures + 1 if has_failed else 0
        self._save()
        metrics.RETRAININGS.labels(result.outcome).inc()
        log.info("retrained", trigger=attempt.trigger, current=attempt.current, **asdict(result))

    def _publish(self, result: RetrainingResult, attempt: Attempt) -> RetrainingResult:
        """Publish the candidate and put it in shadow, unless an operator's change is in the way."""
        self._catalog.refresh()
        schedule, publisher = self._catalog.schedules().get(self._chain), self._context.publisher
        if schedule and schedule.latest.bundle.version not in (attempt.current, result.candidate):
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
        published = self._catalog.all(PublishedNotice)
        own_bundles = [notice.bundle for notice in published if notice.author == TRAINER]
        if schedule and schedule.candidate and schedule.candidate not in [*own_bundles, pin]:
            reason = f"{result.reason}. An operator's candidate keeps the place in shadow"
            return replace(result, reason=reason)
        publisher.send(Topic.RAW, partition_of(self._chain), Shadow(pin=pin, chain=self._chain))
        return result

    def _save(self) -> None:
        with self._lock:
            write_state(self._state, self._state_path)


class RetrainingProcess:
    """Runs the job in a folder, in a process of its own that cannot outlive the service."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._log = folder / _LOG_FILE
        self._hours = settings.trainer_timeout_hours
        self._deadline = time.monotonic() + self._hours * 3600
        # The child needs none of the settings, and they hold secrets.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("TXHOUND_")}
        environment |= dict.fromkeys(_THREAD_CAPS, str(settings.trainer_threads))
        arguments = map(str, (folder, settings.trainer_nice, settings.trainer_threads))
        command = [sys.executable, "-P", "-u", "-m", "txhound_training.retraining", *arguments]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
            )
        self.pid = self._process.pid

    def exit_reason(self) -> str | None:
        """Return None while it runs, then the reason to give if it has left no result."""
        if self._process.poll() is None and time.monotonic() < self._deadline:
            return None
        status = self._process.returncode
        self._process.kill()
        self._process.communicate()
        if status is None:
            return f"it was stopped after {self._hours:g} hours"
        last_line = short_error(self._log.read_text(errors="replace").strip().rpartition("\n")[2])
        return f"it ended with status {status}. The last line of {self._log} is: {last_line}"
