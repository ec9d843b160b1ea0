"""The benchmarks' main load: real blocks with their receipts, repeated with fresh addresses.

In each repetition the accounts get new addresses, and the contracts keep theirs. The transactions
are real but their sequence is not, so this load measures speed and never accuracy.
"""

from dataclasses import dataclass
from itertools import count

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from txhound.chain.columns import byte_matrix
from txhound.chain.logs import decode_transfers
from txhound.chain.networks import ETHEREUM
from txhound.chain.records import TOKEN_TRANSFERS, ChainBatch
from txhound.sources.history import read_history

FOLDERS = "ethereum-blocks-traced", "ethereum-blocks-logs"
FIRST_BLOCK, FIRST_TIME = 24_136_000, 1_767_225_600


@dataclass(frozen=True)
class Shape:
    """How a chain divides the same transactions into blocks."""

    title: str
    block_transactions: int
    block_seconds: float
    blocks: int

    @property
    def transactions(self):
        return self.blocks * self.block_transactions


ETHEREUM_DAY = Shape("a day of Ethereum", 200, 12, 7200)
BSC_HOUR = Shape("an hour at BSC's pace", 90, 0.45, 8000)


class RealLoad:
    """Makes any run of a shape's blocks.

    The transactions are Ethereum's in every shape, and run as Ethereum's, so that they are priced.
    """

    def __init__(self, traffic, shape):
        self.shape = shape
        records = read_history([traffic / name for name in FOLDERS], chain=ETHEREUM).records
        sent = records.transactions
        self._sent = sent[: len(sent) - len(sent) % shape.block_transactions]
        places = pl.DataFrame(self._sent.select(["transaction_hash"])).with_row_index("place")
        owners = pl.DataFrame(records.logs.select(["transaction_hash"]))
        owners = owners.join(places, "transaction_hash", "left", maintain_order="left")["place"]
        self._logs = records.logs.filter(owners.is_not_null().to_arrow())
        self._owners = owners.drop_nulls().to_numpy().astype(np.int64)
        self._accounts = self._find_accounts()

    def batches(self, first=0, blocks=None):
        """Yield blocks from the `first` on, in batches of one repetition at most."""
        size = self.shape.block_transactions
        start, end = first * size, (first + (blocks or self.shape.blocks)) * size
        for repetition in count(start // len(self._sent)):
            offset = repetition * len(self._sent)
            if offset >= end:
                return
            batch = self._repeated(repetition, offset)
            yield batch.between(FIRST_BLOCK + start // size, FIRST_BLOCK + end // size - 1)

    def write(self, folder, blocks=None):
        """Write the blocks as BigQuery's tables in Parquet, and return the folder."""
        folder.mkdir(parents=True)
        for number, batch in enumerate(self.batches(0, blocks)):
            sent = pl.DataFrame(batch.transactions).with_columns(
                input=pl.coalesce("code", "selector"), status="succeeded"
            )
            sent = sent.drop("code", "selector", "authorizations", "succeeded")
            logs = pl.DataFrame(batch.logs)
            topics = pl.concat_list(pl.col(r"^topic\d$").bin.encode("hex")).list.drop_nulls()
            logs = logs.with_columns(topics=topics.list.eval("0x" + pl.element()))
            for name, rows in (("transactions", sent), ("logs", logs.drop(r"^topic\d$"))):
                rows = rows.with_columns(pl.col("status").cast(pl.Int8)) if rows is sent else rows
                in_hex = rows.with_columns(("0x" + pl.col(pl.Binary).bin.encode("hex")).name.keep())
                if rows is sent:
                    wei = [str(int.from_bytes(word)) for word in sent["value"]]
                    in_hex = in_hex.with_columns(value=pl.Series(wei))
                pq.write_table(in_hex.to_arrow(), folder / f"{name}-{number:03}.parquet")
        return folder

    def _find_accounts(self):
        """Return the addresses that neither log nor are called, as they are not contracts."""
        sent, logs = pl.DataFrame(self._sent), pl.DataFrame(self._logs)
        called = sent.filter(pl.col("selector").bin.size() == 4)["to_address"]
        logged = [
            topic.filter(topic.bin.starts_with(bytes(12))).bin.slice(12, 20)
            for topic in logs.select("topic1", "topic2")
        ]
        seen = pl.concat([sent["from_address"], sent["to_address"], *logged]).drop_nulls().unique()
        is_contract = seen.is_in(pl.concat([called, logs["address"]]).drop_nulls().implode())
        # A topic may be a small number, and not an address.
        return seen.filter(~is_contract & ~seen.bin.starts_with(bytes(8))).implode()

    def _repeated(self, repetition, offset):
        shape = self.shape
        mask = np.random.default_rng(repetition).integers(0, 256, 32, np.uint8)

        def fresh(column, is_hash=False):
            width, cells = column.type.byte_width, pl.Series(column)
            is_changed = cells.is_not_null()
            if not is_hash:
                is_changed &= cells.bin.slice(width - 20, 20).is_in(self._accounts)
            changed = byte_matrix(column).copy()
            changed[is_changed.to_numpy(), -20:] ^= mask[:20]
            validity = pa.py_buffer(np.packbits(cells.is_not_null().to_numpy(), bitorder="little"))
            return pa.Array.from_buffers(
                column.type, len(column), [validity, pa.py_buffer(changed)]
            )

        def placed(table, places, *addresses):
            blocks, indexes = np.divmod(offset + places, shape.block_transactions)
            columns = {
                "block_number": FIRST_BLOCK + blocks,
                "block_timestamp": FIRST_TIME + (blocks * shape.block_seconds).astype(np.int64),
                "transaction_index": indexes,
                "log_index": np.arange(len(blocks)) - blocks.searchsorted(blocks),
                "transaction_hash": fresh(table["transaction_hash"], is_hash=True),
                **{name: fresh(table[name]) for name in addresses},
            }
            cells = [columns.get(name, table[name]) for name in table.column_names]
            return pa.table(cells, schema=table.schema)

        parties = "from_address", "to_address", "contract_address"
        logs = placed(self._logs, self._owners, "topic1", "topic2")
        sent = placed(self._sent, np.arange(len(self._sent)), *parties)
        return ChainBatch(sent, logs=logs, token_transfers=_transfers_in(logs))


def _transfers_in(logs):
    return decode_transfers(logs).select(TOKEN_TRANSFERS.names).cast(TOKEN_TRANSFERS)
