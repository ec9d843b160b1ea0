"""Whole blocks: fetched from one node each, checked, decoded, and handed on in order."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice

import msgspec

from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.sources.formats.json_rpc import Decoder
from txhound.sources.formats.recording import BlockReplies
from txhound.sources.http import UnavailableError
from txhound.sources.nodes.endpoint import RpcEndpoint, UnsupportedError
from txhound.sources.nodes.headers import BlockHeader, get_block, shaped
from txhound.sources.nodes.pool import NodePool
from txhound.sources.nodes.receipts import Listed, get_logs, get_receipts
from txhound.sources.nodes.traces import get_traces
from txhound.sources.replies import decode_results, records_of

MAX_BLOCKS_IN_BATCH = 256
NO_RECEIPTS = (
    "the node serves no receipts, so logs are read instead. Failed transactions cannot be told "
    "from the others, and count as payments"
)

_TRANSACTIONS_IN_BATCH = 2000
_BATCH_SECONDS = 1


@dataclass(frozen=True)
class FetchedBlock:
    header: BlockHeader
    transactions: int
    decoded: Decoder
    lacks_receipts: bool
    replies: bytes
    """`BlockReplies` as JSON, if they were asked for."""


class _Body(msgspec.Struct):
    transactions: list[Listed]


def records_in(blocks: Sequence[FetchedBlock]) -> ChainBatch:
    return records_of([block.decoded for block in blocks])


def fetch_blocks(
    pool: NodePool, wanted: Iterable[int | str], *, with_replies: bool = False
) -> Generator[FetchedBlock, None, None]:
    """By number or hash, several at once, in the order given."""
    concurrency, remaining = pool.settings.node_concurrency, iter(wanted)
    workers = ThreadPoolExecutor(concurrency, "fetch")
    fetch = partial(fetch_block, with_traces=pool.settings.traces, with_replies=with_replies)

    def begin(which: int | str) -> Future[FetchedBlock]:
        return workers.submit(pool.ask, partial(fetch, which=which))

    try:
        underway = deque(map(begin, islice(remaining, 2 * concurrency)))
        while underway:
            yield underway.popleft().result()
            underway.extend(map(begin, islice(remaining, 1)))
    finally:
        workers.shutdown(wait=False, cancel_futures=True)


def batched(blocks: Iterable[FetchedBlock]) -> Iterator[list[FetchedBlock]]:
    """The blocks that came before an error are handed on before it is raised."""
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
    which: int | str,
    *,
    with_traces: bool = False,
    with_replies: bool = False,
) -> FetchedBlock:
    header, body = get_block(endpoint, which, whole=True)
    listed = shaped(endpoint, f"block {header.number}", body, _Body).transactions
    replies = BlockReplies(block=body)
    if listed:
        try:
            replies.receipts = get_receipts(endpoint, header, listed)
        except UnsupportedError:
            replies.logs = get_logs(endpoint, header)
        if with_traces:
            replies.traces = get_traces(endpoint, header, listed)
    try:
        decoded = decode_results(replies.results())
    except InputError as error:
        raise UnavailableError(
            f"{endpoint.name} sent a malformed block {header.number}: {error.cause}"
        ) from error
    kept = msgspec.json.encode(replies) if with_replies else b""
    return FetchedBlock(header, len(listed), decoded, replies.logs is not None, kept)
