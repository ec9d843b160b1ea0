"""The rule `outflow`: money, or the right to move it, leaves a watched address as it never has.

What goes to another watched address has not left. Nor has what comes back in the same transaction,
as in a swap.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import inf
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role, RuleSignal
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.amounts import format_dollars
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.delegations import Delegation
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.networks import NETWORKS
from txhound.labels.label import LabelKind
from txhound.rules.approval_drain_allowances import Approval, approvals_of
from txhound.rules.outflow_grants import GrantJudge
from txhound.rules.outflow_habit import DAY, HOUR, Habit, Span, Window
from txhound.rules.rule import MAX_PARTIES, Rule, RuleContext, RuleOptions
from txhound.rules.trails_routes import role_of

_LEARNING_PAYMENTS = 3
_SURE_PAYMENTS = 10
"""With this many payments known, a sum must be twice as far beyond the habit as in the end."""
_KNOWN_FACTOR, _HIGH_FACTOR = 2, 6
"""Unless a new counterparty is the news, these multiples of `times_usual` are Medium and High."""
_VAST_FACTOR = 10
_EMPTIED_SHARE, _MINOR_SHARE = 0.8, 0.25
_LEARNING_SPANS = 7
"""A total is judged once the address has been paying for this many of its spans."""
_MANY_ASSETS, _ASSET_SECONDS, _KEPT_ASSETS = 3, 600, 64
_MIN_PAYEE_DOLLARS = 20


class OutflowOptions(RuleOptions):
    """The settings in `[rules.outflow]`."""

    min_dollars: float = Field(10_000, gt=0)
    times_usual: float = Field(5, gt=1)
    no_habit_dollars: float = Field(1_000_000, gt=0)
    memory_days: float = Field(365, gt=0)


class _Payment(NamedTuple):
    """What left one watched address in one transaction."""

    flows: list[Flow]
    """The largest first."""
    dollars: float
    to_strangers: float
    strangers: list[bytes]

    @property
    def first(self) -> Flow:
        return self.flows[0]


class _Excess(NamedTuple):
    """One way in which a payment is out of the ordinary."""

    severity: Severity
    kind: str
    dollars: float
    reason: str
    is_over_limit: bool = False


class _Limits(NamedTuple):
    """The strictest of the limits of an address's groups."""

    least: float
    payment: float
    hour: float
    day: float


