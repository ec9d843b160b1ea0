"""Runs a retraining in a process of its own, which cannot outlive the service."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import msgspec

from txhound.errors import short_error
from txhound.models.bundle import Bundle, save_bundle
from txhound.settings import Settings
from txhound_training.retraining.job import (
    CURRENT_BUNDLE,
    JOB_FILE,
    RESULT_FILE,
    RetrainingJob,
    RetrainingResult,
)

_LOG_FILE = "training.log"
_THREAD_CAPS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
)


def prepare(folder: Path, job: RetrainingJob, current: Bundle) -> None:
    if folder.exists():
        shutil.rmtree(folder)
    save_bundle(current, folder / CURRENT_BUNDLE)
    (folder / JOB_FILE).write_bytes(msgspec.json.encode(job))


def result_in(folder: Path) -> RetrainingResult | None:
    try:
        return msgspec.json.decode((folder / RESULT_FILE).read_bytes(), type=RetrainingResult)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


class Child:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self._log = folder / _LOG_FILE
        self._hours = settings.trainer_timeout_hours
        self._started_at = time.monotonic()
        # It needs none of the settings, and they hold secrets.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("TXHOUND_")}
        environment |= dict.fromkeys(_THREAD_CAPS, str(settings.trainer_threads))
        arguments = map(str, (folder, settings.trainer_nice, settings.trainer_threads))
        command = [sys.executable, "-P", "-u", "-m", "txhound_training.retraining", *arguments]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    def ending(self) -> str | None:
        """None while it runs; then what to say if it has left no result."""
        if (
            self._process.poll() is None
            and time.monotonic() - self._started_at < self._hours * 3600
        ):
            return None
        status = self._process.returncode
        self._process.kill()
        self._process.communicate()
        if status is None:
            return f"it was stopped after {self._hours:g} hours"
        last_line = short_error(self._log.read_text(errors="replace").strip().rpartition("\n")[2])
        return f"it ended with status {status}. The last line of {self._log} is: {last_line}"
