"""Money that goes to a listed address, or comes from one, directly or over a few hops."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, Signal
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.clock import DAY_SECONDS
from txhound.features.layout import as_bytes
from txhound.rules.blocks import Blocks
from txhound.rules.moves import Move
from txhound.rules.rule import Context, Options, Rule
from txhound.rules.trails import Quota, role_of, signed_by_sender

_MOST_LISTS_NAMED = 3


class ExposureOptions(Options):
    min_dollars: float = Field(20, gt=0)
    max_hops: int = Field(3, ge=1)
    memory_days: float = Field(30, gt=0)
    signals_per_day: int = Field(25, ge=1)
    """For each listed address and direction."""


@dataclass(frozen=True)
class Taint:
    source: str
    """The listed address, in hex."""
    hops: int
    since: int
    dollars: float
    """What the address has yet to pass on. No more than it received can be the source's."""


class Exposure(Rule[ExposureOptions]):
    name = "exposure"
    options_type = ExposureOptions

    def __init__(self, context: Context, options: ExposureOptions) -> None:
        super().__init__(context, options)
        self._taints = self.memory("taints", bytes, Taint)
        self._payers = self.memory("payers", bytes, bool)
        """By the listed address and the payer's, joined."""
        self._quota = Quota(self, "quota", options.signals_per_day)

    def inspect(self, blocks: Blocks) -> Iterator[Signal]:
        accused, tainted = self.roster.accused, self._taints.keys
        if not accused:
            return
        is_unpriced = np.isnan(blocks.dollars) & signed_by_sender(blocks)
        rows = np.flatnonzero((blocks.dollars >= self.options.min_dollars) | is_unpriced)
        parties = (as_bytes(blocks.moves[name][rows]) for name in ("sender", "recipient"))
        for row, sender, recipient in zip(rows.tolist(), *parties, strict=True):
            is_from = sender in accused or sender in tainted
            if (is_from or recipient in accused) and sender != recipient:
                move, dollars = blocks.pick([row])[0], float(np.nan_to_num(blocks.dollars[row]))
                # Anyone can make a token and spray it, so only a known asset carries a taint.
                taint = self._taint_of(move) if is_from else None
                if taint and dollars:
                    yield from map(_on_its_listing, self._outflow(blocks, move, taint, dollars))
                elif not taint and self.roster.listings(recipient, move.time):
                    yield from map(_on_its_listing, self._payment(blocks, move, dollars))

    def _taint_of(self, move: Move) -> Taint | None:
        if self.roster.listings(move.sender, move.time):
            return Taint(to_hex(move.sender), 0, move.time, float("inf"))
        taint = self._taints.get(move.sender)
        if not taint or move.time > taint.since + self.options.memory_days * DAY_SECONDS:
            return None
        return taint if self.roster.listings(bytes.fromhex(taint.source[2:]), move.time) else None

    def _payment(self, blocks: Blocks, move: Move, dollars: float) -> Iterator[Signal]:
        listed, payer = move.recipient, move.sender
        if is_reserved(payer):
            return
        self._payers.put(listed + payer, True, move.block)
        if self._admits(f"to {to_hex(listed)}", move, payer, dollars):
            role = role_of(self, blocks, move, payer) or Role.VICTIM
            yield self.signal(
                move,
                kind="payment",
                stage=None,
                severity=Severity.MEDIUM if role is Role.VICTIM else Severity.LOW,
                headline=f"Payment to the listed address {to_hex(listed)}",
                reason=f"{to_hex(payer)} paid {self.amount(move.asset, move.value)} directly "
                f"(1 hop) to {self._listing(listed, move.time)}.",
                parties=[(listed, Role.SUSPECT), (payer, role)],
                evidence=[self.cite(move)],
                ties=[to_hex(listed)],
            )

    def _outflow(
        self, blocks: Blocks, move: Move, taint: Taint, dollars: float
    ) -> Iterator[Signal]:
        listed, hops = bytes.fromhex(taint.source[2:]), taint.hops + 1
        carried = min(dollars, taint.dollars)
        if taint.hops:
            if (left := taint.dollars - dollars) >= self.options.min_dollars:
                self._taints.put(move.sender, replace(taint, dollars=left), move.block)
            else:
                self._taints.forget(move.sender, move.block)
            if move.signer not in (None, move.sender) or role_of(self, blocks, move, move.sender):
                return
        if move.recipient == listed or is_reserved(move.recipient):
            return
        if not self._admits(f"from {taint.source}", move, move.recipient, carried):
            return
        if self.roster.listings(move.recipient, move.time):
            role = Role.SUSPECT
        elif role_or_none := role_of(self, blocks, move, move.recipient):
            role = role_or_none
        elif self._payers.get(listed + move.recipient):
            role = Role.VICTIM
        else:
            role = Role.SUSPECT
            if hops < self.options.max_hops:
                self._spread(move, Taint(taint.source, hops, move.time, carried))
        way = f"through {to_hex(move.sender)}, {hops} hops" if taint.hops else "directly, 1 hop"
        yield self.signal(
            move,
            kind="receipt",
            stage=None,
            severity=Severity.LOW if taint.hops else Severity.MEDIUM,
            headline=f"Funds from the listed address {taint.source}",
            reason=f"{to_hex(move.recipient)} received {self.amount(move.asset, move.value)} "
            f"{way} from {self._listing(listed, move.time)}.",
            parties=[(listed, Role.SUSPECT), (move.sender, Role.SUSPECT), (move.recipient, role)],
            evidence=[self.cite(move)],
            ties=[taint.source],
        )

    def _spread(self, move: Move, taint: Taint) -> None:
        """An address holds one taint: more from the same source adds up, else the larger stays."""
        held = self._taint_of(move._replace(sender=move.recipient))
        if held and held.source == taint.source:
            hops, dollars = min(held.hops, taint.hops), held.dollars + taint.dollars
            taint = Taint(taint.source, hops, move.time, dollars)
        if not held or held.dollars < taint.dollars:
            self._taints.put(move.recipient, taint, move.block)

    def _admits(self, key: str, move: Move, other: bytes, dollars: float) -> bool:
        is_watched = other in self.roster.watched
        return is_watched or self._quota.admits(key, move.block, move.time, dollars)

    def _listing(self, listed: bytes, seconds: int) -> str:
        sources = list(dict.fromkeys(it.source for it in self.roster.listings(listed, seconds)))
        return f"{to_hex(listed)}, listed as a fraud by {', '.join(sources[:_MOST_LISTS_NAMED])}"


def _on_its_listing(signal: Signal) -> Signal:
    return replace(signal, listed=signal.subject)
