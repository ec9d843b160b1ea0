"""Opens and runs ONNX Runtime sessions, and makes sure of the device that they really use."""

import hashlib
import io
import os
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import lru_cache, partial
from timeit import repeat
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from txhound import __version__
from txhound.errors import InputError, short_error
from txhound.models.compiled_trees import CompiledTrees
from txhound.settings import VRAM_MEGABYTES, Device
from txhound.state.kernel_cache import keep_newest, read_cached, write_cached

# ONNX Runtime reads this as it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

Session: TypeAlias = Any
Arrays: TypeAlias = Mapping[str, NDArray[Any]]

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4
_GROW_AS_REQUESTED, _DEFAULT = 1, -1

_CACHED_MODELS = 40
_TRIAL_ROWS = 64, 256, 1024, 8192

_arena_megabytes: int | None = None


@dataclass(frozen=True)
class Sessions:
    """A session for each of some models, and the device that they really run on."""

    sessions: list[Session]
    device: Device
    why_not_cuda: str | None = None

    def describe(self) -> str:
        return f"{self.device} ({self.why_not_cuda})" if self.why_not_cuda else str(self.device)


@dataclass(frozen=True)
class TreesInTwoForms:
    """Trees as the CPU walks them, and as tensor operations for batches of `least_rows` or more."""

    walked: Session
    as_tensors: Session
    least_rows: int


def has_cuda_build() -> bool:
    """Return whether onnxruntime-gpu is installed, which does not mean that there is a GPU."""
    return _CUDA in onnxruntime.get_available_providers()


def open_sessions(
    models: list[bytes],
    device: Device,
    vram_megabytes: int = VRAM_MEGABYTES,
    *,
    quick: bool = False,
) -> Sessions:
    """Open a session for each model. Raise InputError if CUDA is demanded but cannot be used.

    All sessions of a process share one cap on VRAM: the first that is asked for. With `quick`,
    networks run in single precision, and trees as a kernel.
    """
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    why_not_cuda = None
    if device is not Device.CPU:
        try:
            return Sessions(_open_on_cuda(models, vram_megabytes, quick), Device.CUDA)
        except _NoCudaError as error:
            if device is Device.CUDA:
                raise InputError(f"--device cuda: CUDA is not in use, because {error}") from error
            why_not_cuda = str(error)
    return Sessions(
        list(map(_quick_on_cpu if quick else _on_cpu, models)), Device.CPU, why_not_cuda
    )


def run(session: Session, arrays: Arrays) -> dict[str, NDArray[Any]]:
    """Run a model and return its outputs by name. `arrays` may hold more than the model takes."""
    if isinstance(session, TreesInTwoForms):
        is_large = len(arrays["features"]) >= session.least_rows
        session = session.as_tensors if is_large else session.walked
    feed = {port.name: arrays[port.name] for port in session.get_inputs()}
    names = [port.name for port in session.get_outputs()]
    if _CUDA not in session.get_providers():
        return dict(zip(names, session.run(names, feed), strict=True))
    try:
        return dict(zip(names, run_bound(session, names, feed, "cuda"), strict=True))
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base class.
        raise InputError(f"a model failed on the GPU{_error_suffix(error)}") from error


def run_bound(session: Session, names: list[str], feed: Arrays, device: str) -> list[NDArray[Any]]:
    """Run a model, copying all inputs to the device before it and all outputs back after it."""
    binding = session.io_binding()
    # A binding does not keep the arrays alive, and reads them as if they were contiguous.
    inputs = {name: array.copy(order="C") for name, array in feed.items()}
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name in names:
        binding.bind_output(name, device)
    session.run_with_iobinding(binding)
    return list(binding.copy_outputs_to_cpu())


def faster_trees(walked: Session, as_tensors: Session) -> Session:
    """Time both forms of the same trees, and return a session that uses each where it wins."""
    width, least = walked.get_inputs()[0].shape[1], None
    for rows in reversed(_TRIAL_ROWS):
        trial = {"features": np.random.default_rng(0).lognormal(size=(rows, width)).astype("f4")}
        try:
            own, other = (
                min(repeat(partial(run, session, trial), number=1, repeat=3))
                for session in (as_tensors, walked)
            )
        except InputError:
            # The cap on VRAM leaves no room for them.
            return walked
        if own >= other:
            break
        least = rows
    return TreesInTwoForms(walked, as_tensors, least) if least else walked


