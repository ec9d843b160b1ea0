"""Puts fragments together into a batch of records.

`spilling.assembly` takes the same steps in the same order, so a new step belongs in both.
"""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.chain.transfer_logs import decode_transfers
from txhound.sources.fragments import (
    RECEIPT_COLUMNS,
    RECORD_SCHEMAS,
    SCHEMAS,
    FragmentKind,
    Fragments,
    conform,
    first_origin,
)
from txhound.sources.merging.block_times import BlockTimes, agreed_times, dated_blocks
from txhound.sources.merging.day_order import find_day_first_files
from txhound.sources.merging.duplicates import best_known, merge_duplicates
from txhound.sources.merging.reverted_calls import drop_reverted
from txhound.sources.report import ReadReport

_CHAIN_ORDER = ("block_number", "transaction_index", "log_index", "transaction_hash", "call_order")


def assemble(fragments: Fragments, chain: Chain | None, report: ReadReport) -> ChainBatch:
    """Empties `fragments`. Raises InputError where they contradict each other."""
    times = _block_times(fragments.take(FragmentKind.BLOCKS), chain, report)
    tables = {kind: times.drop_undated(fragments.take(kind), report) for kind in RECORD_SCHEMAS}
    report.stop_at_bad_row()
    receipts = fragments.take(FragmentKind.RECEIPTS)

    def merged(kind: FragmentKind) -> pa.Table:
        return with_indexes(merge_duplicates(tables.pop(kind), kind, report), indexed)

    indexed: list[pa.Table] = []
    transactions = with_receipts(merged(FragmentKind.TRANSACTIONS), receipts)
    remark_on_lone_receipts(receipts, transactions, report)
    transactions = as_records(transactions, FragmentKind.TRANSACTIONS, times)
    indexed += [transactions, receipts]

    calls = merged(FragmentKind.INTERNAL_TRANSFERS)
    calls = drop_reverted(calls, fragments.take(FragmentKind.FAILED_CALLS), indexed, report)
    logs = as_records(merged(FragmentKind.LOGS), FragmentKind.LOGS, times)
    tables[FragmentKind.TOKEN_TRANSFERS] = with_logged_transfers(
        tables[FragmentKind.TOKEN_TRANSFERS], logs
    )
    return ChainBatch(
        transactions,
        as_records(calls, FragmentKind.INTERNAL_TRANSFERS, times),
        logs,
        as_records(merged(FragmentKind.TOKEN_TRANSFERS), FragmentKind.TOKEN_TRANSFERS, times),
    )


def with_receipts(transactions: pa.Table, receipts: pa.Table) -> pa.Table:
    return _complete(transactions, receipts, RECEIPT_COLUMNS)


def with_indexes(table: pa.Table, sources: Sequence[pa.Table]) -> pa.Table:
    for source in sources:
        table = _complete(table, source, ["transaction_index"])
    return table


def with_logged_transfers(tokens: pa.Table, logs: pa.Table) -> pa.Table:
    """The logs are already merged, so their transfers stand as one more file."""
    if not len(logs):
        return tokens
    transfers = decode_transfers(logs)
    for name in ("file", "row"):
        transfers = transfers.append_column(name, pa.repeat(-1, len(transfers)))
    return pa.concat_tables([tokens, conform(transfers, SCHEMAS[FragmentKind.TOKEN_TRANSFERS])])


def as_records(table: pa.Table, kind: FragmentKind, times: BlockTimes) -> pa.Table:
    if not len(table):
        return RECORD_SCHEMAS[kind].empty_table()
    if kind is FragmentKind.TOKEN_TRANSFERS:
        is_nft = table["is_nft"].fill_null(False)
        table = table.drop_columns("is_nft").append_column("is_nft", is_nft)
    return _in_chain_order(times.stamp(table), RECORD_SCHEMAS[kind])


def _block_times(blocks: pa.Table, chain: Chain | None, report: ReadReport) -> BlockTimes:
    day_first_files = find_day_first_files([blocks], chain, report)
    (times,) = dated_blocks([agreed_times(blocks, day_first_files, report)], report)
    return BlockTimes(times)


def _complete(table: pa.Table, source: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Fills the nulls of `columns` from the rows of `source` with the same transaction hash."""
    columns = [name for name in columns if table[name].null_count]
    if not columns or not len(source):
        return table
    hashes = table["transaction_hash"]
    is_wanted = pc.is_in(source["transaction_hash"], hashes, skip_nulls=True)
    found = source.select(["transaction_hash", *columns]).filter(is_wanted)
    if pc.count_distinct(found["transaction_hash"]).as_py() < len(found):
        known = pl.DataFrame(found).with_columns(rounded=False).group_by("transaction_hash")
        found = conform(known.agg(map(best_known, columns)).to_arrow(), found.schema)
    positions = pc.index_in(hashes, found["transaction_hash"])
    for name in columns:
        filled = pc.coalesce(table[name], found[name].take(positions))
        table = table.set_column(table.schema.get_field_index(name), name, filled)
    return table


def remark_on_lone_receipts(receipts: pa.Table, transactions: pa.Table, report: ReadReport) -> None:
    if not len(receipts):
        return
    is_paired = pc.is_in(receipts["transaction_hash"], transactions["transaction_hash"])
    lone = pl.DataFrame(receipts.select(["file", "row"]).filter(pc.invert(is_paired)))
    if len(lone):
        text = "receipts whose transactions are not in the input add only their logs"
        report.remark(text, first_origin(lone), len(lone))


def _in_chain_order(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = {name: table[name] for name in schema.names}
    if "trace_address" in columns:
        # As text, call 10 would come before call 2.
        steps = pl.Series(table["trace_address"]).str.split(",")
        columns["call_order"] = steps.list.eval(pl.element().str.zfill(9)).list.join("").to_arrow()
    keys = [name for name in _CHAIN_ORDER if name in columns]
    keys += [name for name in columns if name not in keys]
    order = pc.sort_indices(pa.table(columns), [(name, "ascending") for name in keys])
    ordered = [columns[name].take(order).combine_chunks() for name in schema.names]
    return pa.table(ordered, schema=schema)
