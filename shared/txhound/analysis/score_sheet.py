"""Collects the table of `--scores`: every address of a scan, as of its last activity."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.addresses import from_hex
from txhound.chain.columns import Records, addresses_of
from txhound.chain.records import ChainBatch
from txhound.models.scorers import Scores
from txhound.pipeline import BatchResult, Pipeline
from txhound.tokens.captures import TokenCaptures
from txhound.wallets.layout import WALLET

WALLET_KIND, TOKEN_KIND, CODE_KIND = "wallet", "contract", "code"

_PARTY_COLUMNS = ("from_address", "to_address", "contract_address")


class ScoreSheet:
    """Collects each address's latest scores. It grows with addresses, not with their activity."""

    def __init__(self, pipeline: Pipeline) -> None:
        """Begin with what the pipeline already holds. Make it before the scan runs."""
        self._wallet_stage, alerter = pipeline.features.wallets, pipeline.alerter
        self._wallet_scorer, self._token_scorer = pipeline.scorer.wallets, pipeline.scorer.tokens
        self._flagged = {
            WALLET_KIND: {address for address, _ in alerter.wallets.items()},
            TOKEN_KIND: {address for address, _ in alerter.tokens.items()},
            CODE_KIND: set[bytes](),
        }
        """The addresses that a model has alerted on."""
        columns = dict.fromkeys(["score", *self._token_scorer.model_names], pl.Float64)
        self._tokens = _LatestRows(pl.DataFrame(schema={"address": pl.Binary, **columns}))
        self._code = _LatestRows(pl.DataFrame(schema={"address": pl.Binary, "score": pl.Float64}))
        self._parties = _LatestRows(_parties(ChainBatch()))
        self._wallets = _LatestRows(self._score_without_history().clear())
        pipeline.features.tokens.with_latest = True
        for resumed in pipeline.features.tokens.capture_all():
            self._add_tokens(resumed)

    def add(self, batch: ChainBatch, result: BatchResult) -> None:
        """Take a batch. An address of it that is never scored is a wallet with no history."""
        self._parties.add(_parties(batch))
        self._add_tokens(result.due.tokens)
        if scores := result.code_scores:
            contracts = [from_hex(scored.contract) for scored in scores]
            self._code.add(_rows(contracts, Scores(np.array([it.score for it in scores]), {})))
        for finding in result.findings:
            for signal in finding.model_signals:
                kind = TOKEN_KIND if signal.token else WALLET_KIND
                self._flagged[kind].add(from_hex(signal.suspect))
            scored = (signal for signal in finding.rule_signals if signal.score is not None)
            self._flagged[CODE_KIND].update(from_hex(it) for own in scored for it in own.links)

    def table(self) -> pl.DataFrame:
        """Score every wallet, and return all rows. A model's column is null for other kinds."""
        for records in filter(len, self._wallet_stage.all_records()):
            self._wallets.add(self._score(records))
        default = self._score_without_history().drop("address")
        defaults = self._parties.rows().join(default, how="cross")
        wallets = pl.concat([defaults, self._wallets.rows()]).unique("address", keep="last")
        address, tables = pl.col("address"), []
        kinds = {
            WALLET_KIND: wallets,
            TOKEN_KIND: self._tokens.rows(),
            CODE_KIND: self._code.rows(),
        }
        if len(kinds[CODE_KIND]):
            kinds[CODE_KIND] = kinds[CODE_KIND].with_columns(attack_contract="score")
        for kind, rows in kinds.items():
            suspects = pl.Series(list(self._flagged[kind]), dtype=pl.Binary).implode()
            tables.append(
                rows.sort(address).select(
                    ("0x" + address.bin.encode("hex")).alias("address"),
                    pl.lit(kind).alias("kind"),
                    "score",
                    address.is_in(suspects).alias("flagged"),
                    pl.exclude("address", "score"),
                )
            )
        return pl.concat(tables, how="diagonal")

    def _add_tokens(self, captured: TokenCaptures) -> None:
        """Score the last capture of each token, replacing any earlier scores."""
        rows = {token: row for row, token in enumerate(captured.addresses)}
        latest = captured.take(np.array(list(rows.values()), np.int64))
        if scored := self._token_scorer.score(latest):
            self._tokens.add(_rows(list(rows), scored.scores))

    def _score_without_history(self) -> pl.DataFrame:
        return self._score(np.zeros(1, WALLET))

    def _score(self, wallets: Records) -> pl.DataFrame:
        return _rows(addresses_of(wallets), self._wallet_scorer.score(wallets))


def _rows(addresses: list[bytes], scores: Scores) -> pl.DataFrame:
    column = pl.Series(addresses, dtype=pl.Binary)
    return pl.DataFrame({"address": column, "score": scores.combined, **scores.by_model})


class _LatestRows:
    """Keeps the last row of each address. Dropping the others at each doubling costs little."""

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
