"""The files that hold kernels' machine code, and models that were converted for speed.

Machine code also holds the kernels that it calls and the constants that it reads. So a file's name
has a digest of those, followed to any depth, and editing anything else recompiles nothing.
"""

import dis
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import EnumMeta
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from txhound.errors import InputError
from txhound.state.atomic import atomic_write


def cache_folders() -> list[Path]:
    """Return where machine code is looked for. It is kept in the first that can be written to."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        own = Path(chosen) / "txhound"
    else:
        own = Path(__file__).parent / "__pycache__" / "kernels"
    return [own, user_cache_path("txhound", appauthor=False) / "kernels"]


def read_cached(name: str) -> bytes | None:
    for folder in cache_folders():
        with suppress(OSError):
            return (folder / name).read_bytes()
    return None


def write_cached(name: str, content: bytes) -> bool:
    """Store a file, and return False if no folder can be written to."""
    for folder in cache_folders():
        with suppress(OSError, InputError):
            folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(folder / name) as file:
                file.write(content)
            return True
    return False


def keep_newest(pattern: str, count: int) -> None:
    """Remove all but the newest files that match, wherever that is allowed."""
    for folder in cache_folders():
        with suppress(OSError):
            for path in sorted(folder.glob(pattern), key=os.path.getmtime)[:-count]:
                path.unlink()


class KernelFiles:
    """One kernel's files. Each is for one `target`: its arguments' types, a compiler and a CPU."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function

    @cached_property
    def are_any_stored(self) -> bool:
        return any(any(folder.glob(f"{self._stem}-*")) for folder in cache_folders())

    def read(self, target: str) -> bytes | None:
        return read_cached(self._name(target))

    def write(self, target: str, content: bytes) -> bool:
        return write_cached(self._name(target), content)

    @property
    def _stem(self) -> str:
        name, python = self._function.__name__, sys.implementation.cache_tag
        return f"{name}-{python}-{_digest(self._function)[:24]}"

    def _name(self, target: str) -> str:
        return f"{self._stem}-{hashlib.sha256(target.encode()).hexdigest()[:24]}"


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
