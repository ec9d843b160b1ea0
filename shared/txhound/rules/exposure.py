"""The rule `exposure`."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, RuleSignal
from txhound.chain.addresses import from_hex, is_reserved, to_hex
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow
from txhound.rules.rule import Rule, RuleContext, RuleOptions
from txhound.rules.trails import SignalQuota, role_of, traceable_rows

_MAX_LISTS_NAMED = 3


class ExposureOptions(RuleOptions):
    """The settings in `[rules.exposure]`."""

    min_dollars: float = Field(20, gt=0)
    max_hops: int = Field(3, ge=1)
    memory_days: float = Field(30, gt=0)
    signals_per_day: int = Field(25, ge=1)
    """For each listed address and direction."""


class Taint(Struct, frozen=True):
    """Money that an address holds from a listed address."""

    source: str
    """The listed address, in hex."""
    hops: int
    since: int
    dollars: float
    """What the address has yet to pass on. No more than it received can be the source's."""


class Exposure(Rule[ExposureOptions]):
    """Reports money that goes to a listed address, or comes from one within a few hops."""

    name = "exposure"
    options_type = ExposureOptions

    def __init__(self, context: RuleContext, options: ExposureOptions) -> None:
        super().__init__(context, options)
        self._taints = self.add_map(
            "taints", bytes, Taint, keep_seconds=options.memory_days * DAY_SECONDS
        )
        self._payers = self.add_map("payers", bytes, bool)
        """Who paid a listed address, by the listed address and the payer's, joined."""
        self._quota = SignalQuota(self, "quota", options.signals_per_day)

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        if not (accused := self.label_index.accused):
            return
        rows = traceable_rows(batch, self.options.min_dollars)
        senders, recipients = (
            as_bytes(batch.flows[name][rows]) for name in ("sender", "recipient")
        )
        tainted = self._taints.fetch(senders)
        for row, sender, recipient in zip(rows.tolist(), senders, recipients, strict=True):
            is_from = sender in accused or sender in tainted
            if (is_from or recipient in accused) and sender != recipient:
                flow, dollars = batch.flows_at([row])[0], float(np.nan_to_num(batch.dollars[row]))
                # Anyone can make a token and spray it, so only a known asset carries a taint.
                taint = self._taint_of(sender, flow.time) if is_from else None
                if taint and dollars:
                    yield from map(_with_listing, self._outflow(batch, flow, taint, dollars))
                elif not taint and self.label_index.listings(recipient, flow.time):
                    yield from map(_with_listing, self._payment(batch, flow, dollars))

    def _taint_of(self, address: bytes, now: int) -> Taint | None:
        if self.label_index.listings(address, now):
            return Taint(to_hex(address), hops=0, since=now, dollars=float("inf"))
        taint = self._taints.get(address)
        if not taint or now > taint.since + self.options.memory_days * DAY_SECONDS:
            return None
        return taint if self.label_index.listings(from_hex(taint.source), now) else None

    def _payment(self, batch: DecodedBatch, flow: Flow, dollars: float) -> Iterator[RuleSignal]:
        listed, payer = flow.recipient, flow.sender
        if is_reserved(payer):
            return
        self._payers.put(listed + payer, True, flow.block)
        if self._admits(f"to {to_hex(listed)}", flow, payer, dollars):
            role = role_of(self, batch, flow, payer) or Role.VICTIM
            yield self.signal(
                flow,
                kind="payment",
                phase=None,
                severity=Severity.MEDIUM if role is Role.VICTIM else Severity.LOW,
                headline=f"Payment to the listed address {to_hex(listed)}",
                reason=f"{to_hex(payer)} paid {self.amount(flow.asset, flow.value)} directly "
                f"(1 hop) to {self._listing(listed, flow.time)}.",
                parties=[(listed, Role.SUSPECT), (payer, role)],
                evidence=[self.cite(flow)],
                correlation_keys=[to_hex(listed)],
            )

    def _outflow(
        self, batch: DecodedBatch, flow: Flow, taint: Taint, dollars: float
    ) -> Iterator[RuleSignal]:
        listed, hops = from_hex(taint.source), taint.hops + 1
        carried = min(dollars, taint.dollars)
        if taint.hops:
            if (left := taint.dollars - dollars) >= self.options.min_dollars:
                self._taints.put(flow.sender, replace(taint, dollars=left), flow.block)
            else:
                self._taints.remove(flow.sender, flow.block)
            if flow.signer not in (None, flow.sender) or role_of(self, batch, flow, flow.sender):
                return
        if flow.recipient == listed or is_reserved(flow.recipient):
            return
        if not self._admits(f"from {taint.source}", flow, flow.recipient, carried):
            return
        if self.label_index.listings(flow.recipient, flow.time):
            role = Role.SUSPECT
        elif end_role := role_of(self, batch, flow, flow.recipient):
            role = end_role
        elif self._payers.get(listed + flow.recipient):
            role = Role.VICTIM
        else:
            role = Role.SUSPECT
            if hops < self.options.max_hops:
                self._spread(flow, replace(taint, hops=hops, since=flow.time, dollars=carried))
        route = f"through {to_hex(flow.sender)}, {hops} hops" if taint.hops else "directly, 1 hop"
        yield self.signal(
            flow,
            kind="receipt",
            phase=None,
            severity=Severity.LOW if taint.hops else Severity.MEDIUM,
            headline=f"Funds from the listed address {taint.source}",
            reason=f"{to_hex(flow.recipient)} received {self.amount(flow.asset, flow.value)} "
            f"{route} from {self._listing(listed, flow.time)}.",
            parties=[(listed, Role.SUSPECT), (flow.sender, Role.SUSPECT), (flow.recipient, role)],
            evidence=[self.cite(flow)],
            correlation_keys=[taint.source],
        )

    def _spread(self, flow: Flow, taint: Taint) -> None:
        """Taint the recipient. More from the same source adds up, or else the larger stays."""
        held = self._taint_of(flow.recipient, flow.time)
        if held and held.source == taint.source:
            hops, dollars = min(held.hops, taint.hops), held.dollars + taint.dollars
            taint = replace(taint, hops=hops, dollars=dollars)
        if not held or held.dollars < taint.dollars:
            self._taints.put(flow.recipient, taint, flow.block)

    def _admits(self, key: str, flow: Flow, other: bytes, dollars: float) -> bool:
        return other in self.label_index.watched or self._quota.admits(key, flow, dollars)

    def _listing(self, listed: bytes, seconds: int) -> str:
        labels = self.label_index.listings(listed, seconds)
        sources = list(dict.fromkeys(label.source for label in labels))
        return f"{to_hex(listed)}, listed as a fraud by {', '.join(sources[:_MAX_LISTS_NAMED])}"


def _with_listing(signal: RuleSignal) -> RuleSignal:
    """Mark the signal as resting on its suspect's fraud label, so that it falls with that label."""
    return replace(signal, listed=signal.subject)
