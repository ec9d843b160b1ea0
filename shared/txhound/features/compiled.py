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
    kernel.__qualname__ += f"_{_source_digest(Path(inspect.getfile(kernel)).parent)}"
    return cast(_Kernel, numba.njit(cache=True, nogil=True, error_model="numpy")(kernel))


# numba drops a cached kernel only when that kernel's own file changes, although the machine code
# also holds callees and constants from other files. So the cache is keyed by whole packages.
@cache
def _source_digest(package: Path) -> str:
    files = sorted(
        file for folder in {package, Path(__file__).parent} for file in folder.glob("*.py")
    )
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:10]
