"""Compiles kernels with numba, and caches the machine code on disk."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


def compiled(kernel: _Kernel) -> _Kernel:
    """It can neither make an array nor return one, and in exchange counts no references.

    The counts are atomic, and would take most of a small kernel's time.
    """
    return _jit(kernel, counts_references=False)


def allocating(kernel: _Kernel) -> _Kernel:
    """For a kernel that makes arrays or uses a dictionary, or calls one that does."""
    return _jit(kernel, counts_references=True)


def _jit(kernel: _Kernel, *, counts_references: bool) -> _Kernel:
    kernel.__qualname__ += f"_{_source_digest(Path(inspect.getfile(kernel)).parent)}"
    options = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": counts_references}
    return cast(_Kernel, numba.njit(**options)(kernel))


# numba drops a cached kernel only when that kernel's own file changes, although the machine code
# also holds callees and constants from other files. So the cache is keyed by whole packages.
@cache
def _source_digest(package: Path) -> str:
    files = sorted(
        file for folder in {package, Path(__file__).parent} for file in folder.glob("*.py")
    )
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:10]
