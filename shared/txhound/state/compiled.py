"""Kernels: the inner loops, which run as machine code, or in the interpreter for a small input.

Compiling them takes a minute, and even loading them takes longer than a few blocks take to
interpret. Both ways work on the same arrays and give the same bits, so a process can mix them.
"""

import time
from collections.abc import Callable
from functools import cached_property, update_wrapper
from types import FunctionType
from typing import Any, ClassVar, TypeVar, cast

from txhound.state.interpreter import Interpreted
from txhound.state.kernel_cache import KernelFiles

_Function = TypeVar("_Function", bound=Callable[..., Any])

_ROWS_NOT_WORTH_LOADING = 500
_ROWS_NOT_WORTH_COMPILING = 20_000
_NOTICEABLE_SECONDS = 3
_MOST_INTERPRETED_SECONDS = 15
"""Bounds the cost of an input that is much more work than its rows suggest."""


def compiled(function: _Function) -> _Function:
    """Make a kernel that neither makes nor returns an array.

    It then needs no reference counts, which are atomic and would take most of its time.
    """
    return cast(_Function, Kernel(function, counts_references=False))


def allocating(function: _Function) -> _Function:
    """Make a kernel that makes arrays, or that calls one that does."""
    return cast(_Function, Kernel(function, counts_references=True))


def expect_rows(rows: int | None) -> None:
    """Say how many records are about to be processed, or None if there is no known end."""
    Kernel.expected_rows, Kernel.interpreted_seconds = rows, 0


def advice_on_compiling() -> list[str]:
    """Return a note if the interpreter has cost this input a noticeable time."""
    if Kernel.interpreted_seconds < _NOTICEABLE_SECONDS:
        return []
    return ["this ran without compiled code: `txhound compile`, run once, makes such scans faster"]


class Kernel:
    """A function that chooses at each call from Python between its two ways to run."""

    expected_rows: ClassVar[int | None] = None
    interpreted_seconds: ClassVar[float] = 0

    def __init__(self, function: Any, *, counts_references: bool) -> None:
        update_wrapper(self, function)
        self.py_func: FunctionType = function
        self._counts_references = counts_references
        self._files = KernelFiles(function)

    def __call__(self, *arguments: Any) -> Any:
        if Kernel.expected_rows is None or not self._is_best_interpreted(Kernel.expected_rows):
            return self.dispatcher(*arguments)
        started = time.perf_counter()
        returned = self.interpreted(*arguments)
        Kernel.interpreted_seconds += time.perf_counter() - started
        return returned

    @cached_property
    def dispatcher(self) -> Any:
        """The numba function. numba itself is imported only now."""
        from txhound.state.machine_code import dispatcher_of

        return dispatcher_of(self.py_func, self._files, counts_references=self._counts_references)

    @cached_property
    def interpreted(self) -> Interpreted:
        return Interpreted(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        """What numba takes this for, where another kernel calls it."""
        return self.dispatcher._numba_type_

    def _is_best_interpreted(self, rows: int) -> bool:
        if "dispatcher" in vars(self) or Kernel.interpreted_seconds > _MOST_INTERPRETED_SECONDS:
            return False
        return rows <= _ROWS_NOT_WORTH_LOADING or (
            rows <= _ROWS_NOT_WORTH_COMPILING and not self._files.are_any_stored
        )
