"""The rule `sanctions`: any dealing with a sanctioned address, direct or through others.

A direct flow counts whatever it is worth. Money from a sanctioned address is then followed as any
trail is. A new listing is compared with the flows that are remembered.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, RuleSignal
from txhound.chain.addresses import from_hex, is_reserved, to_hex
from txhound.chain.amounts import format_dollars
from txhound.chain.clock import DAY_SECONDS, block_times, format_time
from txhound.chain.columns import address_words, as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow
from txhound.labels.label import Label
from txhound.prices.book import Moment
from txhound.rules.exposure import sources_of
from txhound.rules.rule import BlockMoment, PastFlows, Rule, RuleContext, RuleOptions
from txhound.rules.trails import MIN_SHARE, Holding, SignalQuota, Step, TrailFollower, TrailLimits
from txhound.rules.trails_routes import role_of

_MAX_PEERS_LOOKED_AT = 200
"""A look back goes on through this many of a listed address's largest counterparties."""


class SanctionsOptions(RuleOptions):
    """The settings in `[rules.sanctions]`."""

    trail_dollars: float = Field(20, gt=0)
    """The least sum that is followed further. A direct flow is reported whatever its worth."""
    max_hops: int = Field(12, ge=1)
    memory_days: float = Field(90, gt=0)
    signals_per_day: int = Field(25, ge=1)
    """For each sanctioned address and direction. A watched address is always told."""


class _Exposure(NamedTuple):
    """A flow whose money came from a sanctioned address, or went on to one."""

    flow: Flow
    listed: bytes
    is_sent: bool
    """Whether the money went towards the sanctioned address."""
    hops: int = 1
    share: float = 1
    """Of the flow, the part that was the sanctioned address's money, or that became it."""
    actor: bytes | None = None
    """Who had a contract make the flow, where that is not the sender's own doing."""

    @property
    def party(self) -> bytes:
        """The address that is exposed."""
        return (self.actor or self.flow.sender) if self.is_sent else self.flow.recipient

    @property
    def go_between(self) -> bytes:
        return self.flow.recipient if self.is_sent and not self.actor else self.flow.sender


class Sanctions(Rule[SanctionsOptions]):
    """Reports exposure to sanctioned addresses, with its share and its hops."""

    name = "sanctions"
    options_type = SanctionsOptions

    def __init__(self, context: RuleContext, options: SanctionsOptions) -> None:
        super().__init__(context, options)
        self._trails = _SanctionedTrails(self, context.past_flows)
        self._looked_at = self.add_map("looked-at", str, frozenset[bytes])
        """Under one key, the sanctioned addresses whose past has been looked at."""

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        if not self.label_index.sanctioned:
            return
        if self._looked_at.get("") != self.label_index.sanctioned:
            # The listing came before the first block, or a reorg has undone its look back.
            blocks, times = block_times(batch.records)
            yield from self._look_back(BlockMoment(int(blocks[0]), int(times[0])), skipped=1)
        yield from self._trails.inspect(batch)

    def look_back(self, at: Moment) -> Iterator[RuleSignal]:
        return self._look_back(at, skipped=0)

    def _look_back(self, at: Moment, *, skipped: int) -> Iterator[RuleSignal]:
        sanctioned, known = self.label_index.sanctioned, self._looked_at.get("") or frozenset()
        if sanctioned != known:
            self._looked_at.put("", sanctioned, at.block)
        for listed in sorted(sanctioned - known):
            yield from self._trails.look_back(listed, at, BlockMoment(at.block - skipped, at.time))


