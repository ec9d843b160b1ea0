"""How many records some batches hold, and of which blocks."""

from dataclasses import dataclass
from typing import Self

from txhound.chain.records import ChainBatch


@dataclass(frozen=True)
class Totals:
    rows: int = 0
    transactions: int = 0
    token_transfers: int = 0
    """NFTs included."""
    first_block: int | None = None
    last_block: int | None = None

    @classmethod
    def of(cls, batch: ChainBatch) -> Self:
        counts = batch.rows, len(batch.transactions), len(batch.token_transfers)
        return cls(*counts, batch.first_block, batch.last_block)

    def __add__(self, later: Self) -> Self:
        return type(self)(
            self.rows + later.rows,
            self.transactions + later.transactions,
            self.token_transfers + later.token_transfers,
            self.first_block if self.rows else later.first_block,
            later.last_block if later.rows else self.last_block,
        )
