"""Exports metrics of a chain's state, of its alerts, and of the models and their devices."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import product
from typing import Any

import pynvml

from txhound.alerts.severity import Severity
from txhound.chain.networks import Chain
from txhound.models.runtime import has_cuda_build
from txhound.rules.registry import DETECTORS
from txhound.settings import Device
from txhound.state.storage import Storage
from txhound.state.store import WALLETS_PREFIX, Usage
from txhound_services.kafka import metrics
from txhound_services.kafka.batches import BatchHeader
from txhound_services.kafka.raw import BlocksHeader

_KNOWN_MODELS = {"xgboost", "gcn", "ppo", "token_trees", "dlg_gnn_level1", "dlg_gnn"}


class StateMeter:
    """Measures state by its snapshot's part names. Call it on its thread, between blocks."""

    def __init__(self, chain: Chain, storages: Mapping[str, Storage]) -> None:
        self._chain, self._storages = chain, storages
        self._counted: dict[str, Usage] = {}

    def count(self, usage: Mapping[str, Usage]) -> None:
        """Export how full each cache is, how far back its store reaches, and the room on disk."""
        for part, own in usage.items():
            if own == (before := self._counted.get(part)):
                continue
            self._counted[part], labels = own, (self._chain, part)
            evicted = own.evictions - (before.evictions if before else 0)
            metrics.STATE_ENTRIES.labels(*labels).set(own.entries)
            metrics.STATE_CAPACITY.labels(*labels).set(own.capacity)
            metrics.STATE_BYTES.labels(*labels).set(own.size_bytes)
            metrics.STATE_EVICTIONS.labels(*labels).inc(evicted)
            metrics.STATE_REACH.labels(*labels).set(own.reach_seconds)
            metrics.STATE_CUT_SHORT.labels(*labels).set(own.is_cut_short)
            if part == WALLETS_PREFIX:
                metrics.EVICTIONS.labels(self._chain).inc(evicted)
        for stage, storage in self._storages.items():
            metrics.DISK_BYTES.labels(self._chain, stage).set(storage.database.size_bytes)
            metrics.DISK_LIMIT.labels(self._chain, stage).set(storage.limit_bytes)


class AlertMeter:
    """Counts a chain's alerts, and measures how long its blocks took to be examined."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        # Prometheus sees no increase in a counter that first appears at 1.
        self._latency = metrics.LATENCY.labels(chain)
        self._block_to_alert = metrics.BLOCK_TO_ALERT.labels(chain)
        for detector, severity, source in product(DETECTORS, Severity, ("live", "replay")):
            metrics.ALERTS.labels(chain, detector)
            metrics.GRADED_ALERTS.labels(chain, detector, severity.name.lower(), source)

    def sent(self, alert: Mapping[str, Any]) -> None:
        named = alert["finding_info"]["types"][0]
        # A signal's detector is read from a topic, and labels must stay few.
        detector = named if named in DETECTORS else "other"
        metrics.ALERTS.labels(self._chain, detector).inc()
        if alert["is_alert"]:
            source = "replay" if alert["unmapped"]["replay"] else "live"
            severity = alert["severity"].lower()
            metrics.GRADED_ALERTS.labels(self._chain, detector, severity, source).inc()

    def examined(self, batch: BlocksHeader | BatchHeader) -> None:
        """Record the latency of a batch whose alerts have all been sent."""
        now = time.time()
        self._latency.observe(max(now - batch.sent_at_ms / 1000, 0))
        if batch.times:
            metrics.EXAMINED_TIME.labels(self._chain).set(min(batch.times[-1], now))
        for block_time in () if batch.replay else batch.times:
            self._block_to_alert.observe(max(now - block_time, 0))


def timed(model: str) -> AbstractContextManager[object]:
    """Time one run of a model. Unknown names share a label, as labels must stay few."""
    return metrics.INFERENCE.labels(model if model in _KNOWN_MODELS else "other").time()


def export_device(asked: Device, used: Device) -> None:
    gpus = gpu_handles()
    metrics.DEVICE.labels(asked, used).set(1)
    # On a machine with neither a GPU nor the build for one, the CPU is what was meant.
    expected_cuda = asked is not Device.CPU and (bool(gpus) or has_cuda_build())
    metrics.CPU_FALLBACK.labels(asked).set(expected_cuda and used is Device.CPU)
    for number, gpu in enumerate(gpus):
        for gauge, read in (
            (metrics.VRAM_TOTAL, lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).total),
            (metrics.VRAM_USED, lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used),
            (metrics.VRAM_OWN, _own_memory),
            (metrics.GPU_BUSY, lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100),
        ):
            gauge.labels(number).set_function(partial(_reading, read, gpu))


def gpu_handles() -> list[Any]:
    """Return NVML's handle of each GPU, or none if there is no driver."""
    try:
        pynvml.nvmlInit()
        return [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return []


def own_vram_bytes() -> float:
    """Return what this process holds on all GPUs, or NaN if none tells."""
    known = [held for gpu in gpu_handles() if (held := _reading(_own_memory, gpu)) >= 0]
    return sum(known) if known else float("nan")


def _reading(read: Callable[[Any], float | None], gpu: Any) -> float:
    """Return NaN for what a GPU does not tell, so that a scrape never fails on it."""
    with suppress(pynvml.NVMLError):
        if (value := read(gpu)) is not None:
            return value
    return float("nan")


def _own_memory(gpu: Any) -> float | None:
    """Return this process's share, or None in a container if NVML gives the host's process ids."""
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)
    return next((it.usedGpuMemory for it in processes if it.pid == os.getpid()), None)
