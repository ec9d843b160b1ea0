"""Compiles kernels with numba, and caches their machine code on disk.

numba drops a cached kernel only when that kernel's own file changes, although the machine code also
holds the kernels that it calls and the constants that it reads. So the cache key here adds a digest
of those, followed to any depth. Editing anything else in other files recompiles nothing.
"""

import dis
import hashlib
from collections.abc import Callable, Iterator
from enum import EnumMeta
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


def compiled(kernel: _Kernel) -> _Kernel:
    """Compile a kernel that neither makes nor returns an array.

    It then needs no reference counts, which are atomic and would take most of its time.
    """
    return _jit(kernel, counts_references=False)


def allocating(kernel: _Kernel) -> _Kernel:
    """Compile a kernel that makes arrays or uses a dictionary, or that calls one that does."""
    return _jit(kernel, counts_references=True)


def _jit(kernel: _Kernel, *, counts_references: bool) -> _Kernel:
    dispatcher = numba.njit(nogil=True, error_model="numpy", _nrt=counts_references)(kernel)
    if not numba.config.DISABLE_JIT:
        # As `cache=True` does, but with our key.
        dispatcher._cache = _KernelCache(kernel)
    return cast(_Kernel, dispatcher)


class _KernelCache(FunctionCache):  # type: ignore[misc]
    def _index_key(self, signature: object, codegen: object) -> tuple[object, str]:
        return super()._index_key(signature, codegen), _digest(self._py_func)


@cache
def _digest(kernel: FunctionType) -> str:
    """Return a digest of a kernel's code and of everything that it reads from any module."""
    parts = [kernel.__module__, *_code_parts(kernel.__code__, kernel)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _code_parts(code: CodeType, kernel: FunctionType) -> Iterator[object]:
    """Yield each instruction with its argument, which leaves out comments and the docstring."""
    for instruction in dis.get_instructions(code):
        yield instruction.opname
        argument = instruction.argval
        if isinstance(argument, CodeType):
            yield from _code_parts(argument, kernel)
        elif instruction.opname == "LOAD_GLOBAL" and argument in kernel.__globals__:
            yield _describe(kernel.__globals__[argument], code.co_names)
        else:
            yield sorted(map(repr, argument)) if isinstance(argument, frozenset) else argument


def _describe(value: Any, attributes: tuple[str, ...]) -> object:
    """Return what numba would compile in of a global value, as something with a stable repr."""
    if isinstance(value, ModuleType):
        if not value.__name__.startswith("txhound"):
            return value.__name__
        return [_describe(vars(value)[name], ()) for name in attributes if name in vars(value)]
    if hasattr(value, "py_func"):
        return _digest(value.py_func)
    if isinstance(value, EnumMeta):
        return repr(value.__members__)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if callable(value):
        return getattr(value, "__name__", None), getattr(value, "_fields", None)
    return value
