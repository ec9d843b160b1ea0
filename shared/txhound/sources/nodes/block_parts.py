"""Fetches a block's receipts, logs and traces, each by whichever method the node offers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from txhound.sources.formats.call_tracer import allow_deep_calls, flattened
from txhound.sources.formats.node_objects import BadObjectError
from txhound.sources.nodes.completeness import ListedTransaction
from txhound.sources.nodes.endpoint import BlockHeader, RpcEndpoint
from txhound.sources.nodes.failures import (
    MissingDataError,
    NoHistoryError,
    RpcCallError,
    UnsupportedMethodError,
)


class _ReceiptIds(msgspec.Struct, rename="camel"):
    transaction_hash: str
    block_hash: str


def get_receipts(
    endpoint: RpcEndpoint, header: BlockHeader, transactions: Sequence[ListedTransaction]
) -> list[Any]:
    """Fetch all receipts, by block or else one by one. Raises UnsupportedMethodError if neither."""
    found: dict[str, Any] = {}
    failure = None
    try:
        receipts = endpoint.call("eth_getBlockReceipts", header.hash)
        found = _by_transaction(endpoint, header, receipts)
    except UnsupportedMethodError:
        pass
    except RpcCallError as error:
        failure = error
    missing = [transaction for transaction in transactions if transaction.hash.lower() not in found]
    needed = [transaction.hash for transaction in missing if not transaction.is_state_sync]
    try:
        singles = endpoint.call_each("eth_getTransactionReceipt", needed)
    except UnsupportedMethodError as error:
        if failure or found:
            raise failure or _missing_receipt(endpoint, header, needed[0]) from error
        raise
    for transaction in missing:
        if transaction.is_state_sync:
            with suppress(RpcCallError, UnsupportedMethodError):
                singles.append(endpoint.call("eth_getTransactionReceipt", transaction.hash))
    found |= _by_transaction(endpoint, header, [receipt for receipt in singles if receipt])
    if lacking := [tx_hash for tx_hash in needed if tx_hash.lower() not in found]:
        raise _missing_receipt(endpoint, header, lacking[0])
    return list(found.values())


def get_logs(endpoint: RpcEndpoint, header: BlockHeader) -> list[Any]:
    """Fetch the logs by block hash, since a node that lags silently leaves logs out of a range."""
    logs = endpoint.call("eth_getLogs", {"blockHash": header.hash})
    if logs is None:
        raise MissingDataError(f"{endpoint.name} has no logs of block {header.number}")
    _by_transaction(endpoint, header, logs)
    return list(logs)


def _by_transaction(endpoint: RpcEndpoint, header: BlockHeader, items: Any) -> dict[str, Any]:
    items = [] if items is None else items
    what = f"receipt or log in block {header.number}"
    places = endpoint.parse(what, items, list[_ReceiptIds])
    if any(place.block_hash.lower() != header.hash for place in places):
        raise RpcCallError(f"{endpoint.name} sent receipts of another block for {header.number}")
    return {place.transaction_hash.lower(): item for place, item in zip(places, items, strict=True)}


def _missing_receipt(endpoint: RpcEndpoint, header: BlockHeader, tx_hash: str) -> MissingDataError:
    cause = f"{endpoint.name} has no receipt for {tx_hash} in block {header.number}"
    return MissingDataError(cause)


class _TracerEntry(msgspec.Struct, rename="camel"):
    tx_hash: str | None = None
    result: Any = None


class _FlatTrace(msgspec.Struct, rename="camel"):
    block_hash: str
    transaction_hash: str | None = None


def get_traces(
    endpoint: RpcEndpoint, header: BlockHeader, transactions: Sequence[ListedTransaction]
) -> list[Any]:
    """Return every transaction's calls in the flat form of `trace_block`, from either API."""
    allow_deep_calls()
    try:
        traces = _from_call_tracer(endpoint, header, transactions)
    except (UnsupportedMethodError, NoHistoryError, RpcCallError) as first:
        try:
            traces = _from_trace_block(endpoint, header)
        except UnsupportedMethodError as second:
            if not isinstance(first, UnsupportedMethodError):
                raise first from second
            raise UnsupportedMethodError(
                f"--traces needs a tracing API: {first}; {second}. Name a node or a plan that has "
                "one, or drop --traces"
            ) from second
    traced = {(trace.get("transactionHash") or "").lower() for trace in traces}
    for transaction in transactions:
        if transaction.hash.lower() not in traced and not transaction.is_state_sync:
            raise MissingDataError(
                f"{endpoint.name} has no trace of {transaction.hash} in block {header.number}"
            )
    return traces


def _from_trace_block(endpoint: RpcEndpoint, header: BlockHeader) -> list[Any]:
    traces = endpoint.call("trace_block", hex(header.number)) or []
    flat = endpoint.parse(f"trace in block {header.number}", traces, list[_FlatTrace])
    if any(trace.block_hash.lower() != header.hash for trace in flat):
        raise RpcCallError(f"{endpoint.name} sent traces of another block for {header.number}")
    return list(traces)


def _from_call_tracer(
    endpoint: RpcEndpoint, header: BlockHeader, transactions: Sequence[ListedTransaction]
) -> list[Any]:
    reply = endpoint.call("debug_traceBlockByHash", header.hash, {"tracer": "callTracer"})
    entries = endpoint.parse(f"trace in block {header.number}", reply or [], list[_TracerEntry])
    traces = []
    # Older nodes name no transaction, and go by position.
    for position, (transaction, entry) in enumerate(zip(transactions, entries, strict=False)):
        if (entry.tx_hash or transaction.hash).lower() != transaction.hash.lower():
            raise RpcCallError(f"{endpoint.name} sent the traces of {header.number} out of order")
        place = {
            "blockNumber": header.number,
            "transactionHash": transaction.hash,
            "transactionPosition": position,
        }
        try:
            traces += [trace | place for trace in flattened(entry.result)] if entry.result else []
        except BadObjectError as error:
            cause = f"{endpoint.name} sent a malformed trace in block {header.number}"
            raise RpcCallError(f"{cause}: {error.example}") from error
    return traces
