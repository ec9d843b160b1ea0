"""Writes a simulation as a labelled folder, with the column names of BigQuery's Ethereum tables."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from txhound.chain.addresses import to_hex
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.simulator.chain import Simulation
from txhound.state.atomic import atomic_write

_TRANSACTION_NAMES = {
    "transaction_hash": "hash",
    "selector": "input",
    "gas_used": "receipt_gas_used",
    "succeeded": "receipt_status",
    "contract_address": "receipt_contract_address",
}
_ROW_GROUP_ROWS = 65_536


def write_folder(simulation: Simulation, folder: Path) -> None:
    """Write transactions.parquet, token_transfers.parquet and labels.csv.

    NFTs are left out, as this layout cannot tell their ids from amounts. So are internal transfers.
    """
    _write_transfers_and_labels(simulation, simulation.labels, folder)
    write_transactions(simulation.records, folder / "transactions.parquet")


def write_transactions(records: ChainBatch, path: Path) -> None:
    _write_parquet(records.transactions.rename_columns(_TRANSACTION_NAMES), path)


def write_token_folder(simulation: Simulation, folder: Path) -> None:
    """Write token_transfers.parquet, and a labels.csv of the launched tokens."""
    _write_transfers_and_labels(simulation, simulation.token_labels, folder)


def _write_transfers_and_labels(
    simulation: Simulation, labels: Mapping[bytes, bool], folder: Path
) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot be created: {error.strerror}", folder) from error
    fungible = simulation.records.token_transfers.filter(~pc.field("is_nft")).drop_columns("is_nft")
    _write_parquet(fungible, folder / "token_transfers.parquet")
    with atomic_write(folder / "labels.csv") as file:
        file.write(b"address,label\n")
        for address, is_fraud in sorted(labels.items()):
            file.write(f"{to_hex(address)},{'fraud' if is_fraud else 'benign'}\n".encode())


def _write_parquet(table: pa.Table, path: Path) -> None:
    schema = _exported(table.slice(0, 0)).schema
    with atomic_write(path) as file, pq.ParquetWriter(file, schema) as writer:
        for start in range(0, table.num_rows, _ROW_GROUP_ROWS):
            writer.write_table(_exported(table.slice(start, _ROW_GROUP_ROWS)))


def _exported(table: pa.Table) -> pa.Table:
    return pa.table({name: _exported_column(name, table[name]) for name in table.column_names})


def _exported_column(name: str, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if name == "block_timestamp":
        return column.cast(pa.timestamp("s", "UTC")).cast(pa.timestamp("us", "UTC"))
    if name == "value":
        return pa.array([str(int.from_bytes(word)) for word in column.to_pylist()], pa.string())
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return column.cast(pa.int64())
    cells = column.to_pylist()
    return pa.array([None if cell is None else to_hex(cell) for cell in cells], pa.string())
