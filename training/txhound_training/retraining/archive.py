"""One chain's settled history, as folders of Parquet files that `scan` reads.

The files have BigQuery's columns or cryo's.
"""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl
import pyarrow as pa

from txhound.chain.clock import DAY_SECONDS
from txhound.chain.networks import NETWORKS, Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.sources.odd_times import last_expired_block
from txhound.state.atomic import atomic_write
from txhound.state.store import BEFORE_GENESIS

FORMAT_VERSION = 1

# `scan` passes over names that begin with a dot.
_LAYOUT_FILE = ".layout.json"
_DRAFT = ".draft"
_SEGMENT = re.compile(r"(\d+)-(\d+)-(\d+)")

ERC20_TABLE, TOKEN_COLUMN = "erc20_transfers", "erc20"

# A trace with no path would be read as a transaction's top level, and dropped.
_UNKNOWN_PATH = "999999999,"


class FileVersion(msgspec.Struct):
    """The field that is read first from a JSON file of the trainer's."""

    format_version: int


@dataclass(frozen=True, order=True)
class Segment:
    """One folder of the archive, which holds a range of whole blocks."""

    first_block: int
    last_block: int
    last_time: int
    folder: Path


def segments_in(folder: Path) -> list[Segment]:
    """List the segments, oldest first. Raise InputError for an unknown layout."""
    path = folder / _LAYOUT_FILE
    if not path.exists():
        return []
    try:
        version = msgspec.json.decode(path.read_bytes(), type=FileVersion).format_version
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"is damaged: {error}", path) from error
    if version != FORMAT_VERSION:
        cause = f"archive format {version} is not one that this txhound reads: upgrade txhound"
        raise InputError(cause, path)
    named = filter(None, (_SEGMENT.fullmatch(inner.name) for inner in folder.iterdir()))
    return sorted(Segment(int(n[1]), int(n[2]), int(n[3]), folder / n[0]) for n in named)


class Archive:
    """The one writer of an archive. A segment appears and goes whole, and is never changed."""

    def __init__(self, folder: Path, chain: Chain) -> None:
        self._folder, self._chain = folder, chain
        if not (folder / _LAYOUT_FILE).exists():
            folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(folder / _LAYOUT_FILE) as file:
                file.write(msgspec.json.encode(FileVersion(FORMAT_VERSION)))
        self.last_block = max((s.last_block for s in segments_in(folder)), default=BEFORE_GENESIS)

    def add(self, records: ChainBatch) -> None:
        """Write the records as a new segment, without the blocks that are already archived."""
        records = records.after(self.last_block)
        if (last_block := records.last_block) is None:
            return
        last_time = max(t["block_timestamp"][-1].as_py() for t in records.tables if len(t))
        write_records(records, self._chain, draft := self._cleared_draft())
        draft.rename(self._folder / f"{records.first_block:010}-{last_block:010}-{last_time}")
        self.last_block = last_block

    def prune(self, retention_days: float) -> None:
        """Delete old segments by chain time, so the newest stays and marks the archive's end.

        Age counts from the time that the last two segments have both reached, as one may be wrong.
        """
        segments = segments_in(self._folder)
        reached = min((segment.last_time for segment in segments[-2:]), default=0)
        ends = ((segment.last_block, segment.last_time) for segment in segments)
        last_expired = last_expired_block(ends, reached - retention_days * DAY_SECONDS)
        for segment in segments:
            if last_expired is not None and segment.last_block <= last_expired:
                shutil.rmtree(segment.folder.rename(self._cleared_draft()))

    def _cleared_draft(self) -> Path:
        shutil.rmtree(self._folder / _DRAFT, ignore_errors=True)
        return self._folder / _DRAFT


def write_records(records: ChainBatch, chain: Chain, folder: Path) -> None:
    """Write chain records as the files of one segment."""
    frames = [_with_text_columns(table) for table in records.tables]
    transactions, calls, logs, tokens, changes = frames
    tokens = tokens.rename({"token_address": TOKEN_COLUMN})
    numbered = _UNKNOWN_PATH + pl.int_range(pl.len()).cast(pl.String)
    dates = pl.concat(frame.select("block_number", "block_timestamp") for frame in frames).unique()
    transactions = transactions.with_columns(input=pl.coalesce("code", "selector"))
    trace_type = pl.when("is_creation").then(pl.lit("create")).otherwise(pl.lit("suicide"))
    changes = changes.with_columns(trace_type=trace_type, value=pl.lit("0")).drop("is_creation")
    transactions = transactions.drop("code", "selector", "authorizations")
    tables = {
        "transactions": transactions.rename({"succeeded": "status"}),
        "traces": calls.with_columns(pl.col("trace_address").fill_null(numbered)),
        "contract_traces": changes.rename({"code": "input"}),
        "logs": logs,
        ERC20_TABLE: tokens.filter(~pl.col("is_nft")).drop("is_nft"),
        "erc721_transfers": tokens.filter("is_nft").drop("is_nft").rename({"value": "token_id"}),
        # Only cryo's layouts can name the chain.
        "blocks": dates.sort("block_number").with_columns(chain_id=NETWORKS[chain].chain_id),
    }
    write_tables(tables, folder)


def write_tables(tables: Mapping[str, pl.DataFrame], folder: Path) -> None:
    """Write each table that has rows as a Parquet file in a new folder, and sync it."""
    folder.mkdir(parents=True)
    for name, table in tables.items():
        if len(table):
            with (folder / f"{name}.parquet").open("wb") as file:
                table.write_parquet(file)
                file.flush()
                os.fsync(file.fileno())


def _with_text_columns(table: pa.Table) -> pl.DataFrame:
    hexadecimal = pl.col(pl.Binary).bin.encode("hex")
    return pl.DataFrame(table).with_columns(
        ("0x" + hexadecimal).name.keep(), pl.from_epoch("block_timestamp", "s")
    )
