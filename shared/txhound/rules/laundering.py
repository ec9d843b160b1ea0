"""The rule `laundering`: how money is moved to hide it, and where the proceeds of a theft go."""

from collections import deque
from collections.abc import Iterator, Sequence, Set
from heapq import merge
from operator import attrgetter, itemgetter

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role, RuleSignal
from txhound.chain.addresses import MIXER_POOLS, MIXER_ROUTERS, from_hex, is_reserved, to_hex
from txhound.chain.assets import asset_name
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import Records, address_words, as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.events import MIXER_DEPOSIT
from txhound.chain.flows import Flow, FlowKind
from txhound.rules.laundering_relays import RelayTracker, RelayWindows
from txhound.rules.rule import Rule, RuleContext, RuleOptions
from txhound.rules.trails import SignalQuota, role_of, traceable_rows

_UNLIMITED = 1e300
_MAX_REMEMBERED = 16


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
    proceeds_hops: int = Field(3, ge=1)
    proceeds_days: float = Field(30, gt=0)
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
        self._proceeds = ProceedsTracker(self)
        self._deposits = self.add_map(
            "deposits", bytes, DepositStreak, keep_seconds=self._windows.slow_seconds
        )
        self._quota = SignalQuota(self, "quota", options.signals_per_day)

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        deposits = _deposit_rows(batch)
        rows = np.flatnonzero(batch.dollars >= self.options.min_dollars)
        return merge(
            self._chains_and_fans(batch, self._relays.process(batch, rows)),
            self._repeated_deposits(batch.flows_at(deposits)),
            self._proceeds.inspect(batch, set(deposits)),
            key=attrgetter("block_number"),
        )

    def _chains_and_fans(self, batch: DecodedBatch, steps: Records) -> Iterator[RuleSignal]:
        counts = (steps[name].tolist() for name in ("hops", "peels", "gathered"))
        earlier = (as_bytes(steps[name]) for name in ("payer", "source"))
        rows = zip(batch.flows_at(steps["row"].tolist()), *counts, *earlier, strict=True)
        for flow, hops, peels, gathered, payer, source in rows:
            if any(role_of(self, batch, flow, party) for party in (flow.sender, flow.recipient)):
                continue
            is_fan = gathered > 1 and not role_of(self, batch, flow, source)
            is_chain = hops > 1 and not role_of(self, batch, flow, payer)
            if not (is_fan or is_chain) or source == flow.recipient:
                continue
            if self._quota.admits(to_hex(source), flow, dollars=0):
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
                (flow.recipient, Role.SUSPECT),
                (flow.sender, Role.SUSPECT),
                (source, Role.FUNDER),
            ],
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


def _deposit_rows(batch: DecodedBatch) -> list[int]:
    """Return the flows to a known pool or router, or to a contract that logs a deposit as they do.

    The payer must have signed, where that is known: a router's passing on is no second deposit.
    """
    mixers = MIXER_POOLS[batch.chain] | MIXER_ROUTERS[batch.chain]
    logged = {(log.block, log.hash, log.address) for log in batch.logs.matching(MIXER_DEPOSIT)}
    targets = address_words([*mixers, *(address for *_, address in logged)])
    flows = batch.flows
    rows = np.flatnonzero(np.isin(flows["recipient"][:, 0], targets[:, 0], kind="sort"))
    rows = rows[flows["amount"][rows] > 0]
    priced = (~np.isnan(batch.dollars[rows])).tolist()
    return [
        row
        for row, flow, is_priced in zip(rows.tolist(), batch.flows_at(rows), priced, strict=True)
        if flow.recipient in mixers or (flow.block, flow.hash, flow.recipient) in logged
        if flow.signer == flow.sender or (flow.signer is None and is_priced)
        if flow.sender not in mixers and flow.kind is not FlowKind.NFT
    ]


class StolenFunds(Struct, frozen=True, rename={"correlation_key": "tie"}):
    """The proceeds of a theft that one address holds."""

    thief: str
    correlation_key: str
    detector: str
    assets: tuple[str, ...]
    """What was taken. These are followed even where their worth is not known."""
    victims: tuple[str, ...]
    since: int
    hops: int = 0
    dollars: float = _UNLIMITED
    """What the address has yet to pass on. It is 0 for a thief whose theft was withdrawn."""