class _SanctionedTrails(TrailFollower[Holding]):
    """The direct flows of sanctioned addresses, and the trails that begin at them."""

    def __init__(self, rule: Rule[SanctionsOptions], past_flows: PastFlows) -> None:
        options, self._labels, self._past_flows = rule.options, rule.label_index, past_flows
        super().__init__(
            rule,
            rule.add_map("taints", bytes, Holding, keep_seconds=options.memory_days * DAY_SECONDS),
            SignalQuota(rule, "quota", options.signals_per_day),
            TrailLimits(options.trail_dollars, options.max_hops, days=options.memory_days),
        )

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        (traceable, holders), sanctioned = self._start(batch), self._labels.sanctioned
        ends = {row: (sender, recipient) for row, sender, recipient in traceable}
        direct = self._direct_rows(batch)
        for row in sorted({*ends, *direct}):
            is_traceable = row in ends
            if not (row in direct or any(end in holders for end in ends[row])):
                continue
            (flow,) = batch.flows_at([row])
            if row in direct and self._rule.is_real(flow):
                yield from self._direct(batch, flow)
            if is_traceable and flow.recipient not in sanctioned:
                yield from self._follow(batch, flow)

    def look_back(self, listed: bytes, at: Moment, until: Moment) -> Iterator[RuleSignal]:
        """Report a newly listed address's remembered flows, and start its trails from them."""
        if listed in self._labels.watched:
            yield self._own_listing(listed, at)
        flows = self._past_flows.of(listed, until) if self._listings(listed, at.time) else []
        flows = [flow for flow in flows if not is_reserved(flow.sender)]
        flows.sort(key=self._dollars, reverse=True)
        exposures = [_Exposure(flow, listed, is_sent=flow.recipient == listed) for flow in flows]
        followed = [it for it in exposures if self._may_pass_on(it)]
        payees = dict.fromkeys(it.party for it in followed if not it.is_sent)
        for payee in list(payees)[:_MAX_PEERS_LOOKED_AT]:
            exposures += self._passed_on_by(payee, listed, at, until)
        for payment in [it for it in followed if it.is_sent][:_MAX_PEERS_LOOKED_AT]:
            exposures += self._funded_by_watched(payment)
        for exposure in exposures:
            if self._is_wanted(exposure, at):
                yield self._report(exposure, at, self._past_role(exposure))

    def _direct_rows(self, batch: DecodedBatch) -> set[int]:
        sanctioned, flows, rows = self._labels.sanctioned, batch.flows, set()
        first_words = address_words(list(sanctioned))[:, 0]
        for end in ("sender", "recipient"):
            (near,) = (np.isin(flows[end][:, 0], first_words) & (flows["amount"] > 0)).nonzero()
            found = zip(near.tolist(), as_bytes(flows[end][near]), strict=True)
            rows |= {row for row, address in found if address in sanctioned}
        return rows

    def _direct(self, batch: DecodedBatch, flow: Flow) -> Iterator[RuleSignal]:
        is_sent = bool(self._listings(flow.recipient, flow.time))
        exposure = _Exposure(flow, flow.recipient if is_sent else flow.sender, is_sent)
        if is_reserved(exposure.party) or not self._listings(exposure.listed, flow.time):
            return
        watched = self._labels.watched
        if is_sent and flow.actor in watched and flow.sender not in watched:
            exposure = exposure._replace(actor=flow.actor, hops=2)
        if self._is_wanted(exposure, flow):
            role = role_of(self._rule, batch, flow, exposure.party)
            yield self._report(exposure, flow, role)
            if is_sent and self._may_pass_on(exposure):
                for earlier in self._funded_by_watched(exposure):
                    yield self._report(earlier, flow, Role.FUNDER)

    def _listings(self, address: bytes, now: int) -> list[Label]:
        labels = self._labels.listings(address, now) if address in self._labels.sanctioned else ()
        return [label for label in labels if label.is_sanction]

    def _holding_of(self, address: bytes, now: int) -> Holding | None:
        holding = super()._holding_of(address, now)
        if not self._listings(address, now):
            return holding
        return Holding(source=to_hex(address), since=now, assets=holding.assets if holding else ())

    def _is_live(self, holding: Holding, now: int) -> bool:
        return bool(self._listings(from_hex(holding.source), now))

    def _is_victim(self, holding: Holding, address: bytes) -> bool:
        return False

    def _signal(self, step: Step, holding: Holding) -> RuleSignal | None:
        flow, listed = step.flow, from_hex(holding.source)
        if flow.sender == listed or flow.recipient == listed:
            return None
        share = step.carried / step.dollars if step.dollars else holding.share
        exposure = _Exposure(flow, listed, is_sent=False, hops=max(step.hops, 2), share=share)
        if step.holder != flow.sender:
            exposure = exposure._replace(actor=step.holder, hops=step.hops + 1)
        return self._report(exposure, flow, step.role)

    def _past_role(self, exposure: _Exposure) -> Role | None:
        flow, party = exposure.flow, exposure.party
        origin = self._rule.origins.at(party, flow.block)
        if self._labels.is_cleared(party, flow.time) or (origin and origin.is_service):
            return Role.SERVICE
        return Role.CONTRACT if origin and origin.is_code else None

    def _may_pass_on(self, exposure: _Exposure) -> bool:
        """Return whether a direct flow is large enough to follow, and its party a plain wallet."""
        is_large = self._dollars(exposure.flow) >= self._limits.min_dollars
        is_listed = exposure.party in self._labels.sanctioned
        return is_large and not is_listed and self._past_role(exposure) is None

    def _passed_on_by(
        self, holder: bytes, listed: bytes, at: Moment, until: Moment
    ) -> list[_Exposure]:
        """Replay a payee's flows. Return what it passed on, and give it a holding of the rest."""
        traced = other = 0.0
        exposures = []
        for flow in self._past_flows.of(holder, until):
            dollars, share = self._dollars(flow), traced / (traced + other or 1)
            if flow.sender == listed:
                traced += dollars
            elif flow.sender != holder:
                other += dollars * (traced > 0)
            elif (carried := min(dollars * share, traced)) > 0:
                traced, other = traced - carried, max(other - dollars + carried, 0)
                if (
                    share >= MIN_SHARE
                    and carried >= self._limits.min_dollars
                    and flow.recipient != listed
                ):
                    exposures.append(
                        _Exposure(flow, listed, False, hops=2, share=carried / dollars)
                    )
        if traced >= self._limits.min_dollars and not self._holding_of(holder, at.time):
            holding = Holding(
                source=to_hex(listed),
                since=at.time,
                hops=1,
                dollars=traced,
                other_dollars=other,
                peak_dollars=traced,
            )
            self._holdings.put(holder, holding, at.block)
        return exposures

    def _funded_by_watched(self, payment: _Exposure) -> list[_Exposure]:
        """Return what watched addresses had paid to the payer of a sanctioned address."""
        if not (watched := self._labels.watched):
            return []
        flows = self._past_flows.of(payment.party, payment.flow)
        receipts = [flow for flow in flows if flow.recipient == payment.party]
        share = min(self._dollars(payment.flow) / (sum(map(self._dollars, receipts)) or 1), 1)
        return [
            _Exposure(flow, payment.listed, is_sent=True, hops=2, share=share)
            for flow in receipts
            if flow.sender in watched and share >= MIN_SHARE
            if share * self._dollars(flow) >= self._limits.min_dollars
        ]

    def _is_wanted(self, exposure: _Exposure, at: Moment) -> bool:
        key = f"{'to' if exposure.is_sent else 'direct from'} {to_hex(exposure.listed)}"
        is_watched = exposure.party in self._labels.watched
        return is_watched or self._quota.admits(key, at, self._dollars(exposure.flow))

    def _report(self, exposure: _Exposure, at: Moment, role: Role | None) -> RuleSignal:
        """Word an exposure. `role` is the exposed party's, or None for a plain wallet."""
        rule, (flow, listed, is_sent, hops, share, actor) = self._rule, exposure
        party, dollars = exposure.party, self._dollars(flow)
        is_watched, is_dust = party in self._labels.watched, dollars < self._limits.min_dollars
        if is_watched:
            severity = Severity.CRITICAL if is_sent and hops == 1 else Severity.HIGH
        else:
            severity = Severity.MEDIUM if hops == 1 and (is_sent or not is_dust) else Severity.LOW
        # Nobody can refuse dust, so that makes no suspect.
        plain_role = Role.FUNDER if is_sent else Role.VICTIM if is_dust else Role.SUSPECT
        role = plain_role if role is None or (is_watched and is_sent) else role
        is_innocent = self._labels.is_cleared(exposure.go_between, at.time)
        go_between_role = Role.CONTRACT if actor else Role.SERVICE if is_innocent else Role.SUSPECT
        what = "Payment to" if is_sent else "Funds from"
        lists = sources_of(self._listings(listed, at.time))
        route = (
            "directly (1 hop)"
            if hops == 1
            else f"through {to_hex(exposure.go_between)} ({hops} hops)"
        )
        of_it = f" The exposure is {share:.0%} of that sum" + (
            f", {format_dollars(share * dollars)}." if dollars else "."
        )
        when = f" That was at {format_time(flow.time)}." * (flow.block < at.block or not flow.hash)
        signal = rule.signal(
            at,
            kind=("payment" if is_sent else "receipt") + "-indirect" * (hops > 1),
            phase=None,
            severity=severity,
            headline=f"{what} the sanctioned address {to_hex(listed)}",
            reason=f"{to_hex(party)} {'paid' if is_sent else 'received'} "
            f"{rule.amount(flow.asset, flow.value)} {route} {'to' if is_sent else 'from'} "
            f"{to_hex(listed)}, which is on the sanctions list {lists}.{of_it}{when}",
            parties=[
                (listed, Role.SUSPECT),
                (party, Role.SUSPECT if party in self._labels.sanctioned else role),
                (exposure.go_between if hops > 1 else None, go_between_role),
            ],
            evidence=[rule.cite(flow)],
            # A team's own exposure is a finding of its own, apart from strangers'.
            correlation_keys=[
                f"sanctions:{to_hex(listed)}:{to_hex(party)}" if is_watched else to_hex(listed)
            ],
            value_usd=share * dollars,
        )
        # Consumers of an earlier txhound know these findings by the second type.
        return replace(
            signal, listed=to_hex(listed), has_final_severity=True, also_types=("exposure",)
        )

    def _own_listing(self, own: bytes, at: Moment) -> RuleSignal:
        lists = sources_of(it for it in self._labels.claims(own) if it.is_sanction)
        signal = self._rule.signal(
            at,
            kind="listing",
            phase=None,
            severity=Severity.CRITICAL,
            headline=f"The watched address {to_hex(own)} is sanctioned",
            reason=f"{to_hex(own)} is on the sanctions list {lists}. As it is watched, those who "
            "deal with it are not reported.",
            parties=[(own, Role.VICTIM)],
            evidence=[],
            correlation_keys=[f"sanctions:{to_hex(own)}"],
        )
        return replace(signal, listed=to_hex(own), has_final_severity=True)
