"""The rule `address-poisoning`: baits from look-alike addresses, and the payments that they win.

Of two addresses that look alike, the real one is that whose flow is harder to fake, and among
equals the earlier. Where that does not settle it, neither is accused.
"""

import math
from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict
from numpy.typing import NDArray
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Evidence, Role, RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.assets import asset_name
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import address_words, as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow, FlowKind
from txhound.rules.address_poisoning_search import (
    LATEST,
    Credibility,
    LookalikeMatch,
    PeerFlow,
    PeerLog,
    SearchLimits,
)
from txhound.rules.lookalikes import chance_of, shared_digits
from txhound.rules.rule import Rule, RuleContext, RuleOptions

_MAX_MAP_ENTRIES = 200_000
_SCALED_COPY = 0.01
"""A payment in of this share of the real one, or less, is dust however much it is worth."""
_CENT = 0.01
_MAX_FORGEABLE_DIGITS = 24
"""Nobody can find a key for more. Two payees that share more differ by a slip in typing."""

# An account with many peers meets look-alikes by chance. These are the highest such chances at
# which a flow is reported. The more common such a flow is in honest use, the lower.
_CHANCE_OF_FORGERY = 3e-4
_CHANCE_OF_BAIT = 3e-5
_CHANCE_TO_PAGE = 3e-6
_CHANCE_OF_TWINS = 1e-7

_MIN_BRAND_DIGITS = 2
"""A look-alike that was ground shares at least so many digits at each end, if it is a contract."""
_CAMPAIGN_SECONDS = 30 * DAY_SECONDS


class PoisoningOptions(RuleOptions):
    """The settings in `[rules.address-poisoning]`."""

    max_entries: int = Field(1_000_000, ge=1, le=200_000_000)
    min_digits: int = Field(7, ge=7, le=40)
    memory_days: float = Field(90, gt=0, le=36_500)
    dust_dollars: float = Field(20, ge=0)
    least_dollars: float = Field(0.1, ge=0)


class RealFlow(Struct, frozen=True):
    """A `PeerFlow` with the real peer, as a bait keeps it after the log has forgotten it."""

    block: int
    credibility: Credibility
    peer: bytes
    asset: bytes
    amount: float


class Bait(Struct, frozen=True):
    """A flow that planted a look-alike in a victim's history."""

    evidence: Evidence
    is_certain: bool
    real: RealFlow | None = None
    """The flow that it imitated. Snapshots up to version 5 did not keep it."""


class Campaign(Struct, frozen=True):
    """The finding that a victim's baits are filed in, and when it last got one."""

    correlation_key: str
    time: int


