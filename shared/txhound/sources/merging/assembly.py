"""Merges fragments into chain records, by one list of steps for memory and for disk.

Each step goes through every range of blocks before the next step starts. So the notes come in the
same order, and the same error comes first, however many ranges there are.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.logged_flows import with_coin_logs_as_payments
from txhound.chain.logs import decode_transfers
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.sources.fragments import (
    RECEIPT_COLUMNS,
    RECORD_SCHEMAS,
    SCHEMAS,
    FragmentKind,
    conform,
    first_origin,
)
from txhound.sources.merging.block_ranges import BlockRanges, Partitions
from txhound.sources.merging.block_times import (
    TIMES,
    agreed_times,
    drop_undated,
    find_day_first_files,
    warn_of_odd_times,
    with_times,
)
from txhound.sources.merging.duplicates import best_known, merge_duplicates
from txhound.sources.merging.numbering import exporter_of
from txhound.sources.report import ReadReport

_HASH = "transaction_hash"
_POSITION = ["block_number", "transaction_index", _HASH]
_TRANSACTION_KEYS = ([_HASH], ["block_number", "transaction_index"])
_CHAIN_ORDER = ("block_number", "transaction_index", "log_index", _HASH, "call_order")
_CALLS = FragmentKind.INTERNAL_TRANSFERS, FragmentKind.CONTRACT_CHANGES
_OUTCOMES = pa.schema(
    RECORD_SCHEMAS[FragmentKind.TRANSACTIONS].field(name) for name in (*_POSITION, "succeeded")
)

_MIN_ROWS_FOR_THREADS = 50_000

_Result = TypeVar("_Result")


def assemble(
    ranges: BlockRanges, chain: Chain | None, report: ReadReport
) -> list[Callable[[], ChainBatch]]:
    """Merge the fragments, and return for each range a function that loads its records.

    Raises InputError where the fragments contradict each other.
    """
    merge = _MergeSteps(ranges, report)
    merge.date_blocks(chain)
    merge.drop_undated_rows()
    merge.merge_transactions()
    merge.merge_calls()
    merge.merge_other_tables()
    return [partial(_load, merge.records, number) for number in ranges.numbers]


class _MergeSteps:
    """The steps of one merge, and the tables that one step leaves for the next."""

    def __init__(self, ranges: BlockRanges, report: ReadReport) -> None:
        self._ranges = ranges
        self._report = report
        self._unmerged: dict[FragmentKind, Partitions] = {}
        self._times = ranges.new_partitions(TIMES)
        self._outcomes = ranges.new_partitions(_OUTCOMES)
        self.records = {
            kind: ranges.new_partitions(schema) for kind, schema in RECORD_SCHEMAS.items()
        }

    def date_blocks(self, chain: Chain | None) -> None:
        """Give each block the one time that the files agree on."""
        blocks = self._ranges.take(FragmentKind.BLOCKS)
        day_first_files = find_day_first_files(blocks.values, chain, self._report)
        agree = partial(agreed_times, day_first_files=day_first_files, report=self._report)
        parts = map(blocks.pop, self._ranges.numbers)
        agreed = _check_each(agree, parts, "block_number", self._report)
        for number, times in enumerate(warn_of_odd_times(agreed, self._report)):
            self._times[number] = times

    def drop_undated_rows(self) -> None:
        """Reject the rows whose block has no time, and index the hashes of the others."""
        for kind in RECORD_SCHEMAS:
            unmerged = self._unmerged[kind] = self._ranges.take(kind)
            for number in self._ranges.numbers:
                if len(table := unmerged[number]):
                    dated = drop_undated(table, self._times[number], self._report)
                    if len(dated) < len(table):
                        unmerged[number] = dated
                    self._ranges.index_hashes(kind, dated)
        self._report.stop_at_bad_row()

    def merge_transactions(self) -> None:
        """Merge the transactions, and fill their gaps from the receipts."""
        kind = FragmentKind.TRANSACTIONS
        self._receipts = self._ranges.take_receipts()
        self._refuse_several_blocks(kind)
        for number, table in self._without_duplicates(kind):
            table = _fill_by_hash(table, self._receipts[number], RECEIPT_COLUMNS)
            self._outcomes[number] = self._keep(kind, number, table).select(_OUTCOMES.names)
        for receipts, transactions in self._ranges.pair_receipts(self._receipts, self._outcomes):
            _remark_on_lone_receipts(receipts, transactions, self._report)
        self._ranges.share_by_hash(self._outcomes, self._unmerged)

    def merge_calls(self) -> None:
        """Merge each table that traces give, then drop the rows that a failure reverted."""
        failed_calls = self._ranges.take(FragmentKind.FAILED_CALLS)
        self._ranges.share_by_hash(failed_calls, _CALLS)
        for kind in _CALLS:
            self._refuse_several_blocks(kind)
            merged = self._ranges.new_partitions(SCHEMAS[kind])
            numbers = []
            for number, calls in self._without_duplicates(kind):
                merged[number] = calls
                numbers.append(number)
            for number in numbers:
                outcomes = [self._outcomes[number], self._receipts[number]]
                calls = self._with_indexes(merged.pop(number), number)
                calls = _drop_reverted(calls, kind, failed_calls[number], outcomes, self._report)
                self._keep(kind, number, calls)

    def merge_other_tables(self) -> None:
        """Merge the logs, then the token transfers with those that the logs hold."""
        for kind in list(self._unmerged):
            for number, table in self._without_duplicates(kind):
                self._keep(kind, number, self._with_indexes(table, number))

    def _refuse_several_blocks(self, kind: FragmentKind) -> None:
        """Raise for an event that is in two ranges, which neither range can see alone."""
        discarded = ReadReport()
        discarded.files = self._report.files
        merge = partial(merge_duplicates, kind=kind, report=discarded)
        for _ in _check_each(merge, self._ranges.in_several_blocks(kind), _HASH, discarded):
            pass

    def _without_duplicates(self, kind: FragmentKind) -> Iterator[tuple[int, pa.Table]]:
        """Yield the number and the merged rows of each range that has any, then note the total."""
        unmerged = self._unmerged.pop(kind)

        def take(number: int) -> pa.Table:
            if kind is not FragmentKind.TOKEN_TRANSFERS:
                return unmerged.pop(number)
            logs = self.records[FragmentKind.LOGS][number]
            return _with_logged_transfers(unmerged.pop(number), logs)

        def merge(table: pa.Table) -> tuple[int, pa.Table]:
            return len(table), merge_duplicates(table, kind, self._report)

        rows = repeats = 0
        results = _check_each(merge, map(take, self._ranges.numbers), _HASH, self._report)
        for number, (count, table) in enumerate(results):
            rows += count
            repeats += count - len(table)
            if count:
                yield number, table
        if repeats:
            name = kind.name.lower().replace("_", " ")
            self._report.note(f"{name}: merged {repeats:,} of {rows:,} rows, which were repeats")

    def _with_indexes(self, table: pa.Table, number: int) -> pa.Table:
        for outcomes in (self._outcomes, self._receipts):
            table = _fill_by_hash(table, outcomes[number], ["transaction_index"])
        return table

    def _keep(self, kind: FragmentKind, number: int, table: pa.Table) -> pa.Table:
        records = self.records[kind][number] = _as_records(table, kind, self._times[number])
        return records


def _load(records: dict[FragmentKind, Partitions], number: int) -> ChainBatch:
    batch = ChainBatch(**{kind.name.lower(): tables[number] for kind, tables in records.items()})
    return with_coin_logs_as_payments(batch)


def _check_each(
    check: Callable[[pa.Table], _Result], parts: Iterable[pa.Table], key: str, report: ReadReport
) -> Iterator[_Result]:
    """Yield `check` of each part, and raise the error that checking all at once would raise.

    Rows that contradict each other must share `key` and be in one part. Those of the leading error
    are checked again with each later part, so that `check` alone decides which error leads.
    """
    leading: InputError | None = None
    conflicting = None
    for rows in parts:
        if conflicting is not None:
            rows = pa.concat_tables([conflicting, rows])
        try:
            result = check(rows)
        except InputError as error:
            leading, conflicting = error, _conflicting_rows(error, rows, key, report)
        del rows  # Frees their memory while the caller works on the result.
        if leading is None:
            yield result
    if leading is not None:
        raise leading


def _conflicting_rows(error: InputError, rows: pa.Table, key: str, report: ReadReport) -> pa.Table:
    files = [file for file, path in enumerate(report.files) if path == error.path]
    blamed = rows.filter(pc.field("file").isin(files) & (pc.field("row") == error.row))
    return rows.filter(pc.is_in(rows[key], blamed[key], skip_nulls=True))


def _with_logged_transfers(tokens: pa.Table, logs: pa.Table) -> pa.Table:
    """Add the transfers that the logs hold. The logs are merged, so they count as one more file."""
    if not len(logs):
        return tokens
    # A column of token transfers that is not decoded is copied from the logs, which may lack it.
    for field in RECORD_SCHEMAS[FragmentKind.TOKEN_TRANSFERS]:
        if field.nullable and field.name not in logs.column_names:
            logs = logs.append_column(field, pa.nulls(len(logs), field.type))
    transfers = decode_transfers(logs)
    for name in ("file", "row"):
        transfers = transfers.append_column(name, pa.repeat(-1, len(transfers)))
    return pa.concat_tables([tokens, conform(transfers, SCHEMAS[FragmentKind.TOKEN_TRANSFERS])])


def _as_records(table: pa.Table, kind: FragmentKind, times: pa.Table) -> pa.Table:
    if not len(table):
        return RECORD_SCHEMAS[kind].empty_table()
    if kind is FragmentKind.TOKEN_TRANSFERS:
        is_nft = table["is_nft"].fill_null(False)
        table = table.drop_columns("is_nft").append_column("is_nft", is_nft)
    return _in_chain_order(with_times(table, times), RECORD_SCHEMAS[kind])


def _fill_by_hash(table: pa.Table, source: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Fill the nulls of `columns` from the rows of `source` with the same transaction hash."""
    columns = [name for name in columns if table[name].null_count]
    if not columns or not len(source):
        return table
    hashes = table[_HASH]
    is_wanted = pc.is_in(source[_HASH], hashes, skip_nulls=True)
    found = source.select([_HASH, *columns]).filter(is_wanted)
    if pc.count_distinct(found[_HASH]).as_py() < len(found):
        known = pl.DataFrame(found).with_columns(rounded=False).group_by(_HASH)
        found = conform(known.agg(map(best_known, columns)).to_arrow(), found.schema)
    positions = pc.index_in(hashes, found[_HASH])
    for name in columns:
        filled = pc.coalesce(table[name], found[name].take(positions))
        table = table.set_column(table.schema.get_field_index(name), name, filled)
    return table


