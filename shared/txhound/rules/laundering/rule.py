"""Chains of relays, fans, repeated mixer deposits, and the proceeds of an exploitation."""

from collections.abc import Iterator
from heapq import merge
from operator import attrgetter

import numpy as np

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, Signal, Stage
from txhound.chain.addresses import to_hex
from txhound.features.layout import Records, as_bytes
from txhound.rules.blocks import Blocks
from txhound.rules.laundering.deposits import deposit_rows
from txhound.rules.laundering.kernel import Windows
from txhound.rules.laundering.options import LaunderingOptions
from txhound.rules.laundering.proceeds import Proceeds
from txhound.rules.laundering.purses import Purses
from txhound.rules.moves import Move
from txhound.rules.rule import Context, Rule
from txhound.rules.trails import Quota, role_of


class Laundering(Rule[LaunderingOptions]):
    name = "laundering"
    options_type = LaunderingOptions

    def __init__(self, context: Context, options: LaunderingOptions) -> None:
        super().__init__(context, options)
        self._windows = Windows(options.quick_minutes * 60, options.slow_hours * 3600)
        self._purses = Purses(options.max_entries, context.undo_blocks, self._windows)
        self.holdings.tables["purses"] = self._purses
        self._proceeds = Proceeds(self)
        self._deposits = self.memory("deposits", bytes, tuple[int, int])
        """How many in a row, and the time of the last."""
        self._quota = Quota(self, "quota", options.signals_per_day)

    def inspect(self, blocks: Blocks) -> Iterator[Signal]:
        deposits = deposit_rows(blocks, self.chain)
        rows = np.flatnonzero(blocks.dollars >= self.options.min_dollars)
        return merge(
            self._shapes(blocks, self._purses.process(blocks, rows)),
            self._repeats(blocks.pick(deposits)),
            self._proceeds.inspect(blocks, set(deposits)),
            key=attrgetter("block_number"),
        )

    def _shapes(self, blocks: Blocks, steps: Records) -> Iterator[Signal]:
        counts = (steps[name].tolist() for name in ("hops", "peels", "gathered"))
        earlier = (as_bytes(steps[name]) for name in ("payer", "source"))
        rows = zip(blocks.pick(steps["row"].tolist()), *counts, *earlier, strict=True)
        for move, hops, peels, gathered, payer, source in rows:
            if any(role_of(self, blocks, move, it) for it in (move.sender, move.recipient)):
                continue
            is_fan = gathered > 1 and not role_of(self, blocks, move, source)
            is_chain = hops > 1 and not role_of(self, blocks, move, payer)
            if not (is_fan or is_chain) or source == move.recipient:
                continue
            if self._quota.admits(to_hex(source), move.block, move.time, 0):
                if is_fan:
                    yield self._fan(move, gathered, source)
                if is_chain:
                    yield self._chain(move, hops, peels, payer)

    def _chain(self, move: Move, hops: int, peels: int, payer: bytes) -> Signal:
        is_peeled = 2 * peels >= hops
        how = "keeping a part back" if is_peeled else "soon after it came"
        return self.signal(
            move,
            kind="peel-chain" if is_peeled else "pass-through",
            stage=Stage.LAUNDERING,
            severity=_severity(hops, self.options.alert_hops),
            headline=f"{'Peel chain' if is_peeled else 'Relays'} through {to_hex(move.sender)}",
            reason=f"{to_hex(move.sender)} sent on {self.amount(move.asset, move.value)}, as the "
            f"last of {hops} little-used addresses that each passed the sum on, {how}.",
            parties=[(move.sender, Role.SUSPECT), (payer, Role.SUSPECT)],
            evidence=[self.cite(move)],
        )

    def _fan(self, move: Move, gathered: int, source: bytes) -> Signal:
        return self.signal(
            move,
            kind="fan",
            stage=Stage.LAUNDERING,
            severity=_severity(gathered, self.options.alert_relays),
            headline=f"Money split up and gathered again by {to_hex(move.recipient)}",
            reason=f"{to_hex(move.recipient)} has been paid by {gathered} little-used addresses, "
            f"each passing on money from {to_hex(source)}.",
            parties=[
                *((move.recipient, Role.SUSPECT), (move.sender, Role.SUSPECT)),
                (source, Role.FUNDER),
            ],
            evidence=[self.cite(move)],
        )

    def _repeats(self, deposits: list[Move]) -> Iterator[Signal]:
        for move in deposits:
            count, last = self._deposits.get(move.sender) or (0, move.time)
            count = 1 + (count if move.time <= last + self._windows.slow_seconds else 0)
            self._deposits.put(move.sender, (count, move.time), move.block)
            most = max(self.options.signals_per_day, self.options.alert_deposits)
            if count > 1 and (count <= most or count.bit_count() == 1):
                yield self.signal(
                    move,
                    kind="mixer-deposits",
                    stage=Stage.LAUNDERING,
                    severity=_severity(count, self.options.alert_deposits),
                    headline=f"Repeated mixer deposits by {to_hex(move.sender)}",
                    reason=f"{to_hex(move.sender)} put {self.amount(move.asset, move.value)} into "
                    f"the mixer {to_hex(move.recipient)}, as deposit {count} in a row.",
                    parties=[(move.sender, Role.SUSPECT), (move.recipient, Role.CONTRACT)],
                    evidence=[self.cite(move, "mixer deposit")],
                )


def _severity(count: int, alert_count: int) -> Severity:
    return Severity.LOW if count >= alert_count else Severity.INFORMATIONAL
