"""Makes records of blocks that need no merging, as a node's nearly always are.

`assemble` gives the same records, but its fixed cost is several times that of a live block.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import pyarrow as pa

from txhound.chain.logged_flows import with_coin_logs_as_payments
from txhound.chain.logs import decode_transfers
from txhound.chain.records import LOGS, TRANSACTIONS, ChainBatch
from txhound.sources.fragments import RECEIPT_COLUMNS, FragmentKind

_Columns = Mapping[str, list[Any]]
_NEEDED = {FragmentKind.BLOCKS, FragmentKind.TRANSACTIONS, FragmentKind.RECEIPTS}
_HASH = "transaction_hash"


def records_in_order(fragments: Mapping[FragmentKind, _Columns]) -> ChainBatch | None:
    """Return the records, or None unless these are transactions in order, with their receipts."""
    if fragments.keys() - {FragmentKind.LOGS} != _NEEDED:
        return None
    sent, receipts = fragments[FragmentKind.TRANSACTIONS], fragments[FragmentKind.RECEIPTS]
    times = _one_time_each(fragments[FragmentKind.BLOCKS])
    hashes, logs = sent[_HASH], fragments.get(FragmentKind.LOGS)
    if not (
        hashes == receipts[_HASH]
        and len(set(hashes) - {None}) == len(hashes)
        and _ascends(sent, "block_number", "transaction_index")
        and times.keys() >= set(sent["block_number"])
    ):
        return None
    filled = {name: _coalesced(sent.get(name), receipts[name]) for name in RECEIPT_COLUMNS}
    transactions = _table({**sent, **filled}, times, TRANSACTIONS)
    if not logs:
        return ChainBatch(transactions)
    if not (
        _ascends(logs, "block_number", "transaction_index", "log_index")
        and set(_places(logs)) <= set(_places(sent))
    ):
        return None
    table = _table(logs, times, LOGS)
    batch = ChainBatch(transactions, logs=table, token_transfers=decode_transfers(table))
    return with_coin_logs_as_payments(batch)


def _one_time_each(blocks: _Columns) -> dict[int, int]:
    """Return each block's time, or nothing if any has two times or two hashes."""
    numbers = blocks["block_number"]
    for column in (blocks["block_hash"], blocks["month_first"]):
        stated = {pair for pair in zip(numbers, column, strict=True) if pair[1] is not None}
        if len(values := dict(stated)) < len(stated):
            return {}
    return values


def _ascends(columns: _Columns, *names: str) -> bool:
    keys = [columns[name] for name in names]
    return all(None not in key for key in keys) and all(
        earlier < later for earlier, later in pairwise(zip(*keys, strict=True))
    )


def _places(columns: _Columns) -> Iterable[tuple[object, ...]]:
    return zip(columns["block_number"], columns["transaction_index"], columns[_HASH], strict=True)


def _coalesced(own: list[Any] | None, other: list[Any]) -> list[Any]:
    if own is None:
        return other
    return [second if first is None else first for first, second in zip(own, other, strict=True)]


def _table(columns: _Columns, times: Mapping[int, int], schema: pa.Schema) -> pa.Table:
    columns = {**columns, "block_timestamp": [times[number] for number in columns["block_number"]]}
    return pa.table([pa.array(columns[field.name], field.type) for field in schema], schema=schema)
