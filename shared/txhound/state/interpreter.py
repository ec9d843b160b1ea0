"""Runs a kernel as plain Python, with the arithmetic that it has when compiled.

numpy's scalars would overflow at their own width, where numba first widens them to 64 bits. So a
kernel sees its arrays through ctypes, which reads whole Python numbers and wraps what it stores.
To give the same bits both ways, a kernel converts a float before it stores it in a whole number,
and rounds explicitly if it computes from two single-precision values alone. A lone record that
Python passes in is a copy.
"""

import ctypes
from collections.abc import Iterator
from functools import cache
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Interpreted:
    """A kernel's code, whose arguments and global arrays are seen through ctypes."""

    def __init__(self, function: FunctionType) -> None:
        used = _used_by(function, function.__globals__)
        self.function = FunctionType(function.__code__, function.__globals__ | used)

    def __call__(self, *arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return self.function(*map(_viewed, arguments))


def _used_by(function: FunctionType, namespace: dict[str, Any]) -> dict[str, Any]:
    """Return what the function names in a namespace, in the form that the interpreter needs."""
    used = {}
    for name in namespace.keys() & function.__code__.co_names:
        value = namespace[name]
        if hasattr(value, "py_func"):
            used[name] = value.interpreted.function
        elif isinstance(value, ModuleType) and value.__name__.startswith("txhound"):
            used[name] = SimpleNamespace(**_used_by(function, vars(value)))
        else:
            used[name] = _viewed(value)
    return used


def _viewed(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.ndim == 1 and value.flags.c_contiguous:
            return (_c_type(value.dtype) * len(value)).from_address(value.ctypes.data)
        return _Array(value)
    if isinstance(value, np.void):
        return _c_type(value.dtype).from_buffer_copy(value.tobytes())
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_viewed, value))
    # Hashing needs a uint64 to stay one, so that its products wrap.
    is_widened = isinstance(value, np.generic) and not isinstance(value, np.uint64)
    return value.item() if is_widened else value


class _Array:
    """Reads as a ctypes array does, but may have several dimensions or any strides."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array, self._length = array, len(array)
        self._start, self._stride = array.ctypes.data, array.strides[0]
        self._at = _c_type(array.dtype).from_address
        self._holds_records = array.dtype.names is not None

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self._length))

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, tuple):
            return self[place[0]][place[1]]
        if isinstance(place, slice) or self._array.ndim > 1:
            return _viewed(self._array[place])
        return self._element(place) if self._holds_records else self._element(place).value

    def __setitem__(self, place: int, value: Any) -> None:
        element = self._element(place)
        if self._holds_records:
            ctypes.memmove(ctypes.byref(element), ctypes.byref(value), ctypes.sizeof(element))
        else:
            element.value = value

    def _element(self, place: int) -> Any:
        return self._at(self._start + range(self._length)[place] * self._stride)


class _Record(ctypes.Structure):
    """A record whose fields can be named as attributes or as keys."""

    __getitem__ = ctypes.Structure.__getattribute__
    __setitem__ = ctypes.Structure.__setattr__


@cache
def _c_type(dtype: np.dtype[Any]) -> Any:
    if dtype.subdtype:
        element = _c_type(dtype.base)
        for length in reversed(dtype.shape):
            element = element * length
        return element
    if not dtype.fields:
        return np.ctypeslib.as_ctypes_type(dtype)
    fields, end = [], 0
    for name, (form, offset, *_) in sorted(dtype.fields.items(), key=lambda field: field[1][1]):
        fields += [("", ctypes.c_char * (offset - end)), (name, _c_type(form))]
        end = offset + form.itemsize
    fields.append(("", ctypes.c_char * (dtype.itemsize - end)))
    return type("Record", (_Record,), {"_pack_": 1, "_layout_": "ms", "_fields_": fields})
