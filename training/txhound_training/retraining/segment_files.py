import os
from collections.abc import Mapping
from pathlib import Path

import polars as pl
import pyarrow as pa

from txhound.chain.networks import NETWORKS, Chain
from txhound.chain.records import ChainBatch

ERC20_TABLE, TOKEN_COLUMN = "erc20_transfers", "erc20"

# A trace with no path would be read as a transaction's top level, and dropped.
_UNKNOWN_PATH = "999999999,"


def write_records(records: ChainBatch, chain: Chain, folder: Path) -> None:
    """Write chain records as the files of one segment."""
    transactions, calls, logs, tokens = map(_with_text_columns, records.tables)
    tokens = tokens.rename({"token_address": TOKEN_COLUMN})
    numbered = _UNKNOWN_PATH + pl.int_range(pl.len()).cast(pl.String)
    dates = [
        t.select("block_number", "block_timestamp") for t in (transactions, calls, logs, tokens)
    ]
    tables = {
        "transactions": transactions.rename({"selector": "input", "succeeded": "status"}),
        "traces": calls.with_columns(pl.col("trace_address").fill_null(numbered)),
        "logs": logs,
        ERC20_TABLE: tokens.filter(~pl.col("is_nft")).drop("is_nft"),
        "erc721_transfers": tokens.filter("is_nft").drop("is_nft").rename({"value": "token_id"}),
        # Only cryo's layouts can name the chain.
        "blocks": pl.concat(dates)
        .unique()
        .sort("block_number")
        .with_columns(chain_id=NETWORKS[chain].chain_id),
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
