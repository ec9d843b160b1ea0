"""Money that goes to a listed address, or comes from one, directly or over a few hops."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, RuleSignal
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow
from txhound.rules.rule import Rule, RuleContext, RuleOptions
from txhound.rules.trails import Quota, role_of, signed_by_sender

_MAX_LISTS_NAMED = 3


class ExposureOptions(RuleOptions):
    min_dollars: float = Field(20, gt=0)
    max_hops: int = Field(3, ge=1)
    memory_days: float = Field(30, gt=0)
    signals_per_day: int = Field(25, ge=1)
    """For each listed address and direction."""


class Taint(Struct, frozen=True):
    source: str
    """The listed address, in hex."""
    hops: int
    since: int
    dollars: float
    """What the address has yet to pass on. No more than it received can be the source's."""


class Exposure(Rule[ExposureOptions]):
    name = "exposure"
    options_type = ExposureOptions

    def __init__(self, context: RuleContext, options: ExposureOptions) -> None:
        super().__init__(context, options)
        self._taints = self.memory("taints", bytes, Taint)
        self._payers = self.memory("payers", bytes, bool)
        """By the listed address and the payer's, joined."""
        self._quota = Quota(self, "quota", options.signals_per_day)

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        accused, tainted = self.label_index.accused, self._taints.keys
        if not accused:
            return
        is_unpriced = np.isnan(batch.dollars) & signed_by_sender(batch)
        rows = np.flatnonzero((batch.dollars >= self.options.min_dollars) | is_unpriced)
        parties = (as_bytes(batch.flows[name][rows]) for name in ("sender", "recipient"))
        for row, sender, recipient in zip(rows.tolist(), *parties, strict=True):
            is_from = sender in accused or sender in tainted
            if (is_from or recipient in accused) and sender != recipient:
                flow, dollars = batch.flows_at([row])[0], float(np.nan_to_num(batch.dollars[row]))
                # Anyone can make a token and spray it, so only a known asset carries a taint.
                taint = self._taint_of(flow) if is_from else None
                if taint and dollars:
                    yield from map(_on_its_listing, self._outflow(batch, flow, taint, dollars))
                elif not taint and self.label_index.listings(recipient, flow.time):
                    yield from map(_on_its_listing, self._payment(batch, flow, dollars))

    def _taint_of(self, flow: Flow) -> Taint | None:
        if self.label_index.listings(flow.sender, flow.time):
            return Taint(to_hex(flow.sender), 0, flow.time, float("inf"))
        taint = self._taints.get(flow.sender)
        if not taint or flow.time > taint.since + self.options.memory_days * DAY_SECONDS:
            return None
        return (
            taint if self.label_index.listings(bytes.fromhex(taint.source[2:]), flow.time) else None
        )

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
        listed, hops = bytes.fromhex(taint.source[2:]), taint.hops + 1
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
        elif role_or_none := role_of(self, batch, flow, flow.recipient):
            role = role_or_none
        elif self._payers.get(listed + flow.recipient):
            role = Role.VICTIM
        else:
            role = Role.SUSPECT
            if hops < self.options.max_hops:
                self._spread(flow, Taint(taint.source, hops, flow.time, carried))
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
        """An address holds one taint: more from the same source adds up, else the larger stays."""
        held = self._taint_of(flow._replace(sender=flow.recipient))
        if held and held.source == taint.source:
            hops, dollars = min(held.hops, taint.hops), held.dollars + taint.dollars
            taint = Taint(taint.source, hops, flow.time, dollars)
        if not held or held.dollars < taint.dollars:
            self._taints.put(flow.recipient, taint, flow.block)

    def _admits(self, key: str, flow: Flow, other: bytes, dollars: float) -> bool:
        is_watched = other in self.label_index.watched
        return is_watched or self._quota.admits(key, flow.block, flow.time, dollars)

    def _listing(self, listed: bytes, seconds: int) -> str:
        sources = list(
            dict.fromkeys(it.source for it in self.label_index.listings(listed, seconds))
        )
        return f"{to_hex(listed)}, listed as a fraud by {', '.join(sources[:_MAX_LISTS_NAMED])}"


def _on_its_listing(signal: RuleSignal) -> RuleSignal:
    return replace(signal, listed=signal.subject)
