"""Tells a bait from a real dealing, and a mistaken payment from an intended one.

Of two addresses that look alike, the real one is that whose dealing is harder to fake, and among
equals the earlier. Where that does not settle it, neither is accused.
"""

import math
from collections.abc import Iterator

from msgspec import Struct
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Evidence, Role, RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.assets import ASSETS, asset_name, rough_dollars
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import address_words
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow, FlowKind
from txhound.rules.poisoning.kernel import Limits, Standing
from txhound.rules.poisoning.ledger import Dealing, Encounter, PeerLog
from txhound.rules.poisoning.likeness import chance_of, shared_digits
from txhound.rules.rule import Rule, RuleContext, RuleOptions

_MAX_EXPOSED = 200_000
_SCALED_COPY = 0.01
"""A payment in of this share of the real one, or less, is dust however much it is worth."""
_CENT = 0.01
_MAX_GROUND_DIGITS = 24
"""Nobody can find a key for more. Two payees that share more differ by a slip in typing."""

# An account with many peers meets look-alikes by chance. These are the highest such chances at
# which a move is reported. The more common such a move is in honest use, the lower.
_CHANCE_OF_FORGERY = 3e-4
_CHANCE_OF_BAIT = 3e-5
_CHANCE_TO_PAGE = 3e-6
_CHANCE_OF_TWINS = 1e-7

# ERC-4337 entry points, whose callers sign for strangers.
_ENTRY_POINTS = {
    bytes.fromhex("5ff137d4b0fdcd49dca30c7cf57e578a026d2789"),
    bytes.fromhex("0000000071727de22e5e9d8baf0edac6f37da032"),
}


class PoisoningOptions(RuleOptions):
    max_entries: int = Field(2_000_000, ge=1, le=200_000_000)
    min_digits: int = Field(7, ge=7, le=40)
    memory_days: float = Field(90, gt=0, le=36_500)
    dust_dollars: float = Field(20, ge=0)


class Bait(Struct, frozen=True):
    evidence: Evidence
    is_certain: bool


