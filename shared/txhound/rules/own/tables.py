"""A batch's transactions, value flows and events as the Polars tables that own rules read.

Their columns are public: docs/own-rules.md describes them.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from numpy.typing import NDArray

from txhound.chain.assets import NATIVE, asset_name
from txhound.chain.columns import as_bytes, base_units, byte_matrix, numbers_of
from txhound.chain.decoded import DecodedBatch
from txhound.chain.events import WORD_BYTES
from txhound.chain.flows import FlowKind
from txhound.chain.networks import ETHEREUM, WEI_PER_COIN
from txhound.chain.records import ChainBatch
from txhound.labels.index import LabelIndex
from txhound.prices.book import PriceBook
from txhound.rules.own.abi import AbiEvent, column_of, decode_logs, hex_column

ROW = "_row"
"""The column that holds each row's place in the batch's own table."""

_Columns = dict[str, pl.Series]
_BUILT: WeakKeyDictionary[DecodedBatch, dict[object, pl.DataFrame]] = WeakKeyDictionary()
_KINDS = pl.Series(
    [
        {FlowKind.TRANSACTION: "coin", FlowKind.CREATION: "coin"}.get(kind, kind.name.lower())
        for kind in FlowKind
    ]
)


class BatchTables:
    """Builds each table of one batch when it is first asked for, once for all rules."""

    def __init__(self, batch: DecodedBatch, labels: LabelIndex, prices: PriceBook) -> None:
        self._batch, self._labels, self._prices = batch, labels, prices
        self._built = _BUILT.setdefault(batch, {})

    @staticmethod
    @cache
    def empty() -> "BatchTables":
        """Return tables with no rows, to check a condition against."""
        batch = DecodedBatch(ChainBatch(), ETHEREUM)
        return BatchTables(batch, LabelIndex(ETHEREUM), PriceBook.in_memory(ETHEREUM))

    def transactions(self) -> pl.DataFrame:
        return self._once("transactions", self._transactions)

    def flows(self) -> pl.DataFrame:
        return self._once("flows", self._flows)

    def events(self, event: AbiEvent) -> pl.DataFrame:
        return self._once(event, lambda: self._events(event))

    def _once(self, key: object, build: Callable[[], pl.DataFrame]) -> pl.DataFrame:
        if key not in self._built:
            self._built[key] = build()
        return self._built[key]

    def _transactions(self) -> pl.DataFrame:
        known = self._batch.transactions
        rows = np.flatnonzero(known.by_user[:-1])
        table = known.table.take(rows)
        blocks, times = (numbers_of(table[it], 0) for it in ("block_number", "block_timestamp"))
        wei = base_units(byte_matrix(table["value"]))
        return pl.DataFrame(
            {
                **_places(rows, blocks, times, byte_matrix(table["transaction_hash"])),
                **self._party("from", known.signer[rows], times),
                **self._party("to", known.called[rows], times, may_be_absent=True),
                "amount": wei / WEI_PER_COIN,
                "value_usd": wei * self._prices.trusted_prices(NATIVE, blocks, times),
                "selector": "0x" + pl.Series(table["selector"]).bin.encode("hex"),
                "succeeded": pl.Series(table["succeeded"]),
                **{
                    name: pl.Series(table[name]).cast(pl.Float64)
                    for name in ("nonce", "gas", "gas_used", "gas_price")
                },
            }
        )

    def _flows(self) -> pl.DataFrame:
        batch, named = self._batch, self._prices.assets.named
        rows = np.flatnonzero(batch.flows["amount"] > 0)
        flows = batch.flows.take(rows)
        distinct, numbers = np.unique(
            np.ascontiguousarray(flows["asset"]).view("V20")[:, 0], return_inverse=True
        )
        assets = [(address, named.get(address)) for address in distinct.tolist()]
        units = np.array([10.0**it.decimals if it else np.nan for _, it in assets])[numbers]
        names = pl.Series(
            [asset_name(batch.chain, address) for address, _ in assets], dtype=pl.String
        )
        symbols = pl.Series([it and it.symbol for _, it in assets], dtype=pl.String)
        return pl.DataFrame(
            {
                **_places(rows, flows["block"], flows["time"], flows["hash"]),
                **self._party("from", flows["sender"], flows["time"]),
                **self._party("to", flows["recipient"], flows["time"]),
                "signer": _known(flows["signer"]),
                "kind": _KINDS.gather(flows["kind"].astype(np.int64)),
                "asset": names.gather(numbers),
                "symbol": symbols.gather(numbers),
                "value": np.ascontiguousarray(flows["amount"]),
                "amount": pl.Series(flows["amount"] / units, nan_to_null=True),
                "value_usd": pl.Series(batch.dollars[rows], nan_to_null=True),
            }
        )

    def _events(self, event: AbiEvent) -> pl.DataFrame:
        no_words = np.empty((0, WORD_BYTES), np.uint8)
        blank = {it.name: column_of(it.type, no_words) for it in event.parameters if it.has_column}
        parts = [(np.empty(0, np.intp), blank), *decode_logs(event, self._batch.logs)]
        tables = (self._event_table(rows, arguments) for rows, arguments in parts)
        return pl.concat(tables, how="diagonal").sort(ROW)

    def _event_table(
        self, rows: NDArray[np.intp], arguments: Mapping[str, pl.Series]
    ) -> pl.DataFrame:
        logs = self._batch.logs.array.take(rows)
        columns = {
            **_places(rows, logs["block"], logs["time"], logs["hash"]),
            **self._party("contract", logs["address"], logs["time"]),
            "signer": _known(logs["signer"]),
        }
        own = {
            f"{it}_argument" if it.lower() in columns else it: column
            for it, column in arguments.items()
        }
        return pl.DataFrame(columns | own)

    def _party(
        self,
        prefix: str,
        addresses: NDArray[Any],
        times: NDArray[Any],
        *,
        may_be_absent: bool = False,
    ) -> _Columns:
        """Return the columns of one party: its address, and what the labels say of it."""
        labels, count = self._labels, len(addresses)
        is_watched, is_listed = np.zeros(count, bool), np.zeros(count, bool)
        groups: list[str | None] = [None] * count
        if labels.watched or labels.accused:
            each = as_bytes(addresses) if addresses.ndim > 1 else addresses.tolist()
            for row, address in enumerate(each):
                if address in labels.watched:
                    is_watched[row], groups[row] = True, next(iter(labels.groups(address)), None)
                elif address in labels.accused:
                    is_listed[row] = bool(labels.listings(address, int(times[row])))
        return {
            f"{prefix}_address": _known(addresses) if may_be_absent else hex_column(addresses),
            f"{prefix}_watched": pl.Series(is_watched),
            f"{prefix}_group": pl.Series(groups, dtype=pl.String),
            f"{prefix}_listed": pl.Series(is_listed),
        }


def _places(
    rows: NDArray[np.intp], blocks: NDArray[Any], times: NDArray[Any], hashes: NDArray[Any]
) -> _Columns:
    return {
        ROW: pl.Series(rows),
        "block_number": pl.Series(blocks.astype(np.int64)),
        "block_time": pl.Series(times.astype(np.int64)),
        "transaction_hash": _known(hashes),
    }


def _known(values: NDArray[Any]) -> pl.Series:
    """Convert to hex, with null where the batch has zero for what is not known."""
    column = hex_column(values)
    zero = hex_column(np.zeros((1, *values.shape[1:]), values.dtype))
    return column.set(column == zero, None)
