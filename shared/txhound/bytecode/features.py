"""Turns a contract's instructions into the sparse input of the attack-contract model.

Each feature is the presence of a short run of opcodes, of a selector, or of a count reaching some
size, hashed to a column. No address is ever a feature.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.bytecode.disassembly import Instructions, Op

DEFINITIONS_VERSION = 1
_COLUMN_BITS = 16
COLUMNS = 2**_COLUMN_BITS
_MIXER = np.uint64(0x9E3779B97F4A7C15)

# Stack, memory and jump instructions say more about the compiler than about the contract.
_IS_TELLING = np.ones(256, np.bool_)
_IS_TELLING[Op.PUSH0 : Op.LOG0] = False
_IS_TELLING[list(bytes.fromhex("01 03 50 51 52 56 5b"))] = False
_IS_TELLING[Op.PUSH20] = True
# Calls, addresses, storage, callers, hashes, logs, and checks of code and balance.
_COUNTED = list(bytes.fromhex("f1 fa 73 55 54 32 33 30 20 a1 a2 a3 3b 47"))
_STEPS_PER_DOUBLING, _MAX_STEPS = 2, 64


class CodeInputs(NamedTuple):
    """One contract's columns and their values, which have a length of 1."""

    columns: NDArray[np.int64]
    values: NDArray[np.float32]


class Selectors(NamedTuple):
    """The four-byte constants in a contract, as numbers."""

    offered: NDArray[np.int64]
    """Those that it compares its call data with: its own functions."""
    called: NDArray[np.int64]


def selectors_of(instructions: Instructions) -> Selectors:
    opcodes = np.append(instructions.opcodes, [Op.STOP] * 2)
    rows = np.flatnonzero(opcodes == Op.PUSH4)
    is_compared = (opcodes[rows + 1] == Op.EQ) | (opcodes[rows + 2] == Op.EQ)
    short, words = _numbers(instructions.operands(Op.PUSH4)), instructions.operands(Op.PUSH32)
    # A word of zeros is where the constructor will put an immutable value.
    padded = _numbers(words[words[:, :4].any(axis=1) & ~words[:, 4:].any(axis=1), :4])
    return Selectors(short[is_compared], np.concatenate([short[~is_compared], padded]))


def inputs_of(instructions: Instructions) -> CodeInputs:
    opcodes, selectors = instructions.opcodes, selectors_of(instructions)
    telling = opcodes[_IS_TELLING[opcodes]]
    counts = np.append(
        np.bincount(opcodes, minlength=256)[_COUNTED],
        [len(selectors.offered), len(selectors.called), len(opcodes) // 100],
    )
    steps = np.arange(_MAX_STEPS) <= _STEPS_PER_DOUBLING * np.log2(counts + 1)[:, None]
    groups = [
        (0.5, _runs(opcodes, 3)),
        *((1, _runs(telling, length)) for length in (1, 2, 3)),
        (4, selectors.offered),
        (4, selectors.called),
        (3, np.flatnonzero(steps)),
    ]
    values = np.zeros(COLUMNS, np.float32)
    for group, (weight, keys) in enumerate(groups):
        mixed = (keys.astype(np.uint64) | np.uint64(group + 1 << 40)) * _MIXER
        values[mixed >> np.uint64(64 - _COLUMN_BITS)] += weight
    columns = np.flatnonzero(values)
    return CodeInputs(columns, values[columns] / np.linalg.norm(values[columns]))


def _runs(opcodes: NDArray[np.uint8], length: int) -> NDArray[np.int64]:
    keys = np.zeros(max(len(opcodes) - length + 1, 0), np.int64)
    for start in range(length):
        keys = keys << 8 | opcodes[start : start + len(keys)]
    return keys


def _numbers(rows: NDArray[np.uint8]) -> NDArray[np.int64]:
    return np.ascontiguousarray(rows).view(">u4").ravel().astype(np.int64)
