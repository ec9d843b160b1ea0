"""Reads Arrow columns as numpy arrays, and converts the addresses and amounts in records."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from txhound.chain.networks import WEI_PER_COIN

_LIMB_UNITS = [2.0**shift for shift in (192, 128, 64, 0)]
_LIMB_COINS = [units / WEI_PER_COIN for units in _LIMB_UNITS]


def byte_matrix(column: pa.ChunkedArray) -> NDArray[np.uint8]:
    """Return one row of bytes for each value, all zero for a null. Do not write to it."""
    return voids_of(column).view(np.uint8).reshape(len(column), column.type.byte_width)


def coins(amounts_wei: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Convert rows of big-endian uint256 from wei to whole coins, to float precision."""
    return _to_floats(amounts_wei, _LIMB_COINS)


def base_units(amounts: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Convert rows of big-endian uint256 to floats."""
    return _to_floats(amounts, _LIMB_UNITS)


def _to_floats(amounts: NDArray[np.uint8], limb_weights: list[float]) -> NDArray[np.float64]:
    limbs = amounts.view(">u8")
    total = np.zeros(len(limbs))
    for position, weight in enumerate(limb_weights):
        total += limbs[:, position] * weight
    return total


def exceeds(amounts_wei: NDArray[np.uint8], limit_wei: int) -> NDArray[np.bool_]:
    """Return whether each big-endian uint256 is over a limit below 2**64. It is exact."""
    limbs = amounts_wei.view(">u8")
    return np.asarray(((limbs[:, 0] | limbs[:, 1] | limbs[:, 2]) > 0) | (limbs[:, 3] > limit_wei))


def is_nonzero(words: NDArray[np.unsignedinteger]) -> NDArray[np.bool_]:
    """Return whether each row has a bit set. It is several times faster than `any` on rows."""
    return np.asarray(reduce(np.bitwise_or, words.T) > 0)


Record: TypeAlias = Any
"""One element of a structured array, whose fields kernels read as attributes."""

Records: TypeAlias = NDArray[np.void]

ADDRESS = np.dtype(("<u4", 5))
WORD = np.dtype(("<u8", 4))


def address_words(addresses: list[bytes]) -> NDArray[np.uint32]:
    """Convert addresses to the five 32-bit words in which records hold them."""
    return np.frombuffer(bytearray().join(addresses), ADDRESS)


def addresses_of(records: Records) -> list[bytes]:
    """Return the `address` of each record as bytes."""
    return as_bytes(records["address"])


def as_bytes(column: NDArray[np.unsignedinteger]) -> list[bytes]:
    """Convert a column of addresses or words to bytes."""
    width = column.shape[1] * column.itemsize
    values: list[bytes] = np.ascontiguousarray(column).view(f"V{width}").ravel().tolist()
    return values


def known_bytes(column: NDArray[np.unsignedinteger]) -> list[bytes | None]:
    """Do as `as_bytes`, with None for a value that is all zero."""
    zero = bytes(column.shape[1] * column.itemsize)
    return [None if value == zero else value for value in as_bytes(column)]


def concatenate_records(parts: Iterable[Records], dtype: np.dtype[np.void]) -> Records:
    """Join records into a new array. It copies plain bytes, as numpy would go field by field."""
    opaque = np.dtype((np.void, dtype.itemsize))
    return np.concatenate([np.empty(0, opaque), *(p.view(opaque) for p in parts)]).view(dtype)


def same_addresses(one: NDArray[np.uint32], other: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """Compare two columns of addresses row by row."""
    return ~is_nonzero(one ^ other)


# These read Arrow's buffers, since its functions cost more to call than one block takes to copy.
def numbers_of(column: pa.ChunkedArray, unknown: int) -> NDArray[np.integer]:
    """Return a column of whole numbers, with `unknown` for each null. Do not write to it."""
    sign = "u" if pa.types.is_unsigned_integer(column.type) else "i"
    return _values(column, f"{sign}{column.type.byte_width}", unknown)


def voids_of(column: pa.ChunkedArray) -> NDArray[np.void]:
    """Return a column of fixed-width bytes, all zero for a null. Do not write to it."""
    return _values(column, f"V{column.type.byte_width}", bytes(column.type.byte_width))


def flags_of(column: pa.ChunkedArray, unknown: bool = False) -> NDArray[np.bool_]:
    """Return a column of booleans, with `unknown` for each null."""
    array = one_array(column)
    return np.where(are_valid(column), _bits(array, buffer=1), unknown)


def are_valid(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Return whether each row is not null."""
    if not column.null_count:
        return np.ones(len(column), np.bool_)
    return _bits(one_array(column), buffer=0)


def one_array(column: pa.ChunkedArray) -> pa.Array:
    """Return the column as one array, copying it only if it has several chunks."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _values(column: pa.ChunkedArray, form: str, unknown: int | bytes) -> NDArray[Any]:
    if not len(column):
        return np.empty(0, form)
    array = one_array(column)
    values = np.frombuffer(array.buffers()[1], form, array.offset + len(array))[array.offset :]
    if array.null_count:
        values = values.copy()
        values[~_bits(array, buffer=0)] = unknown
    return values


def _bits(array: pa.Array, *, buffer: int) -> NDArray[np.bool_]:
    whole_bytes, skipped = divmod(array.offset, 8)
    bits = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)[whole_bytes:]
    return np.unpackbits(bits, count=skipped + len(array), bitorder="little")[skipped:].view("?")
