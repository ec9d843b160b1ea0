"""Where a block stands in the chain, and how far the chain has got."""

import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from txhound.sources.http import UnavailableError
from txhound.sources.limits import MAX_BLOCK_NUMBER
from txhound.sources.nodes.endpoint import CallError, RpcEndpoint

_Shape = TypeVar("_Shape")

Hash = Annotated[str, msgspec.Meta(pattern=r"\A0x[0-9a-fA-F]{64}\Z")]
_Quantity = Annotated[str, msgspec.Meta(pattern=r"\A0x[0-9a-fA-F]{1,64}\Z")]

_NEW_NETWORK_SECONDS = 86_400


@dataclass(frozen=True)
class BlockHeader:
    number: int
    hash: str
    parent_hash: str
    timestamp: int


class _Header(msgspec.Struct, rename="camel"):
    number: _Quantity
    hash: Hash
    parent_hash: Hash
    timestamp: _Quantity


def shaped(endpoint: RpcEndpoint, what: str, value: object, shape: type[_Shape]) -> _Shape:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise CallError(f"{endpoint.name} sent a malformed {what}: {error}") from error


def quantity(endpoint: RpcEndpoint, what: str, value: object) -> int:
    return int(shaped(endpoint, what, value, _Quantity), 16)


def get_block(endpoint: RpcEndpoint, which: int | str, *, whole: bool) -> tuple[BlockHeader, Any]:
    """`which` is a number, a hash or a tag. Gives the header and the block as the node sent it."""
    is_hash = isinstance(which, str) and which.startswith("0x")
    method = "eth_getBlockByHash" if is_hash else "eth_getBlockByNumber"
    block = endpoint.call(method, hex(which) if isinstance(which, int) else which, whole)
    if block is None:
        raise UnavailableError(f"{endpoint.name} does not have block {which}")
    sent = shaped(endpoint, f"block {which}", block, _Header)
    header = BlockHeader(
        int(sent.number, 16), sent.hash.lower(), sent.parent_hash.lower(), int(sent.timestamp, 16)
    )
    is_tag = isinstance(which, str) and not is_hash
    if header.number > MAX_BLOCK_NUMBER or not (is_tag or which in (header.number, header.hash)):
        raise UnavailableError(f"{endpoint.name} sent block {header.number} for block {which}")
    return header, block


def get_header(endpoint: RpcEndpoint, which: int | str) -> BlockHeader:
    return get_block(endpoint, which, whole=False)[0]


def get_tips(
    endpoint: RpcEndpoint, depth: int | Literal["finalized"]
) -> tuple[BlockHeader, BlockHeader]:
    """The head, and the latest block that is confirmed to `depth`."""
    head = get_header(endpoint, "latest")
    if head.number == 0 and time.time() - head.timestamp > _NEW_NETWORK_SECONDS:
        raise UnavailableError(f"{endpoint.name} is at block 0, so it has not synced")
    if depth != "finalized":
        return head, get_header(endpoint, max(head.number - depth, 0)) if depth else head
    try:
        return head, get_header(endpoint, depth)
    except CallError as error:
        raise UnavailableError(
            f"{error}. Where a node has no finalized block, give --confirmations a number"
        ) from error
