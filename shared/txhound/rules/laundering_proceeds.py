"""Follows what leaves the suspect of a theft, for the rule `laundering`."""

from collections import deque
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from msgspec import field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role, RuleSignal
from txhound.chain.addresses import from_hex, to_hex
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.rules.rule import Rule
from txhound.rules.trails import (
    Holding,
    Lead,
    SignalQuota,
    Step,
    TrailFollower,
    TrailLimits,
    latest,
)


class StolenFunds(Holding, frozen=True, kw_only=True):
    """The proceeds of a theft that one address holds."""

    source: str = field(name="thief")
    correlation_key: str = field(name="tie")
    detector: str
    victims: tuple[str, ...]

    @property
    def lead(self) -> Lead:
        return Lead(self.source, self.correlation_key)


class ProceedsTrails(TrailFollower[StolenFunds]):
    """The trails that begin at an exploitation. Each adds a phase to that theft's incident."""

    def __init__(self, rule: Rule[Any], limits: TrailLimits, signals_per_day: int) -> None:
        quota = SignalQuota(rule, "proceeds-quota", signals_per_day)
        funds = rule.add_map("loot", bytes, StolenFunds, keep_seconds=limits.days * DAY_SECONDS)
        super().__init__(rule, funds, quota, limits)
        self._withdrawn = rule.add_map("withdrawn", str, bool)
        """The suspects whose latest theft proved to be none."""

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        thefts = deque(sorted(_thefts(batch, self._rule.earlier_signals), key=itemgetter(0)))
        if not thefts and not len(self._holdings):
            return
        rows, holders = self._start(batch)
        for row, sender, recipient in rows:
            while thefts and thefts[0][0] < row:
                self._record(thefts.popleft()[1])
            if sender in holders or recipient in holders:
                yield from self._follow(batch, batch.flows_at([row])[0])
        for _, theft in thefts:
            self._record(theft)

    def _record(self, theft: RuleSignal) -> None:
        thief, *_ = theft.suspects
        block, now = theft.block_number, theft.block_timestamp
        if theft.withdraws:
            funds = self._holding_of(from_hex(thief), now)
            if funds and funds.detector == theft.detector:
                self._withdrawn.put(thief, True, block)
            return
        self._withdrawn.remove(thief, block)
        assets = [cited.asset for cited in theft.evidence]
        victims = [address for address, role in theft.parties if role is Role.VICTIM]
        for suspect in (*theft.suspects, *(link for link in theft.links if link.startswith("0x"))):
            held = self._holding_of(from_hex(suspect), now)
            funds = StolenFunds(
                source=thief,
                correlation_key=theft.correlation_keys[0] if theft.correlation_keys else thief,
                detector=theft.detector,
                assets=latest(assets, held.assets if held else ()),
                victims=latest(victims, held.victims if held else ()),
                since=now,
            )
            self._holdings.put(from_hex(suspect), funds, block)

    def _is_live(self, holding: StolenFunds, now: int) -> bool:
        # An earlier txhound marked a withdrawn theft by emptying the thief's holding.
        is_emptied = not (holding.hops or holding.dollars)
        return not is_emptied and holding.source not in self._withdrawn

    def _is_victim(self, holding: StolenFunds, address: bytes) -> bool:
        return to_hex(address) in holding.victims

    def _signal(self, step: Step, holding: StolenFunds) -> RuleSignal | None:
        rule, flow, thief = self._rule, step.flow, holding.source
        if step.role is Role.VICTIM:
            return None
        target = f"{'the mixer ' if step.is_mixed else ''}{to_hex(flow.recipient)}"
        return rule.signal(
            flow,
            kind="proceeds-mixed" if step.is_mixed else "proceeds",
            phase=AttackPhase.LAUNDERING,
            severity=Severity.MEDIUM if step.is_mixed else Severity.LOW,
            headline=f"Proceeds moved by {thief}",
            reason=f"{to_hex(step.holder)} sent {rule.amount(flow.asset, flow.value)} to {target}, "
            f"at hop {step.hops} from {thief}, a suspect of {holding.detector}.{step.share_text}",
            parties=[
                (from_hex(thief), Role.SUSPECT),
                (step.holder, Role.SUSPECT),
                (flow.recipient, step.role),
            ],
            evidence=[rule.cite(flow, "mixer deposit" if step.is_mixed else "transfer")],
            correlation_keys=[holding.correlation_key],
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
