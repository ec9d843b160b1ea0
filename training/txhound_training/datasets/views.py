from dataclasses import replace
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.records import ADDRESS, ChainBatch

_SIDES = ("from_address", "to_address")
_MISSED_SHARES = (0.2, 0.8)
_OPTIONAL_COLUMNS = ("nonce", "gas", "gas_price", "gas_used", "selector", "succeeded")


class View(StrEnum):
    """How much of a history the feature stage is shown."""

    WHOLE = "whole"
    MIDWAY = "joined midway"
    MASKED = "columns masked"

    def of(self, records: ChainBatch, wallets: list[bytes]) -> ChainBatch:
        """Return the records as this view shows them for `wallets`."""
        match self:
            case View.WHOLE:
                return records
            case View.MIDWAY:
                return _joined_midway(records, wallets)
            case View.MASKED:
                return _masked(records)


def _masked(records: ChainBatch) -> ChainBatch:
    """Keep only who paid whom how much, and when: no receipts, logs or traces."""
    table = records.transactions
    for name in _OPTIONAL_COLUMNS:
        field = table.field(name)
        table = table.set_column(
            table.column_names.index(name), field, pa.nulls(len(table), field.type)
        )
    return ChainBatch(table)


def _joined_midway(records: ChainBatch, wallets: list[bytes]) -> ChainBatch:
    """Drop the first 20% to 80% of each wallet's transactions. Its address sets the share."""
    wanted = pa.array(wallets, ADDRESS)
    owners = np.concatenate([_owners(records.transactions, side, wanted) for side in _SIDES])
    blocks = np.tile(records.transactions["block_number"].to_numpy(), len(_SIDES))
    blocks = np.append(blocks[np.lexsort((blocks, owners))], 0)
    counts = np.bincount(owners, minlength=len(wallets) + 1)[:-1]
    missed = np.interp([address[-1] for address in wallets], (0, 255), _MISSED_SHARES)
    firsts = counts.cumsum() - counts + (missed * counts).astype(np.intp)
    first_blocks = np.append(np.where(counts > 0, blocks[firsts], 0), 0)

    def seen(table: pa.Table) -> pa.Table:
        starts = np.maximum(*(first_blocks[_owners(table, side, wanted)] for side in _SIDES))
        return table.filter(table["block_number"].to_numpy() >= starts)

    return replace(
        records,
        transactions=seen(records.transactions),
        internal_transfers=seen(records.internal_transfers),
        token_transfers=seen(records.token_transfers),
    )


def _owners(table: pa.Table, side: str, wallets: pa.Array) -> NDArray[np.intp]:
    """Return each row's position in `wallets`, or the length of `wallets` for other addresses."""
    positions = pc.fill_null(pc.index_in(table[side], wallets), len(wallets))
    return np.asarray(positions.to_numpy(), np.intp)
