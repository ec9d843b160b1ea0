"""All the receipts of a block, by the cheapest call that the node serves."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from txhound.sources.http import UnavailableError
from txhound.sources.nodes.endpoint import CallError, RpcEndpoint, UnsupportedError
from txhound.sources.nodes.headers import BlockHeader, Hash, shaped

_NOBODY = "0x" + "0" * 40


class Listed(msgspec.Struct):
    """A transaction, as its block lists it."""

    hash: Hash
    sender: str = msgspec.field(name="from")

    @property
    def is_state_sync(self) -> bool:
        """Polygon's nodes differ on whether these have a receipt or a trace."""
        return self.sender == _NOBODY


class _Placed(msgspec.Struct, rename="camel"):
    transaction_hash: str
    block_hash: str


def get_receipts(endpoint: RpcEndpoint, header: BlockHeader, listed: Sequence[Listed]) -> list[Any]:
    """Raises UnsupportedError if the node serves receipts in neither way."""
    found: dict[str, Any] = {}
    failure = None
    try:
        found = _by_transaction(
            endpoint, header, endpoint.call("eth_getBlockReceipts", header.hash)
        )
    except UnsupportedError:
        pass
    except CallError as error:
        failure = error
    missing = [each for each in listed if each.hash.lower() not in found]
    needed = [each.hash for each in missing if not each.is_state_sync]
    try:
        singles = endpoint.call_each("eth_getTransactionReceipt", needed)
    except UnsupportedError as error:
        if failure or found:
            raise failure or _lacks(endpoint, header, needed[0]) from error
        raise
    for each in missing:
        if each.is_state_sync:
            with suppress(CallError, UnsupportedError):
                singles.append(endpoint.call("eth_getTransactionReceipt", each.hash))
    found |= _by_transaction(endpoint, header, [receipt for receipt in singles if receipt])
    for transaction in needed:
        if transaction.lower() not in found:
            raise _lacks(endpoint, header, transaction)
    return list(found.values())


def get_logs(endpoint: RpcEndpoint, header: BlockHeader) -> list[Any]:
    """By hash, since a node that lags leaves logs out of a range and does not say so."""
    logs = endpoint.call("eth_getLogs", {"blockHash": header.hash})
    if logs is None:
        raise UnavailableError(f"{endpoint.name} has no logs of block {header.number}")
    _by_transaction(endpoint, header, logs)
    return list(logs)


def _by_transaction(endpoint: RpcEndpoint, header: BlockHeader, items: Any) -> dict[str, Any]:
    items = [] if items is None else items
    places = shaped(endpoint, f"receipt or log in block {header.number}", items, list[_Placed])
    if any(place.block_hash.lower() != header.hash for place in places):
        raise CallError(f"{endpoint.name} sent receipts of another block for {header.number}")
    return {place.transaction_hash.lower(): item for place, item in zip(places, items, strict=True)}


def _lacks(endpoint: RpcEndpoint, header: BlockHeader, transaction: str) -> UnavailableError:
    return UnavailableError(
        f"{endpoint.name} has no receipt for {transaction} in block {header.number}"
    )