class ProceedsTracker:
    """Follows what leaves the suspect of an exploitation, which adds a phase to its incident."""

    def __init__(self, rule: Rule[LaunderingOptions]) -> None:
        self._rule, self._options = rule, rule.options
        self._quota = SignalQuota(rule, "proceeds-quota", rule.options.signals_per_day)
        self._funds = rule.add_map("loot", bytes, StolenFunds)

    def inspect(self, batch: DecodedBatch, deposits: Set[int]) -> Iterator[RuleSignal]:
        thefts = deque(sorted(_thefts(batch, self._rule.earlier_signals), key=itemgetter(0)))
        if not thefts and not len(self._funds):
            return
        rows = traceable_rows(batch, self._options.proceeds_dollars)
        senders = as_bytes(batch.flows["sender"][rows])
        holders = self._funds.fetch(senders)
        for row, sender in zip(rows.tolist(), senders, strict=True):
            while thefts and thefts[0][0] < row:
                self._record(thefts.popleft()[1])
            if sender in holders:
                dollars = float(np.nan_to_num(batch.dollars[row]))
                yield from self._follow(batch, batch.flows_at([row])[0], dollars, row in deposits)
        for _, theft in thefts:
            self._record(theft)

    def _record(self, theft: RuleSignal) -> None:
        thief, *_ = theft.suspects
        if theft.withdraws:
            self._withdraw(from_hex(thief), theft)
            return
        for suspect in (*theft.suspects, *(link for link in theft.links if link.startswith("0x"))):
            assets = [cited.asset for cited in theft.evidence]
            victims = [address for address, role in theft.parties if role is Role.VICTIM]
            if held := self._funds.get(address := from_hex(suspect)):
                assets, victims = [*assets, *held.assets], [*victims, *held.victims]
            funds = StolenFunds(
                thief=thief,
                correlation_key=theft.correlation_keys[0] if theft.correlation_keys else thief,
                detector=theft.detector,
                assets=tuple(dict.fromkeys(assets))[:_MAX_REMEMBERED],
                victims=tuple(dict.fromkeys(victims))[:_MAX_REMEMBERED],
                since=theft.block_timestamp,
            )
            self._funds.put(address, funds, theft.block_number)

    def _withdraw(self, thief: bytes, withdrawal: RuleSignal) -> None:
        if (funds := self._funds.get(thief)) and funds.detector == withdrawal.detector:
            self._funds.put(thief, replace(funds, dollars=0), withdrawal.block_number)

    def _has_ended(self, funds: StolenFunds, now: int) -> bool:
        root = self._funds.get(from_hex(funds.thief))
        is_withdrawn = root is not None and not root.dollars
        return is_withdrawn or now > funds.since + self._options.proceeds_days * DAY_SECONDS

    def _follow(
        self, batch: DecodedBatch, flow: Flow, dollars: float, is_deposit: bool
    ) -> Iterator[RuleSignal]:
        rule, funds = self._rule, self._funds.get(flow.sender)
        if not funds or self._has_ended(funds, flow.time):
            if funds and funds.dollars:
                self._funds.remove(flow.sender, flow.block)
            return
        if not dollars and asset_name(rule.chain, flow.asset) not in funds.assets:
            return
        if flow.recipient == flow.sender or is_reserved(flow.recipient):
            return
        if funds.hops:
            if (left := funds.dollars - dollars) >= self._options.proceeds_dollars:
                self._funds.put(flow.sender, replace(funds, dollars=left), flow.block)
            elif dollars:
                self._funds.remove(flow.sender, flow.block)
            if flow.signer not in (None, flow.sender) or role_of(rule, batch, flow, flow.sender):
                return
        role = Role.CONTRACT if is_deposit else role_of(rule, batch, flow, flow.recipient)
        is_trade = not is_deposit and _is_trade(batch, flow, role)
        if is_trade or to_hex(flow.recipient) in funds.victims:
            return
        carried = min(dollars, funds.dollars) or _UNLIMITED
        key = f"{'mixed' if is_deposit else 'moved'} by {funds.thief}"
        if not self._quota.admits(key, flow, dollars):
            return
        hops, held = funds.hops + 1, self._funds.get(flow.recipient)
        if not role and hops < self._options.proceeds_hops and not (held and held.hops < hops):
            carried = min(carried + (held.dollars if held else 0), _UNLIMITED)
            passed = replace(funds, hops=hops, since=flow.time, dollars=carried)
            self._funds.put(flow.recipient, passed, flow.block)
        target = f"{'the mixer ' if is_deposit else ''}{to_hex(flow.recipient)}"
        yield rule.signal(
            flow,
            kind="proceeds-mixed" if is_deposit else "proceeds",
            phase=AttackPhase.LAUNDERING,
            severity=Severity.MEDIUM if is_deposit else Severity.LOW,
            headline=f"Proceeds moved by {funds.thief}",
            reason=f"{to_hex(flow.sender)} sent {rule.amount(flow.asset, flow.value)} to {target}, "
            f"at hop {hops} from {funds.thief}, a suspect of {funds.detector}.",
            parties=[
                (from_hex(funds.thief), Role.SUSPECT),
                (flow.sender, Role.SUSPECT),
                (flow.recipient, role or Role.SUSPECT),
            ],
            evidence=[rule.cite(flow, "mixer deposit" if is_deposit else "transfer")],
            correlation_keys=[funds.correlation_key],
        )


def _thefts(batch: DecodedBatch, signals: Sequence[RuleSignal]) -> Iterator[tuple[int, RuleSignal]]:
    """Yield each theft with the last row of its own transaction, or else of its block.

    A withdrawn theft comes before its block, so that the migration itself is no proceeds.
    """
    thefts = [
        signal
        for signal in signals
        if signal.withdraws
        or (signal.phase is AttackPhase.EXPLOITATION and signal.severity > Severity.INFORMATIONAL)
        if signal.suspects
    ]
    if not thefts:
        return
    numbers, last_rows, indexed = np.ascontiguousarray(batch.flows["block"]), {}, -1
    for theft in thefts:
        start, end = np.searchsorted(numbers, [theft.block_number, theft.block_number + 1]).tolist()
        if theft.withdraws:
            yield start - 1, theft
            continue
        if indexed != theft.block_number:
            hashes = map(to_hex, as_bytes(batch.flows["hash"][start:end]))
            last_rows = dict(zip(hashes, range(start, end), strict=True))
            indexed = theft.block_number
        cited = [evidence.transfer.transaction_hash for evidence in theft.evidence]
        rows = [last_rows[hashed] for hashed in cited if hashed in last_rows]
        yield max(rows, default=end - 1), theft


def _is_trade(batch: DecodedBatch, flow: Flow, role: Role | None) -> bool:
    """Return whether it is a swap, which leaves the money with its sender in another form."""
    return role is not None and flow.sender in batch.transaction_parties(flow).paid
