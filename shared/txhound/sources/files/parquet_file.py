"""Reads Parquet and tables in memory, a chunk at a time. The first row is row 1."""

import io
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from txhound.errors import InputError, short_error
from txhound.sources.formats.registry import Layouts
from txhound.sources.fragments import FileSink
from txhound.sources.limits import MAX_DOCUMENT, MIB

MAGIC = b"PAR1"
CHUNK_ROWS = 65_536

# These can be so short that their bytes are all printable by chance.
_SHORT_BYTES = ("input", "data")


def read_parquet(stream: io.BufferedReader, sink: FileSink, layouts: Layouts) -> None:
    try:
        file = pq.ParquetFile(_seekable(stream, sink), pre_buffer=False, buffer_size=MIB)
        _read_batches(
            file.schema_arrow,
            lambda names: file.iter_batches(CHUNK_ROWS, columns=names, use_threads=False),
            sink,
            layouts,
        )
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = f"the Parquet file is truncated or damaged ({short_error(error)})"
        raise InputError(cause, sink.path) from error


def read_table(table: pa.Table, sink: FileSink, layouts: Layouts) -> None:
    try:
        _read_batches(
            table.schema, lambda names: table.select(names).to_batches(CHUNK_ROWS), sink, layouts
        )
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise InputError(f"a column cannot be read ({short_error(error)})", sink.path) from error


def _read_batches(
    schema: pa.Schema,
    batches_of: Callable[[list[str]], Iterable[pa.RecordBatch]],
    sink: FileSink,
    layouts: Layouts,
) -> None:
    # A struct's fields are columns too, with names such as action.value.
    fields = [(part.name, field.name) for field in schema for part in field.flatten()]
    layout, header = layouts.recognise([name for name, _ in fields], sink.path)
    wanted = dict.fromkeys(column for name, column in fields if name in header.names)

    def plain(batch: pa.RecordBatch) -> dict[str, pl.Series]:
        batch.validate(full=True)
        flat = pa.table(batch).flatten()
        return {
            ours: _plain(flat[name].combine_chunks(), ours, sink)
            for name, ours in header.names.items()
        }

    row, chunks = 1, map(plain, batches_of(list(wanted)))
    # The next chunk is unpacked on another core while this one is read.
    with ThreadPoolExecutor(1) as thread:
        ahead = thread.submit(next, chunks, None)
        while (columns := ahead.result()) is not None:
            ahead, cells = thread.submit(next, chunks, None), pl.DataFrame(columns)
            layout.read(cells.with_columns(row=pl.int_range(row, row + len(cells))), header, sink)
            sink.report.stop_at_bad_row()
            row += len(cells)


def _seekable(stream: io.BufferedReader, sink: FileSink) -> pa.NativeFile:
    if stream.seekable():
        return pa.OSFile(bytes(sink.path))
    content = stream.read(MAX_DOCUMENT + 1)
    if len(content) > MAX_DOCUMENT:
        cause = f"Parquet in gzip or a pipe is limited to {MAX_DOCUMENT // MIB} MiB: unpack it"
        raise InputError(cause, sink.path)
    return pa.BufferReader(content)


def _plain(column: pa.Array, name: str, sink: FileSink) -> pl.Series:
    """Return integers and timestamps as they are, and the rest as the text of a CSV."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.dictionary_decode(), name, sink)
    if pa.types.is_integer(kind):
        return pl.Series(column)
    if pa.types.is_timestamp(kind):
        return pl.Series(column.cast(pa.timestamp(kind.unit)))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        items = _plain(column.values, name, sink).cast(pl.String).to_arrow()
        lists = pa.LargeListArray.from_arrays(column.offsets, items)
        return pl.Series(lists).list.join(",", ignore_nulls=True)
    if pa.types.is_nested(kind):
        raise InputError(f"the column {name} is a nested structure, not a plain value", sink.path)
    if pa.types.is_floating(kind):
        return pl.Series(column.cast(pa.float64())).cast(pl.String)
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or (
        pa.types.is_fixed_size_binary(kind)
    ):
        column = column.cast(pa.large_binary())
        # Some writers store text without marking it as such.
        text = r"^0[xX][ -~]*$" if name in _SHORT_BYTES else r"^[ -~]+$"
        if not pc.all(pc.match_substring_regex(column, text)).as_py():
            return "0x" + pl.Series(column).bin.encode("hex")
    return pl.Series(column.cast(pa.large_string()))
