"""The rule stage: chain records in, signals out."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, takewhile
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from txhound.alerts.incident import KEPT_SIGNALS
from txhound.alerts.signal import Role, Signal
from txhound.chain.networks import Chain
from txhound.chain.records import TRANSACTIONS, ChainBatch
from txhound.features.keeper import RecordKeeper
from txhound.features.layout import address_words
from txhound.labels.roster import Roster
from txhound.memory import Memory
from txhound.rules.ancestry import DESCENT, Ancestry
from txhound.rules.blocks import Blocks
from txhound.rules.origins.keeper import Origins
from txhound.rules.registry import configured
from txhound.rules.rule import Context
from txhound.settings import Settings
from txhound.stages import BEFORE_GENESIS, State, Stateful, UndoFloor, Usage, prefixed, unprefixed

_BY_BLOCK = attrgetter("block_number")


class RuleStage:
    def __init__(self, chain: Chain, settings: Settings, *, undo_blocks: int = 0) -> None:
        self._chain = chain
        self.roster = Roster(chain, allow=settings.allow, watch=settings.watch)
        self.origins = Origins(chain, settings.max_addresses, undo_blocks)
        context = Context(chain, self.roster, self.origins, undo_blocks)
        self._rules = [rule(context, options) for rule, options in configured(settings.rules)]
        self._floor = UndoFloor(undo_blocks)
        self._tables: dict[str, Stateful] = {"origins": self.origins}
        self.memories: dict[str, Memory[Any, Any]] = {}
        for rule in self._rules:
            self._tables |= {f"{rule.name}.{n}": it for n, it in rule.holdings.tables.items()}
            self.memories |= {f"{rule.name}.{n}": it for n, it in rule.holdings.memories.items()}

    @classmethod
    def warm_up(cls, settings: Settings) -> None:
        """Checks the rules' options, and compiles or loads their kernels now."""
        row = {"block_number": 0, "block_timestamp": 0, "value": bytes([1] * 32)}
        row |= {"from_address": bytes([1] * 20), "to_address": bytes([2] * 20)}
        stage = cls(Chain.ETHEREUM, settings.model_copy(update={"max_addresses": 1}), undo_blocks=1)
        stage.process(ChainBatch(pa.Table.from_pylist([row], TRANSACTIONS)))
        stage.rollback(BEFORE_GENESIS)

    def process(self, batch: ChainBatch, *, final: bool = False) -> list[tuple[Signal, ...]]:
        """Signals in block order, in groups that are of one block and all fit in one finding."""
        if batch.last_block is None:
            return []
        self._floor.advance(batch.last_block, final=final)
        for memory in self.memories.values():
            memory.settle_through(self._floor.block)
        blocks = Blocks(batch, self._chain, final=final)
        self.origins.process(batch, blocks.moves, final=final)
        for rule in self._rules:
            if found := list(rule.inspect(blocks)):
                blocks.signals = sorted([*blocks.signals, *found], key=_BY_BLOCK)
        return list(_groups(self._tied(blocks.signals)))

    def usage(self) -> dict[str, Usage]:
        tables = {n: it.usage() for n, it in self._tables.items() if isinstance(it, RecordKeeper)}
        return tables | {name: memory.usage() for name, memory in self.memories.items()}

    def rollback(self, block: int) -> None:
        self._floor.check(block)
        for table in self._tables.values():
            table.rollback(block)
        for memory in self.memories.values():
            memory.undo_after(block)

    def snapshot(self) -> State:
        state = {**self._floor.snapshot(), **prefixed("roster", self.roster.snapshot())}
        for name, table in self._tables.items():
            state |= prefixed(name, table.snapshot())
        return state | {name: memory.save() for name, memory in self.memories.items()}

    def restore(self, state: State) -> None:
        self._floor.restore(state)
        self.roster.restore(unprefixed("roster", state))
        for name, table in self._tables.items():
            table.restore(unprefixed(name, state))
        for name, memory in self.memories.items():
            if name in state:
                memory.load(state[name])

    def _tied(self, signals: list[Signal]) -> Iterator[Signal]:
        """Ties a signal that has no ties of its own to its suspects and their ancestors."""
        asked = [(it, s.block_number) for s in signals if not s.ties for it in s.suspects]
        rows = np.zeros(len(asked), DESCENT)
        rows["address"] = address_words([bytes.fromhex(suspect[2:]) for suspect, _ in asked])
        rows["last_block"] = [block for _, block in asked]
        ancestry = Ancestry.of(self.origins, [rows])
        for signal in signals:
            if signal.ties:
                yield signal
            elif suspects := signal.suspects:
                then = signal.block_number, self.roster, signal.block_timestamp
                # A victim's payment may be the first that was seen of the thief's address.
                victims = {address for address, role in signal.parties if role is Role.VICTIM}
                ties = list(suspects)
                for suspect in suspects:
                    line = ancestry.line(bytes.fromhex(suspect[2:]), *then)
                    ties += takewhile(lambda it: it not in victims, line)  # noqa: B023
                yield replace(signal, ties=tuple(dict.fromkeys(ties)))


def _groups(signals: Iterator[Signal]) -> Iterator[tuple[Signal, ...]]:
    for _, of_block in groupby(signals, _BY_BLOCK):
        every = tuple(of_block)
        for start in range(0, len(every), KEPT_SIGNALS):
            yield every[start : start + KEPT_SIGNALS]