class AddressPoisoning(Rule[PoisoningOptions]):
    """Tells a bait from a real flow, and a mistaken payment from an intended one."""

    name = "address-poisoning"
    options_type = PoisoningOptions

    def __init__(self, context: RuleContext, options: PoisoningOptions) -> None:
        map_entries = min(options.max_entries, _MAX_MAP_ENTRIES)
        super().__init__(context, options.model_copy(update={"max_entries": map_entries}))
        seconds, dust = int(options.memory_days * DAY_SECONDS), float(options.dust_dollars)
        limits = SearchLimits(options.min_digits, seconds, dust_dollars=dust)
        self.stores["ledger"] = self._peers = PeerLog(self.storage, options.max_entries, limits)
        context.past_flows.of = self._peers.flows_of
        self.stores["counts"] = self._peers.counts
        self._baits = self.add_map("baits", bytes, Bait)
        """The latest bait, by the victim's address and the look-alike's, joined."""
        self._imitated = self.add_map("imitated", bytes, bytes)
        self._counterfeits = self.add_map("counterfeits", bytes, bool)
        self._campaigns = self.add_map("campaigns", bytes, Campaign, keep_seconds=_CAMPAIGN_SECONDS)

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        matches, sent_as = self._peers.process(batch)
        payments = self._payments_to_lookalikes(batch, matches, sent_as)
        for row in sorted({*matches, *payments}):
            found = matches.get(row, [])
            if row in payments and not any(match.owner == match.flow.sender for match in found):
                (flow,), level = batch.flows_at([row]), Credibility(sent_as[row])
                new = PeerFlow(LATEST, flow.block, level, flow.recipient, flow.asset, flow.value)
                found = [LookalikeMatch(flow, flow.sender, new, [], [], peer_count=0), *found]
            for match in found:
                if not self._is_use_of_a_contract(match, batch):
                    yield from self._inspect_match(match)

    def _payments_to_lookalikes(
        self,
        batch: DecodedBatch,
        matches: dict[int, list[LookalikeMatch]],
        sent_as: NDArray[np.uint8],
    ) -> set[int]:
        """Return the payments whose recipient has baited their sender, or may in this batch."""
        if not (matches or self._baits):
            return set()
        rows = np.flatnonzero(sent_as >= Credibility.TOKEN_OUT)
        pairs = as_bytes(np.hstack([batch.flows[name][rows] for name in ("sender", "recipient")]))
        every = [match for found in matches.values() for match in found]
        new = {match.owner + flow.peer for match in every for flow in (match.new, *match.alike)}
        baited = self._baits.fetch([*pairs, *new])
        return {
            row
            for row, pair in zip(rows.tolist(), pairs, strict=True)
            if pair in baited or pair in new
        }

    def _is_use_of_a_contract(self, match: LookalikeMatch, batch: DecodedBatch) -> bool:
        """Return whether the flow is part of a call, which nobody makes by copying an address."""
        flow, owner = match.flow, match.owner
        if flow.kind is not FlowKind.TRANSACTION:
            return flow.actor == owner and (
                flow.recipient == owner or flow.called == flow.recipient
            )
        if flow.value:
            return False
        if flow.sender == owner or batch.transaction_details(flow).selector:
            return True
        # Where a source has no call data, all calls look like transfers of nothing.
        origin = self.origins.at(owner, flow.block)
        is_unknown = batch.transaction_details(flow).selector is None
        return is_unknown and bool(origin and origin.is_code)

    def _inspect_match(self, match: LookalikeMatch) -> Iterator[RuleSignal]:
        bait = self._baits.get(match.owner + match.new.peer)
        may_be_real = match.new.credibility >= Credibility.MONEY_IN and not bait
        if real := self._real_peer(match, may_be_real=may_be_real):
            yield from self._judge(match, real)
        elif may_be_real:
            yield from self._earlier_baits(match)
        elif bait and match.flow.sender == match.owner and (real := self._imitated_by(match, bait)):
            yield from self._judge(match, real)

    def _imitated_by(self, match: LookalikeMatch, bait: Bait) -> PeerFlow | None:
        """Return what a bait imitated, if the victim now pays it: a bait is never forgotten."""
        if match.new.credibility < Credibility.TOKEN_OUT:
            return None
        if bait.real:
            return PeerFlow(order=0, **asdict(bait.real))
        peer, block = self._imitated.get(match.new.peer), bait.evidence.transfer.block_number
        return PeerFlow(0, block, Credibility.PAID, peer, asset=b"", amount=0) if peer else None

    def _real_peer(self, match: LookalikeMatch, *, may_be_real: bool) -> PeerFlow | None:
        """Return the most credible earlier flow with a similar peer that is not a known fake."""
        for old in match.alike:
            if old.credibility <= Credibility.CLAIMED or self._baits.get(match.owner + old.peer):
                continue
            is_exposed = self._imitated.get(old.peer) or self._counterfeits.get(old.asset)
            # Anyone can have an address or a token exposed, which must not hide a real payment.
            if is_exposed and old.credibility < Credibility.MONEY_IN:
                continue
            if may_be_real and old.flow and old.credibility < Credibility.MONEY_IN:
                continue
            return old
        return None

    def _earlier_baits(self, match: LookalikeMatch) -> Iterator[RuleSignal]:
        """Report baits before the real payment in its block, as where a file gives no order."""
        for old in match.alike:
            if old.flow and old.credibility < Credibility.MONEY_IN:
                earlier = match._replace(flow=old.flow, new=old, own=[], alike=[])
                is_new = not self._baits.get(match.owner + old.peer)
                if is_new and self._is_bait(earlier, match.new):
                    yield from self._report_bait(earlier, match.new)

    def _judge(self, match: LookalikeMatch, real: PeerFlow) -> Iterator[RuleSignal]:
        new, flow = match.new, match.flow
        if self.label_index.is_cleared(new.peer, flow.time):
            return
        bait = self._baits.get(match.owner + new.peer)
        if not bait and (self._is_established(match, real) or self._is_branded(match, real)):
            return
        is_real_asset = new.credibility is Credibility.PAID or new.asset == real.asset
        if flow.sender == match.owner and flow.value and is_real_asset:
            if bait and self._is_return(flow, bait) and new.amount != real.amount:
                return
            if bait or not self._is_planted(match):
                dollars = self._dollars(new, match)
                if dollars is None or dollars >= self.options.least_dollars:
                    yield from self._report_payment(match, real, bait)
                return
        elif not bait and not self._is_bait(match, real):
            return
        if new.credibility is not Credibility.MONEY_IN or self._is_bait(match, real):
            yield from self._report_bait(match, real)

    def _is_established(self, match: LookalikeMatch, real: PeerFlow) -> bool:
        """Return whether the supposed look-alike has as good a claim to be the real one."""
        new = match.new
        for old in match.own:
            if old.credibility >= Credibility.MONEY_IN:
                return True
            if old.credibility > Credibility.CLAIMED and old.order < real.order:
                if real.credibility < Credibility.MONEY_IN:
                    return True
                is_counterfeit = self._counterfeits.get(old.asset)
                is_payee = old.credibility >= Credibility.TOKEN_IN and not is_counterfeit
                if is_payee and (new.asset != old.asset or not _copies(new, real)):
                    return True
        spam = filter(_is_spam, match.alike)
        if any(old.peer == real.peer and old.order < real.order for old in spam):
            return True
        # Someone may grind a look-alike of a busy address, pay it, and then bait the busy one.
        busy, other = self.origins.each_at([new.peer, real.peer], [new.block] * 2)
        is_senior = busy and busy.is_hub and not (other and other.first_time <= busy.first_time)
        return bool(is_senior) and match.flow.sender == match.owner

    def _is_branded(self, match: LookalikeMatch, real: PeerFlow) -> bool:
        """Return whether it is a contract that shares only one end, as one team's contracts do."""
        one, other = match.new.peer.hex(), real.peer.hex()
        ends = slice(_MIN_BRAND_DIGITS), slice(-_MIN_BRAND_DIGITS, None)
        if all(one[end] == other[end] for end in ends):
            return False
        origin = self.origins.at(match.new.peer, match.flow.block)
        return bool(origin and origin.is_code)

    def _is_return(self, flow: Flow, bait: Bait) -> bool:
        """Return whether the flow sends the dust back, as some wallets do."""
        dust = bait.evidence.transfer
        is_same_asset = bait.evidence.asset == asset_name(self.chain, flow.asset)
        is_back = dust.to_address == to_hex(flow.sender)
        return is_back and is_same_asset and dust.value_wei == flow.value

    def _is_planted(self, match: LookalikeMatch) -> bool:
        """Return whether it is under a cent, and leaves the victim without its signature."""
        dollars = self._dollars(match.new, match)
        return match.flow.actor != match.owner and dollars is not None and dollars < _CENT

    def _is_bait(self, match: LookalikeMatch, real: PeerFlow) -> bool:
        new = match.new
        if new.credibility <= Credibility.CLAIMED or self._counterfeits.get(new.asset):
            return True
        worth, real_worth = self._dollars(new, match), self._dollars(real, match)
        if new.credibility is Credibility.MONEY_IN:
            return bool(worth and real_worth and worth <= real_worth * _SCALED_COPY)
        if real.credibility is Credibility.DUST_IN:
            return worth < real_worth if worth and real_worth else _copies(new, real)
        return new.asset != real.asset or new.amount < real.amount or worth is not None

    def _report_bait(self, match: LookalikeMatch, real: PeerFlow) -> Iterator[RuleSignal]:
        flow, new = match.flow, match.new
        is_counterfeit = bool(
            flow.value
            and flow.asset != real.asset
            and flow.asset not in self.trusted
            and (flow.sender == match.owner or self._counterfeits.get(flow.asset))
        )
        is_forged = flow.kind is FlowKind.TOKEN and (
            not flow.value
            or (is_counterfeit and (_copies(new, real) or flow.asset in self._counterfeits))
        )
        digits, chance = _likeness(match, real)
        if chance > (_CHANCE_OF_FORGERY if is_forged else _CHANCE_OF_BAIT):
            return
        evidence, known = self.cite(flow, "bait"), self._baits.get(match.owner + new.peer)
        is_certain = is_forged or chance <= _CHANCE_TO_PAGE or bool(known and known.is_certain)
        self._remember(match, real, evidence, is_certain=is_certain)
        self._imitated.put(new.peer, real.peer, flow.block)
        if is_counterfeit:
            self._counterfeits.put(flow.asset, True, flow.block)
        token, operator = flow.asset if is_counterfeit else None, self._operator(match, real)
        campaign = operator, token, new.peer, flow.hash, self._funder(match)
        how = "A counterfeit token" if token else "Dust" if flow.value else "An empty transfer"
        yield self.signal(
            flow,
            kind="bait",
            phase=AttackPhase.PREPARATION,
            severity=Severity.LOW,
            headline=f"Address poisoning by the look-alike {to_hex(new.peer)}",
            reason=f"{how} put {to_hex(new.peer)} in the history of {to_hex(match.owner)}. "
            f"It shares {digits} digits with {to_hex(real.peer)}, a peer in block {real.block}.",
            parties=[*_parties(match, real), (operator, Role.SUSPECT), (token, Role.CONTRACT)],
            evidence=[evidence],
            correlation_keys=self._campaign_keys(match, list(filter(None, campaign))),
        )

    def _campaign_keys(self, match: LookalikeMatch, links: list[bytes]) -> list[str]:
        """File a bait with its victim's recent baits, or else with those that share a link.

        Joining by both at once would merge every campaign on the chain, as they share victims.
        """
        flow, known = match.flow, self._campaigns.get(match.owner)
        # Not bare addresses, or a victim's loss would be buried in the campaign's finding.
        keys = [f"bait:{to_hex(link)}" for link in links]
        if known and flow.time <= known.time + _CAMPAIGN_SECONDS:
            keys = [known.correlation_key]
        self._campaigns.put(match.owner, Campaign(keys[0], flow.time), flow.block)
        return keys

    def _report_payment(
        self, match: LookalikeMatch, real: PeerFlow, bait: Bait | None
    ) -> Iterator[RuleSignal]:
        flow, peer = match.flow, match.new.peer
        digits, chance = _likeness(match, real)
        paid = (
            f"{to_hex(match.owner)} paid {self.amount(flow.asset, flow.value)} to {to_hex(peer)}, "
            f"which shares {digits} digits with {to_hex(real.peer)}, a peer in block {real.block}."
        )
        was_baited = any(map(_is_spam, match.own)) or self._imitated.get(peer) == real.peer
        is_clear = self._is_money(real, match) and chance < _CHANCE_TO_PAGE
        if bait or (was_baited and is_clear):
            evidence = self.cite(flow, "mistaken payment")
            if not bait:
                self._remember(match, real, evidence, is_certain=True)
            is_small = self._is_dust(match.new, match)
            is_certain = (not bait or bait.is_certain) and not is_small
            yield self.signal(
                flow,
                kind="payment",
                phase=AttackPhase.EXPLOITATION if is_certain else None,
                severity=Severity.CRITICAL if is_certain else Severity.MEDIUM,
                headline=f"Payment to the look-alike address {to_hex(peer)}",
                reason=paid,
                parties=_parties(match, real),
                evidence=[evidence, *([bait.evidence] if bait else [])],
                correlation_keys=[to_hex(peer)],
            )
        elif chance <= _CHANCE_OF_TWINS and digits <= _MAX_FORGEABLE_DIGITS:
            if not (self._is_money(real, match) and self._is_money(match.new, match)):
                return
            yield self.signal(
                flow,
                kind="twins",
                phase=None,
                severity=Severity.MEDIUM,
                headline=f"{to_hex(match.owner)} dealt with two addresses that look alike",
                reason=f"{paid} No bait was seen, so either may be the false one.",
                parties=[(match.owner, Role.VICTIM)],
                evidence=[self.cite(flow)],
                correlation_keys=[f"twins:{to_hex(match.owner)}"],
            )

    def _remember(
        self, match: LookalikeMatch, real: PeerFlow, evidence: Evidence, *, is_certain: bool
    ) -> None:
        imitated = RealFlow(real.block, real.credibility, real.peer, real.asset, real.amount)
        bait = Bait(evidence, is_certain, imitated)
        self._baits.put(match.owner + match.new.peer, bait, match.flow.block)

    def _operator(self, match: LookalikeMatch, real: PeerFlow) -> bytes | None:
        actor = match.flow.actor
        if not actor or actor in (match.owner, real.peer):
            return None
        return None if self.label_index.is_cleared(actor, match.flow.time) else actor

    def _funder(self, match: LookalikeMatch) -> bytes | None:
        """Return who gave gas to a look-alike that sent its own dust. One account hands it out."""
        flow, lookalike = match.flow, match.new.peer
        origin = self.origins.at(lookalike, flow.block) if flow.signer == lookalike else None
        funder = origin.funder if origin else None
        return None if funder is None or self.label_index.is_cleared(funder, flow.time) else funder

    def _is_money(self, peer_flow: PeerFlow, match: LookalikeMatch) -> bool:
        is_credible = peer_flow.credibility >= Credibility.MONEY_IN
        return is_credible and not self._is_dust(peer_flow, match)

    def _is_dust(self, peer_flow: PeerFlow, match: LookalikeMatch) -> bool:
        dollars = self._dollars(peer_flow, match)
        return dollars is not None and dollars < self.options.dust_dollars

    def _dollars(self, peer_flow: PeerFlow, match: LookalikeMatch) -> float | None:
        """Return the flow's worth at the prices of the match's block."""
        return self.prices.trusted_dollars(peer_flow.asset, peer_flow.amount, match.flow)


def _parties(match: LookalikeMatch, real: PeerFlow) -> list[tuple[bytes | None, Role]]:
    lookalike = match.new.peer
    return [(lookalike, Role.SUSPECT), (match.owner, Role.VICTIM), (real.peer, Role.IMPERSONATED)]


def _likeness(match: LookalikeMatch, real: PeerFlow) -> tuple[int, float]:
    """Return the shared digits, and the chance that any of the owner's peers shares so many."""
    digits = shared_digits(*address_words([match.new.peer, real.peer]))
    return digits, max(match.peer_count, 1) * chance_of(digits)


def _is_spam(peer_flow: PeerFlow) -> bool:
    return peer_flow.credibility <= Credibility.CLAIMED


def _copies(new: PeerFlow, real: PeerFlow) -> bool:
    """Return whether the amounts are the same, but for the place of the decimal point."""
    if not new.amount or not real.amount:
        return False
    shift = math.log10(new.amount / real.amount)
    return abs(shift - round(shift)) < 1e-6
