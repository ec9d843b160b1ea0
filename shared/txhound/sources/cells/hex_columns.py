"""The hex strings of a node's JSON, a column at a time. None stays None.

Each function first tries the spelling that nodes use, in a few passes that run in C. Only if that
fails does it go cell by cell, to read another spelling or to name the bad one.
"""

import re
from binascii import unhexlify
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from txhound.sources.limits import MAX_UINT64
from txhound.sources.report import quoted

_QUANTITY = re.compile(r"0[xX][0-9a-fA-F]*")
_QUANTITIES = re.compile(r"0x[0-9a-fA-F]+(?:,0x[0-9a-fA-F]+)*+")


class BadObjectError(Exception):
    """Carries a cause and, optionally, an example."""


def numbers(name: str, cells: Sequence[Any], maximum: int = MAX_UINT64) -> list[Any]:
    with suppress(TypeError, ValueError):
        if _QUANTITIES.fullmatch(",".join(cells)):
            values = [int(cell, 16) for cell in cells]
            if max(values) <= maximum:
                return values
    return [None if cell is None else number(name, cell, maximum) for cell in cells]


def number(name: str, cell: str | int, maximum: int) -> int:
    # Client libraries save a node's objects with plain integers.
    if isinstance(cell, int):
        value = cell
    else:
        value = int("0" + cell[2:], 16) if _QUANTITY.fullmatch(cell) else -1
    if not 0 <= value <= maximum:
        bits = maximum.bit_length()
        raise BadObjectError(f"{name} is not a hex quantity below 2^{bits}", quoted(cell))
    return value


def binaries(name: str, cells: Sequence[str | None], size: int | None = None) -> list[Any]:
    """Each of `size` bytes, if that is given."""
    known: dict[str | None, bytes | None] = {None: None}
    distinct = [cell for cell in dict.fromkeys(cells) if cell is not None]
    try:
        values = [unhexlify(cell[2:]) for cell in distinct if cell[:2] == "0x"]
    except ValueError:
        values = []
    if len(values) != len(distinct) or (size and set(map(len, values)) - {size}):
        values = [_binary(name, cell, size) for cell in distinct]
    known.update(zip(distinct, values, strict=True))
    return list(map(known.__getitem__, cells))


def _binary(name: str, cell: str, size: int | None) -> bytes:
    with suppress(ValueError):
        value = bytes.fromhex(cell[2:])
        if cell[:2] in ("0x", "0X") and size in (None, len(value)):
            return value
    digits = "pairs of" if size is None else 2 * size
    raise BadObjectError(f"{name} is not 0x and {digits} hex digits", quoted(cell))
