"""Fetches whole blocks with their receipts and traces, each from one node, and decodes them."""

import sys
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.sources.formats.json_rpc import Decoder
from txhound.sources.formats.recording import BlockReplies
from txhound.sources.http import UnavailableError
from txhound.sources.limits import MAX_CALL_DEPTH
from txhound.sources.nodes.endpoint import RpcCallError, RpcEndpoint, UnsupportedMethodError
from txhound.sources.nodes.headers import BlockHeader, Hash, get_block, parse_reply
from txhound.sources.nodes.pool import NodePool
from txhound.sources.replies import decode_results, records_of

MAX_BLOCKS_IN_BATCH = 256
NO_RECEIPTS = (
    "the node serves no receipts, so logs are read instead. Failed transactions cannot be told "
    "from the others, and count as payments"
)

_TRANSACTIONS_IN_BATCH = 2000
_BATCH_SECONDS = 1
_ZERO_ADDRESS = "0x" + "0" * 40
# Each call is two levels of JSON. Anyone can send calls nested as deep as the EVM allows, and
# Python's usual limit would then make their block unreadable.
_RECURSION_LIMIT = 2 * MAX_CALL_DEPTH + 500


@dataclass(frozen=True)
class FetchedBlock:
    """A block that has been checked and decoded."""

    header: BlockHeader
    transactions: int
    decoded: Decoder
    lacks_receipts: bool
    replies: bytes
    """The `BlockReplies` as JSON if they were asked for, or else empty."""


class _BlockTransaction(msgspec.Struct):
    """A transaction, as its block lists it."""

    hash: Hash
    sender: str = msgspec.field(name="from")

    @property
    def is_state_sync(self) -> bool:
        """Return whether it is a Polygon state sync, which may have no receipt or trace."""
        return self.sender == _ZERO_ADDRESS


class _BlockBody(msgspec.Struct):
    transactions: list[_BlockTransaction]


def records_in(blocks: Sequence[FetchedBlock]) -> ChainBatch:
    """Return the records of these blocks as one batch."""
    return records_of([block.decoded for block in blocks])


def fetch_blocks(
    pool: NodePool, wanted: Iterable[int | str], *, with_replies: bool = False
) -> Generator[FetchedBlock, None, None]:
    """Yield blocks by number or hash, in the order given, while fetching several at once."""
    concurrency, remaining = pool.settings.node_concurrency, iter(wanted)
    workers = ThreadPoolExecutor(concurrency, "fetch")
    fetch = partial(fetch_block, with_traces=pool.settings.traces, with_replies=with_replies)

    def begin(block_id: int | str) -> Future[FetchedBlock]:
        return workers.submit(pool.request, partial(fetch, block_id=block_id))

    try:
        running = deque(map(begin, islice(remaining, 2 * concurrency)))
        while running:
            yield running.popleft().result()
            running.extend(map(begin, islice(remaining, 1)))
    finally:
        workers.shutdown(wait=False, cancel_futures=True)


def in_batches(blocks: Iterable[FetchedBlock]) -> Iterator[list[FetchedBlock]]:
    """Group blocks by size and time. Those that came before an error are yielded before it."""
    batch: list[FetchedBlock] = []
    transactions, begun_at = 0, time.monotonic()
    try:
        for block in blocks:
            batch.append(block)
            transactions += block.transactions
            if (
                transactions >= _TRANSACTIONS_IN_BATCH
                or len(batch) >= MAX_BLOCKS_IN_BATCH
                or time.monotonic() - begun_at > _BATCH_SECONDS
            ):
                full, batch = batch, []
                yield full
                transactions, begun_at = 0, time.monotonic()
    except InputError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def fetch_block(
    endpoint: RpcEndpoint,
    block_id: int | str,
    *,
    with_traces: bool = False,
    with_replies: bool = False,
) -> FetchedBlock:
    """Fetch one block and its receipts, or its logs if the node serves no receipts."""
    header, body = get_block(endpoint, block_id, with_transactions=True)
    transactions = parse_reply(endpoint, f"block {header.number}", body, _BlockBody).transactions
    replies = BlockReplies(block=body)
    if transactions:
        try:
            replies.receipts = _get_receipts(endpoint, header, transactions)
        except UnsupportedMethodError:
            replies.logs = _get_logs(endpoint, header)
        if with_traces:
            replies.traces = _get_traces(endpoint, header, transactions)
    try:
        decoded = decode_results(replies.results())
    except InputError as error:
        raise UnavailableError(
            f"{endpoint.name} sent a malformed block {header.number}: {error.cause}"
        ) from error
    return FetchedBlock(
        header=header,
        transactions=len(transactions),
        decoded=decoded,
        lacks_receipts=replies.logs is not None,
        replies=msgspec.json.encode(replies) if with_replies else b"",
    )


