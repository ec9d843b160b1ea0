"""The objects in a node's replies, and how to tell them apart."""

from typing import Annotated, Any

import msgspec

from txhound.sources import limits


class NodeObject(msgspec.Struct, rename="camel", kw_only=True, gc=False):
    """Only the fields in use are declared, as nodes and forks keep adding others."""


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


class RpcBlock(NodeObject, kw_only=True):
    number: str | int
    timestamp: str | int
    transactions: list[Any]
    hash: str | None = None


class Placed(NodeObject, kw_only=True):
    block_number: str | int
    block_hash: str | None = None
    block_timestamp: str | int | None = None


class RpcLog(Placed, kw_only=True):
    address: str
    topics: Annotated[list[str], msgspec.Meta(max_length=limits.MAX_TOPICS)]
    data: str
    transaction_hash: str | None = None
    transaction_index: str | int | None = None
    log_index: str | int | None = None
    removed: bool | None = None


class RpcReceipt(Placed, kw_only=True):
    transaction_hash: str
    logs: list[Any]
    transaction_index: str | int | None = None
    effective_gas_price: str | int | None = None
    gas_used: str | int | None = None
    status: str | int | bool | None = None
    contract_address: str | None = None


class _Action(NodeObject, kw_only=True):
    sender: str | None = msgspec.field(name="from", default=None)
    to: str | None = None
    value: str | int | None = None
    call_type: str | None = None
    # A self-destruct has these instead.
    address: str | None = None
    refund_address: str | None = None
    balance: str | int | None = None


class _Created(NodeObject, kw_only=True):
    address: str | None = None


class RpcTrace(Placed, kw_only=True):
    action: _Action
    trace_address: Annotated[
        list[Annotated[int, msgspec.Meta(ge=0, lt=10**9)]],
        msgspec.Meta(max_length=limits.MAX_CALL_DEPTH),
    ]
    transaction_hash: str | None = None
    transaction_position: str | int | None = None
    result: _Created | None = None
    error: str | None = None


def is_from_node(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return is_envelope(value) or is_block(value) or is_receipt(value) or _is_placed(value)


def is_envelope(value: dict[str, Any]) -> bool:
    return "jsonrpc" in value or (bool(value) and value.keys() <= {"id", "result", "error"})


def is_block(value: dict[str, Any]) -> bool:
    return "transactions" in value or ("parentHash" in value and "uncles" in value)


def is_receipt(value: dict[str, Any]) -> bool:
    return "logs" in value and ("transactionHash" in value or "cumulativeGasUsed" in value)


def _is_placed(value: dict[str, Any]) -> bool:
    # An explorer's rows look much like a node's, but for their `timeStamp`.
    is_event = "topics" in value or "from" in value or "traceAddress" in value
    return is_event and "blockNumber" in value and "timeStamp" not in value
