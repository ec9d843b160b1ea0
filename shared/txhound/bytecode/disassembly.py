"""Finds the instructions that a contract could run, in its creation code or its runtime code.

Creation code is a constructor that copies out another program, and either may hold the creation
code of more contracts. Only instructions that a jump or a fall can reach are kept, so metadata,
arguments and padding change nothing. Constructors are left out unless they are all there is.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.state.compiled import allocating, compiled

MAX_PROGRAMS = 12
"""Bounds the work on one contract's code to so many passes over it."""
_MIN_RUNTIME_INSTRUCTIONS = 100
_STACK = 64
_UNKNOWN = -1


class Op(IntEnum):
    """The opcodes that are named anywhere in txhound."""

    STOP = 0x00
    EQ = 0x14
    SHL = 0x1B
    ORIGIN = 0x32
    CALLDATALOAD = 0x35
    CODECOPY = 0x39
    COINBASE = 0x41
    POP = 0x50
    JUMP = 0x56
    JUMPI = 0x57
    JUMPDEST = 0x5B
    PUSH0 = 0x5F
    PUSH1 = 0x60
    PUSH3 = 0x62
    PUSH4 = 0x63
    PUSH20 = 0x73
    PUSH32 = 0x7F
    DUP1 = 0x80
    SWAP1 = 0x90
    LOG0 = 0xA0
    LOG4 = 0xA4
    CREATE = 0xF0
    CALL = 0xF1
    RETURN = 0xF3
    CREATE2 = 0xF5
    REVERT = 0xFD
    INVALID = 0xFE
    SELFDESTRUCT = 0xFF


def _stack_effects() -> NDArray[np.int8]:
    """Return how many words each opcode pops and pushes, or -1 for one that is not defined."""
    effects = np.full((256, 2), _UNKNOWN, np.int8)
    opcodes = {
        (0, 0): "00 5b fe",
        (0, 1): "30 32 33 34 36 38 3a 3d 41 42 43 44 45 46 47 48 4a 58 59 5a",
        (1, 0): "50 56 ff",
        (1, 1): "15 19 1e 31 35 3b 3f 40 49 51 54 5c",
        (2, 0): "52 53 55 57 5d a0 f3 fd",
        (2, 1): "01 02 03 04 05 06 07 0a 0b 10 11 12 13 14 16 17 18 1a 1b 1c 1d 20",
        (3, 0): "37 39 3e 5e a1",
        (3, 1): "08 09 f0",
        (4, 0): "3c a2",
        (4, 1): "f5",
        (5, 0): "a3",
        (6, 0): "a4",
        (6, 1): "f4 fa",
        (7, 1): "f1 f2",
    }
    for effect, text in opcodes.items():
        effects[list(bytes.fromhex(text))] = effect
    effects[Op.PUSH0 : Op.DUP1] = 0, 1
    for depth in range(16):
        effects[Op.DUP1 + depth] = depth + 1, depth + 2
        effects[Op.SWAP1 + depth] = depth + 2, depth + 2
    return effects


_EFFECTS = _stack_effects()
_ENDS_FLOW = _EFFECTS[:, 0] == _UNKNOWN
_ENDS_FLOW[[Op.STOP, Op.JUMP, Op.RETURN, Op.REVERT, Op.INVALID, Op.SELFDESTRUCT]] = True


class Instructions(NamedTuple):
    """Instructions in the order of the code."""

    code: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    """Where each is in `code`."""

    @property
    def opcodes(self) -> NDArray[np.uint8]:
        return self.code[self.offsets]

    def operands(self, push: int) -> NDArray[np.uint8]:
        """Return a row of bytes for each instruction with this PUSH opcode."""
        starts = self.offsets[self.opcodes == push] + 1
        return np.asarray(self.code[starts[:, None] + np.arange(push - Op.PUSH0)])


