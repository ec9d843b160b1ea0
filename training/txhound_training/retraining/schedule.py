"""Decides when to retrain, from the state that the trainer keeps across restarts."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from txhound.errors import InputError
from txhound.models.drift import SCORE_EDGES, binned, psi
from txhound.settings import Settings
from txhound.state.atomic import atomic_write, remove_stale_drafts
from txhound_training.retraining.archive import FileVersion
from txhound_training.retraining.job import RetrainingOutcome

FORMAT_VERSION = 1

_MINUTE_MS, _HOUR_MS = 60_000, 3_600_000
_MAX_DOUBLINGS = 5


class Drift(Struct):
    """The population stability index (PSI) of a bundle's recent scores against its first ones."""

    bundle: str = ""
    reference: list[int] | None = None
    window: list[int] = field(default_factory=lambda: [0] * (len(SCORE_EDGES) + 1))
    psi: float = 0
    """The index of the last full window."""

    def add(self, scores: NDArray[np.float64], window_scores: int) -> None:
        """Count scores into the window, and update the index once it holds `window_scores`."""
        self.window = (binned(scores, SCORE_EDGES) + self.window).tolist()
        if sum(self.window) >= window_scores:
            self.reference = self.reference or self.window
            self.psi = psi(self.reference, self.window)
            self.window = [0] * len(self.window)


class Attempt(Struct):
    """One retraining: why it began, and how it ended."""

    started_at_ms: int
    trigger: str
    current: str
    raw_offset: int
    """Where the chain's raw partition ended when the attempt began."""
    ended_at_ms: int | None = None
    outcome: RetrainingOutcome | None = None
    reason: str = ""


class TrainerState(Struct, kw_only=True):
    """What the trainer keeps in its state file."""

    format_version: int = FORMAT_VERSION
    since_ms: int
    last: Attempt | None = None
    failures: int = 0
    """How many attempts in a row have failed."""
    labels: dict[str, bool] = {}
    """The labels that the last attempt was given."""
    drift: Drift = field(default_factory=Drift)


def read_state(path: Path, now_ms: int) -> TrainerState:
    """Read the state file, or start afresh if there is none."""
    if not path.exists():
        return TrainerState(since_ms=now_ms)
    content = path.read_bytes()
    try:
        version = msgspec.json.decode(content, type=FileVersion).format_version
        if version != FORMAT_VERSION:
            cause = f"format {version} is not one that this txhound reads: upgrade txhound"
            raise InputError(cause, path)
        return msgspec.json.decode(content, type=TrainerState)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"is damaged. Remove it to start afresh: {error}", path) from error


def write_state(state: TrainerState, path: Path) -> None:
    remove_stale_drafts(path)
    with atomic_write(path) as file:
        file.write(msgspec.json.encode(state))


class RetrainingDecision(NamedTuple):
    """Whether a retraining should start now. `reason` is its trigger, or else why it waits."""

    reason: str
    is_due: bool = False


def next_step(
    state: TrainerState,
    labels: Mapping[str, bool],
    raw_offset: int,
    now_ms: int,
    settings: Settings,
) -> RetrainingDecision:
    """Decide whether a retraining is due: after a failure, new labels, drift or time."""
    fraud = sum(labels.values())
    benign, needed = len(labels) - fraud, settings.trainer_least_holdout
    if not settings.trainer_data and min(fraud, benign) < needed:
        return RetrainingDecision(
            f"too few labels: {fraud} fraud and {benign} benign, and no trainer_data. The holdout, "
            f"a fifth of them, needs {needed} of each"
        )
    changed = len({address for address, _ in labels.items() ^ state.labels.items()})
    if last := state.last:
        doublings = min(max(state.failures - 1, 0), _MAX_DOUBLINGS)
        rest_ms = settings.trainer_rest_minutes * _MINUTE_MS * 2**doublings
        if now_ms < (until := (last.ended_at_ms or last.started_at_ms) + rest_ms):
            last_time = f"{last.outcome}: {last.reason}"
            return RetrainingDecision(f"resting until {_time(until)}. Last time: {last_time}")
        if last.outcome is RetrainingOutcome.FAILED:
            return RetrainingDecision("the last attempt failed", is_due=True)
        if last.outcome is RetrainingOutcome.WAITING and (changed or raw_offset != last.raw_offset):
            return RetrainingDecision("more data", is_due=True)
    awaited = []
    if wanted := settings.trainer_new_labels:
        if changed >= wanted:
            return RetrainingDecision(f"{changed} new labels", is_due=True)
        awaited.append(f"{wanted} new labels (has {changed})")
    if limit := settings.trainer_drift_psi:
        if state.drift.psi >= limit:
            return RetrainingDecision(f"drift, with a PSI of {state.drift.psi:.2f}", is_due=True)
        awaited.append(f"a PSI of {limit:g}")
    if hours := settings.trainer_schedule_hours:
        due_ms = (last.started_at_ms if last else state.since_ms) + hours * _HOUR_MS
        if now_ms >= due_ms:
            return RetrainingDecision("the schedule", is_due=True)
        awaited.append(_time(due_ms))
    if last and last.outcome is RetrainingOutcome.WAITING:
        return RetrainingDecision(last.reason)
    reason = f"waiting for {', or '.join(awaited)}" if awaited else "every trigger is off"
    return RetrainingDecision(reason)


def _time(at_ms: float) -> str:
    return f"{datetime.fromtimestamp(min(at_ms, 2**47) / 1000, UTC):%Y-%m-%d %H:%M} UTC"
