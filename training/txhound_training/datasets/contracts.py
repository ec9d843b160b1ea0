"""Reads contracts' labelled code: a folder's contracts.parquet."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from txhound.errors import InputError, short_error
from txhound.sources.limits import MAX_CODE_BYTES

CONTRACTS_FILE = "contracts.parquet"
_LABELS = ["fraud", "benign", "unlabelled"]


def contract_files(paths: Sequence[Path]) -> list[Path]:
    """Return the file of each of these folders that has one, and of each folder inside them."""
    patterns = CONTRACTS_FILE, f"*/{CONTRACTS_FILE}"
    return sorted({file.resolve() for path in paths for it in patterns for file in path.glob(it)})


def read_contracts(files: Sequence[Path]) -> pl.DataFrame:
    """Return `code`, `is_fraud`, `family` and `date`. Unlabelled code counts as benign."""
    return pl.concat(map(_read, files)).unique("code", keep="first").sort("family", "code")


def _read(path: Path) -> pl.DataFrame:
    try:
        rows = pl.read_parquet(path).rename(str.lower)
        if rows.schema.get("code") == pl.String:
            rows = rows.with_columns(pl.col("code").str.strip_prefix("0x").str.decode("hex"))
        label = pl.col("label").cast(pl.String).str.strip_chars().str.to_lowercase()
        optional = {
            name: pl.col(name) if name in rows else pl.lit(None) for name in ("family", "date")
        }
        rows = rows.select(
            code=pl.col("code").cast(pl.Binary).bin.head(MAX_CODE_BYTES),
            label=label,
            family=optional["family"].cast(pl.String).fill_null(pl.col("code").bin.encode("hex")),
            date=optional["date"].cast(pl.Date),
        )
    except (pl.exceptions.PolarsError, OSError) as error:
        cause = "needs the columns code and label, and may have family and date"
        raise InputError(f"{cause}: {short_error(error)}", path) from error
    is_good = rows["label"].is_in(_LABELS).fill_null(False) & rows["code"].is_not_null()
    if not is_good.all():
        cause = f"a row needs code, and one of the labels {', '.join(_LABELS)}"
        raise InputError(cause, path, int((~is_good).arg_true()[0]) + 1)
    return rows.with_columns(is_fraud=pl.col("label") == "fraud").drop("label")
