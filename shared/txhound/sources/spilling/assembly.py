"""`merging.assembly`, for fragments on disk: each of its steps goes through every range in turn.

Keeping the order of the steps keeps the order of the notes, and which error comes first.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.sources.fragments import RECORD_SCHEMAS, SCHEMAS, FragmentKind
from txhound.sources.merging import assembly as steps
from txhound.sources.merging.block_times import TIMES, BlockTimes, agreed_times, dated_blocks
from txhound.sources.merging.day_order import find_day_first_files
from txhound.sources.merging.duplicates import merge_duplicates
from txhound.sources.merging.reverted_calls import drop_reverted
from txhound.sources.report import ReadReport, RowOrigin
from txhound.sources.spilling.contradictions import checked_in_parts
from txhound.sources.spilling.hash_index import HashIndex
from txhound.sources.spilling.overflow import OverflowingFragments
from txhound.sources.spilling.shelves import Shelves
from txhound.sources.stretches import HistorySegment
from txhound.sources.totals import Totals

_HASH = "transaction_hash"
_OUTCOMES = pa.schema(
    RECORD_SCHEMAS[FragmentKind.TRANSACTIONS].field(name)
    for name in ("block_number", "transaction_index", _HASH, "succeeded")
)
_INSIDE_TRANSACTIONS = (
    FragmentKind.INTERNAL_TRANSFERS,
    FragmentKind.LOGS,
    FragmentKind.TOKEN_TRANSFERS,
)


def assemble_on_disk(
    fragments: OverflowingFragments, chain: Chain | None, report: ReadReport
) -> list[HistorySegment]:
    """Empties `fragments`. Raises InputError where they contradict each other."""
    return _Assembly(fragments, report).run(chain)


class _Assembly:
    """Every `Shelves` here has a shelf for each range of blocks."""

    def __init__(self, fragments: OverflowingFragments, report: ReadReport) -> None:
        self._fragments = fragments
        self._report = report
        self._ranges = fragments.finish()
        self._new_shelves = partial(Shelves, folder=fragments.folder)
        self._index = HashIndex(self._ranges, fragments.memory_loads, fragments.folder)
        self._unmerged: dict[FragmentKind, Shelves] = {}
        self._times = self._new_shelves(TIMES)
        self._receipts = self._new_shelves(SCHEMAS[FragmentKind.RECEIPTS])
        self._outcomes = self._new_shelves(_OUTCOMES)
        self._records = {kind: self._new_shelves(schema) for kind, schema in RECORD_SCHEMAS.items()}

    def run(self, chain: Chain | None) -> list[HistorySegment]:
        self._date_blocks(chain)
        for kind in RECORD_SCHEMAS:
            self._index_dated_rows(kind)
        self._report.stop_at_bad_row()
        self._finish_transactions()
        self._finish_internal_transfers()
        for kind in (FragmentKind.LOGS, FragmentKind.TOKEN_TRANSFERS):
            for number, table in self._merged(kind):
                self._keep(kind, number, steps.with_indexes(table, self._indexed(number)))
        records = list(self._records.values())
        loads = [partial(_load, records, number) for number in self._ranges.numbers]
        return [HistorySegment(Totals.of(load()), load) for load in loads]

    def _date_blocks(self, chain: Chain | None) -> None:
        blocks = self._by_range(FragmentKind.BLOCKS)
        day_first_files = find_day_first_files(blocks, chain, self._report)
        agree = partial(agreed_times, day_first_files=day_first_files, report=self._report)
        agreed = checked_in_parts(agree, blocks, "block_number", self._report)
        for times in dated_blocks(agreed, self._report):
            self._times.deal(self._ranges.of(times), times)

    def _index_dated_rows(self, kind: FragmentKind) -> None:
        self._unmerged[kind] = self._by_range(kind)
        for table in self._dated(self._unmerged[kind], self._report):
            if len(table):
                self._index.add(kind, table)

    def _finish_transactions(self) -> None:
        receipts = self._index.by_hash(
            self._fragments.take_runs(FragmentKind.RECEIPTS), SCHEMAS[FragmentKind.RECEIPTS]
        )
        self._index.deliver(receipts, self._receipts, RECORD_SCHEMAS)
        self._refuse_two_blocks(FragmentKind.TRANSACTIONS)
        for number, table in self._merged(FragmentKind.TRANSACTIONS):
            table = steps.with_receipts(table, self._receipts[number])
            self._keep(FragmentKind.TRANSACTIONS, number, table)
            self._outcomes.put(number, table.select(_OUTCOMES.names))
        for rows, transactions in self._index.beside_transactions(receipts):
            steps.remark_on_lone_receipts(rows, transactions, self._report)
        self._share(self._outcomes, _INSIDE_TRANSACTIONS)

    def _finish_internal_transfers(self) -> None:
        kind = FragmentKind.INTERNAL_TRANSFERS
        failed_calls = self._by_range(FragmentKind.FAILED_CALLS)
        self._share(failed_calls, [kind])
        self._refuse_two_blocks(kind)
        merged = self._new_shelves(SCHEMAS[kind])
        for number, calls in self._merged(kind):
            merged.put(number, calls)
        for number in self._ranges.numbers:
            if len(calls := merged[number]):
                indexed = self._indexed(number)
                calls = steps.with_indexes(calls, indexed)
                calls = drop_reverted(calls, failed_calls[number], indexed, self._report)
                self._keep(kind, number, calls)

    def _by_range(self, kind: FragmentKind) -> Shelves:
        shelves = self._new_shelves(SCHEMAS[kind])
        for run in self._fragments.take_runs(kind):
            shelves.deal(self._ranges.of(run), run)
        return shelves

    def _dated(self, unmerged: Shelves, report: ReadReport) -> Iterator[pa.Table]:
        for number in self._ranges.numbers:
            table = unmerged[number]
            yield BlockTimes(self._times[number]).drop_undated(table, report) if table else table

    def _share(self, shelves: Shelves, kinds: Iterable[FragmentKind]) -> None:
        """Files can disagree on the block of a transaction, yet its hash still joins them."""
        if kinds := [kind for kind in kinds if self._unmerged[kind].rows]:
            self._index.deliver(self._index.by_hash(shelves, shelves.schema), shelves, kinds)

    def _refuse_two_blocks(self, kind: FragmentKind) -> None:
        unheard = ReadReport()
        unheard.files = self._report.files
        merge = partial(merge_duplicates, kind=kind, report=unheard)
        deque(checked_in_parts(merge, self._index.in_several_blocks(kind), _HASH, unheard), 0)

    def _merged(self, kind: FragmentKind) -> Iterator[tuple[int, pa.Table]]:
        """Each range that has rows, by its number."""
        # The undated rows have been reported.
        parts = self._dated(self._unmerged.pop(kind), ReadReport())
        if kind is FragmentKind.TOKEN_TRANSFERS:
            logs = self._records[FragmentKind.LOGS]
            parts = (steps.with_logged_transfers(p, logs[n]) for n, p in enumerate(parts))
        without_notes = _WithoutNotes(self._report)

        def merge(part: pa.Table) -> tuple[int, pa.Table]:
            return len(part), merge_duplicates(part, kind, without_notes)

        rows = repeats = 0
        for number, (count, table) in enumerate(
            checked_in_parts(merge, parts, _HASH, self._report)
        ):
            rows, repeats = rows + count, repeats + count - len(table)
            if count:
                yield number, table
        if repeats:
            name = kind.name.lower().replace("_", " ")
            self._report.note(f"{name}: merged {repeats:,} of {rows:,} rows, which were repeats")

    def _indexed(self, number: int) -> list[pa.Table]:
        return [self._outcomes[number], self._receipts[number]]

    def _keep(self, kind: FragmentKind, number: int, table: pa.Table) -> None:
        times = BlockTimes(self._times[number])
        self._records[kind].put(number, steps.as_records(table, kind, times))


class _WithoutNotes(ReadReport):
    """A range's note of its repeats gives way to one for all ranges. Remarks add up as they are."""

    def __init__(self, report: ReadReport) -> None:
        super().__init__()
        self.files = report.files
        self._report = report

    def remark(self, text: str, first: RowOrigin, count: int = 1) -> None:
        self._report.remark(text, first, count)


def _load(records: list[Shelves], number: int) -> ChainBatch:
    return ChainBatch(*(shelves[number] for shelves in records))
