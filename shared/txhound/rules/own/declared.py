"""A rule that the settings declare: a condition, and perhaps a count or sum over a window."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from math import isfinite
from operator import itemgetter
from typing import Any, Literal, Self, TypeVar

import polars as pl
from pydantic import Field, field_validator, model_validator

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Evidence, Role, RuleSignal
from txhound.chain.addresses import ZERO_ADDRESS, from_hex
from txhound.chain.amounts import decimal_coins
from txhound.chain.assets import NATIVE
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.decoded import DecodedBatch
from txhound.errors import printable
from txhound.rules.own.abi import parse_event
from txhound.rules.own.conditions import compile_expression
from txhound.rules.own.own_rule import MAX_TEXT, OwnOptions, OwnRule, Place, addresses_in
from txhound.rules.own.tables import ROW, BatchTables
from txhound.rules.rule import RuleContext
from txhound.setting_tables import SeverityId

_SUM = "_sum"
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_MAX_ENTRIES = 256
_MAX_SHOWN = 100

_Row = Mapping[str, Any]
_Built = TypeVar("_Built")


class DeclaredOptions(OwnOptions):
    """A table `[rules.NAME]` that declares a rule, as docs/own-rules.md describes it."""

    on: Literal["transactions", "flows", "events"]
    event: str | None = None
    when: str = "true"
    severity: SeverityId = Severity.MEDIUM
    message: str = Field(min_length=1, max_length=MAX_TEXT)
    action: str = Field("", max_length=MAX_TEXT)
    suspect: str | None = None
    victim: str | None = None
    per: tuple[str, ...] = ()
    window_seconds: int | None = Field(None, ge=1, le=90 * DAY_SECONDS)
    min_count: int = Field(1, ge=1)
    sum: str | None = None
    min_sum: float | None = None

    @field_validator("per", mode="before")
    @classmethod
    def _one_or_more(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if (self.on == "events") != (self.event is not None):
            raise ValueError('event: goes with on = "events", which needs it')
        if (self.min_count > 1 or self.min_sum is not None) != (self.window_seconds is not None):
            raise ValueError("window_seconds: goes with min_count or min_sum, which need it")
        if (self.sum is None) != (self.min_sum is None):
            raise ValueError("sum: goes with min_sum, which needs it")
        table = self._checked("event", lambda: self.table_of(BatchTables.empty()))
        self.expressions(table)
        known = [name for name in table.columns if name != ROW]
        addresses = [it for it in known if it.endswith("_address") or it == "signer"]
        if self.event:
            addresses += (
                it.name for it in parse_event(self.event).parameters if it.type == "address"
            )
        for option, names, allowed in (
            ("per", self.per, known),
            ("suspect", filter(None, [self.suspect]), addresses),
            ("victim", filter(None, [self.victim]), addresses),
            ("message", _PLACEHOLDER.findall(self.message), [*known, "count", "sum"]),
        ):
            if unknown := [name for name in names if name not in allowed]:
                raise ValueError(f"{option}: {unknown[0]!r} is none of {', '.join(allowed)}")
        return self

    def table_of(self, tables: BatchTables) -> pl.DataFrame:
        if self.event is not None:
            return tables.events(parse_event(self.event))
        return tables.flows() if self.on == "flows" else tables.transactions()

    def expressions(self, table: pl.DataFrame) -> tuple[pl.Expr, pl.Expr]:
        """Return the condition, and what to add up."""
        when = self._checked(
            "when", lambda: compile_expression(self.when, table, is_condition=True)
        )
        if not (text := self.sum):
            return when, pl.lit(0.0)
        return when, self._checked(
            "sum", lambda: compile_expression(text, table, is_condition=False)
        )

    @staticmethod
    def _checked(option: str, build: Callable[[], _Built]) -> _Built:
        try:
            return build()
        except ValueError as error:
            raise ValueError(f"{option}: {error}") from None


class DeclaredRule(OwnRule[DeclaredOptions]):
    """Reports each row that meets a condition, or each that fills its window."""

    options_type = DeclaredOptions

    def __init__(self, context: RuleContext, options: DeclaredOptions) -> None:
        super().__init__(context, options)
        self._when, self._sum = options.expressions(options.table_of(BatchTables.empty()))
        self._windows = self.add_map(
            "windows",
            str,
            tuple[tuple[int, int, float], ...],
            keep_seconds=options.window_seconds or 1,
        )
        """By the values of `per`: the time, number and sum of the rows since the last signal."""

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        table = self.options.table_of(BatchTables(batch, self.label_index, self.prices))
        if table.is_empty() or (matches := table.filter(self._when)).is_empty():
            return
        added = self._sum.cast(pl.Float64)
        matches = matches.with_columns(
            pl.when(added.is_finite()).then(added).otherwise(0.0).alias(_SUM)
        )
        for _, of_block in groupby(self._due(matches), itemgetter("block_number")):
            due = list(of_block)
            yield from self.limited((self._report(batch, row) for row in due), len(due))

    def _due(self, matches: pl.DataFrame) -> Iterator[_Row]:
        """Yield the rows to report, each with its count and sum."""
        if not self.options.window_seconds:
            for row in matches.iter_rows(named=True):
                yield {"count": 1, "sum": row[_SUM], **row}
            return
        # Few rows fill a window, so only those are read whole.
        columns = (
            matches[it].to_list() for it in ("block_number", "block_time", _SUM, *self.options.per)
        )
        for index, (block, now, added, *per) in enumerate(zip(*columns, strict=True)):
            if totals := self._add(_key(per), block, now, added):
                yield matches.row(index, named=True) | totals

    def _add(self, key: str, block: int, now: int, added: float) -> dict[str, float] | None:
        """Add a row to its window. If that is then full, return its totals and start again."""
        options, count, total, entries = self.options, 0, 0.0, []
        start = now - (options.window_seconds or 0)
        for entry in (*(self._windows.get(key) or ()), (now, 1, added)):
            if entry[0] > start:
                entries.append(entry)
                count, total = count + entry[1], total + entry[2]
        if count >= options.min_count and (options.min_sum is None or total >= options.min_sum):
            self._windows.remove(key, block)
            return {"count": count, "sum": total}
        if len(entries) > _MAX_ENTRIES:
            # Join the two that are closest in time, under the earlier of their times.
            at = min(range(_MAX_ENTRIES), key=lambda it: entries[it + 1][0] - entries[it][0])
            (time, *first), (_, *second) = entries[at : at + 2]
            entries[at : at + 2] = [(time, int(first[0] + second[0]), first[1] + second[1])]
        self._windows.put(key, tuple(entries), block)
        return None

    def _report(self, batch: DecodedBatch, row: _Row) -> RuleSignal:
        options, hashed = self.options, row["transaction_hash"]
        at = Place(row["block_number"], row["block_time"], from_hex(hashed) if hashed else None)
        named = [(options.suspect, Role.SUSPECT), (options.victim, Role.VICTIM)]
        is_sum_in_dollars = options.sum == "value_usd"
        return self.own_signal(
            at,
            severity=Severity(options.severity),
            message=_PLACEHOLDER.sub(lambda match: _shown(row[match[1]]), options.message),
            action=options.action,
            parties=[(from_hex(row[it]), role) for it, role in named if it and row[it]],
            involved=addresses_in(" ".join(it for it in row.values() if isinstance(it, str))),
            evidence=self._evidence(batch, row, at),
            key=_key(row[it] for it in options.per) if options.per else None,
            value_usd=row["sum"] if is_sum_in_dollars else None,
        )

    def _evidence(self, batch: DecodedBatch, row: _Row, at: Place) -> Evidence:
        if self.options.on == "flows":
            return self.cite(batch.flows_at([row[ROW]])[0])
        if self.options.on == "events":
            contract, signer = from_hex(row["contract_address"]), from_hex(row["signer"] or "0x")
            return self.cite_event(at, "event", contract, (signer or contract, contract))
        ends = from_hex(row["from_address"]), from_hex(row["to_address"] or "0x") or ZERO_ADDRESS
        wei = int.from_bytes(batch.records.transactions["value"][row[ROW]].as_py())
        return self.cite_event(at, "transaction", NATIVE, ends, wei)


def _key(values: Iterable[object]) -> str:
    return " ".join(map(str, values))


def _shown(value: object) -> str:
    if isinstance(value, float) and isfinite(value):
        return (
            f"{value:,.0f}" if abs(value) >= 1000 or value.is_integer() else decimal_coins(value, 5)
        )
    return "unknown" if value is None else printable(str(value))[:_MAX_SHOWN]
