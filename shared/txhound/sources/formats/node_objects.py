"""Declares the objects in a node's replies, tells them apart, and reads their hex strings.

Hex is read a column at a time, and None stays None. The spelling that nodes use takes a few passes
in C. Only another spelling, or a bad cell, is read cell by cell.
"""

import re
from binascii import unhexlify
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from txhound.sources.limits import MAX_CALL_DEPTH, MAX_TOPICS, MAX_UINT64
from txhound.sources.report import quoted

_QUANTITY = re.compile(r"0[xX][0-9a-fA-F]*")
_QUANTITIES = re.compile(r"0x[0-9a-fA-F]+(?:,0x[0-9a-fA-F]+)*+")
_CallIndex = Annotated[int, msgspec.Meta(ge=0, lt=10**9)]


class NodeObject(msgspec.Struct, rename="camel", kw_only=True, gc=False):
    """Only the fields in use are declared, as nodes and forks keep adding others."""


class RpcAuthorization(NodeObject, kw_only=True):
    chain_id: str | int
    address: str
    nonce: str | int
    r: str | int
    s: str | int
    y_parity: str | int | None = None
    v: str | int | None = None
    """Some nodes give the parity under this name."""


class RpcTransaction(NodeObject, kw_only=True):
    hash: str
    sender: str = msgspec.field(name="from")
    value: str | int
    to: str | None = None
    transaction_index: str | int | None = None
    nonce: str | int | None = None
    gas: str | int | None = None
    gas_price: str | int | None = None
    input: str | None = None
    chain_id: str | int | None = None
    authorization_list: list[RpcAuthorization] | None = None


class RpcBlock(NodeObject, kw_only=True):
    number: str | int
    timestamp: str | int
    transactions: list[Any]
    hash: str | None = None


class RpcBlockItem(NodeObject, kw_only=True):
    block_number: str | int
    block_hash: str | None = None
    block_timestamp: str | int | None = None


class RpcLog(RpcBlockItem, kw_only=True):
    address: str
    topics: Annotated[list[str], msgspec.Meta(max_length=MAX_TOPICS)]
    data: str
    transaction_hash: str | None = None
    transaction_index: str | int | None = None
    log_index: str | int | None = None
    removed: bool | None = None


class RpcReceipt(RpcBlockItem, kw_only=True):
    transaction_hash: str
    logs: list[Any]
    transaction_index: str | int | None = None
    effective_gas_price: str | int | None = None
    gas_used: str | int | None = None
    status: str | int | bool | None = None
    contract_address: str | None = None


class _TraceAction(NodeObject, kw_only=True):
    sender: str | None = msgspec.field(name="from", default=None)
    to: str | None = None
    value: str | int | None = None
    call_type: str | None = None
    init: str | None = None
    # A self-destruct has these instead.
    address: str | None = None
    refund_address: str | None = None
    balance: str | int | None = None


class _TraceResult(NodeObject, kw_only=True):
    address: str | None = None


class RpcTrace(RpcBlockItem, kw_only=True):
    action: _TraceAction
    type: str | None = None
    trace_address: Annotated[list[_CallIndex], msgspec.Meta(max_length=MAX_CALL_DEPTH)]
    transaction_hash: str | None = None
    transaction_position: str | int | None = None
    result: _TraceResult | None = None
    error: str | None = None


def is_from_node(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    if is_envelope(value) or is_block(value) or is_receipt(value):
        return True
    # An explorer's rows look much like a node's, but for their `timeStamp`.
    is_event = "topics" in value or "from" in value or "traceAddress" in value
    return is_event and "blockNumber" in value and "timeStamp" not in value


def is_envelope(value: dict[str, Any]) -> bool:
    return "jsonrpc" in value or (bool(value) and value.keys() <= {"id", "result", "error"})


def is_block(value: dict[str, Any]) -> bool:
    return "transactions" in value or ("parentHash" in value and "uncles" in value)


def is_receipt(value: dict[str, Any]) -> bool:
    return "logs" in value and ("transactionHash" in value or "cumulativeGasUsed" in value)


class BadObjectError(Exception):
    """An object in a node's reply cannot be read."""

    def __init__(self, cause: str, example: str = "") -> None:
        super().__init__(cause, example)
        self.cause = cause
        self.example = example


def hex_numbers(name: str, cells: Sequence[Any], maximum: int = MAX_UINT64) -> list[Any]:
    with suppress(TypeError, ValueError):
        if _QUANTITIES.fullmatch(",".join(cells)):
            values = [int(cell, 16) for cell in cells]
            if max(values) <= maximum:
                return values
    return [None if cell is None else hex_number(name, cell, maximum) for cell in cells]


def hex_number(name: str, cell: str | int, maximum: int) -> int:
    # Client libraries save a node's objects with plain integers.
    if isinstance(cell, int):
        value = cell
    else:
        value = int("0" + cell[2:], 16) if _QUANTITY.fullmatch(cell) else -1
    if not 0 <= value <= maximum:
        bits = maximum.bit_length()
        raise BadObjectError(f"{name} is not a hex quantity below 2^{bits}", quoted(cell))
    return value


def hex_bytes(name: str, cells: Sequence[str | None], size: int | None = None) -> list[Any]:
    """Decode hex strings, each to `size` bytes if that is given."""
    known: dict[str | None, bytes | None] = {None: None}
    distinct = [cell for cell in dict.fromkeys(cells) if cell is not None]
    try:
        values = [unhexlify(cell[2:]) for cell in distinct if cell[:2] == "0x"]
    except ValueError:
        values = []
    if len(values) != len(distinct) or (size and set(map(len, values)) - {size}):
        values = [_hex_cell(name, cell, size) for cell in distinct]
    known.update(zip(distinct, values, strict=True))
    return list(map(known.__getitem__, cells))


def _hex_cell(name: str, cell: str, size: int | None) -> bytes:
    with suppress(ValueError):
        value = bytes.fromhex(cell[2:])
        if cell[:2] in ("0x", "0X") and size in (None, len(value)):
            return value
    digits = "pairs of" if size is None else 2 * size
    raise BadObjectError(f"{name} is not 0x and {digits} hex digits", quoted(cell))
