"""Measures a detector in a backtest: precision, recall, time to alert and funds at stake."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.analysis.estimates import Estimate, proportion
from txhound.chain.columns import base_units, byte_matrix
from txhound.chain.networks import NETWORKS, Chain
from txhound.chain.records import ADDRESS, ChainBatch

_RESAMPLES = 500
_MIN_RESAMPLED = 5
_PARTY_COLUMNS = ("from_address", "to_address", "contract_address", "token_address", "address")
_COIN = b""
_INFLOWS = {"address": pl.Binary, "asset": pl.Binary, "block": pl.Int64, "units": pl.Float64}


class FirstAlert(NamedTuple):
    """When a detector first accused an address."""

    block: int
    time: int
    is_in_period: bool


@dataclass(frozen=True)
class Statistic:
    """A figure over `frauds` addresses, with a 95% bootstrap interval if they are enough."""

    value: float
    low: float | None
    high: float | None
    frauds: int


@dataclass(frozen=True)
class DetectorFigures:
    """How well one detector did, or all of them together."""

    fraud_suspects: int
    benign_suspects: int
    unlabelled_suspects: int
    """The three counts of suspects are of addresses that were first accused in the period."""
    precision: Estimate | None
    """Among labelled suspects. None with no benign label in the period, as it could only be 1."""
    least_precision: Estimate | None
    """The precision if every unlabelled suspect is benign."""
    caught: int
    caught_before: int
    """How many of `caught` were already accused when the period began."""
    recall: Estimate | None
    median_seconds_to_alert: Statistic | None
    takings_after_alert: Statistic | None
    """The mean share of income that came after the alert, over frauds that were caught and paid."""
    all_coin_after_alert: Statistic | None
    """The share of all frauds' coin that came after an alert. Missed frauds count too."""

    @property
    def is_silent(self) -> bool:
        """Whether the detector caught no fraud, and accused no new address in the period."""
        return not (self.caught or self.least_precision)


class _FraudIncome(NamedTuple):
    share_after_alert: float
    """There are no prices here, so each asset is weighted by its number of inflows."""
    coin_wei: float
    coin_wei_after_alert: float


