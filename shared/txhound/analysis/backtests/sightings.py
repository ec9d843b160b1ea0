"""What the chain itself shows of the labelled addresses: when they appear, and what frauds take."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.columns import base_units, byte_matrix
from txhound.chain.networks import NETWORKS, Chain
from txhound.chain.records import ADDRESS, ChainBatch

_PARTY_COLUMNS = ("from_address", "to_address", "contract_address", "token_address", "address")
_COIN = b""
_PAYMENTS = {
    "address": pl.Binary(),
    "asset": pl.Binary(),
    "block": pl.Int64(),
    "units": pl.Float64(),
}


@dataclass(frozen=True)
class Takings:
    share_after: float
    """With no prices, each asset weighs as much as it has payments."""
    coin_wei: float
    coin_wei_after: float


class Sightings:
    def __init__(self, chain: Chain, labels: Mapping[bytes, bool]) -> None:
        self._dust_wei = NETWORKS[chain].dust_wei
        self._labelled = pa.array(list(labels), ADDRESS)
        self._frauds = pa.array([address for address in labels if labels[address]], ADDRESS)
        self._payments = [pl.DataFrame(schema=_PAYMENTS)]
        self.first_seen: dict[bytes, int] = {}
        """Block time, the warm-up included."""
        self.in_period: set[bytes] = set()

    def add(self, batch: ChainBatch, *, is_in_period: bool) -> None:
        for address, time in self._earliest(batch):
            self.first_seen.setdefault(address, time)
            if is_in_period:
                self.in_period.add(address)
        if is_in_period:
            succeeded = batch.transactions.filter(
                pc.fill_null(batch.transactions["succeeded"], True)
            )
            fungible = batch.token_transfers.filter(~pc.field("is_nft"))
            self._payments += map(self._paid, (succeeded, batch.internal_transfers, fungible))

    def takings(self, alert_blocks: Mapping[bytes, int]) -> dict[bytes, Takings]:
        """Of each fraud that was paid in the period. The alert's own block is too late to stop."""
        schema = {"address": pl.Binary(), "alert": pl.Int64()}
        alerts = pl.DataFrame(list(alert_blocks.items()), schema, orient="row")
        units, after, count = pl.col("units"), pl.col("after"), pl.col("len")
        is_coin = pl.col("asset") == _COIN
        rows = (
            pl.concat(self._payments)
            .join(alerts, "address", how="left", maintain_order="left")
            .group_by("address", "asset", maintain_order=True)
            .agg(pl.len(), units.sum(), after=units.filter(pl.col("block") > pl.col("alert")).sum())
            .group_by("address", maintain_order=True)
            .agg(
                share=(after / units * count).sum() / count.sum(),
                coin=units.filter(is_coin).sum(),
                coin_after=after.filter(is_coin).sum(),
            )
        )
        return {address: Takings(*figures) for address, *figures in rows.iter_rows()}

    def _earliest(self, batch: ChainBatch) -> list[tuple[bytes, int]]:
        parties = pa.concat_tables(
            table.select([name, "block_timestamp"])
            .rename_columns(["address", "time"])
            .cast(pa.schema({"address": ADDRESS, "time": pa.int64()}))
            for table in batch.tables
            for name in _PARTY_COLUMNS
            if name in table.column_names
        )
        labelled = parties.filter(pc.is_in(parties["address"], self._labelled))
        first = labelled.group_by("address").aggregate([("time", "min")])
        return list(zip(first["address"].to_pylist(), first["time_min"].to_pylist(), strict=True))

    def _paid(self, table: pa.Table) -> pl.DataFrame:
        table = table.filter(pc.is_in(table["to_address"], self._frauds))
        table = table.filter(pc.field("from_address") != pc.field("to_address"))
        is_token = "token_address" in table.column_names
        columns = [
            table["to_address"].to_pylist(),
            table["token_address"].to_pylist() if is_token else [_COIN] * len(table),
            table["block_number"].to_numpy(),
            base_units(np.ascontiguousarray(byte_matrix(table["value"]))),
        ]
        paid = pl.DataFrame(dict(zip(_PAYMENTS, columns, strict=True)), _PAYMENTS)
        return paid.filter(pl.col("units") > (0 if is_token else float(self._dust_wei)))
