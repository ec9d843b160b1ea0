"""Reads a node's block headers, and finds its head and its latest confirmed block."""

import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from txhound.sources.http import UnavailableError
from txhound.sources.limits import MAX_BLOCK_NUMBER
from txhound.sources.nodes.endpoint import RpcCallError, RpcEndpoint

_Shape = TypeVar("_Shape")

Hash = Annotated[str, msgspec.Meta(pattern=r"\A0x[0-9a-fA-F]{64}\Z")]
_Quantity = Annotated[str, msgspec.Meta(pattern=r"\A0x[0-9a-fA-F]{1,64}\Z")]

_NEW_NETWORK_SECONDS = 86_400


@dataclass(frozen=True)
class BlockHeader:
    """A block's place in the chain. Hashes are lower-case hex."""

    number: int
    hash: str
    parent_hash: str
    timestamp: int


class _HeaderFields(msgspec.Struct, rename="camel"):
    number: _Quantity
    hash: Hash
    parent_hash: Hash
    timestamp: _Quantity


def parse_reply(endpoint: RpcEndpoint, what: str, value: object, shape: type[_Shape]) -> _Shape:
    """Convert a node's reply to `shape`, or raise an RpcCallError that names `what` it was."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise RpcCallError(f"{endpoint.name} sent a malformed {what}: {error}") from error


def parse_quantity(endpoint: RpcEndpoint, what: str, value: object) -> int:
    return int(parse_reply(endpoint, what, value, _Quantity), 16)


def get_block(
    endpoint: RpcEndpoint, block_id: int | str, *, with_transactions: bool
) -> tuple[BlockHeader, Any]:
    """Fetch a block by number, hash or tag. Return its header, and the block as it was sent."""
    is_hash = isinstance(block_id, str) and block_id.startswith("0x")
    method = "eth_getBlockByHash" if is_hash else "eth_getBlockByNumber"
    block = endpoint.call(
        method, hex(block_id) if isinstance(block_id, int) else block_id, with_transactions
    )
    if block is None:
        raise UnavailableError(f"{endpoint.name} does not have block {block_id}")
    sent = parse_reply(endpoint, f"block {block_id}", block, _HeaderFields)
    header = BlockHeader(
        number=int(sent.number, 16),
        hash=sent.hash.lower(),
        parent_hash=sent.parent_hash.lower(),
        timestamp=int(sent.timestamp, 16),
    )
    is_tag = isinstance(block_id, str) and not is_hash
    if header.number > MAX_BLOCK_NUMBER or not (is_tag or block_id in (header.number, header.hash)):
        raise UnavailableError(f"{endpoint.name} sent block {header.number} for block {block_id}")
    return header, block


def get_header(endpoint: RpcEndpoint, block_id: int | str) -> BlockHeader:
    return get_block(endpoint, block_id, with_transactions=False)[0]


def get_head_and_confirmed(
    endpoint: RpcEndpoint, depth: int | Literal["finalized"]
) -> tuple[BlockHeader, BlockHeader]:
    """Return the head, and the latest block that is confirmed to `depth`."""
    head = get_header(endpoint, "latest")
    if head.number == 0 and time.time() - head.timestamp > _NEW_NETWORK_SECONDS:
        raise UnavailableError(f"{endpoint.name} is at block 0, so it has not synced")
    if depth != "finalized":
        return head, (get_header(endpoint, max(head.number - depth, 0)) if depth else head)
    try:
        return head, get_header(endpoint, depth)
    except RpcCallError as error:
        raise UnavailableError(
            f"{error}. Where a node has no finalized block, give --confirmations a number"
        ) from error
