"""Arrow columns of fixed-width bytes as numpy arrays."""

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.networks import WEI_PER_COIN

_LIMB_UNITS = [2.0**shift for shift in (192, 128, 64, 0)]
_LIMB_COINS = [units / WEI_PER_COIN for units in _LIMB_UNITS]


def byte_matrix(column: pa.ChunkedArray) -> NDArray[np.uint8]:
    """One row of bytes per value, all zero for a null."""
    width = column.type.byte_width
    if len(column) == 0:
        return np.empty((0, width), np.uint8)
    if column.null_count:
        column = pc.fill_null(column, pa.scalar(bytes(width), column.type))
    values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    flat = np.frombuffer(values.buffers()[1], np.uint8, len(values) * width, values.offset * width)
    return flat.reshape(-1, width)


def coins(amounts_wei: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Rows of big-endian uint256 as whole coins, to float precision."""
    return _weighed(amounts_wei, _LIMB_COINS)


def base_units(amounts: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Rows of big-endian uint256, to float precision."""
    return _weighed(amounts, _LIMB_UNITS)


def _weighed(amounts: NDArray[np.uint8], limb_weights: list[float]) -> NDArray[np.float64]:
    limbs = amounts.view(">u8")
    total = np.zeros(len(limbs))
    for position, weight in enumerate(limb_weights):
        total += limbs[:, position] * weight
    return total


def exceeds(amounts_wei: NDArray[np.uint8], limit_wei: int) -> NDArray[np.bool_]:
    """An exact comparison of rows of big-endian uint256 with a limit below 2**64."""
    limbs = amounts_wei.view(">u8")
    return np.asarray(((limbs[:, 0] | limbs[:, 1] | limbs[:, 2]) > 0) | (limbs[:, 3] > limit_wei))


def is_nonzero(words: NDArray[np.unsignedinteger]) -> NDArray[np.bool_]:
    """For each row. Several times faster than `any` along a short axis."""
    return np.asarray(reduce(np.bitwise_or, words.T) > 0)