class LabelledActivity:
    """Records when labelled addresses appear on the chain, and what the frauds receive."""

    def __init__(self, chain: Chain, labels: Mapping[bytes, bool]) -> None:
        self._labels = labels
        self._dust_wei = NETWORKS[chain].dust_wei
        self._labelled = pa.array(list(labels), ADDRESS)
        self._frauds = pa.array([address for address in labels if labels[address]], ADDRESS)
        self._inflows = [pl.DataFrame(schema=_INFLOWS)]
        self._first_seen: dict[bytes, int] = {}
        """The block time of each address's first appearance, the warm-up included."""
        self.in_period: set[bytes] = set()

    def add(self, batch: ChainBatch, *, is_in_period: bool) -> None:
        """Record a batch. Only what frauds receive in the period counts as their income."""
        first_times = self._first_times(batch)
        for address, time in first_times.items():
            self._first_seen.setdefault(address, time)
        if is_in_period:
            self.in_period.update(first_times)
            transactions = batch.transactions
            succeeded = transactions.filter(pc.fill_null(transactions["succeeded"], True))
            fungible = batch.token_transfers.filter(~pc.field("is_nft"))
            self._inflows += map(self._to_frauds, (succeeded, batch.internal_transfers, fungible))

    def measure(self, alerts: Mapping[bytes, FirstAlert], seed: int) -> DetectorFigures:
        """Return the figures of a detector, given its first alert on each address."""
        new = {address: alert for address, alert in alerts.items() if alert.is_in_period}
        suspect_labels = [self._labels.get(address) for address in new]
        right, wrong = suspect_labels.count(True), suspect_labels.count(False)
        frauds = sorted(address for address in self.in_period if self._labels[address])
        caught = [address for address in frauds if address in alerts]
        newly_caught = [address for address in caught if address in new]
        income = self._income({address: alerts[address].block for address in caught})
        delays = [max(new[fraud].time - self._first_seen[fraud], 0) for fraud in newly_caught]
        shares = [income[fraud].share_after_alert for fraud in caught if fraud in income]
        paid = (income[fraud] for fraud in frauds if fraud in income)
        coins = [(fraud.coin_wei_after_alert, fraud.coin_wei) for fraud in paid if fraud.coin_wei]
        has_benign = wrong or len(frauds) < len(self.in_period)
        return DetectorFigures(
            fraud_suspects=right,
            benign_suspects=wrong,
            unlabelled_suspects=len(new) - right - wrong,
            precision=proportion(right, right + wrong) if has_benign else None,
            least_precision=proportion(right, len(new)),
            caught=len(caught),
            caught_before=len(caught) - len(newly_caught),
            recall=proportion(len(caught), len(frauds)),
            median_seconds_to_alert=_bootstrap(delays, np.median, seed),
            takings_after_alert=_bootstrap(shares, np.mean, seed),
            all_coin_after_alert=_bootstrap(coins, lambda c: c[:, 0].sum() / c[:, 1].sum(), seed),
        )

    def _income(self, alert_blocks: Mapping[bytes, int]) -> dict[bytes, _FraudIncome]:
        """Sum what each fraud received. A flow in the alert's own block came too soon to stop."""
        schema = {"address": pl.Binary, "alert": pl.Int64}
        alerts = pl.DataFrame(list(alert_blocks.items()), schema, orient="row")
        units, after, count = pl.col("units"), pl.col("after"), pl.col("len")
        is_coin = pl.col("asset") == _COIN
        rows = (
            pl.concat(self._inflows)
            .join(alerts, "address", how="left", maintain_order="left")
            .group_by("address", "asset", maintain_order=True)
            .agg(pl.len(), units.sum(), after=units.filter(pl.col("block") > pl.col("alert")).sum())
            .group_by("address", maintain_order=True)
            .agg(
                share_after_alert=(after / units * count).sum() / count.sum(),
                coin_wei=units.filter(is_coin).sum(),
                coin_wei_after_alert=after.filter(is_coin).sum(),
            )
        )
        return {row.pop("address"): _FraudIncome(**row) for row in rows.iter_rows(named=True)}

    def _first_times(self, batch: ChainBatch) -> dict[bytes, int]:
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
        return dict(zip(first["address"].to_pylist(), first["time_min"].to_pylist(), strict=True))

    def _to_frauds(self, table: pa.Table) -> pl.DataFrame:
        """Select what frauds received from others, without dust and empty token transfers."""
        table = table.filter(pc.is_in(table["to_address"], self._frauds))
        table = table.filter(pc.field("from_address") != pc.field("to_address"))
        is_token = "token_address" in table.column_names
        columns = {
            "address": table["to_address"].to_pylist(),
            "asset": table["token_address"].to_pylist() if is_token else [_COIN] * len(table),
            "block": table["block_number"].to_numpy(),
            "units": base_units(np.ascontiguousarray(byte_matrix(table["value"]))),
        }
        dust = 0 if is_token else float(self._dust_wei)
        return pl.DataFrame(columns, _INFLOWS).filter(pl.col("units") > dust)


def _bootstrap(
    per_fraud: Sequence[object], statistic: Callable[[NDArray[np.float64]], Any], seed: int
) -> Statistic | None:
    if not per_fraud:
        return None
    rows, rng = np.array(per_fraud, np.float64), np.random.default_rng(seed)
    low = high = None
    if len(rows) >= _MIN_RESAMPLED:
        draws = [statistic(rng.choice(rows, len(rows))) for _ in range(_RESAMPLES)]
        low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return Statistic(value=float(statistic(rows)), low=low, high=high, frauds=len(rows))
