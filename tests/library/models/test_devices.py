"""The GPU path. What needs a GPU runs wherever there is one, with onnxruntime-gpu."""

import math
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pynvml
import pytest
from prometheus_client import REGISTRY

from tests.chains import decoded
from tests.library.tokens.tokens import a_token_stage
from tests.library.wallets.running import a_stage
from txhound.errors import InputError
from txhound.models.runtime import open_sessions, run, run_bound
from txhound.models.scorers import TokenScorer, WalletScorer
from txhound.settings import Device
from txhound.simulator.chain import simulate
from txhound.wallets.tensors import ModelInputs
from txhound_services.kafka.meters import export_device


@pytest.fixture(scope="module")
def wallets(simulation):
    return a_stage(max_addresses=10_000).process(decoded(simulation.records))


@pytest.fixture(scope="module")
def has_gpu(bundle):
    return WalletScorer(bundle, Device.AUTO).used is Device.CUDA


@pytest.fixture
def gpu(has_gpu):
    if not has_gpu:
        pytest.skip("needs a GPU and onnxruntime-gpu")


@pytest.fixture
def no_gpu(has_gpu):
    if has_gpu:
        pytest.skip("this machine has a GPU")


def reading(name, **labels):
    return REGISTRY.get_sample_value(f"txhound_{name}", labels)


def test_bound_inputs_and_outputs_give_the_same_logits_however_they_are_laid_out(bundle, wallets):
    (gcn,) = open_sessions([bundle.files["gcn.onnx"]], Device.CPU).sessions
    arrays = ModelInputs.of(wallets[:100], bundle.manifest.feature_names).arrays()
    feed = {port.name: arrays[port.name][::2] for port in gcn.get_inputs()}

    (logits,) = run_bound(gcn, ["logit"], feed, "cpu")

    assert np.array_equal(logits, run(gcn, arrays)["logit"][::2])


def test_without_a_gpu_cuda_is_refused_and_auto_says_why_it_chose_the_cpu(bundle, no_gpu):
    with pytest.raises(InputError, match="--device cuda: CUDA is not in use, because"):
        WalletScorer(bundle, Device.CUDA)
    assert WalletScorer(bundle, Device.AUTO).device.startswith("cpu (")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_cuda_that_is_listed_but_silently_dropped_is_refused_and_shows_in_the_metrics(
    bundle, no_gpu, monkeypatch
):
    listed = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)

    with pytest.raises(InputError, match="could not load the GPU driver"):
        WalletScorer(bundle, Device.CUDA)
    for asked in (Device.AUTO, Device.CPU):
        export_device(asked, WalletScorer(bundle, asked).used)
    assert [reading("cpu_fallback", asked=asked) for asked in ("auto", "cpu")] == [1, 0]


def test_a_mocked_gpus_memory_is_read_at_each_scrape_and_what_it_withholds_is_nan(monkeypatch):
    def unsupported(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    memory = SimpleNamespace(total=80, used=5)
    processes = [SimpleNamespace(pid=os.getpid() + n, usedGpuMemory=2 + n) for n in (1, 0)]
    for name, call in {
        "Init": lambda: None,
        "DeviceGetCount": lambda: 1,
        "DeviceGetHandleByIndex": str,
        "DeviceGetMemoryInfo": lambda _: memory,
        "DeviceGetComputeRunningProcesses": lambda _: processes,
        "DeviceGetUtilizationRates": unsupported,
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", call)
    export_device(Device.AUTO, Device.CUDA)

    memory.used = 7

    readings = [reading(f"vram_{name}_bytes", gpu="0") for name in ("total", "used", "own")]
    assert readings == [80, 7, 2]
    assert math.isnan(reading("gpu_busy_ratio", gpu="0"))
    assert reading("cpu_fallback", asked="auto") == 0


def test_the_gpu_agrees_with_the_cpu_on_wallets(gpu, bundle, wallets):
    on_gpu, on_cpu = (
        WalletScorer(bundle, d).score(wallets).combined for d in (Device.CUDA, Device.CPU)
    )

    assert on_gpu == pytest.approx(on_cpu, abs=1e-5)


def test_the_gpu_agrees_with_the_cpu_on_tokens(gpu, bundle):
    tokens = a_token_stage(max_contracts=100).process(
        decoded(simulate(rugs=5, honest_tokens=5).records)
    )

    on_gpu, on_cpu = (TokenScorer(bundle, d).score(tokens) for d in (Device.CUDA, Device.CPU))

    assert on_gpu.scores.combined == pytest.approx(on_cpu.scores.combined, abs=1e-5)


def test_the_gpus_memory_is_exported(gpu):
    export_device(Device.AUTO, Device.CUDA)

    assert 0 < reading("vram_used_bytes", gpu="0") < reading("vram_total_bytes", gpu="0")


def test_too_low_a_cap_on_vram_stops_a_scan_before_it_starts(gpu, simulated_folder):
    command = [sys.executable, "-m", "txhound_services", "scan", simulated_folder, "--device=cuda"]
    capped = os.environ | {"TXHOUND_VRAM_MEGABYTES": "1"}

    ending = subprocess.run(command, env=capped, capture_output=True, text=True)

    assert (ending.returncode, ending.stdout) == (2, "")
    assert "vram_megabytes" in ending.stderr
