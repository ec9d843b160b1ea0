"""Fetches whole blocks with their receipts and traces, each from one node, and decodes them."""

import sys
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.settings import Settings
from txhound.sources.files.recording import BlockReplies
from txhound.sources.formats.bigquery import CREATING_CALL_TYPES
from txhound.sources.formats.json_rpc import Decoder
from txhound.sources.fragments import Fragments
from txhound.sources.http import UnavailableError
from txhound.sources.limits import MAX_CALL_DEPTH
from txhound.sources.merging.assembly import assemble
from txhound.sources.merging.block_ranges import BlockRanges
from txhound.sources.nodes.endpoint import (
    BlockHeader,
    Hash,
    RpcCallError,
    RpcEndpoint,
    UnsupportedMethodError,
)
from txhound.sources.nodes.pool import NodePool
from txhound.sources.report import ReadReport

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


class NodeSource:
    """A `Source` of a node's blocks. By default it ends at the latest confirmed block."""

    skipped = 0
    files: tuple[Path, ...] = ()

    def __init__(
        self, settings: Settings, first_block: int, last_block: int | None, chain: Chain | None
    ) -> None:
        self._pool = NodePool(settings, chain)
        self.chain = self._pool.chain
        depth = settings.confirmations
        head, confirmed = self._pool.request(lambda node: node.head_and_confirmed(depth))
        self._first = first_block
        self._last = confirmed.number if last_block is None else last_block
        if max(self._first, self._last) > head.number or self._first > self._last:
            raise InputError(f"that range is beyond the node, whose head is block {head.number}")
        self.notes = [f"blocks {self._first} to {self._last}, from {', '.join(self._pool.names)}"]
        if depth == 0 and head.number - self._last < settings.undo_blocks:
            self.notes.append("the latest of them are taken as final: only follow undoes a reorg")

    def totals(self, first_block: int = 0, last_block: int | None = None) -> None:
        return None

    def batches(
        self, rows: int, first_block: int = 0, last_block: int | None = None
    ) -> Iterator[ChainBatch]:
        last = self._last if last_block is None else min(last_block, self._last)
        numbers, parent_hash = range(max(first_block, self._first), last + 1), None
        with closing(fetch_blocks(self._pool, numbers)) as blocks:
            for batch in in_batches(blocks):
                for block in batch:
                    if parent_hash not in (None, block.header.parent_hash):
                        raise InputError(
                            f"a reorg replaced block {block.header.number - 1} while it was being "
                            "read. End the range earlier, or use follow"
                        )
                    parent_hash = block.header.hash
                    if block.lacks_receipts and NO_RECEIPTS not in self.notes:
                        self.notes.append(NO_RECEIPTS)
                yield from records_in(batch).split(rows)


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


def records_of(decoded: Sequence[Decoder]) -> ChainBatch:
    """Merge decoded blocks into a batch. Each call has a fixed cost, so pass many at once."""
    report, joint = _new_decoder()
    fragments = Fragments()
    for decoder in decoded:
        joint.extend(decoder)
    joint.flush(fragments)
    (load,) = assemble(BlockRanges(fragments), None, report)
    return load()


def decode_results(results: Iterable[object]) -> Decoder:
    """Decode blocks, receipts, logs and traces in any order. Raises InputError for a bad one."""
    report, decoder = _new_decoder()
    decoder.add(list(results), row=1)
    report.raise_first_bad_row("Nothing was decoded")
    return decoder


def _new_decoder() -> tuple[ReadReport, Decoder]:
    report = ReadReport()
    return report, Decoder(report.begin(Path("node")), report)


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
    header, body = endpoint.block(block_id, with_transactions=True)
    transactions = endpoint.parse(f"block {header.number}", body, _BlockBody).transactions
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
    places = endpoint.parse(what, items, list[_ReceiptIds])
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
    input: str | None = None
    error: str | None = None
    calls: list[Any] | None = None


class _TracerEntry(msgspec.Struct, rename="camel"):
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
    flat = endpoint.parse(f"trace in block {header.number}", traces, list[_FlatTrace])
    if any(trace.block_hash.lower() != header.hash for trace in flat):
        raise RpcCallError(f"{endpoint.name} sent traces of another block for {header.number}")
    return list(traces)


def _from_call_tracer(
    endpoint: RpcEndpoint, header: BlockHeader, transactions: Sequence[_BlockTransaction]
) -> list[Any]:
    reply = endpoint.call("debug_traceBlockByHash", header.hash, {"tracer": "callTracer"})
    entries = endpoint.parse(f"trace in block {header.number}", reply, list[_TracerEntry])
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
        frame = endpoint.parse("trace", value, _CallFrame)
        action = {"from": frame.sender, "to": frame.to, "value": frame.value}
        if frame.type.lower() in CREATING_CALL_TYPES:
            action["init"] = frame.input
        yield {
            "action": action | {"callType": frame.type.lower()},
            "error": frame.error,
            "traceAddress": path,
        }
        pending += reversed([([*path, i], call) for i, call in enumerate(frame.calls or ())])
