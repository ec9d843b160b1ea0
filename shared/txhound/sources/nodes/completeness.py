"""Checks that a block's transactions, receipts and logs add up to what its header says."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Annotated

import msgspec
from eth_hash.auto import keccak

from txhound.chain.addresses import ZERO_ADDRESS, to_hex
from txhound.sources.nodes.endpoint import Hash, Quantity

_BLOOM_BITS = 2048
_FULL_BLOOM = 2**_BLOOM_BITS - 1
_NOBODY = to_hex(ZERO_ADDRESS)
# Under EIP-7778 a header counts the gas that receipts show as refunded, which is a fifth at most.
_UNREFUNDED_SHARE = 0.8


class ListedTransaction(msgspec.Struct, rename="camel"):
    """A transaction, as its block lists it."""

    hash: Hash
    sender: str = msgspec.field(name="from")
    transaction_index: Quantity | None = None

    @property
    def is_state_sync(self) -> bool:
        """Whether it is a Polygon state sync, which may have no receipt, trace or bloom bits."""
        return self.sender == _NOBODY


class BlockSummary(msgspec.Struct, rename="camel"):
    """What a block says of its own content. A total that a node leaves out is not checked."""

    transactions: list[ListedTransaction]
    gas_used: Quantity | None = None
    logs_bloom: Annotated[str, msgspec.Meta(pattern=r"\A0x[0-9a-fA-F]*\Z")] | None = None
    block_access_list_hash: str | None = None
    """It comes with the same fork as EIP-7778."""


class LogKeys(msgspec.Struct, rename="camel", gc=False):
    """What a log adds to a bloom."""

    address: str
    topics: list[str]
    transaction_hash: str | None = None
    removed: bool | None = None


class ReceiptTotals(msgspec.Struct, rename="camel", gc=False):
    transaction_hash: str
    logs: list[LogKeys]
    gas_used: Quantity | None = None
    cumulative_gas_used: Quantity | None = None


def find_shortfall(
    block: BlockSummary, receipts: Sequence[ReceiptTotals], logs: Sequence[LogKeys]
) -> str | None:
    """Return what does not add up, if anything. The logs' hex must be known to be well formed."""
    return _gas_shortfall(block, receipts) or _bloom_shortfall(block, logs)


def _gas_shortfall(block: BlockSummary, receipts: Sequence[ReceiptTotals]) -> str | None:
    stated, listed = int(block.gas_used or "0", 16), block.transactions
    if stated and not listed:
        return f"it used {stated:,} gas, but has no transactions"
    indexes = [int(it.transaction_index, 16) for it in listed if it.transaction_index]
    if indexes and max(indexes) >= len(listed):
        return (
            f"it has {len(listed):,} transactions, but one of them is number {max(indexes) + 1:,}"
        )
    hashes = {transaction.hash.lower() for transaction in listed}
    for receipt in receipts:
        if int(receipt.gas_used or "0", 16) and receipt.transaction_hash.lower() not in hashes:
            return "it has a receipt for a transaction that it does not list"
    totals = [int(it.cumulative_gas_used, 16) for it in receipts if it.cumulative_gas_used]
    least = stated * (_UNREFUNDED_SHARE if block.block_access_list_hash else 1)
    if totals and max(totals) < least:
        return f"it used {stated:,} gas, but its transactions only {max(totals):,}"
    return None


def _bloom_shortfall(block: BlockSummary, logs: Sequence[LogKeys]) -> str | None:
    stated = int((block.logs_bloom or "0x")[2:] or "0", 16)
    # Some chains leave the bloom empty, and Polygon's leaves out the logs of a state sync.
    if not stated:
        return None
    if not logs:
        return "its bloom shows logs, but none was sent"
    if stated == _FULL_BLOOM:
        return None
    found = bloom_of(logs)
    if stated & ~found:
        return "its bloom shows logs that were not sent"
    if found != stated:
        signed = {it.hash.lower() for it in block.transactions if not it.is_state_sync}
        if (
            bloom_of(log for log in logs if (log.transaction_hash or "").lower() in signed)
            & ~stated
        ):
            return "logs were sent that its bloom does not show"
    return None


def bloom_of(logs: Iterable[LogKeys]) -> int:
    """Return the bloom filter of logs' addresses and topics, as the yellow paper defines it."""
    bloom = 0
    for key in {key for log in logs for key in (log.address, *log.topics)}:
        bloom |= _bloom_bits(key)
    return bloom


@lru_cache(maxsize=20_000)
def _bloom_bits(key: str) -> int:
    digest = keccak(bytes.fromhex(key[2:]))
    first, second, third = (int.from_bytes(digest[at : at + 2]) % _BLOOM_BITS for at in (0, 2, 4))
    return 1 << first | 1 << second | 1 << third
