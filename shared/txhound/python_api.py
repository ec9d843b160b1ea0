"""The functions that `txhound` exports. docs/python.md describes their common arguments.

Each raises InputError for bad input. What a command would note on standard error, such as a loss
of precision, is logged as a warning.
"""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from txhound.alerts.ocsf import replay_alert
from txhound.analysis import explain as explaining
from txhound.analysis.score_sheet import ScoreSheet
from txhound.analysis.trace.files import trace_history
from txhound.analysis.trace.results import TraceRequest
from txhound.chain.addresses import parse_address, to_hex
from txhound.chain.columns import addresses_of
from txhound.chain.networks import parse_chain
from txhound.errors import InputError, short_error
from txhound.labels.store import stored_labels
from txhound.scan_job import ScanJob
from txhound.settings import Settings, load_settings
from txhound.sources.history import files_source
from txhound.sources.source import OpenSource
from txhound.wallets.features import WALLET_FEATURES, feature_matrix
from txhound.wallets.layout import WALLET

log = logging.getLogger("txhound")


@runtime_checkable
class Table(Protocol):
    """An Arrow, Polars or pandas table, or any other that exports an Arrow stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


_Path: TypeAlias = str | PathLike[str]
History: TypeAlias = _Path | Table | Iterable[_Path | Table]
GivenSettings: TypeAlias = Mapping[str, object] | _Path | None


def scan(
    paths: History,
    *,
    chain: str | None = None,
    model: _Path | None = None,
    settings: GivenSettings = None,
) -> Iterator[dict[str, Any]]:
    """Yield the OCSF alerts that `txhound scan` prints. Bad input raises before it returns."""
    job = _job(paths, chain, model, settings)
    return (replay_alert(it, job.console_url) for _, result in job.run() for it in result.findings)


def scores(
    paths: History,
    *,
    chain: str | None = None,
    model: _Path | None = None,
    settings: GivenSettings = None,
) -> pl.DataFrame:
    """Return the table that `txhound scan --scores` writes: a row for each address and kind."""
    job = _job(paths, chain, model, settings)
    sheet = ScoreSheet(job.pipeline)
    for batch, result in job.run():
        sheet.add(batch, result)
    return sheet.table()


def features(
    paths: History, *, chain: str | None = None, settings: GivenSettings = None
) -> pl.DataFrame:
    """Return each wallet's `address`, `last_block`, and features as of that block, unscaled.

    A feature is null where the history cannot show it. A later release may add columns.
    """
    job, names = _job(paths, chain, None, settings), list(WALLET_FEATURES)
    deque(job.run(), maxlen=0)
    parts = [
        pl.DataFrame(feature_matrix(wallets, names), names, orient="row").select(
            pl.Series("address", map(to_hex, addresses_of(wallets)), pl.String),
            pl.Series("last_block", wallets["last_block"]),
            pl.all().fill_nan(None),
        )
        for wallets in (np.empty(0, WALLET), *job.pipeline.features.wallets.all_records())
    ]
    return pl.concat(parts).sort("address")


def explain(
    address: str,
    paths: History,
    *,
    chain: str | None = None,
    model: _Path | None = None,
    settings: GivenSettings = None,
) -> dict[str, Any]:
    """Return what `txhound explain --json` prints: why an address has an alert, or has none."""
    wanted, job = parse_address(address), _job(paths, chain, model, settings)
    deque(job.run(), maxlen=0)
    return explaining.explanation_document(explaining.explain(job.pipeline, wanted))


def trace(
    address: str,
    paths: History,
    *,
    chain: str | None = None,
    settings: GivenSettings = None,
    backward: bool = False,
    token: str | None = None,
    depth: int = TraceRequest.depth,
    branches: int = TraceRequest.branches,
    max_nodes: int = TraceRequest.max_nodes,
    hub_degree: int = TraceRequest.hub_degree,
    from_block: int = 0,
    to_block: int | None = None,
    coin_price: float | None = None,
) -> dict[str, Any]:
    """Return what `txhound trace --json` prints. The arguments are named after its flags."""
    request = TraceRequest(
        address=to_hex(parse_address(address)),
        backward=backward,
        token=None if token is None else to_hex(parse_address(token)),
        depth=depth,
        branches=branches,
        max_nodes=max_nodes,
        hub_degree=hub_degree,
        first_block=from_block,
        last_block=to_block,
        coin_dollars=coin_price,
    )
    loaded = _settings(settings, model=None)
    named = parse_chain(chain) if chain else None
    history = _source(paths, loaded)(named)
    for note in history.notes:
        log.warning("%s", note)
    found = trace_history(history, named, request, loaded, stored_labels(loaded))
    return msgspec.json.decode(msgspec.json.encode(found), type=dict[str, Any])


def _job(paths: History, chain: str | None, model: _Path | None, given: GivenSettings) -> ScanJob:
    settings = _settings(given, model)
    source, named = _source(paths, settings), parse_chain(chain) if chain else None
    job = ScanJob(source, settings, chain=named, labels=stored_labels(settings))
    for note in job.notes:
        log.warning("%s", note)
    return job


def _settings(given: GivenSettings, model: _Path | None) -> Settings:
    if given is None or isinstance(given, Mapping):
        return load_settings(None, given, model=model)
    return load_settings(Path(given), model=model)


def _source(history: History, settings: Settings) -> OpenSource:
    parts = [history] if isinstance(history, str | PathLike | Table) else list(history)
    if not parts:
        raise InputError("there are no paths to scan")
    files = [Path(part) for part in parts if isinstance(part, str | PathLike)]
    tables = [_arrow_table(part) for part in parts if not isinstance(part, str | PathLike)]
    return files_source(files, settings, tables=tables)


def _arrow_table(table: Any) -> pa.Table:
    if not hasattr(table, "__arrow_c_stream__"):
        raise InputError(f"a {type(table).__name__} is neither a path nor a table")
    if hasattr(table, "select_dtypes"):
        # pandas keeps an amount of over 64 bits as a Python integer, which Arrow cannot hold.
        table = table.apply(lambda it: it.map(_as_text) if it.dtype == object else it)
    try:
        return pa.table(table)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(f"the table cannot be read: {short_error(error)}") from error


def _as_text(cell: object) -> object:
    return str(cell) if isinstance(cell, int) and not isinstance(cell, bool) else cell