def _remark_on_lone_receipts(
    receipts: pa.Table, transactions: pa.Table, report: ReadReport
) -> None:
    if not len(receipts):
        return
    is_paired = pc.is_in(receipts[_HASH], transactions[_HASH])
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
    with ThreadPoolExecutor(2) as threads:
        each = threads.map if len(table) >= _MIN_ROWS_FOR_THREADS else map
        ordered = list(each(lambda name: columns[name].take(order).combine_chunks(), schema.names))
    return pa.table(ordered, schema=schema)


def _drop_reverted(
    transfers: pa.Table,
    kind: FragmentKind,
    failed_calls: pa.Table,
    outcomes: list[pa.Table],
    report: ReadReport,
) -> pa.Table:
    """Drop the calls that succeeded, but inside a call or a transaction that failed.

    `outcomes` are the transactions and the receipts. Exporters number calls differently, so a
    failure below the top level counts only for the calls that the same exporter numbered.
    """
    failed = [pl.DataFrame(table.filter(pc.invert(table["succeeded"]))) for table in outcomes]
    top_level = [rows.with_columns(trace_address=pl.lit("")) for rows in failed]
    failures = pl.concat([pl.DataFrame(failed_calls), *top_level], how="diagonal")
    exporter = exporter_of(FragmentKind.FAILED_CALLS, report)
    failures = failures.select(*_POSITION, "trace_address", exporter=exporter)
    path = pl.col("trace_address")
    depth = pl.when(path == "").then(0).otherwise(path.str.count_matches(",") + 1)
    calls = pl.DataFrame(transfers.select([*_POSITION, "trace_address", "file", "row"]))
    calls = calls.with_row_index("position").with_columns(exporter=exporter_of(kind, report))

    is_reverted = pl.repeat(False, len(calls), eager=True)
    for keys in _TRANSACTION_KEYS:
        at_risk = calls.join(failures, keys, "semi")
        for (level,), ancestors in failures.group_by(depth):
            above = at_risk.with_columns(path.str.split(",").list.head(level).list.join(","))
            place = ["trace_address", "exporter"] if level else ["trace_address"]
            reverted = above.join(ancestors, [*keys, *place], "semi")
            is_reverted.scatter(reverted["position"], True)
    # An explorer's calls have no path. A failure with no index is from its CSV export, whose
    # Error(1) can mean that the transaction stood: there each call's own status decides.
    proven = failures.filter(path == "", pl.col("transaction_index").is_not_null())
    undone = calls.filter(path.is_null()).join(proven, _HASH, "semi")
    is_reverted.scatter(undone["position"], True)
    if len(reverted := calls.filter(is_reverted)):
        text = "not internal transfers: traces undone by a failure above them"
        report.remark(text, first_origin(reverted), len(reverted))
    return transfers.filter((~is_reverted).to_arrow())