def _quick_form(model: bytes) -> bytes:
    """Convert a model once for all processes, as the library for it takes a second to import."""
    name = f"model-{__version__}-{hashlib.sha256(model).hexdigest()}"
    if (converted := read_cached(name)) is None:
        from txhound.models.quick_forms import in_single_precision, node_tables

        converted = node_tables(model) if _is_trees(model) else in_single_precision(model)
        write_cached(name, converted)
        keep_newest("model-*", _CACHED_MODELS)
    return converted


@lru_cache(maxsize=16)
def _quick_on_cpu(model: bytes) -> Session:
    # ONNX Runtime checks the original first.
    original, converted = _on_cpu(model), _quick_form(model)
    if not _is_trees(model):
        return _on_cpu(converted)
    return CompiledTrees(original, dict(np.load(io.BytesIO(converted)))) if converted else original


def _is_trees(model: bytes) -> bool:
    return b"TreeEnsemble" in model


class _NoCudaError(Exception):
    pass


def _open_on_cuda(models: list[bytes], vram_megabytes: int, quick: bool) -> list[Session]:
    if not has_cuda_build():
        raise _NoCudaError("onnxruntime-gpu is not installed")
    networks = [model for model in models if not _is_trees(model)]
    if not networks:
        raise _NoCudaError("it has no kernel for any of these models")
    try:
        if _arena_megabytes is None:
            _start_cuda(networks[0], vram_megabytes)
        return [
            _trees_for_cuda(model)
            if _is_trees(model)
            else _on_cuda(_quick_form(model) if quick else model)
            for model in models
        ]
    except _NoCudaError:
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base class.
        raise _NoCudaError(f"it failed to start{_error_suffix(error)}") from error


def _trees_for_cuda(model: bytes) -> Session:
    """ONNX Runtime's own operator for trees runs only on the CPU."""
    from txhound.models.quick_forms import trees_as_tensors

    walked, tensors = _quick_on_cpu(model), trees_as_tensors(model)
    return faster_trees(walked, _on_cuda(tensors)) if tensors else walked


def _error_suffix(error: Exception) -> str:
    cap = f", with vram_megabytes at {_arena_megabytes}" if _arena_megabytes else ""
    return f"{cap}: {short_error(error)}"


def _start_cuda(model: bytes, megabytes: int) -> None:
    """Load CUDA and register one shared arena, or each session would have a cap of its own."""
    global _arena_megabytes
    # It finds CUDA and cuDNN in pip's packages too, and prints what it misses among the alerts.
    with redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()
    _on_cuda(model)
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cuda", arena, 0, onnxruntime.OrtMemType.DEFAULT)
    limits = onnxruntime.OrtArenaCfg(megabytes * 10**6, _GROW_AS_REQUESTED, _DEFAULT, _DEFAULT)
    onnxruntime.create_and_register_allocator_v2(_CUDA, memory, {}, limits)
    _arena_megabytes = megabytes


def _on_cuda(model: bytes) -> Session:
    # TF32 keeps only 10 bits of a product's mantissa, so scores would differ from the CPU's.
    session = _open(model, [(_CUDA, {"use_tf32": "0"}), _CPU])
    # ONNX Runtime drops a provider silently if it cannot load it.
    if _CUDA not in session.get_providers():
        raise _NoCudaError("ONNX Runtime could not load the GPU driver, CUDA or cuDNN")
    return session


@lru_cache(maxsize=24)
def _on_cpu(model: bytes) -> Session:
    """Scorers and bundles that have a model in common share its session."""
    return _open(model, [_CPU])


def _open(model: bytes, providers: list[Any]) -> Session:
    options = onnxruntime.SessionOptions()
    # Between batches the cores are needed by the other stages.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.use_env_allocators", "1")
    return onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=False)
