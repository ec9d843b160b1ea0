"""Reads files and folders of any supported formats into one history."""

import codecs
import io
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.networks import ETHEREUM, Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.setting_tables import LayoutSettings
from txhound.settings import Settings
from txhound.sources.files import parquet_file, recording
from txhound.sources.files.csv_file import read_csv
from txhound.sources.files.json_file import read_json
from txhound.sources.files.opening import find_files, open_bytes
from txhound.sources.files.workbook import is_workbook, read_workbook
from txhound.sources.formats.registry import Layouts
from txhound.sources.fragments import RECORD_SCHEMAS, FileSink, FragmentKind, Fragments
from txhound.sources.merging.assembly import assemble
from txhound.sources.merging.block_ranges import SpillingFragments
from txhound.sources.merging.placing import place_in_blocks
from txhound.sources.report import ReadReport
from txhound.sources.source import OpenSource, Totals
from txhound.sources.which_chain import ChainEvidence, choose_chain

_TOKEN_COLUMNS = {FragmentKind.TOKEN_TRANSFERS: "token_address", FragmentKind.LOGS: "address"}
_NONE_LEFT = "With the bad rows skipped, nothing is left"


@dataclass(frozen=True)
class HistorySegment:
    """Consecutive whole blocks, whose totals are known without their records in memory."""

    totals: Totals
    load: Callable[[], ChainBatch]

    def between(self, first_block: int, last_block: int | None) -> "HistorySegment | None":
        """Return the part within the bounds, or None. It loads records only to cut them."""
        first, last = self.totals.first_block, self.totals.last_block
        if first is None or last is None:
            return None
        end = last if last_block is None else last_block
        if last < first_block or first > end:
            return None
        if first >= first_block and last <= end:
            return self

        def load() -> ChainBatch:
            return self.load().between(first_block, end)

        return HistorySegment(Totals.of(load()), load)


@dataclass(frozen=True)
class History:
    """A `Source` whose input has all been read and checked. It can be gone through many times."""

    segments: Sequence[HistorySegment] = ()
    skipped: int = 0
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    """Lines for standard error: what was skipped or ignored, and warnings."""
    chain: Chain | None = None
    """The chain that the data names, or shows to be another than Ethereum, if any."""

    @classmethod
    def of(cls, records: ChainBatch) -> "History":
        """Return the history of records that are in memory."""
        return cls([HistorySegment(Totals.of(records), lambda: records)])

    @property
    def records(self) -> ChainBatch:
        """Load the whole history into memory, however large."""
        return ChainBatch.joined([segment.load() for segment in self.segments])

    def totals(self, first_block: int = 0, last_block: int | None = None) -> Totals:
        return sum((segment.totals for segment in self._between(first_block, last_block)), Totals())

    def batches(
        self, rows: int, first_block: int = 0, last_block: int | None = None
    ) -> Iterator[ChainBatch]:
        for segment in self._between(first_block, last_block):
            yield from segment.load().split(rows)

    def _between(self, first_block: int, last_block: int | None) -> Iterator[HistorySegment]:
        return filter(None, (part.between(first_block, last_block) for part in self.segments))


def files_source(
    paths: Sequence[Path],
    settings: Settings,
    *,
    tables: Sequence[pa.Table] = (),
    skip_bad_rows: bool = False,
) -> OpenSource:
    """Return a function that reads the files and tables, in the memory that `settings` allow."""

    def read(chain: Chain | None) -> History:
        if not (paths or tables):
            return History()
        return read_history(
            paths,
            tables=tables,
            chain=chain,
            skip_bad_rows=skip_bad_rows,
            memory_rows=settings.memory_rows,
            temp_dir=settings.temp_dir,
            layouts=settings.layouts,
        )

    return read


