"""Follows money from a suspect through splits, waits and swaps, as far as a service or a contract.

Each address on a trail has a *holding*: the traced dollars that it has yet to pass on, and the
other money that it has received since. A payment carries the traced share of its worth.
"""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, RuleSignal
from txhound.chain.addresses import from_hex, is_reserved, to_hex
from txhound.chain.amounts import format_dollars
from txhound.chain.assets import asset_name
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import as_bytes, same_addresses
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow, FlowKind
from txhound.prices.book import Moment
from txhound.rules.rule import Rule
from txhound.rules.trails_routes import Route, mixer_deposit_rows, role_of, route_of
from txhound.state.map import UndoableMap

UNLIMITED = 1e300
_MAX_REMEMBERED = 16
MIN_SHARE = 0.1
"""A trail ends where less than this share of an address's money is the traced money."""
_SERVICE_TRAILS = 12
"""An address that so many separate trails reach is where thieves cash out, and is a service."""
_RELAY_QUOTAS = 20
"""Addresses that pass the money on are named under a quota that is this many times larger."""


class Lead(Struct, frozen=True):
    """A trail that has reached an address."""

    source: str
    correlation_key: str


class Holding(Struct, frozen=True, kw_only=True):
    """The traced money that one address holds. Where trails meet, the largest names them all."""

    source: str
    """The address that the trail began at, in hex."""
    since: int
    hops: int = 0
    dollars: float = UNLIMITED
    other_dollars: float = 0
    peak_dollars: float = 0
    assets: tuple[str, ...] = ()
    """Tokens that are followed although their worth is not known."""
    leads: tuple[Lead, ...] = ()
    was_named: bool = False
    is_service: bool = False

    @property
    def lead(self) -> Lead:
        return Lead(self.source, correlation_key=self.source)

    @property
    def share(self) -> float:
        return self.dollars / (self.dollars + self.other_dollars) if self.other_dollars else 1


_Holding = TypeVar("_Holding", bound=Holding)


class Step(NamedTuple):
    """A flow of traced money. Its sender is `holder`, or a contract that passed it on at once."""

    flow: Flow
    holder: bytes
    role: Role
    """The recipient's."""
    hops: int
    carried: float
    """The traced dollars in it, or 0 if its worth is not known."""
    dollars: float
    is_mixed: bool

    @property
    def share_text(self) -> str:
        """A sentence on how much of the flow is traced, if not all of it is."""
        if self.carried >= 0.99 * self.dollars:
            return ""
        share = self.carried / self.dollars
        return f" About {format_dollars(self.carried)} of it ({share:.0%}) is the traced money."


class TrailLimits(NamedTuple):
    """How far a trail is followed."""

    min_dollars: float
    max_hops: int
    days: float


class _QuotaDay(Struct, frozen=True):
    since: int
    signals: int
    largest: float


class SignalQuota:
    """Allows so many signals a day for each key, then only sums over twice the largest so far."""

    def __init__(self, rule: Rule[Any], name: str, per_day: int) -> None:
        self._days = rule.add_map(name, str, _QuotaDay, keep_seconds=DAY_SECONDS)
        self._per_day = per_day

    def admits(self, key: str, at: Moment, dollars: float, *, times: int = 1) -> bool:
        """Return whether a signal about this sum may be raised, and count it if so."""
        day = self._days.get(key)
        if not day or at.time >= day.since + DAY_SECONDS:
            day = _QuotaDay(since=at.time, signals=0, largest=0)
        if day.signals >= times * self._per_day and dollars <= 2 * day.largest:
            return False
        day = _QuotaDay(day.since, signals=day.signals + 1, largest=max(day.largest, dollars))
        self._days.put(key, day, at.block)
        return True