def instructions_of(code: bytes) -> Instructions:
    """Return what a contract with this creation code, or this runtime code, could run."""
    # The EVM reads zeros past the end of the code.
    padded = np.frombuffer(code + bytes(33), np.uint8)
    spans = [(0, len(code))]
    runtime: list[NDArray[np.int64]] = []
    constructors: list[NDArray[np.int64]] = []
    for start, end in spans:
        is_reached, copied = _walk(padded, start, end)
        offsets = start + np.flatnonzero(is_reached)
        children = [span for span in map(tuple, copied.tolist()) if span not in spans]
        spans += list(dict.fromkeys(children))[: MAX_PROGRAMS - len(spans)]
        is_constructor = len(copied) and Op.CALLDATALOAD not in padded[offsets]
        (constructors if is_constructor else runtime).append(offsets)
    if sum(map(len, runtime)) < _MIN_RUNTIME_INSTRUCTIONS and _calls_out(padded, constructors):
        runtime += constructors
    return Instructions(padded, np.concatenate([np.empty(0, np.int64), *runtime]))


def _calls_out(code: NDArray[np.uint8], programs: list[NDArray[np.int64]]) -> bool:
    return any(Op.CALL in code[offsets] for offsets in programs)


@allocating
def _walk(
    code: NDArray[np.uint8], start: int, end: int
) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
    """Select a program's reachable bytes, and return the spans of the programs that it copies.

    Any small constant that points at a JUMPDEST counts as a jump there.
    """
    is_target, is_reached = np.zeros(end - start, np.bool_), np.zeros(end - start, np.bool_)
    at = start
    while at < end:
        is_target[at - start] = code[at] == Op.JUMPDEST.value
        at += _length(code[at])
    pending, stack = [start], np.empty(_STACK, np.int64)
    copied, count = np.empty((MAX_PROGRAMS, 2), np.int64), 0
    while pending:
        at, depth = pending.pop(), 0
        while at < end and not is_reached[at - start]:
            is_reached[at - start], opcode, constant = True, code[at], _constant(code, at)
            if 0 < constant < end - start and is_target[constant]:
                is_target[constant] = False
                pending.append(start + constant)
            if opcode == Op.CODECOPY.value and depth >= 2 and count < MAX_PROGRAMS:
                first, size = start + stack[depth - 2], stack[depth - 3] if depth > 2 else _UNKNOWN
                last = end if size == _UNKNOWN else min(first + size, end)
                if at < first < last and _is_program(code, first, last):
                    copied[count, 0], copied[count, 1] = first, last
                    count += 1
            if _ENDS_FLOW[opcode]:
                break
            depth = _step(stack, depth, opcode, constant)
            at += _length(opcode)
    return is_reached, copied[:count]


@compiled
def _length(opcode: int) -> int:
    is_push = Op.PUSH1.value <= opcode <= Op.PUSH32.value
    return 1 + (opcode - Op.PUSH0.value if is_push else 0)


@compiled
def _constant(code: NDArray[np.uint8], at: int) -> int:
    """Return what the instruction pushes, if that is small enough to be an offset."""
    if not Op.PUSH0.value <= code[at] <= Op.PUSH4.value:
        return _UNKNOWN
    value = 0
    for i in range(1, _length(code[at])):
        value = value << 8 | int(np.int64(code[at + i]))
    return value


@compiled
def _step(stack: NDArray[np.int64], depth: int, opcode: int, constant: int) -> int:
    """Apply an instruction to the top of the stack, of which only constants are known."""
    pops, pushes = int(np.int64(_EFFECTS[opcode, 0])), int(np.int64(_EFFECTS[opcode, 1]))
    known = depth if depth < _STACK - 1 else 0
    missing = max(pops - known, 0)
    if missing:
        for i in range(pops - 1, -1, -1):
            stack[i] = stack[i - missing] if i >= missing else _UNKNOWN
    top = known + missing
    if Op.DUP1.value <= opcode < Op.SWAP1.value:
        stack[top] = stack[top - pops]
    elif Op.SWAP1.value <= opcode < Op.LOG0.value:
        stack[top - 1], stack[top - pops] = stack[top - pops], stack[top - 1]
    elif pushes:
        stack[top - pops] = constant
    return top - pops + pushes


@compiled
def _is_program(code: NDArray[np.uint8], start: int, end: int) -> bool:
    """Tell code from text and other data, by whether its first steps could be run."""
    at, depth = start, 0
    while at < end:
        opcode = code[at]
        if not 0 <= _EFFECTS[opcode, 0] <= depth:
            return False
        if _ENDS_FLOW[opcode] or opcode == Op.JUMPI.value:
            return at > start
        depth += _EFFECTS[opcode, 1] - _EFFECTS[opcode, 0]
        at += _length(opcode)
    return False
