"""Runs a rule that an installed package offers, one block at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import asdict
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from itertools import islice
from math import isfinite
from typing import Any

import msgspec
import polars as pl
from pydantic import ConfigDict

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, RuleSignal
from txhound.chain.addresses import ZERO_ADDRESS, from_hex, parse_address
from txhound.chain.assets import NATIVE
from txhound.chain.clock import block_times
from txhound.chain.decoded import DecodedBatch
from txhound.errors import printable
from txhound.plugin import Block, Signal
from txhound.rules.own.abi import parse_event
from txhound.rules.own.own_rule import MAX_TEXT, OwnOptions, OwnRule, Place, addresses_in
from txhound.rules.own.tables import ROW, BatchTables
from txhound.rules.rule import RuleContext
from txhound.state.database import StorageError
from txhound.state.map import UndoableMap

GROUP = "txhound.rules"
MAX_VALUE_BYTES = 100_000
_MAX_YIELDED = 100_000
_HASH_BYTES = 32


@cache
def installed_plugins() -> dict[str, EntryPoint]:
    """Return the entry points by their rule's name, without importing any."""
    found = {point.name.lower().replace("_", "-"): point for point in entry_points(group=GROUP)}
    return dict(sorted(found.items()))


class PluginOptions(OwnOptions):
    """A plug-in's table `[rules.NAME]`. Any other key in it is passed on to the plug-in."""

    model_config = ConfigDict(extra="allow")


class PluginRule(OwnRule[PluginOptions]):
    """Calls a plug-in for each block. A block on which it raises leaves no trace in its memory."""

    options_type = PluginOptions

    def __init__(self, context: RuleContext, options: PluginOptions) -> None:
        super().__init__(context, options)
        self._memory = self.add_map("memory", str, bytes)

    @cached_property
    def _function(self) -> Callable[[Block], Iterable[Signal] | None]:
        """It is loaded at the first block, so that a broken package is a coverage gap too."""
        return installed_plugins()[self.name].load()  # type: ignore[no-any-return]

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        tables, failure = BatchTables(batch, self.label_index, self.prices), None
        function = self._function
        for number, time in zip(*(it.tolist() for it in block_times(batch.records)), strict=True):
            block = _Block(self.chain, number, time, self.options, tables, self._memory)
            try:
                found = list(islice(function(block) or (), _MAX_YIELDED))
                signals = list(self.limited((self._signal(it, block) for it in found), len(found)))
            except (StorageError, MemoryError):
                raise
            except (Exception, SystemExit) as error:
                failure = failure or error
                continue
            block.commit()
            yield from signals
        if failure:
            raise failure

    def _signal(self, found: Signal, block: "_Block") -> RuleSignal:
        found = msgspec.convert(asdict(found), Signal)
        hashed = from_hex(found.transaction_hash) if found.transaction_hash else None
        if (hashed and len(hashed) != _HASH_BYTES) or not isfinite(found.value_usd):
            raise ValueError("a signal's transaction_hash or value_usd is malformed")
        suspect, victim = (
            parse_address(it) if it else None for it in (found.suspect, found.victim)
        )
        at = Place(block.number, block.time, hashed)
        named = (suspect, Role.SUSPECT), (victim, Role.VICTIM)
        ends = victim or ZERO_ADDRESS, suspect or ZERO_ADDRESS
        return self.own_signal(
            at,
            severity=Severity[found.severity.upper()],
            message=found.message,
            action=found.action,
            parties=[(address, role) for address, role in named if address],
            involved=addresses_in(found.message[:MAX_TEXT].lower()),
            evidence=self.cite_event(at, "transaction", NATIVE, ends),
            key=found.key and printable(found.key)[:MAX_TEXT],
            value_usd=max(found.value_usd, 0),
        )


class _Block:
    """The `Block` that a plug-in is given."""

    def __init__(
        self,
        chain: str,
        number: int,
        time: int,
        options: PluginOptions,
        tables: BatchTables,
        memory: UndoableMap[str, bytes],
    ) -> None:
        self.chain, self.number, self.time = chain, number, time
        self._options, self._tables, self._memory = options, tables, memory
        self._changes: dict[str, bytes | None] = {}

    @cached_property
    def options(self) -> Mapping[str, Any]:
        return deepcopy(self._options.model_extra or {})

    @cached_property
    def transactions(self) -> pl.DataFrame:
        return self._own_rows(self._tables.transactions())

    @cached_property
    def flows(self) -> pl.DataFrame:
        return self._own_rows(self._tables.flows())

    def events(self, signature: str) -> pl.DataFrame:
        return self._own_rows(self._tables.events(parse_event(signature)))

    def recall(self, key: str, default: Any = None) -> Any:
        stored = self._changes[key] if key in self._changes else self._memory.get(key)
        return default if stored is None else msgspec.json.decode(stored)

    def remember(self, key: str, value: Any) -> None:
        stored = msgspec.json.encode(value)
        if len(key.encode()) > MAX_TEXT or len(stored) > MAX_VALUE_BYTES:
            raise ValueError(f"a key may take {MAX_TEXT:,} bytes, and a value {MAX_VALUE_BYTES:,}")
        self._changes[key] = None if value is None else stored

    def commit(self) -> None:
        for key, stored in self._changes.items():
            if stored is None:
                self._memory.remove(key, self.number)
            else:
                self._memory.put(key, stored, self.number)

    def _own_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        numbers = table["block_number"].to_numpy()
        start, end = numbers.searchsorted([self.number, self.number + 1]).tolist()
        return table.slice(start, end - start).drop(ROW)
