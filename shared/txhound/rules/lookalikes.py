"""Kernels that measure how alike two addresses look, by the digits at their ends."""

import numpy as np

from txhound.state.compiled import compiled
from txhound.state.table import Addresses

_KEY_DIGITS = 4
"""Seven shared digits put at least this many at one end, so addresses are found by their ends."""
_DIGITS = 40
_VANITY_WORDS = (0xDEAD, 0xBEEF, 0xCAFE, 0xFACE, 0xBABE, 0xC0DE, 0xF00D, 0xFEED, 0x1337, 0x1234)


def chance_of(digits: int) -> float:
    """Return the chance that two addresses drawn at random share so many digits."""
    return (digits + 1) / 16.0**digits


@compiled
def end_of(address: Addresses, is_tail: bool) -> int:
    """Return the first or last four digits."""
    swapped = np.int64(address[4] >> 16 if is_tail else address[0] & 0xFFFF)
    return int((swapped & 0xFF) << 8 | swapped >> 8)


@compiled
def is_vanity(end: int) -> bool:
    """Return whether many owners choose such an end, each for themselves."""
    return end % 0x1111 == 0 or end in _VANITY_WORDS


@compiled
def shared_digits(one: Addresses, other: Addresses) -> int:
    """Count the digits shared at both ends. A vanity word or a run of one digit counts as one."""
    return _shared_at(one, other, False) + _shared_at(one, other, True)


@compiled
def _shared_at(one: Addresses, other: Addresses, is_tail: bool) -> int:
    shared = 0
    while shared < _DIGITS and _digit(one, shared, is_tail) == _digit(other, shared, is_tail):
        shared += 1
    if shared < _KEY_DIGITS or not is_vanity(end_of(one, is_tail)):
        return shared
    chosen = _KEY_DIGITS
    while chosen < shared and _digit(one, chosen, is_tail) == _digit(one, chosen - 1, is_tail):
        chosen += 1
    return shared - chosen + 1


@compiled
def _digit(address: Addresses, inward: int, is_tail: bool) -> int:
    place = _DIGITS - 1 - inward if is_tail else inward
    return int(np.int64(address[place // 8]) >> 4 * (place % 8 ^ 1) & 0xF)
