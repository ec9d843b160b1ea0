"""Converts stored records to today's layout by field name, so that a record can gain a field."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

PADDING = "spare"
"""A field of this name only fills a record up to its alignment, and so may change its length."""


class LayoutError(ValueError):
    """Stored values cannot be read as the layout that is wanted."""


def converted(stored: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the stored array with the layout `dtype`, copying it only if the two differ.

    Fields are matched by name, at every level. One that was not stored is zero, as it is in a new
    record, so choose a new field's encoding such that zero means "nothing seen yet". A stored field
    that `dtype` lacks is left out. A field may have become wider, but may not change otherwise.
    """
    if stored.dtype == dtype:
        # A file does not keep the flag that marks a record type as aligned, and kernels need it.
        return stored.view(dtype)
    result = np.zeros(stored.shape, dtype)
    _copy_fields(stored, result, "it")
    return result


def _copy_fields(stored: NDArray[Any], target: NDArray[Any], name: str) -> None:
    if stored.shape != target.shape:
        raise LayoutError(f"{name} has another length")
    if target.dtype.names is None:
        is_same_kind = stored.dtype.names is None and stored.dtype.kind == target.dtype.kind
        if not (is_same_kind and np.can_cast(stored.dtype, target.dtype)):
            raise LayoutError(f"{name} is {stored.dtype.name}, not {target.dtype.name}")
        target[...] = stored
        return
    shared = [field for field in target.dtype.names if field in (stored.dtype.names or ())]
    if not shared:
        raise LayoutError(f"{name} has none of the fields that are expected")
    for field in (it for it in shared if it != PADDING):
        _copy_fields(stored[field], target[field], f"its field {field}")
