"""Exports where this process's models run, how long they take, and the memory of its GPUs."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import pynvml

from txhound.models.runtime import has_cuda_build
from txhound.settings import Device
from txhound_services.kafka.monitoring import metrics

_KNOWN_MODELS = {"xgboost", "gcn", "ppo", "token_trees", "dlg_gnn_level1", "dlg_gnn"}


def timed(model: str) -> AbstractContextManager[object]:
    """Names come from manifests, and labels must stay few."""
    return metrics.INFERENCE.labels(model if model in _KNOWN_MODELS else "other").time()


def export_device(asked: Device, used: Device) -> None:
    gpus = _gpus()
    metrics.DEVICE.labels(asked, used).set(1)
    # On a machine with neither a GPU nor the build for one, the CPU is what was meant.
    expected_cuda = asked is not Device.CPU and (bool(gpus) or has_cuda_build())
    metrics.CPU_FALLBACK.labels(asked).set(expected_cuda and used is Device.CPU)
    for number, gpu in enumerate(gpus):
        for gauge, read in (
            (metrics.VRAM_TOTAL, _total),
            (metrics.VRAM_USED, _used),
            (metrics.VRAM_OWN, _own),
            (metrics.GPU_BUSY, _busy),
        ):
            gauge.labels(number).set_function(partial(_reading, read, gpu))


def _gpus() -> list[Any]:
    try:
        pynvml.nvmlInit()
        return [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return []


def _reading(read: Callable[[Any], float | None], gpu: Any) -> float:
    """NaN for what a GPU does not tell, so that a scrape never fails on it."""
    with suppress(pynvml.NVMLError):
        if (value := read(gpu)) is not None:
            return value
    return float("nan")


def _total(gpu: Any) -> float:
    return float(pynvml.nvmlDeviceGetMemoryInfo(gpu).total)


def _used(gpu: Any) -> float:
    return float(pynvml.nvmlDeviceGetMemoryInfo(gpu).used)


def _own(gpu: Any) -> float | None:
    """NVML may give the host's process ids, which a container's do not match."""
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)
    return next((it.usedGpuMemory for it in processes if it.pid == os.getpid()), None)


def _busy(gpu: Any) -> float:
    return float(pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu) / 100