class AddressPoisoning(Rule[PoisoningOptions]):
    name = "address-poisoning"
    options_type = PoisoningOptions

    def __init__(self, context: RuleContext, options: PoisoningOptions) -> None:
        most = min(options.max_entries, _MAX_EXPOSED)
        super().__init__(context, options.model_copy(update={"max_entries": most}))
        seconds, dust = int(options.memory_days * DAY_SECONDS), float(options.dust_dollars)
        limits = Limits(options.min_digits, seconds, options.max_entries, dust)
        self.stores["ledger"] = self._ledger = PeerLog(limits, context.undo_blocks)
        self._baits = self.memory("baits", bytes, Bait)
        """By the victim's address and the look-alike's, joined."""
        self._imitated = self.memory("imitated", bytes, bytes)
        self._counterfeits = self.memory("counterfeits", bytes, bool)

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        for met in self._ledger.process(batch):
            is_baited = met.owner + met.dealing.peer in self._baits.keys
            may_be_real = met.dealing.standing >= Standing.MONEY_IN and not is_baited
            if real := self._real_among(met, may_be_real=may_be_real):
                yield from self._judge(met, real)
            elif may_be_real:
                yield from self._forerunners(met)

    def _real_among(self, met: Encounter, *, may_be_real: bool) -> Dealing | None:
        for it in met.alike:
            if it.standing <= Standing.CLAIMED or self._baits.get(met.owner + it.peer):
                continue
            is_exposed = self._imitated.get(it.peer) or self._counterfeits.get(it.asset)
            # Anyone can have an address or a token exposed, which must not hide a real payment.
            if is_exposed and it.standing < Standing.MONEY_IN:
                continue
            if may_be_real and it.flow and it.standing < Standing.MONEY_IN:
                continue
            return it
        return None

    def _forerunners(self, met: Encounter) -> Iterator[RuleSignal]:
        """Baits that come before the real payment in its block, as where a file gives no order."""
        for it in met.alike:
            if it.flow and it.standing < Standing.MONEY_IN:
                earlier = Encounter(it.flow, met.owner, it, [], [], met.crowd)
                is_new = not self._baits.get(met.owner + it.peer)
                if is_new and self._is_bait(earlier, met.dealing):
                    yield from self._bait(earlier, met.dealing)

    def _judge(self, met: Encounter, real: Dealing) -> Iterator[RuleSignal]:
        new, flow = met.dealing, met.flow
        if self.label_index.is_cleared(new.peer, flow.time):
            return
        bait = self._baits.get(met.owner + new.peer)
        if not bait and self._is_established(met, real):
            return
        is_real_asset = new.standing is Standing.PAID or new.asset == real.asset
        if flow.sender == met.owner and flow.value and is_real_asset:
            if bait and self._is_return(flow, bait) and new.amount != real.amount:
                return
            if bait or not self._is_planted(met):
                yield from self._payment(met, real, bait)
                return
        elif not bait and not self._is_bait(met, real):
            return
        if new.standing is not Standing.MONEY_IN or self._is_bait(met, real):
            yield from self._bait(met, real)

    def _is_established(self, met: Encounter, real: Dealing) -> bool:
        """Whether the supposed look-alike has as good a claim to be the real one."""
        new = met.dealing
        for it in met.own:
            if it.standing >= Standing.MONEY_IN:
                return True
            if it.standing > Standing.CLAIMED and it.order < real.order:
                if real.standing < Standing.MONEY_IN:
                    return True
                is_payee = it.standing >= Standing.TOKEN_IN and not self._counterfeits.get(it.asset)
                if is_payee and (new.asset != it.asset or not _copies(new, real)):
                    return True
        if any(it.peer == real.peer and it.order < real.order and _is_spam(it) for it in met.alike):
            return True
        # Someone may grind a look-alike of a busy address, pay it, and then bait the busy one.
        busy, other = self.origins.each_at([new.peer, real.peer], [new.block] * 2)
        is_senior = busy and busy.is_hub and not (other and other.first_time <= busy.first_time)
        return bool(is_senior) and met.flow.sender == met.owner

    def _is_return(self, flow: Flow, bait: Bait) -> bool:
        """Some wallets send back what they did not expect."""
        dust = bait.evidence.transfer
        is_same_asset = bait.evidence.asset == asset_name(self.chain, flow.asset)
        is_back = dust.to_address == to_hex(flow.sender)
        return is_back and is_same_asset and dust.value_wei == flow.value

    def _is_planted(self, met: Encounter) -> bool:
        """A crumb that leaves the victim without its signature."""
        dollars = self._dollars(met.dealing)
        return met.flow.signer != met.owner and dollars is not None and dollars < _CENT

    def _is_bait(self, met: Encounter, real: Dealing) -> bool:
        new = met.dealing
        if new.standing <= Standing.CLAIMED or self._counterfeits.get(new.asset):
            return True
        worth, real_worth = self._dollars(new), self._dollars(real)
        if new.standing is Standing.MONEY_IN:
            return bool(worth and real_worth and worth <= real_worth * _SCALED_COPY)
        if real.standing is Standing.DUST_IN:
            return worth < real_worth if worth and real_worth else _copies(new, real)
        return new.asset != real.asset or new.amount < real.amount or worth is not None

    def _bait(self, met: Encounter, real: Dealing) -> Iterator[RuleSignal]:
        flow, new = met.flow, met.dealing
        is_counterfeit = bool(
            flow.value
            and flow.asset != real.asset
            and flow.asset not in ASSETS[self.chain]
            and (flow.sender == met.owner or self._counterfeits.get(flow.asset))
        )
        is_forged = flow.kind is FlowKind.TOKEN and (
            not flow.value
            or (is_counterfeit and (_copies(new, real) or flow.asset in self._counterfeits.keys))
        )
        digits, chance = _likeness(met, real)
        if chance > (_CHANCE_OF_FORGERY if is_forged else _CHANCE_OF_BAIT):
            return
        evidence, known = self.cite(flow, "bait"), self._baits.get(met.owner + new.peer)
        is_certain = is_forged or chance <= _CHANCE_TO_PAGE or bool(known and known.is_certain)
        self._baits.put(met.owner + new.peer, Bait(evidence, is_certain), flow.block)
        self._imitated.put(new.peer, real.peer, flow.block)
        if is_counterfeit:
            self._counterfeits.put(flow.asset, True, flow.block)
        token, signer = flow.asset if is_counterfeit else None, self._operator(met, real)
        campaign = signer, token, new.peer, flow.hash, self._funder(met)
        how = "A counterfeit token" if token else "Dust" if flow.value else "An empty transfer"
        yield self.signal(
            flow,
            kind="bait",
            phase=AttackPhase.PREPARATION,
            severity=Severity.LOW,
            headline="Address poisoning campaign",
            reason=f"{how} put {to_hex(new.peer)} in the history of {to_hex(met.owner)}. "
            f"It shares {digits} digits with {to_hex(real.peer)}, a peer in block {real.block}.",
            parties=[*_parties(met, real), (signer, Role.SUSPECT), (token, Role.CONTRACT)],
            evidence=[evidence],
            # Not bare addresses, or a victim's loss would be buried in the campaign's finding.
            correlation_keys=[f"bait:{to_hex(it)}" for it in campaign if it],
        )

    def _payment(self, met: Encounter, real: Dealing, bait: Bait | None) -> Iterator[RuleSignal]:
        flow, peer = met.flow, met.dealing.peer
        digits, chance = _likeness(met, real)
        paid = (
            f"{to_hex(met.owner)} paid {self.amount(flow.asset, flow.value)} to {to_hex(peer)}, "
            f"which shares {digits} digits with {to_hex(real.peer)}, a peer in block {real.block}."
        )
        was_baited = any(map(_is_spam, met.own)) or self._imitated.get(peer) == real.peer
        if bait or (was_baited and real.standing >= Standing.MONEY_IN and chance < _CHANCE_TO_PAGE):
            evidence = self.cite(flow, "mistaken payment")
            if not bait:
                self._baits.put(met.owner + peer, Bait(evidence, is_certain=True), flow.block)
            is_certain = not bait or bait.is_certain
            yield self.signal(
                flow,
                kind="payment",
                phase=AttackPhase.EXPLOITATION if is_certain else None,
                severity=Severity.CRITICAL if is_certain else Severity.MEDIUM,
                headline=f"Payment to the look-alike address {to_hex(peer)}",
                reason=paid,
                parties=_parties(met, real),
                evidence=[evidence, *([bait.evidence] if bait else [])],
                correlation_keys=[to_hex(peer)],
            )
        elif chance <= _CHANCE_OF_TWINS and digits <= _MAX_GROUND_DIGITS:
            if not (self._is_money(real) and self._is_money(met.dealing)):
                return
            yield self.signal(
                flow,
                kind="twins",
                phase=None,
                severity=Severity.MEDIUM,
                headline=f"{to_hex(met.owner)} dealt with two addresses that look alike",
                reason=f"{paid} No bait was seen, so either may be the false one.",
                parties=[(met.owner, Role.VICTIM)],
                evidence=[self.cite(flow)],
                correlation_keys=[f"twins:{to_hex(met.owner)}"],
            )

    def _operator(self, met: Encounter, real: Dealing) -> bytes | None:
        flow = met.flow
        if flow.signer in (None, met.owner, real.peer) or flow.called in _ENTRY_POINTS:
            return None
        return None if self.label_index.is_cleared(flow.signer or b"", flow.time) else flow.signer

    def _funder(self, met: Encounter) -> bytes | None:
        """A look-alike that sends its own dust needs gas, and one account hands that out."""
        flow, look_alike = met.flow, met.dealing.peer
        origin = self.origins.at(look_alike, flow.block) if flow.signer == look_alike else None
        funder = origin.funder if origin else None
        return None if funder is None or self.label_index.is_cleared(funder, flow.time) else funder

    def _is_money(self, dealing: Dealing) -> bool:
        dollars = self._dollars(dealing)
        is_small = dollars is not None and dollars < self.options.dust_dollars
        return dealing.standing >= Standing.MONEY_IN and not is_small

    def _dollars(self, dealing: Dealing) -> float | None:
        return rough_dollars(self.chain, dealing.asset, int(dealing.amount))


def _parties(met: Encounter, real: Dealing) -> list[tuple[bytes | None, Role]]:
    lookalike = met.dealing.peer
    return [(lookalike, Role.SUSPECT), (met.owner, Role.VICTIM), (real.peer, Role.IMPERSONATED)]


def _likeness(met: Encounter, real: Dealing) -> tuple[int, float]:
    """The shared digits, and the chance that any of the owner's peers would share so many."""
    digits = shared_digits(*address_words([met.dealing.peer, real.peer]))
    return digits, max(met.crowd, 1) * chance_of(digits)


def _is_spam(dealing: Dealing) -> bool:
    return dealing.standing <= Standing.CLAIMED


def _copies(new: Dealing, real: Dealing) -> bool:
    """Whether the amounts are the same, but for the place of the decimal point."""
    if not new.amount or not real.amount:
        return False
    shift = math.log10(new.amount / real.amount)
    return abs(shift - round(shift)) < 1e-6
