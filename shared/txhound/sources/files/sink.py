"""Where the rows of one file go."""

from pathlib import Path

import polars as pl

from txhound.sources.formats.chunk import RowChunk, TableHeader
from txhound.sources.formats.layout import TableLayout
from txhound.sources.fragments import SCHEMAS, FragmentKind, Fragments
from txhound.sources.report import ReadReport, RowOrigin


class FileSink:
    def __init__(self, path: Path, fragments: Fragments, report: ReadReport) -> None:
        self.path = path
        self.file = report.begin(path)
        self.fragments = fragments
        self.report = report
        self.has_rows = False

    def origin(self, row: int) -> RowOrigin:
        return RowOrigin(self.file, row)

    def add_rows(self, layout: TableLayout, cells: pl.DataFrame, heading: TableHeader) -> None:
        """`cells` has the layout's names for its columns, and each row's number in `row`."""
        if cells.is_empty():
            return
        self.has_rows = True
        chunk = RowChunk(cells, self.file, self.report, heading)
        for kind, frame in layout.convert(chunk).items():
            self.fragments.add(kind, frame.to_arrow())
        for chain_id, origin in chunk.chain_ids.items():
            self.fragments.chain_ids.setdefault(chain_id, origin)

    def add_empty_history(self) -> None:
        """The source says that nothing happened, which is not the same as saying nothing."""
        self.fragments.add(
            FragmentKind.TRANSACTIONS, SCHEMAS[FragmentKind.TRANSACTIONS].empty_table()
        )
