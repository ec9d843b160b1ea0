"""An example plug-in. Install it beside txhound, and it runs as the rule `dormant-wallet`."""

from collections.abc import Iterator

import polars as pl

from txhound.plugin import Block, Signal

DAY_SECONDS = 86_400


def dormant_wallet(block: Block) -> Iterator[Signal]:
    """Report a watched address that signs a transaction after `days` without one."""
    for sent in block.transactions.filter(pl.col("from_watched")).iter_rows(named=True):
        address = sent["from_address"]
        days = (block.time - block.recall(address, block.time)) / DAY_SECONDS
        block.remember(address, block.time)
        if days >= block.options.get("days", 30):
            yield Signal(
                message=f"{address} is active again after {days:.0f} days",
                severity="high",
                transaction_hash=sent["transaction_hash"],
                victim=address,
                value_usd=sent["value_usd"],
                action="Ask who took its key out of storage.",
            )