class Outflow(Rule[OutflowOptions]):
    """Compares what leaves each watched address with its habit, and with its groups' limits."""

    name = "outflow"
    options_type = OutflowOptions

    def __init__(self, context: RuleContext, options: OutflowOptions) -> None:
        super().__init__(context, options)
        self._groups = context.watch_groups
        self._habits = self.add_map("habits", bytes, Habit)
        self._memory_seconds = options.memory_days * DAY_SECONDS
        self._payees = self.add_map(
            "payees", bytes, tuple[int, int], keep_seconds=self._memory_seconds
        )
        """When a counterparty was first and last paid, by the payer's address and its, joined."""
        self._grants = GrantJudge(self, self._habits)

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        if not (watched := self.label_index.watched):
            return
        ends = (as_bytes(batch.flows[end]) for end in ("sender", "recipient"))
        is_own = np.array([not watched.isdisjoint(pair) for pair in zip(*ends, strict=True)], bool)
        events: list[Flow | Approval | Delegation] = [
            *batch.flows_at(np.flatnonzero(is_own & (batch.flows["amount"] > 0))),
            *approvals_of(batch, watched),
            *(it for it in batch.delegations if it.authorization.account in watched),
        ]
        for _, of_block in groupby(sorted(events, key=attrgetter("place")), attrgetter("block")):
            transactions = defaultdict[object, list[Flow]](list)
            for event in of_block:
                if isinstance(event, Flow):
                    transactions[event.hash or len(transactions)].append(event)
                elif isinstance(event, Approval):
                    yield from self._grants.judge_approval(event, self._limits(event.owner).least)
                else:
                    yield from self._grants.judge_delegation(event)
            for flows in transactions.values():
                yield from self._inspect_transaction(batch, flows)

    def _inspect_transaction(self, batch: DecodedBatch, flows: list[Flow]) -> Iterator[RuleSignal]:
        watched, first = self.label_index.watched, flows[0]
        gains, returned = defaultdict[bytes, float](float), defaultdict[bytes, float](float)
        sent = defaultdict[bytes, list[Flow]](list)
        for flow in flows:
            dollars = self._trusted_dollars(flow)
            gains[flow.sender] -= dollars
            gains[flow.recipient] += dollars
            if flow.sender not in watched:
                returned[flow.recipient] += self._dollars(flow)
            elif flow.recipient not in watched and self.is_real(flow):
                sent[flow.sender].append(flow)
        for owner in (it for it in gains if it in watched and (gains[it] or it in sent)):
            habit = self._habits.get(owner) or Habit(since=first.time)
            if owner in sent and (payment := self._payment(sent[owner], returned[owner])):
                habit, excesses = self._judged(habit, payment)
                if excesses:
                    habit = habit.reported(owner, first)
                    yield self._report(batch, habit, payment, excesses)
                elif payment.dollars:
                    habit = habit.with_evidence(self.cite(payment.first))
                if not any(excess.severity >= Severity.HIGH for excess in excesses):
                    self._remember_payees(payment)
            if gains[owner] > 0:
                habit = habit.with_receipt(gains[owner], first.time)
            else:
                habit = replace(habit, held=max(habit.held + gains[owner], 0))
            self._habits.put(owner, habit, first.block)

    def _trusted_dollars(self, flow: Flow) -> float:
        return self._dollars(flow) if flow.asset in self.trusted else 0

    def _dollars(self, flow: Flow) -> float:
        if flow.kind is FlowKind.NFT or not (self.is_real(flow) or flow.actor == flow.recipient):
            return 0
        return self.prices.dollars(flow.asset, flow.value, flow) or 0

    def _payment(self, flows: list[Flow], returned: float) -> _Payment | None:
        """Add up what one address sent, unless it got nearly as much back."""
        wrapper = NETWORKS[self.chain].wrapped_coin
        # Not every source shows the other half of a wrapping or an unwrapping.
        flows = [it for it in flows if it.kind is not FlowKind.WRAP and it.recipient != wrapper]
        flows.sort(key=self._dollars, reverse=True)
        total = sum(map(self._dollars, flows))
        if not flows or returned > _EMPTIED_SHARE * total:
            return None
        new = [flow for flow in flows if self._is_stranger(flow)]
        kept = 1 - returned / total if total else 0
        strangers = list(dict.fromkeys(flow.recipient for flow in new))
        return _Payment(flows, total * kept, sum(map(self._dollars, new)) * kept, strangers)

    def _is_stranger(self, flow: Flow) -> bool:
        """A thief often tries a small sum first, so a payee stays a stranger for a day."""
        if self.label_index.standing(flow.recipient, flow.time) is LabelKind.BENIGN:
            return False
        first, last = self._payees.get(flow.sender + flow.recipient) or (flow.time, flow.time)
        return flow.time < first + DAY_SECONDS or flow.time > last + self._memory_seconds

    def _remember_payees(self, payment: _Payment) -> None:
        for flow in payment.flows:
            if self._trusted_dollars(flow) >= _MIN_PAYEE_DOLLARS:
                key, now = flow.sender + flow.recipient, flow.time
                first, last = self._payees.get(key) or (now, now)
                first = now if now > last + self._memory_seconds else first
                self._payees.put(key, (first, now), flow.block)

    def _limits(self, owner: bytes) -> _Limits:
        groups = [self._groups[it] for it in self.label_index.groups(owner) if it in self._groups]
        least, payment, hour, day = (
            min(filter(None, (getattr(group, f"{name}_dollars") for group in groups)), default=inf)
            for name in ("min", "max_payment", "max_hour", "max_day")
        )
        return _Limits(self.options.min_dollars if least == inf else least, payment, hour, day)

    def _judged(self, habit: Habit, payment: _Payment) -> tuple[Habit, list[_Excess]]:
        """Return the habit with the payment in it, and what is unusual about the payment."""
        now, limits = payment.first.time, self._limits(payment.first.sender)
        times, usual = self.options.times_usual, habit.payment.at(now)
        hour, day = (
            window.with_payment(payment.dollars, payment.to_strangers, now, span)
            for span, window in ((HOUR, habit.hour), (DAY, habit.day))
        )
        single = self._beyond(
            habit, "payment", payment.dollars, payment.to_strangers, usual, limits, now
        )
        totals = (
            self._beyond_in_total(habit, hour, HOUR, limits, now),
            self._beyond_in_total(habit, day, DAY, limits, now),
        )
        excesses = [self._tempered(it, habit, payment.first) for it in (single, *totals) if it]

        def learned(window: Window, span: Span) -> Window:
            # A limit's total goes on until someone has been paged.
            is_paged = any(excess.severity >= Severity.HIGH for excess in excesses)
            if excesses and (is_paged or getattr(limits, span.name) == inf):
                return window.reported(now, span, times)
            return window.accepted(now, span)

        habit = replace(habit, hour=learned(hour, HOUR), day=learned(day, DAY))
        habit, many = self._with_assets(habit, payment, hour, limits)
        excesses += filter(None, [many])
        # A theft must not become the habit, but a sum that keeps being reported should.
        is_learning = habit.payments < _LEARNING_PAYMENTS
        allowed = max(times * usual, self.options.no_habit_dollars if is_learning else limits.least)
        peak = habit.payment.raised(min(payment.dollars, allowed if single else inf), now)
        if payment.dollars < _MIN_PAYEE_DOLLARS:
            return habit, excesses
        habit = replace(
            habit,
            first_paid_at=now if habit.first_paid_at is None else habit.first_paid_at,
            payments=habit.payments + 1,
            to_strangers=habit.to_strangers + (2 * payment.to_strangers > payment.dollars),
            payment=peak,
        )
        return habit, excesses

    def _tempered(self, excess: _Excess, habit: Habit, first: Flow) -> _Excess:
        """Make it Medium on a busy account's first day: its larger payments are yet to be seen."""
        is_vast = excess.dollars >= _VAST_FACTOR * self.options.no_habit_dollars
        if excess.is_over_limit or is_vast or first.time - habit.since >= DAY_SECONDS:
            return excess
        origin = self.origins.at(first.sender, first.block)
        return excess._replace(severity=Severity.MEDIUM) if origin and origin.is_hub else excess

    def _beyond_in_total(
        self, habit: Habit, window: Window, span: Span, limits: _Limits, now: int
    ) -> _Excess | None:
        usual = max(window.peak.settled.at(now), _MIN_PAYEE_DOLLARS)
        age = now - (now if habit.first_paid_at is None else habit.first_paid_at)
        if age < _LEARNING_SPANS * span.seconds or habit.payments < _LEARNING_PAYMENTS:
            return _over_limit(span.name, window.dollars, limits)
        return self._beyond(
            habit, span.name, window.dollars, window.to_strangers, usual, limits, now
        )

    def _beyond(
        self,
        habit: Habit,
        kind: str,
        dollars: float,
        to_strangers: float,
        usual: float,
        limits: _Limits,
        now: int,
    ) -> _Excess | None:
        """Judge one payment, or the total of an hour or a day, against the most that is usual."""
        if (excess := _over_limit(kind, dollars, limits)) or dollars < limits.least:
            return excess
        is_to_strangers, times = 2 * to_strangers > dollars, self.options.times_usual
        if habit.payments < _LEARNING_PAYMENTS:
            if dollars < times * usual or not self._is_large_with_no_habit(habit, dollars, now):
                return None
            severity = Severity.HIGH if is_to_strangers else Severity.MEDIUM
            return _Excess(
                severity, kind, dollars, "It has no habit yet that would explain so much."
            )
        factor = dollars / usual / (times * (1 + (_SURE_PAYMENTS / habit.payments) ** 2))
        is_news = is_to_strangers and not habit.pays_strangers
        if factor < (1 if is_news else _KNOWN_FACTOR):
            return None
        is_sure = now - habit.since >= _LEARNING_SPANS * DAY_SECONDS
        high = 1 if is_news else _KNOWN_FACTOR if is_to_strangers and is_sure else _HIGH_FACTOR
        reason = (
            f"That is {dollars / usual:,.0f} times the most that it usually sends in one {kind}, "
            f"{format_dollars(usual)}."
        )
        return _Excess(Severity.HIGH if factor >= high else Severity.MEDIUM, kind, dollars, reason)

    def _is_large_with_no_habit(self, habit: Habit, dollars: float, now: int) -> bool:
        if dollars >= self.options.no_habit_dollars:
            return dollars >= _MINOR_SHARE * habit.held
        # Money that only passes through, as in a deposit wallet, was never stored there.
        was_stored = now - habit.funded_at >= _LEARNING_SPANS * DAY_SECONDS
        is_emptied = dollars >= _EMPTIED_SHARE * habit.held >= _MINOR_SHARE * dollars
        return was_stored and is_emptied and _VAST_FACTOR * dollars >= self.options.no_habit_dollars

    def _with_assets(
        self, habit: Habit, payment: _Payment, hour: Window, limits: _Limits
    ) -> tuple[Habit, _Excess | None]:
        """Count the assets that have lately gone to strangers, and judge their number."""
        now = payment.first.time
        assets = {asset: time for asset, time in habit.assets if time > now - _ASSET_SECONDS}
        assets |= {it.asset: now for it in payment.flows if it.recipient in payment.strangers}
        peak = habit.asset_count.moved_to(now, _ASSET_SECONDS)
        count, usual = len(assets), peak.settled.at(now)
        is_learning = habit.pays_strangers and now - habit.since < DAY_SECONDS
        is_many = count >= max(_MANY_ASSETS, 2 * usual + 1) and not is_learning
        peak = peak.raised(count, now, _ASSET_SECONDS)
        if not (is_many and hour.to_strangers >= limits.least):
            kept = tuple(assets.items())[-_KEPT_ASSETS:]
            return replace(habit, assets=kept, asset_count=peak), None
        reason = f"{count} different assets have gone to new counterparties within ten minutes."
        severity = Severity.MEDIUM if habit.pays_strangers else Severity.HIGH
        excess = _Excess(severity, "assets", hour.to_strangers, reason)
        return replace(habit, assets=(), asset_count=peak), excess

    def _report(
        self, batch: DecodedBatch, habit: Habit, payment: _Payment, excesses: Sequence[_Excess]
    ) -> RuleSignal:
        excess, first = max(excesses, key=attrgetter("severity")), payment.first
        owner, is_total = first.sender, excess.kind != "payment"
        # The last of a busy wallet's many withdrawals is no more to blame than the others.
        may_accuse = excess.severity >= Severity.HIGH and not (is_total and habit.pays_strangers)
        roles = {
            flow.recipient: role_of(self, batch, flow, flow.recipient)
            or (Role.SUSPECT if may_accuse and flow.recipient in payment.strangers else None)
            for flow in payment.flows
            if not is_reserved(flow.recipient)
        }
        suspects = [address for address, role in roles.items() if role is Role.SUSPECT]
        whom = ", a new counterparty" * (first.recipient in payment.strangers)
        worth = format_dollars(excess.dollars)
        total = f" With its other payments, that makes {worth}." * is_total
        since = first.time - (DAY if excess.kind == DAY.name else HOUR).seconds
        is_theft = suspects and not self._was_reported_stolen(first)
        signal = self.signal(
            first,
            kind=excess.kind,
            phase=AttackPhase.EXPLOITATION if is_theft else None,
            severity=excess.severity,
            headline=f"Unusual outflow of {worth} from {to_hex(owner)}",
            reason=f"{to_hex(owner)} sent {self.amount(first.asset, first.value)}"
            f"{' and more' * (len(payment.flows) > 1)}, worth {format_dollars(payment.dollars)}, "
            f"to {to_hex(first.recipient)}{whom}.{total} {excess.reason}",
            parties=[
                *((suspect, Role.SUSPECT) for suspect in suspects[:1]),
                (owner, Role.VICTIM),
                *((address, role) for address, role in roles.items() if role),
            ],
            evidence=[*map(self.cite, payment.flows), *(habit.cited_since(since) * is_total)],
            correlation_keys=[habit.episode, *map(to_hex, suspects[:MAX_PARTIES])],
            value_usd=excess.dollars,
        )
        return replace(signal, has_final_severity=True)

    def _was_reported_stolen(self, flow: Flow) -> bool:
        """Return whether another rule has counted this transaction's loss as a theft."""
        return any(
            cited.transaction_hash == to_hex(flow.hash)
            for signal in self.earlier_signals
            if signal.block_number == flow.block and signal.phase is AttackPhase.EXPLOITATION
            for cited in signal.transfers
            if flow.hash
        )


def _over_limit(kind: str, dollars: float, limits: _Limits) -> _Excess | None:
    if dollars <= (limit := getattr(limits, kind)):
        return None
    reason = f"That is over its group's limit of {format_dollars(limit)} in one {kind}."
    return _Excess(Severity.HIGH, kind, dollars, reason, is_over_limit=True)
