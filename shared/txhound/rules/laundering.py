"""The rule `laundering`: how money is moved to hide it, and where the proceeds of a theft go."""

from collections.abc import Iterator
from heapq import merge
from operator import attrgetter

import numpy as np
from msgspec import Struct
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role, RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.columns import Records, as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow
from txhound.rules.laundering_proceeds import ProceedsTrails
from txhound.rules.laundering_relays import RelayTracker, RelayWindows
from txhound.rules.rule import Rule, RuleContext, RuleOptions
from txhound.rules.trails import SignalQuota, TrailLimits
from txhound.rules.trails_routes import mixer_deposit_rows, role_of


class LaunderingOptions(RuleOptions):
    """The settings in `[rules.laundering]`."""

    min_dollars: float = Field(1000, gt=0)
    """The smallest sum in a chain or a fan."""
    quick_minutes: int = Field(60, ge=1, le=10**7)
    slow_hours: int = Field(24, ge=1, le=10**6)
    alert_hops: int = Field(4, ge=2)
    alert_relays: int = Field(5, ge=2)
    alert_deposits: int = Field(5, ge=2)
    proceeds_dollars: float = Field(100, gt=0)
    proceeds_hops: int = Field(12, ge=1)
    proceeds_days: float = Field(90, gt=0)
    signals_per_day: int = Field(25, ge=1)
    """For each thief, source or depositor."""


class DepositStreak(Struct, frozen=True):
    """An address's mixer deposits in a row."""

    count: int
    last_time: int


class Laundering(Rule[LaunderingOptions]):
    """Reports chains of relays, fans, repeated mixer deposits, and the proceeds of a theft."""

    name = "laundering"
    options_type = LaunderingOptions

    def __init__(self, context: RuleContext, options: LaunderingOptions) -> None:
        super().__init__(context, options)
        self._windows = RelayWindows(options.quick_minutes * 60, options.slow_hours * 3600)
        self._relays = RelayTracker(self.storage, options.max_entries, self._windows)
        self.stores["purses"] = self._relays
        self._proceeds = ProceedsTrails(
            self,
            TrailLimits(options.proceeds_dollars, options.proceeds_hops, options.proceeds_days),
            options.signals_per_day,
        )
        self._deposits = self.add_map(
            "deposits", bytes, DepositStreak, keep_seconds=self._windows.slow_seconds
        )
        self._quota = SignalQuota(self, "quota", options.signals_per_day)

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        rows = np.flatnonzero(batch.dollars >= self.options.min_dollars)
        return merge(
            self._chains_and_fans(batch, self._relays.process(batch, rows)),
            self._repeated_deposits(batch.flows_at(mixer_deposit_rows(batch))),
            self._proceeds.inspect(batch),
            key=attrgetter("block_number"),
        )

    def _chains_and_fans(self, batch: DecodedBatch, steps: Records) -> Iterator[RuleSignal]:
        """Report each pattern against one address, since a pattern alone proves no theft."""
        counts = (steps[name].tolist() for name in ("hops", "peels", "gathered"))
        earlier = (as_bytes(steps[name]) for name in ("head", "source"))
        rows = zip(batch.flows_at(steps["row"].tolist()), *counts, *earlier, strict=True)
        for flow, hops, peels, gathered, head, source in rows:
            parties = flow.sender, flow.recipient, source
            if source == flow.recipient or any(self._is_public(batch, flow, it) for it in parties):
                continue
            if self._quota.admits(to_hex(source), flow, dollars=0):
                if gathered > 1:
                    yield self._fan(flow, gathered, source)
                if hops > 1:
                    # A chain from a snapshot of an earlier txhound has no head.
                    yield self._chain(flow, hops, peels, head if any(head) else flow.sender)

    def _is_public(self, batch: DecodedBatch, flow: Flow, party: bytes) -> bool:
        origin = self.origins.at(party, flow.block)
        return bool((origin and origin.is_hub) or role_of(self, batch, flow, party))

    def _chain(self, flow: Flow, hops: int, peels: int, head: bytes) -> RuleSignal:
        is_peeled = 2 * peels >= hops
        how = "keeping a part back" if is_peeled else "soon after it came"
        return self.signal(
            flow,
            kind="peel-chain" if is_peeled else "pass-through",
            phase=AttackPhase.LAUNDERING,
            severity=_severity(hops, self.options.alert_hops),
            headline=f"{'Peel chain' if is_peeled else 'Relays'} starting at {to_hex(head)}",
            reason=f"{to_hex(flow.sender)} sent on {self.amount(flow.asset, flow.value)}, as the "
            f"last of {hops} little-used addresses that each passed the sum on, {how}.",
            parties=[(head, Role.SUSPECT)],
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
            parties=[(flow.recipient, Role.SUSPECT), (source, Role.FUNDER)],
            evidence=[self.cite(flow)],
        )

    def _repeated_deposits(self, deposits: list[Flow]) -> Iterator[RuleSignal]:
        for flow in deposits:
            streak = self._deposits.get(flow.sender)
            goes_on = streak and flow.time <= streak.last_time + self._windows.slow_seconds
            count = 1 + (streak.count if streak and goes_on else 0)
            self._deposits.put(
                flow.sender, DepositStreak(count=count, last_time=flow.time), flow.block
            )
            max_reported = max(self.options.signals_per_day, self.options.alert_deposits)
            if count > 1 and (count <= max_reported or count.bit_count() == 1):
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
