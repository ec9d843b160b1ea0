"""The `--scores` file: every address of a scan, as of its last activity."""

from collections.abc import Set
from typing import BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.records import ChainBatch
from txhound.features.layout import WALLET, Records, addresses_of
from txhound.scoring.scorer import Scorer

_PARTY_COLUMNS = ("from_address", "to_address", "contract_address")


class ScoreSheet:
    """Its memory grows with the number of addresses, however often each appears."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._parties = _LatestRows(_parties(ChainBatch()))
        self._scores = _LatestRows(self._blank().clear())

    def add_parties(self, batch: ChainBatch) -> None:
        """Those that never come to `add` score as wallets with no history."""
        self._parties.add(_parties(batch))

    def add(self, wallets: Records) -> None:
        """A later record of an address replaces an earlier one."""
        if len(wallets):
            self._scores.add(self._scored(wallets))

    def write(self, file: BinaryIO, flagged: Set[bytes]) -> None:
        blanks = self._parties.rows().join(self._blank().drop("address"), how="cross")
        rows = pl.concat([blanks, self._scores.rows()])
        address = pl.col("address")
        rows.unique(address, keep="last").sort(address).select(
            ("0x" + address.bin.encode("hex")).alias("address"),
            pl.lit("wallet").alias("kind"),
            "score",
            address.is_in(pl.Series(list(flagged), dtype=pl.Binary).implode()).alias("flagged"),
            pl.exclude("address", "score"),
        ).write_csv(file, float_precision=6)

    def _blank(self) -> pl.DataFrame:
        return self._scored(np.zeros(1, WALLET))

    def _scored(self, wallets: Records) -> pl.DataFrame:
        scores = self._scorer.score(wallets)
        addresses = pl.Series(addresses_of(wallets), dtype=pl.Binary)
        return pl.DataFrame({"address": addresses, "score": scores.combined, **scores.by_model})


class _LatestRows:
    """The last row added for each address. Dropping the others at each doubling costs little."""

    def __init__(self, empty: pl.DataFrame) -> None:
        self._parts = [empty]
        self._pending_rows = 0

    def add(self, rows: pl.DataFrame) -> None:
        self._parts.append(rows)
        self._pending_rows += len(rows)
        if self._pending_rows > len(self._parts[0]):
            self._parts, self._pending_rows = [self.rows()], 0

    def rows(self) -> pl.DataFrame:
        return pl.concat(self._parts).unique("address", keep="last")


def _parties(records: ChainBatch) -> pl.DataFrame:
    columns = [
        pc.unique(table[name]).drop_null().cast(pa.large_binary())
        for table in records.tables
        for name in _PARTY_COLUMNS
        if name in table.column_names
    ]
    return pl.DataFrame({"address": pl.Series(pa.concat_arrays(columns))})