def read_history(
    paths: Sequence[Path],
    *,
    tables: Sequence[pa.Table] = (),
    chain: Chain | None = None,
    skip_bad_rows: bool = False,
    memory_rows: int = sys.maxsize,
    temp_dir: Path | None = None,
    layouts: Mapping[str, LayoutSettings] | None = None,
) -> History:
    """Read and merge files and tables. More than `memory_rows` go through `temp_dir`.

    Raises InputError, with file, row and cause, for anything that the user can fix.
    """
    report = ReadReport(skip_bad_rows=skip_bad_rows)
    fragments, known = SpillingFragments(memory_rows, temp_dir), Layouts(layouts or {})
    without_rows = []
    readers: dict[Path, Callable[[FileSink, Layouts], None]] = {
        Path(f"<table {number}>"): partial(parquet_file.read_table, table)
        for number, table in enumerate(tables, 1)
    }
    if paths or not tables:
        readers |= dict.fromkeys(find_files(paths, report), _read_file)
    for path, read in readers.items():
        sink = FileSink(path, fragments, report, chain)
        read(sink, known)
        if not sink.has_rows:
            without_rows.append(path)
    if not (fragments.kinds & RECORD_SCHEMAS.keys() or fragments.unplaced):
        raise _nothing_to_read(report, without_rows)
    if without_rows:
        others = f" (nor in {len(without_rows) - 1} more files)" if without_rows[1:] else ""
        report.note(f"{without_rows[0]}: no rows in this file{others}")
    named_chain = choose_chain(fragments.chain_ids, _chain_evidence(fragments), chain, report)
    place_in_blocks(fragments, chain or named_chain or ETHEREUM, report)
    loaders = assemble(fragments.into_ranges(), chain or named_chain, report)
    segments = [HistorySegment(Totals.of(load()), load) for load in loaders]
    if not any(segment.totals.rows for segment in segments):
        report.raise_first_bad_row(_NONE_LEFT)
    return History(
        segments=segments,
        skipped=report.skipped,
        files=tuple(report.files),
        notes=report.lines(),
        chain=named_chain,
    )


def _read_file(sink: FileSink, layouts: Layouts) -> None:
    if is_workbook(sink.path):
        read_workbook(sink, layouts)
    else:
        _read_stream(sink, layouts)
    sink.report.stop_at_bad_row()


def _read_stream(sink: FileSink, layouts: Layouts) -> None:
    with open_bytes(sink.path) as stream:
        head = stream.peek()
        if head.startswith(parquet_file.MAGIC):
            parquet_file.read_parquet(stream, sink, layouts)
        elif head.startswith(recording.MAGIC):
            recording.read_recording(stream, sink)
        else:
            is_json = head.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"["))
            read = read_json if is_json else read_csv
            read(io.TextIOWrapper(stream, encoding="utf-8-sig"), sink, layouts)


def _chain_evidence(fragments: Fragments) -> ChainEvidence:
    evidence = ChainEvidence()
    for part in fragments.parts(FragmentKind.BLOCKS):
        # A date such as 1/2/2024 is read only once the chain is known.
        sure = part.filter(pc.field("month_first") == pc.field("day_first"))
        evidence.add_blocks(sure["block_number"].to_numpy(), sure["month_first"].to_numpy())
    for kind, column in _TOKEN_COLUMNS.items():
        unplaced = [rows.select(column).to_arrow() for of, rows in fragments.unplaced if of is kind]
        for part in itertools.chain(fragments.parts(kind), unplaced):
            evidence.add_tokens(part[column])
    return evidence


def _nothing_to_read(report: ReadReport, without_rows: list[Path]) -> InputError:
    report.raise_first_bad_row(_NONE_LEFT)
    report.raise_first_dropped_row("Without such rows, nothing is left")
    with_rows = sorted(set(report.files) - set(without_rows))
    if not with_rows:
        return InputError("the file has no rows of data", report.files[0])
    return InputError(
        "there are no transactions, logs, token transfers or traces here. Block headers and "
        "receipts only add to those: pass the files that hold them too",
        with_rows[0],
    )
