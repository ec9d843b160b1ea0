"""The `--scores` file: every address of a scan, as of its last activity."""

from collections.abc import Mapping, Set
from typing import BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.columns import Records, addresses_of
from txhound.chain.records import ChainBatch
from txhound.models.token_scorer import TokenScorer
from txhound.models.wallet_scorer import Scores, WalletScorer
from txhound.tokens.captures import TokenCaptures
from txhound.wallets.layout import WALLET

WALLET_KIND, CONTRACT_KIND = "wallet", "contract"

_PARTY_COLUMNS = ("from_address", "to_address", "contract_address")


class ScoreSheet:
    """Its memory grows with the number of addresses, however often each appears."""

    def __init__(self, scorer: WalletScorer, token_scorer: TokenScorer) -> None:
        self._scorer, self._contract_scorer = scorer, token_scorer
        columns = dict.fromkeys(["score", *token_scorer.model_names], pl.Float64)
        self._contracts = _LatestRows(pl.DataFrame(schema={"address": pl.Binary, **columns}))
        self._parties = _LatestRows(_parties(ChainBatch()))
        self._scores = _LatestRows(self._blank().clear())

    def add_parties(self, batch: ChainBatch) -> None:
        """Those that never come to `add` score as wallets with no history."""
        self._parties.add(_parties(batch))

    def add(self, wallets: Records) -> None:
        """A later record of an address replaces an earlier one."""
        if len(wallets):
            self._scores.add(self._scored(wallets))

    def add_tokens(self, captured: TokenCaptures) -> None:
        """A later capture of a token replaces an earlier one."""
        rows = {token: row for row, token in enumerate(captured.addresses)}
        latest = captured.take(np.array(list(rows.values()), np.int64))
        if scored := self._contract_scorer.score(latest):
            self._contracts.add(_rows(list(rows), scored.scores))

    def write(self, file: BinaryIO, flagged: Mapping[str, Set[bytes]]) -> None:
        """`flagged` is by kind. A model's column is empty in the rows of the other kind."""
        blanks = self._parties.rows().join(self._blank().drop("address"), how="cross")
        wallets = pl.concat([blanks, self._scores.rows()]).unique("address", keep="last")
        address, tables = pl.col("address"), []
        for kind, rows in ((WALLET_KIND, wallets), (CONTRACT_KIND, self._contracts.rows())):
            suspects = pl.Series(list(flagged[kind]), dtype=pl.Binary).implode()
            tables.append(
                rows.sort(address).select(
                    ("0x" + address.bin.encode("hex")).alias("address"),
                    pl.lit(kind).alias("kind"),
                    "score",
                    address.is_in(suspects).alias("flagged"),
                    pl.exclude("address", "score"),
                )
            )
        pl.concat(tables, how="diagonal").write_csv(file, float_precision=6)

    def _blank(self) -> pl.DataFrame:
        return self._scored(np.zeros(1, WALLET))

    def _scored(self, wallets: Records) -> pl.DataFrame:
        return _rows(addresses_of(wallets), self._scorer.score(wallets))


def _rows(addresses: list[bytes], scores: Scores) -> pl.DataFrame:
    column = pl.Series(addresses, dtype=pl.Binary)
    return pl.DataFrame({"address": column, "score": scores.combined, **scores.by_model})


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
