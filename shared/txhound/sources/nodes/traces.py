"""A block's calls, from either kind of tracing API, in the flat form of `trace_block`."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from txhound.errors import InputError
from txhound.sources.limits import MAX_CALL_DEPTH
from txhound.sources.nodes.endpoint import CallError, RpcEndpoint, UnsupportedError
from txhound.sources.nodes.headers import BlockHeader, shaped
from txhound.sources.nodes.receipts import Listed

# Each call is two levels of JSON. Anyone can send calls nested as deep as the EVM allows, and
# Python's usual limit would then make their block unreadable.
_RECURSION_LIMIT = 2 * MAX_CALL_DEPTH + 500


class _Frame(msgspec.Struct):
    type: str
    sender: str = msgspec.field(name="from")
    to: str | None = None
    value: str | None = None
    error: str | None = None
    calls: list[Any] | None = None


class _Traced(msgspec.Struct, rename="camel"):
    tx_hash: str | None = None
    result: Any = None


class _Flat(msgspec.Struct, rename="camel"):
    block_hash: str
    transaction_hash: str | None = None


def get_traces(endpoint: RpcEndpoint, header: BlockHeader, listed: Sequence[Listed]) -> list[Any]:
    """Every transaction is traced, or this raises."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    try:
        traces = _from_call_tracer(endpoint, header, listed)
    except (UnsupportedError, CallError) as first:
        try:
            traces = _from_trace_block(endpoint, header)
        except UnsupportedError as second:
            if isinstance(first, CallError):
                raise first from second
            raise InputError(f"--traces needs a tracing API: {first}; {second}") from second
    traced = {(trace.get("transactionHash") or "").lower() for trace in traces}
    for transaction in listed:
        if transaction.hash.lower() not in traced and not transaction.is_state_sync:
            raise CallError(
                f"{endpoint.name} has no trace of {transaction.hash} in block {header.number}"
            )
    return traces


def _from_trace_block(endpoint: RpcEndpoint, header: BlockHeader) -> list[Any]:
    traces = endpoint.call("trace_block", hex(header.number)) or []
    flat = shaped(endpoint, f"trace in block {header.number}", traces, list[_Flat])
    if any(trace.block_hash.lower() != header.hash for trace in flat):
        raise CallError(f"{endpoint.name} sent traces of another block for {header.number}")
    return list(traces)


def _from_call_tracer(
    endpoint: RpcEndpoint, header: BlockHeader, listed: Sequence[Listed]
) -> list[Any]:
    reply = endpoint.call("debug_traceBlockByHash", header.hash, {"tracer": "callTracer"})
    entries = shaped(endpoint, f"trace in block {header.number}", reply, list[_Traced])
    traces = []
    # Older nodes name no transaction, and go by position.
    for position, (transaction, entry) in enumerate(zip(listed, entries, strict=False)):
        if (entry.tx_hash or transaction.hash).lower() != transaction.hash.lower():
            raise CallError(f"{endpoint.name} sent the traces of {header.number} out of order")
        place = {
            "blockNumber": header.number,
            "transactionHash": transaction.hash,
            "transactionPosition": position,
        }
        if entry.result:
            traces += [trace | place for trace in _flattened(endpoint, entry.result)]
    return traces


def _flattened(endpoint: RpcEndpoint, root: object) -> Iterator[dict[str, Any]]:
    pending: list[tuple[list[int], object]] = [([], root)]
    while pending:
        path, value = pending.pop()
        frame = shaped(endpoint, "trace", value, _Frame)
        action = {"from": frame.sender, "to": frame.to, "value": frame.value}
        yield {
            "action": action | {"callType": frame.type.lower()},
            "error": frame.error,
            "traceAddress": path,
        }
        pending += reversed([([*path, i], call) for i, call in enumerate(frame.calls or ())])
