"""Finds out what one node offers: its methods, and how far back its blocks and traces reach."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from txhound.errors import InputError
from txhound.sources.http import UnavailableError
from txhound.sources.nodes.blocks import FetchedBlock, fetch_block
from txhound.sources.nodes.endpoint import BlockHeader, RpcEndpoint
from txhound.sources.nodes.failures import MissingDataError, RpcCallError, UnsupportedMethodError
from txhound.sources.nodes.pool import NodePool

# An empty block needs no receipt or trace, so it shows nothing.
_BLOCKS_TO_FIND_A_TRANSACTION = 8
# The back ends of a balancer may not all have the head yet.
_SETTLING_BLOCKS = 2


@dataclass(frozen=True)
class NodeSurvey:
    """What a node was seen to serve. `oldest_traced` is None if it has no traces."""

    head: BlockHeader
    has_finalized: bool
    has_block_receipts: bool
    has_receipts: bool
    oldest_block: int
    oldest_traced: int | None


def survey(pool: NodePool) -> NodeSurvey:
    """Survey the only node of a pool. Raises InputError if it serves no recent block whole."""
    head = pool.request(partial(RpcEndpoint.header, block_id="latest"))
    fetch = partial(_block_with_transactions, is_checked=pool.settings.node_checks)
    sample = pool.request(partial(fetch, number=max(head.number - _SETTLING_BLOCKS, 0)))
    recent = sample.header

    def serves(call: Callable[[RpcEndpoint], object]) -> bool:
        return pool.request(partial(_succeeds, call))

    def has(number: int, *, with_traces: bool = False) -> bool:
        return serves(partial(fetch, number=number, with_traces=with_traces))

    has_traces = partial(has, with_traces=True)
    return NodeSurvey(
        head=head,
        has_finalized=serves(_finalized),
        has_block_receipts=serves(lambda node: node.call("eth_getBlockReceipts", recent.hash)),
        has_receipts=not sample.lacks_receipts,
        oldest_block=_oldest(has, recent.number),
        oldest_traced=_oldest(has_traces, recent.number) if has_traces(recent.number) else None,
    )


def _block_with_transactions(
    node: RpcEndpoint, number: int, *, is_checked: bool, with_traces: bool = False
) -> FetchedBlock:
    """Fetch this block, or if it is empty, a nearby earlier one that is not."""
    for earlier in range(number, max(number - _BLOCKS_TO_FIND_A_TRANSACTION, -1), -1):
        block = fetch_block(node, earlier, with_traces=with_traces, is_checked=is_checked)
        if block.transactions:
            break
    return block


def _finalized(node: RpcEndpoint) -> None:
    try:
        node.header("finalized")
    except RpcCallError as error:
        raise UnsupportedMethodError(error.cause) from error


def _succeeds(call: Callable[[RpcEndpoint], object], node: RpcEndpoint) -> bool:
    """Return whether the node serves a call. An outage or a rate limit is raised."""
    try:
        call(node)
    except InputError as error:
        if isinstance(error, UnavailableError) and not isinstance(error, MissingDataError):
            raise
        return False
    return True


def _oldest(has: Callable[[int], bool], newest: int) -> int:
    """Return where the run of served blocks that ends at `newest` begins.

    It looks back in growing steps, since a pruned node still serves the empty blocks of long ago.
    """
    served, step = newest, 1
    while served > 0 and has(lacking := max(served - step, 0)):
        served, step = lacking, step * 4
    while served > 0 and served - lacking > 1:
        middle = (served + lacking) // 2
        served, lacking = (middle, lacking) if has(middle) else (served, middle)
    return served
