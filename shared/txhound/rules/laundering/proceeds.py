"""Follows what leaves the suspect of an exploitation, so that its incident gains the last stage."""

from collections.abc import Iterator, Sequence, Set

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role, RuleSignal
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.assets import asset_name
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow
from txhound.rules.laundering.options import LaunderingOptions
from txhound.rules.rule import Rule
from txhound.rules.trails import Quota, role_of, signed_by_sender

_UNLIMITED = 1e300
_MAX_NOTED = 16


class Loot(Struct, frozen=True):
    thief: str
    tie: str
    detector: str
    assets: tuple[str, ...]
    """What was taken. These are followed even where their worth is not known."""
    victims: tuple[str, ...]
    since: int
    hops: int = 0
    dollars: float = _UNLIMITED
    """What the address has yet to pass on. 0 on a thief whose theft was withdrawn."""


class Proceeds:
    def __init__(self, rule: Rule[LaunderingOptions]) -> None:
        self._rule, self._options = rule, rule.options
        self._quota = Quota(rule, "proceeds-quota", rule.options.signals_per_day)
        self._held = rule.memory("loot", bytes, Loot)

    def inspect(self, batch: DecodedBatch, deposits: Set[int]) -> Iterator[RuleSignal]:
        thefts = sorted(_thefts(batch, self._rule.earlier_signals), key=lambda theft: theft[0])[
            ::-1
        ]
        if not thefts and not len(self._held):
            return
        is_unpriced = np.isnan(batch.dollars) & signed_by_sender(batch)
        is_followed = (batch.dollars >= self._options.proceeds_dollars) | is_unpriced
        rows, holders = np.flatnonzero(is_followed), self._held.keys
        senders = as_bytes(batch.flows["sender"][rows])
        for row, sender in zip(rows.tolist(), senders, strict=True):
            while thefts and thefts[-1][0] < row:
                self._note(thefts.pop()[1])
            if sender in holders:
                dollars = float(np.nan_to_num(batch.dollars[row]))
                yield from self._follow(batch, batch.flows_at([row])[0], dollars, row in deposits)
        for _, theft in reversed(thefts):
            self._note(theft)

    def _note(self, theft: RuleSignal) -> None:
        thief, *_ = theft.suspects
        if theft.withdraws:
            self._unmark(bytes.fromhex(thief[2:]), theft)
            return
        tie = theft.correlation_keys[0] if theft.correlation_keys else thief
        for suspect in theft.suspects:
            assets = [it.asset for it in theft.evidence]
            victims = [address for address, role in theft.parties if role is Role.VICTIM]
            if held := self._held.get(address := bytes.fromhex(suspect[2:])):
                assets, victims = [*assets, *held.assets], [*victims, *held.victims]
            noted = (tuple(dict.fromkeys(it))[:_MAX_NOTED] for it in (assets, victims))
            loot = Loot(thief, tie, theft.detector, next(noted), next(noted), theft.block_timestamp)
            self._held.put(address, loot, theft.block_number)

    def _unmark(self, thief: bytes, withdrawal: RuleSignal) -> None:
        if (loot := self._held.get(thief)) and loot.detector == withdrawal.detector:
            self._held.put(thief, replace(loot, dollars=0), withdrawal.block_number)

    def _is_over(self, loot: Loot, now: int) -> bool:
        root = self._held.get(bytes.fromhex(loot.thief[2:]))
        is_withdrawn = root is not None and not root.dollars
        return is_withdrawn or now > loot.since + self._options.proceeds_days * DAY_SECONDS

    def _follow(
        self, batch: DecodedBatch, flow: Flow, dollars: float, is_deposit: bool
    ) -> Iterator[RuleSignal]:
        rule, loot = self._rule, self._held.get(flow.sender)
        if not loot or self._is_over(loot, flow.time):
            if loot and loot.dollars:
                self._held.remove(flow.sender, flow.block)
            return
        if not dollars and asset_name(rule.chain, flow.asset) not in loot.assets:
            return
        if flow.recipient == flow.sender or is_reserved(flow.recipient):
            return
        if loot.hops:
            if loot.dollars - dollars >= self._options.proceeds_dollars:
                self._held.put(
                    flow.sender, replace(loot, dollars=loot.dollars - dollars), flow.block
                )
            elif dollars:
                self._held.remove(flow.sender, flow.block)
            if flow.signer not in (None, flow.sender) or role_of(rule, batch, flow, flow.sender):
                return
        role = Role.CONTRACT if is_deposit else role_of(rule, batch, flow, flow.recipient)
        is_trade = not is_deposit and _is_trade(batch, flow, role)
        if is_trade or to_hex(flow.recipient) in loot.victims:
            return
        carried = min(dollars, loot.dollars) or _UNLIMITED
        key = f"{'mixed' if is_deposit else 'moved'} by {loot.thief}"
        if not self._quota.admits(key, flow.block, flow.time, dollars):
            return
        hops, held = loot.hops + 1, self._held.get(flow.recipient)
        if not role and hops < self._options.proceeds_hops and not (held and held.hops < hops):
            carried = min(carried + (held.dollars if held else 0), _UNLIMITED)
            passed = replace(loot, hops=hops, since=flow.time, dollars=carried)
            self._held.put(flow.recipient, passed, flow.block)
        target = f"{'the mixer ' if is_deposit else ''}{to_hex(flow.recipient)}"
        thief = bytes.fromhex(loot.thief[2:])
        yield rule.signal(
            flow,
            kind="proceeds-mixed" if is_deposit else "proceeds",
            phase=AttackPhase.LAUNDERING,
            severity=Severity.MEDIUM if is_deposit else Severity.LOW,
            headline=f"Proceeds moved by {loot.thief}",
            reason=f"{to_hex(flow.sender)} sent {rule.amount(flow.asset, flow.value)} to {target}, "
            f"at hop {hops} from {loot.thief}, a suspect of {loot.detector}.",
            parties=[
                *((thief, Role.SUSPECT), (flow.sender, Role.SUSPECT)),
                (flow.recipient, role or Role.SUSPECT),
            ],
            evidence=[rule.cite(flow, "mixer deposit" if is_deposit else "transfer")],
            correlation_keys=[loot.tie],
        )


def _thefts(batch: DecodedBatch, signals: Sequence[RuleSignal]) -> Iterator[tuple[int, RuleSignal]]:
    """Each with the last row of its own transaction, or else of its block.

    A withdrawal comes before its block, so that the migration itself is no proceeds.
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
            indexed, last_rows = (
                theft.block_number,
                dict(zip(hashes, range(start, end), strict=True)),
            )
        rows = [last_rows.get(it.transfer.transaction_hash or "", -1) for it in theft.evidence]
        yield (last if (last := max(rows, default=-1)) >= 0 else end - 1), theft


def _is_trade(batch: DecodedBatch, flow: Flow, role: Role | None) -> bool:
    """A swap leaves the money with its sender, in another form."""
    return role is not None and flow.sender in batch.transaction_parties(flow).paid