class _ReceiptIds(msgspec.Struct, rename="camel"):
    transaction_hash: str
    block_hash: str


def _get_receipts(
    endpoint: RpcEndpoint, header: BlockHeader, transactions: Sequence[_BlockTransaction]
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


def _get_logs(endpoint: RpcEndpoint, header: BlockHeader) -> list[Any]:
    """Fetch the logs by block hash, since a node that lags silently leaves logs out of a range."""
    logs = endpoint.call("eth_getLogs", {"blockHash": header.hash})
    if logs is None:
        raise UnavailableError(f"{endpoint.name} has no logs of block {header.number}")
    _by_transaction(endpoint, header, logs)
    return list(logs)


def _by_transaction(endpoint: RpcEndpoint, header: BlockHeader, items: Any) -> dict[str, Any]:
    items = [] if items is None else items
    what = f"receipt or log in block {header.number}"
    places = parse_reply(endpoint, what, items, list[_ReceiptIds])
    if any(place.block_hash.lower() != header.hash for place in places):
        raise RpcCallError(f"{endpoint.name} sent receipts of another block for {header.number}")
    return {place.transaction_hash.lower(): item for place, item in zip(places, items, strict=True)}


def _missing_receipt(endpoint: RpcEndpoint, header: BlockHeader, tx_hash: str) -> UnavailableError:
    cause = f"{endpoint.name} has no receipt for {tx_hash} in block {header.number}"
    return UnavailableError(cause)


class _CallFrame(msgspec.Struct):
    type: str
    sender: str = msgspec.field(name="from")
    to: str | None = None
    value: str | None = None
    error: str | None = None
    calls: list[Any] | None = None


class _TraceResult(msgspec.Struct, rename="camel"):
    tx_hash: str | None = None
    result: Any = None


class _FlatTrace(msgspec.Struct, rename="camel"):
    block_hash: str
    transaction_hash: str | None = None


def _get_traces(
    endpoint: RpcEndpoint, header: BlockHeader, transactions: Sequence[_BlockTransaction]
) -> list[Any]:
    """Return every transaction's calls in the flat form of `trace_block`, from either API."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    try:
        traces = _from_call_tracer(endpoint, header, transactions)
    except (UnsupportedMethodError, RpcCallError) as first:
        try:
            traces = _from_trace_block(endpoint, header)
        except UnsupportedMethodError as second:
            if isinstance(first, RpcCallError):
                raise first from second
            raise InputError(f"--traces needs a tracing API: {first}; {second}") from second
    traced = {(trace.get("transactionHash") or "").lower() for trace in traces}
    for transaction in transactions:
        if transaction.hash.lower() not in traced and not transaction.is_state_sync:
            raise RpcCallError(
                f"{endpoint.name} has no trace of {transaction.hash} in block {header.number}"
            )
    return traces


def _from_trace_block(endpoint: RpcEndpoint, header: BlockHeader) -> list[Any]:
    traces = endpoint.call("trace_block", hex(header.number)) or []
    flat = parse_reply(endpoint, f"trace in block {header.number}", traces, list[_FlatTrace])
    if any(trace.block_hash.lower() != header.hash for trace in flat):
        raise RpcCallError(f"{endpoint.name} sent traces of another block for {header.number}")
    return list(traces)


def _from_call_tracer(
    endpoint: RpcEndpoint, header: BlockHeader, transactions: Sequence[_BlockTransaction]
) -> list[Any]:
    reply = endpoint.call("debug_traceBlockByHash", header.hash, {"tracer": "callTracer"})
    entries = parse_reply(endpoint, f"trace in block {header.number}", reply, list[_TraceResult])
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
        if entry.result:
            traces += [trace | place for trace in _flattened(endpoint, entry.result)]
    return traces


def _flattened(endpoint: RpcEndpoint, root: object) -> Iterator[dict[str, Any]]:
    pending: list[tuple[list[int], object]] = [([], root)]
    while pending:
        path, value = pending.pop()
        frame = parse_reply(endpoint, "trace", value, _CallFrame)
        action = {"from": frame.sender, "to": frame.to, "value": frame.value}
        yield {
            "action": action | {"callType": frame.type.lower()},
            "error": frame.error,
            "traceAddress": path,
        }
        pending += reversed([([*path, i], call) for i, call in enumerate(frame.calls or ())])