class TrailFollower(ABC, Generic[_Holding]):
    """Moves holdings along with the money. A subclass says where trails begin, and words a step."""

    def __init__(
        self,
        rule: Rule[Any],
        holdings: UndoableMap[bytes, _Holding],
        quota: SignalQuota,
        limits: TrailLimits,
    ) -> None:
        self._rule: Rule[Any] = weakref.proxy(rule)
        self._holdings, self._quota, self._limits = holdings, quota, limits
        self._deposits: set[Flow] = set()
        self._routed: set[tuple[int, bytes | None, bytes]] = set()
        """Each holder's transactions in this batch whose route through contracts was followed."""

    @abstractmethod
    def _is_live(self, holding: _Holding, now: int) -> bool:
        """Return False if the source of a holding is no longer accused."""

    @abstractmethod
    def _is_victim(self, holding: _Holding, address: bytes) -> bool:
        """Return whether a payment to the address is a refund."""

    @abstractmethod
    def _signal(self, step: Step, holding: _Holding) -> RuleSignal | None:
        """Word a step of the trail, or return None if it is not worth a signal."""

    def _holding_of(self, address: bytes, now: int) -> _Holding | None:
        holding = self._holdings.get(address)
        is_recent = holding and now <= holding.since + self._limits.days * DAY_SECONDS
        return holding if holding and is_recent and self._is_live(holding, now) else None

    def _start(
        self, batch: DecodedBatch
    ) -> tuple[Iterator[tuple[int, bytes, bytes]], Container[bytes]]:
        """Return the row, sender and recipient of each flow that may count, and who holds money."""
        rows = _traceable_rows(batch, self._limits.min_dollars)
        senders, recipients = (as_bytes(batch.flows[end][rows]) for end in ("sender", "recipient"))
        self._deposits, self._routed = set(batch.flows_at(mixer_deposit_rows(batch))), set()
        holders = self._holdings.fetch([*senders, *recipients])
        return zip(rows.tolist(), senders, recipients, strict=True), holders

    def _follow(self, batch: DecodedBatch, flow: Flow) -> Iterator[RuleSignal]:
        """Apply a flow whose sender or recipient may be on a trail."""
        if flow.sender == flow.recipient or is_reserved(flow.recipient):
            return
        holding = self._holding_of(flow.sender, flow.time)
        if not (holding and self._may_spend(holding, flow)):
            self._dilute(flow)
        elif holding.hops and self._has_proved_a_service(holding, flow, flow.sender):
            yield from self._clear(holding, flow, flow.sender)
        elif flow in self._deposits:
            yield from self._spend(batch, holding, Route([flow], [flow], []))
        elif (key := (flow.block, flow.hash, flow.sender)) not in self._routed:
            route = route_of(self._rule, batch, flow)
            if route.is_whole_transaction:
                self._routed.add(key)
            yield from self._spend(batch, holding, route)

    def _dollars(self, flow: Flow) -> float:
        """Anyone can make a token and price it, so only a trusted asset's worth counts."""
        return self._rule.prices.trusted_dollars(flow.asset, flow.value, flow) or 0

    def _may_spend(self, holding: _Holding, flow: Flow) -> bool:
        """Return whether the flow may be of the traced money, and not of a contract's users."""
        if flow.asset in self._rule.trusted:
            has_money = holding.dollars >= self._limits.min_dollars
        else:
            has_money = asset_name(self._rule.chain, flow.asset) in holding.assets
        if not holding.hops or not has_money:
            return has_money
        if holding.is_service or holding.share < MIN_SHARE:
            return False
        if flow.actor in (None, flow.sender):
            return True
        origin = self._rule.origins.at(flow.sender, flow.block)
        acting = self._holding_of(flow.actor, flow.time)
        return bool((origin and origin.is_plain) or (acting and acting.source == holding.source))

    def _dilute(self, flow: Flow) -> None:
        """Add other money to the recipient's holding. What a holder's own swap pays is not that."""
        holding = self._holding_of(flow.recipient, flow.time)
        if not (holding and holding.hops and holding.share >= MIN_SHARE) or holding.is_service:
            return
        if not (
            flow.actor and flow.actor != flow.sender and self._holding_of(flow.actor, flow.time)
        ):
            other = holding.other_dollars + self._dollars(flow)
            self._holdings.put(flow.recipient, replace(holding, other_dollars=other), flow.block)

    def _spend(self, batch: DecodedBatch, holding: _Holding, route: Route) -> Iterator[RuleSignal]:
        first, chain = route.sent[0], self._rule.chain
        sent, returned = (sum(map(self._dollars, flows)) for flows in (route.sent, route.returned))
        traced = min(sent * holding.share, holding.dollars)
        unpriced = [flow for flow in route.returned if flow.asset not in self._rule.trusted]
        # A swap leaves the share with the holder, and the sale of a traced token gives it one.
        kept = min(returned, sent) * traced / sent if sent else returned
        left = replace(
            holding,
            dollars=min(holding.dollars - traced + kept, UNLIMITED),
            other_dollars=max(holding.other_dollars - max(sent - returned - traced + kept, 0), 0),
            assets=latest([asset_name(chain, flow.asset) for flow in unpriced], holding.assets),
        )
        is_relay = bool(holding.hops) and 2 * left.dollars <= holding.peak_dollars
        arrived = max(sum(map(self._dollars, route.arrivals)), sent)
        for flow in route.arrivals:
            dollars = self._dollars(flow)
            carried = dollars * traced / arrived if sent else dollars
            if dollars and carried < self._limits.min_dollars:
                continue
            is_mixed = flow in self._deposits
            role = Role.CONTRACT if is_mixed else self._role_of(batch, holding, flow)
            step = Step(flow, first.sender, role, holding.hops + 1, carried, dollars, is_mixed)
            if role in (Role.SUSPECT, Role.CONTRACT) and not is_mixed:
                received = self._receive(holding, step)
                if received and len(received.leads) >= _SERVICE_TRAILS:
                    yield from self._clear(received, flow, flow.recipient)
                    step = step._replace(role=Role.SERVICE)
            is_first_relay = is_relay and not left.was_named
            if signal := self._admitted(step, holding, is_first_relay=is_first_relay):
                left = replace(left, was_named=bool(holding.hops))
                yield signal
        if holding.hops or left.assets != holding.assets:
            self._holdings.put(first.sender, left, first.block)

    def _role_of(self, batch: DecodedBatch, holding: _Holding, flow: Flow) -> Role:
        rule, recipient = self._rule, flow.recipient
        if self._is_victim(holding, recipient):
            return Role.VICTIM
        held = self._holding_of(recipient, flow.time)
        role = role_of(rule, batch, flow, recipient)
        if held and not held.hops:
            return Role.CONTRACT if role is Role.CONTRACT else Role.SUSPECT
        if held and (held.is_service or role is Role.SERVICE):
            is_service = self._has_proved_a_service(held, flow, recipient)
            return Role.SERVICE if is_service else Role.SUSPECT
        return role or Role.SUSPECT

    def _has_proved_a_service(self, holding: _Holding, flow: Flow, holder: bytes) -> bool:
        """Splitting or gathering the traced money makes an address busy, but no service."""
        if holding.is_service or self._rule.label_index.is_cleared(holder, flow.time):
            return True
        origin = self._rule.origins.at(holder, flow.block)
        return bool(origin and origin.is_service and (origin.is_older or 2 * holding.share < 1))

    def _receive(self, holding: _Holding, step: Step) -> _Holding | None:
        """Add a step to its recipient's holding and return that, unless the trail ends here."""
        flow = step.flow
        held = self._holding_of(flow.recipient, flow.time)
        if held and not held.hops:
            return None
        may_go_on = step.hops < self._limits.max_hops
        carried = step.carried * may_go_on
        assets = (asset_name(self._rule.chain, flow.asset),) * (may_go_on and not step.dollars)
        old = held or Holding(source="", since=0, hops=step.hops, dollars=0)
        dollars = min(old.dollars + carried, UNLIMITED)
        largest = held if held and held.dollars > carried else holding
        # A contract has many users, and is no suspect anyway.
        leads = [holding.lead] * (step.role is Role.SUSPECT)
        received = replace(
            largest,
            since=flow.time,
            hops=min(step.hops, old.hops) if old.dollars or old.assets else step.hops,
            dollars=dollars,
            other_dollars=old.other_dollars + step.dollars - carried,
            peak_dollars=max(old.peak_dollars, dollars),
            assets=latest(assets, old.assets),
            leads=tuple(dict.fromkeys([*old.leads, *leads])),
            was_named=old.was_named,
            is_service=False,
        )
        self._holdings.put(flow.recipient, received, flow.block)
        return received

    def _clear(self, holding: _Holding, flow: Flow, service: bytes) -> Iterator[RuleSignal]:
        """End the trails at a holder that has proved a service, and stop accusing it in them."""
        cleared = replace(holding, dollars=0, assets=(), leads=(), is_service=True, since=flow.time)
        self._holdings.put(service, cleared, flow.block)
        for lead in holding.leads:
            signal = self._rule.signal(
                flow,
                kind="service",
                phase=None,
                severity=Severity.INFORMATIONAL,
                headline=f"Funds from {lead.source} reached a service",
                reason=f"{to_hex(service)} has since been seen to act as a service, such as an "
                "exchange. The trail ends there.",
                parties=[(from_hex(lead.source), Role.SUSPECT), (service, Role.SERVICE)],
                evidence=[],
                correlation_keys=[lead.correlation_key],
                value_usd=0,
            )
            yield replace(signal, clears=to_hex(service))

    def _admitted(
        self, step: Step, holding: _Holding, *, is_first_relay: bool
    ) -> RuleSignal | None:
        """Return the step's signal if a quota has room. The trail goes on either way."""
        quota, flow, watched = self._quota, step.flow, self._rule.label_index.watched
        key = f"{'mixed' if step.is_mixed else 'from'} {holding.source}"
        is_wanted = (
            not watched.isdisjoint((step.holder, flow.recipient))
            or quota.admits(key, flow, step.carried)
            or (is_first_relay and quota.admits(f"relays {key}", flow, 0, times=_RELAY_QUOTAS))
        )
        return self._signal(step, holding) if is_wanted else None


def _traceable_rows(batch: DecodedBatch, min_dollars: float) -> NDArray[np.intp]:
    """Return the flows worth at least this, and those of unknown tokens that the sender made."""
    flows = batch.flows
    is_own = (flows["kind"] == FlowKind.TOKEN) & (flows["amount"] > 0)
    is_own[is_own] = same_addresses(flows["actor"][is_own], flows["sender"][is_own])
    return np.flatnonzero((batch.dollars >= min_dollars) | (np.isnan(batch.dollars) & is_own))


def latest(new: Iterable[str], old: Iterable[str]) -> tuple[str, ...]:
    """Join two lists of a holding's assets or victims, and keep as many as it has room for."""
    return tuple(dict.fromkeys([*new, *old]))[:_MAX_REMEMBERED]
