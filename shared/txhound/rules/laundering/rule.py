"""Chains of relays, fans, repeated mixer deposits, and the proceeds of an exploitation."""

from collections.abc import Iterator
from heapq import merge
from operator import attrgetter

import numpy as np
from msgspec import Struct

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role, RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.columns import Records, as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow
from txhound.rules.laundering.deposits import deposit_rows
from txhound.rules.laundering.kernel import RelayWindows
from txhound.rules.laundering.options import LaunderingOptions
from txhound.rules.laundering.proceeds import Proceeds
from txhound.rules.laundering.purses import RelayTracker
from txhound.rules.rule import Rule, RuleContext
from txhound.rules.trails import Quota, role_of


class Deposits(Struct, frozen=True):
    """An address's mixer deposits in a row."""

    count: int
    last_time: int


class Laundering(Rule[LaunderingOptions]):
    name = "laundering"
    options_type = LaunderingOptions

    def __init__(self, context: RuleContext, options: LaunderingOptions) -> None:
        super().__init__(context, options)
        self._windows = RelayWindows(options.quick_minutes * 60, options.slow_hours * 3600)
        self._purses = RelayTracker(options.max_entries, context.undo_blocks, self._windows)
        self.stores["purses"] = self._purses
        self._proceeds = Proceeds(self)
        self._deposits = self.memory("deposits", bytes, Deposits)
        self._quota = Quota(self, "quota", options.signals_per_day)

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        deposits = deposit_rows(batch, self.chain)
        rows = np.flatnonzero(batch.dollars >= self.options.min_dollars)
        return merge(
            self._shapes(batch, self._purses.process(batch, rows)),
            self._repeats(batch.flows_at(deposits)),
            self._proceeds.inspect(batch, set(deposits)),
            key=attrgetter("block_number"),
        )

    def _shapes(self, batch: DecodedBatch, steps: Records) -> Iterator[RuleSignal]:
        counts = (steps[name].tolist() for name in ("hops", "peels", "gathered"))
        earlier = (as_bytes(steps[name]) for name in ("payer", "source"))
        rows = zip(batch.flows_at(steps["row"].tolist()), *counts, *earlier, strict=True)
        for flow, hops, peels, gathered, payer, source in rows:
            if any(role_of(self, batch, flow, it) for it in (flow.sender, flow.recipient)):
                continue
            is_fan = gathered > 1 and not role_of(self, batch, flow, source)
            is_chain = hops > 1 and not role_of(self, batch, flow, payer)
            if not (is_fan or is_chain) or source == flow.recipient:
                continue
            if self._quota.admits(to_hex(source), flow.block, flow.time, 0):
                if is_fan:
                    yield self._fan(flow, gathered, source)
                if is_chain:
                    yield self._chain(flow, hops, peels, payer)

    def _chain(self, flow: Flow, hops: int, peels: int, payer: bytes) -> RuleSignal:
        is_peeled = 2 * peels >= hops
        how = "keeping a part back" if is_peeled else "soon after it came"
        return self.signal(
            flow,
            kind="peel-chain" if is_peeled else "pass-through",
            phase=AttackPhase.LAUNDERING,
            severity=_severity(hops, self.options.alert_hops),
            headline=f"{'Peel chain' if is_peeled else 'Relays'} through {to_hex(flow.sender)}",
            reason=f"{to_hex(flow.sender)} sent on {self.amount(flow.asset, flow.value)}, as the "
            f"last of {hops} little-used addresses that each passed the sum on, {how}.",
            parties=[(flow.sender, Role.SUSPECT), (payer, Role.SUSPECT)],
            evidence=[self.cite(flow)],
        )

    def _fan(self, flow: Flow, gathered: int, source: bytes) -> RuleSignal:
        return self.signal(
            flow,
            kind="fan",
            phase=AttackPhase.LAUNDERING,
            severity=_severity(gathered, self.options.alert_relays),
            headline=f"Money split up and gathered again by {to_hex(flow.recipient)}",
            reason=f"{to_hex(flow.recipient)} has been paid by {gathered} little-used addresses, "
            f"each passing on money from {to_hex(source)}.",
            parties=[
                *((flow.recipient, Role.SUSPECT), (flow.sender, Role.SUSPECT)),
                (source, Role.FUNDER),
            ],
            evidence=[self.cite(flow)],
        )

    def _repeats(self, deposits: list[Flow]) -> Iterator[RuleSignal]:
        for flow in deposits:
            run = self._deposits.get(flow.sender)
            goes_on = run and flow.time <= run.last_time + self._windows.slow_seconds
            count = 1 + (run.count if run and goes_on else 0)
            self._deposits.put(flow.sender, Deposits(count=count, last_time=flow.time), flow.block)
            most = max(self.options.signals_per_day, self.options.alert_deposits)
            if count > 1 and (count <= most or count.bit_count() == 1):
                yield self.signal(
                    flow,
                    kind="mixer-deposits",
                    phase=AttackPhase.LAUNDERING,
                    severity=_severity(count, self.options.alert_deposits),
                    headline=f"Repeated mixer deposits by {to_hex(flow.sender)}",
                    reason=f"{to_hex(flow.sender)} put {self.amount(flow.asset, flow.value)} into "
                    f"the mixer {to_hex(flow.recipient)}, as deposit {count} in a row.",
                    parties=[(flow.sender, Role.SUSPECT), (flow.recipient, Role.CONTRACT)],
                    evidence=[self.cite(flow, "mixer deposit")],
                )


def _severity(count: int, alert_count: int) -> Severity:
    return Severity.LOW if count >= alert_count else Severity.INFORMATIONAL
