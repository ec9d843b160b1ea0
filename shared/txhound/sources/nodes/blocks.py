"""Fetches whole blocks with their receipts and traces, each from one node, and decodes them."""

import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.settings import Settings
from txhound.sources.files.recording import BlockReplies
from txhound.sources.formats.json_rpc import Decoder
from txhound.sources.fragments import Fragments
from txhound.sources.http import UnavailableError
from txhound.sources.merging.assembly import assemble
from txhound.sources.merging.block_ranges import BlockRanges
from txhound.sources.merging.in_order import records_in_order
from txhound.sources.nodes.block_parts import get_logs, get_receipts, get_traces
from txhound.sources.nodes.completeness import BlockSummary, LogKeys, ReceiptTotals, find_shortfall
from txhound.sources.nodes.decoders import MIN_BLOCKS, decoder_count, fetch_in_decoders
from txhound.sources.nodes.endpoint import BlockHeader, RpcEndpoint
from txhound.sources.nodes.failures import (
    NEEDS_HISTORY,
    MissingDataError,
    NoHistoryError,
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
# No node prunes blocks as new as these, so one that lacks them is lagging or starting up.
_RECENT_BLOCKS = 64
_PROOFS_OF_A_HOLE = 3


class NodeSource:
    """A `Source` of a node's blocks. By default it ends at the latest confirmed block."""

    skipped = 0
    files: tuple[Path, ...] = ()

    def __init__(
        self, settings: Settings, first_block: int, last_block: int | None, chain: Chain | None
    ) -> None:
        self._pool = NodePool(settings, chain)
        self.chain = self._pool.chain
        head, confirmed = self._pool.head_and_confirmed()
        self._first = first_block
        self._last = confirmed.number if last_block is None else last_block
        if max(self._first, self._last) > head.number or self._first > self._last:
            cause = f"that range is beyond the node, whose head is block {head.number}"
            raise InputError(": ".join(filter(None, [cause, head.clock_complaint()])))
        self.notes = [f"blocks {self._first} to {self._last}, from {', '.join(self._pool.names)}"]
        if last_block is None and (complaint := head.clock_complaint()):
            self.notes.append(f"warning: {complaint}")
        if settings.confirmations == 0 and head.number - self._last < settings.undo_blocks:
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


def records_in(blocks: Sequence[FetchedBlock]) -> ChainBatch:
    """Return the records of these blocks as one batch."""
    return records_of([block.decoded for block in blocks])


def records_of(decoded: Sequence[Decoder]) -> ChainBatch:
    """Merge decoded blocks into a batch."""
    report, joint = _new_decoder()
    fragments = Fragments()
    for decoder in decoded:
        joint.extend(decoder)
    if (records := records_in_order(joint.columns)) is not None:
        return records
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
    pool: NodePool, wanted: Collection[int | str], *, with_replies: bool = False
) -> Generator[FetchedBlock, None, None]:
    """Yield blocks by number or hash, in the order given, while fetching several at once."""
    settings, remaining = pool.settings, iter(wanted)
    fetch = partial(
        fetch_block,
        with_traces=settings.traces,
        with_replies=with_replies,
        is_checked=settings.node_checks,
    )
    if len(wanted) == 1:
        yield _fetch_or_give_up(pool, fetch, next(remaining))
        return
    if isinstance(wanted, range) and len(wanted) >= MIN_BLOCKS and decoder_count(settings):
        with closing(fetch_in_decoders(settings, pool.preferred, fetch, wanted)) as blocks:
            for block in blocks:
                next(remaining)
                yield block
    concurrency = settings.node_concurrency
    workers = ThreadPoolExecutor(concurrency, "fetch")

    def begin(block_id: int | str) -> Future[FetchedBlock]:
        return workers.submit(_fetch_or_give_up, pool, fetch, block_id)

    try:
        running = deque(map(begin, islice(remaining, 2 * concurrency)))
        while running:
            yield running.popleft().result()
            running.extend(map(begin, islice(remaining, 1)))
    finally:
        workers.shutdown(wait=False, cancel_futures=True)


def _fetch_or_give_up(
    pool: NodePool, fetch: Callable[..., FetchedBlock], block_id: int | str
) -> FetchedBlock:
    """Fetch a block. If the nodes lack it but serve a much later one, stop waiting for it."""
    try:
        return pool.request(partial(fetch, block_id=block_id))
    except (MissingDataError, NoHistoryError) as error:
        missing = error
    head = pool.request(partial(RpcEndpoint.header, block_id="latest"))
    depth = head.number - block_id if isinstance(block_id, int) else 0
    if depth <= _RECENT_BLOCKS and not head.is_stale:
        raise UnavailableError(missing.cause)
    if isinstance(missing, NoHistoryError) or depth <= 0:
        raise missing
    for _ in range(_PROOFS_OF_A_HOLE):
        try:
            pool.request_once(partial(fetch, block_id=head.number))
        except InputError:
            raise missing from None
        with suppress(MissingDataError):
            return pool.request_once(partial(fetch, block_id=block_id))
    raise InputError(f"{missing}. Later blocks are served, so it seems pruned. {NEEDS_HISTORY}")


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
    is_checked: bool = True,
) -> FetchedBlock:
    """Fetch one block and its receipts, or its logs if the node serves no receipts."""
    header, body = endpoint.block(block_id, with_transactions=True)
    summary = endpoint.parse(f"block {header.number}", body, BlockSummary)
    transactions = summary.transactions
    replies = BlockReplies(block=body)
    if transactions:
        try:
            replies.receipts = get_receipts(endpoint, header, transactions)
        except UnsupportedMethodError:
            replies.logs = get_logs(endpoint, header)
        if with_traces:
            replies.traces = get_traces(endpoint, header, transactions)
    try:
        decoded = decode_results(replies.results())
    except InputError as error:
        raise UnavailableError(
            f"{endpoint.name} sent a malformed block {header.number}: {error.cause}"
        ) from error
    if is_checked:
        _check_totals(endpoint, header, summary, replies)
    return FetchedBlock(
        header=header,
        transactions=len(transactions),
        decoded=decoded,
        lacks_receipts=replies.logs is not None,
        replies=msgspec.json.encode(replies) if with_replies else b"",
    )


def _check_totals(
    endpoint: RpcEndpoint, header: BlockHeader, summary: BlockSummary, replies: BlockReplies
) -> None:
    what = f"receipt or log in block {header.number}"
    receipts = endpoint.parse(what, replies.receipts or [], list[ReceiptTotals])
    logs = endpoint.parse(what, replies.logs or [], list[LogKeys])
    logs += [log for receipt in receipts for log in receipt.logs]
    if shortfall := find_shortfall(summary, receipts, [log for log in logs if not log.removed]):
        cause = f"block {header.number} from {endpoint.name} does not add up: {shortfall}"
        raise MissingDataError(f"{cause} (see the setting node_checks)")
