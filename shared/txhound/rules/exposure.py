"""The rule `exposure`."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, RuleSignal
from txhound.chain.addresses import from_hex, is_reserved, to_hex
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow
from txhound.labels.label import Claim, Label
from txhound.rules.rule import Rule, RuleContext, RuleOptions
from txhound.rules.trails import Holding, SignalQuota, Step, TrailFollower, TrailLimits
from txhound.rules.trails_routes import role_of

_MAX_LISTS_NAMED = 3


class ExposureOptions(RuleOptions):
    """The settings in `[rules.exposure]`."""

    min_dollars: float = Field(20, gt=0)
    max_hops: int = Field(12, ge=1)
    memory_days: float = Field(90, gt=0)
    signals_per_day: int = Field(25, ge=1)
    """For each listed address and direction."""


class Exposure(Rule[ExposureOptions]):
    """Reports money that goes to a listed address, and follows what comes from one."""

    name = "exposure"
    options_type = ExposureOptions

    def __init__(self, context: RuleContext, options: ExposureOptions) -> None:
        super().__init__(context, options)
        self._trails = ListedTrails(self)

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        for signal in self._trails.inspect(batch) if self.label_index.accused else ():
            # The signal rests on its suspect's fraud label, and falls with that label.
            yield replace(signal, listed=signal.subject)


class ListedTrails(TrailFollower[Holding]):
    """The trails that begin at addresses which are listed as frauds, but not sanctioned."""

    def __init__(self, rule: Rule[ExposureOptions]) -> None:
        options, self._labels = rule.options, rule.label_index
        super().__init__(
            rule,
            rule.add_map("taints", bytes, Holding, keep_seconds=options.memory_days * DAY_SECONDS),
            SignalQuota(rule, "quota", options.signals_per_day),
            TrailLimits(
                min_dollars=options.min_dollars,
                max_hops=options.max_hops,
                days=options.memory_days,
            ),
        )
        self._payers = rule.add_map("payers", bytes, bool)
        """Who paid a listed address, by the listed address and the payer's, joined."""

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        (rows, holders), accused = self._start(batch), self._labels.accused
        for row, sender, recipient in rows:
            if (
                sender in holders
                or recipient in holders
                or sender in accused
                or recipient in accused
            ):
                (flow,) = batch.flows_at([row])
                holding = self._holding_of(sender, flow.time)
                is_traced = holding and (not holding.hops or self._may_spend(holding, flow))
                if not is_traced and self._listings(recipient, flow.time):
                    yield from self._payment(batch, flow)
                else:
                    yield from self._follow(batch, flow)

    def _listings(self, address: bytes, now: int) -> list[Label]:
        """Return the labels that make an address the start of a trail."""
        return [] if address in self._labels.sanctioned else self._labels.listings(address, now)

    def _holding_of(self, address: bytes, now: int) -> Holding | None:
        holding = super()._holding_of(address, now)
        if not self._listings(address, now):
            return holding
        return Holding(source=to_hex(address), since=now, assets=holding.assets if holding else ())

    def _is_live(self, holding: Holding, now: int) -> bool:
        return bool(self._labels.listings(from_hex(holding.source), now))

    def _is_victim(self, holding: Holding, address: bytes) -> bool:
        has_paid = self._payers.get(from_hex(holding.source) + address)
        return bool(has_paid) and address not in self._labels.accused

    def _payment(self, batch: DecodedBatch, flow: Flow) -> Iterator[RuleSignal]:
        rule, listed, payer = self._rule, flow.recipient, flow.sender
        if is_reserved(payer):
            return
        self._payers.put(listed + payer, True, flow.block)
        key = f"to {to_hex(listed)}"
        if payer in self._labels.watched or self._quota.admits(key, flow, self._dollars(flow)):
            role = role_of(rule, batch, flow, payer) or Role.VICTIM
            yield rule.signal(
                flow,
                kind="payment",
                phase=None,
                severity=Severity.MEDIUM if role is Role.VICTIM else Severity.LOW,
                headline=f"Payment to the listed address {to_hex(listed)}",
                reason=f"{to_hex(payer)} paid {rule.amount(flow.asset, flow.value)} directly "
                f"(1 hop) to {self._listing(listed, flow.time)}.",
                parties=[(listed, Role.SUSPECT), (payer, role)],
                evidence=[rule.cite(flow)],
                correlation_keys=[to_hex(listed)],
            )

    def _signal(self, step: Step, holding: Holding) -> RuleSignal | None:
        rule, flow, listed = self._rule, step.flow, from_hex(holding.source)
        if flow.recipient == listed:
            return None
        route = f"through {to_hex(step.holder)}, {step.hops} hops"
        return rule.signal(
            flow,
            kind="receipt",
            phase=None,
            severity=Severity.LOW if holding.hops else Severity.MEDIUM,
            headline=f"Funds from the listed address {holding.source}",
            reason=f"{to_hex(flow.recipient)} received {rule.amount(flow.asset, flow.value)} "
            f"{route if holding.hops else 'directly, 1 hop'} "
            f"from {self._listing(listed, flow.time)}.{step.share_text}",
            parties=[
                (listed, Role.SUSPECT),
                (step.holder, Role.SUSPECT),
                (flow.recipient, step.role),
            ],
            evidence=[rule.cite(flow)],
            correlation_keys=[holding.source],
        )

    def _listing(self, listed: bytes, seconds: int) -> str:
        labels = self._labels.listings(listed, seconds)
        return f"{to_hex(listed)}, listed as a fraud by {sources_of(labels)}"


def sources_of(labels: Iterable[Claim]) -> str:
    """Name the first few lists that these labels are from."""
    return ", ".join(list(dict.fromkeys(label.source for label in labels))[:_MAX_LISTS_NAMED])
