"""Compiles kernels with numba, or loads what an earlier process compiled."""

import logging
import pickle
import time
from functools import cache
from types import FunctionType
from typing import Any, ClassVar

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from txhound.state.kernel_cache import KernelFiles, cache_folders

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_NOTES = 10


def dispatcher_of(function: FunctionType, files: KernelFiles, *, counts_references: bool) -> Any:
    """Return a numba function that keeps its machine code in `files`."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", _nrt=counts_references)(function)
    dispatcher._cache = _Cache(files, counts_references=counts_references)
    return dispatcher


class _Cache(NullCache):  # type: ignore[misc]
    """Stands in for numba's cache, which reads only folders that it can write to.

    That one also imports the whole compiler before it loads anything, which takes half a second.
    """

    compiled: ClassVar[int] = 0
    next_note: ClassVar[float] = 0

    def __init__(self, files: KernelFiles, *, counts_references: bool) -> None:
        self._files, self._counts_references = files, counts_references

    def load_overload(self, signature: object, context: Any) -> Any:
        content = self._files.read(self._target(signature, context.codegen()))
        if content is None:
            _note_progress()
            return None
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: object, code: Any) -> None:
        _Cache.compiled += 1
        # Such code holds addresses in this process.
        if code.library.has_dynamic_globals:
            return
        content = serialize.dumps(code._reduce())
        if not self._files.write(self._target(signature, code.codegen), content):
            _warn_of_no_folder()

    def _target(self, signature: object, codegen: Any) -> str:
        return repr((signature, self._counts_references, numba.__version__, codegen.magic_tuple()))


def _note_progress() -> None:
    """Say now and then that the compiler is at work, unless it is soon done."""
    now = time.monotonic()
    if not _Cache.next_note:
        _Cache.next_note = now + _SECONDS_BETWEEN_NOTES / 2
    elif now > _Cache.next_note:
        _Cache.next_note = now + _SECONDS_BETWEEN_NOTES
        _log.warning(
            "Compiling, which takes about a minute, once: %s kernels so far", _Cache.compiled
        )


@cache
def _warn_of_no_folder() -> None:
    _log.warning(
        "Every start will compile again, as neither %s nor %s can be written to. Set "
        "NUMBA_CACHE_DIR to a folder that can.",
        *cache_folders(),
    )
