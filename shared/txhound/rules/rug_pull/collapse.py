"""One pool that one account emptied: which of its tokens was the money, and who that account is."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple, Self

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase
from txhound.chain.flows import Flow
from txhound.chain.signatures import BURN
from txhound.rules.cast import PartyOrigins
from txhound.rules.rug_pull.book import Pool
from txhound.rules.rug_pull.migration import Haul
from txhound.rules.rug_pull.shifts import Shift

_NEW_TOKEN_DAYS = 30


class Charge(NamedTuple):
    severity: Severity
    phase: AttackPhase | None
    why: str


def tokens_of(shift: Shift, pool: Pool, flows: Sequence[Flow]) -> tuple[bytes, ...]:
    """By side, or none. The moves are the pool's, which say more than a claim of PairCreated."""
    moved = sorted({flow.asset for flow in flows} - {shift.log.address})
    if len(moved) != 2:
        return pool.tokens
    amounts = {(flow.asset, flow.value) for flow in flows}
    straight, crossed = (
        sum(
            (token, abs(units)) in amounts for token, units in zip(order, shift.gained, strict=True)
        )
        for order in (moved, moved[::-1])
    )
    return tuple(moved[::-1] if crossed > straight else moved)


@dataclass(frozen=True)
class Collapse:
    shift: Shift
    pool: Pool
    """As it was before the transaction."""
    signer: bytes
    cast: PartyOrigins
    haul: Haul
    money_side: int
    was_minted: bool
    """The signer minted the token, or had it minted."""
    buyers: list[bytes]

    @classmethod
    def of(
        cls,
        shift: Shift,
        pool: Pool,
        signer: bytes,
        cast: PartyOrigins,
        *,
        tokens: Sequence[bytes],
        priced: Set[bytes],
        minted: Set[bytes],
    ) -> Self:
        buyers = [[it for it in side if not cast.are_kin(it, signer)] for side in pool.buyers]

        def likeness_to_a_project_token(side: int) -> tuple[float, ...]:
            token, origin = tokens[side], cast[tokens[side]]
            is_own = origin.creator is not None and origin.creator in (signer, pool.launcher)
            was_sold = shift.gained[side] > 0 and token in minted
            return token not in priced, is_own, was_sold, len(buyers[side]), origin.first_time

        own = max((0, 1), key=likeness_to_a_project_token)
        token, taken = tokens[own], [max(-units, 0) for units in shift.gained]
        haul = Haul(token, taken[own], tokens[1 - own], taken[1 - own])
        return cls(shift, pool, signer, cast, haul, 1 - own, token in minted, buyers[own])

    @property
    def is_removal(self) -> bool:
        return BURN in self.shift.signatures

    def charge(self) -> Charge | None:
        """None for an outsider."""
        if insider := self._as_insider():
            severity, why = insider
            return Charge(severity if self.buyers else Severity.LOW, AttackPhase.EXPLOITATION, why)
        is_unknown = not (self.pool.launcher or self.cast[self.haul.token].creator)
        if self.is_removal and is_unknown:
            # It may be an old pool's last provider, whose next payment is no laundering.
            severity = Severity.MEDIUM if self.buyers else Severity.LOW
            return Charge(severity, None, "Who launched the pool is not known")
        return None

    def _as_insider(self) -> tuple[Severity, str] | None:
        pool, signer, cast, token = self.pool, self.signer, self.cast, self.haul.token
        creator, is_launch_liquidity = cast[token].creator, pool.launch_share >= 0.5
        if signer == creator:
            return Severity.HIGH, "It deployed the token"
        if not self.is_removal and self.was_minted:
            return Severity.HIGH, "It sold newly minted tokens"
        if signer == (pool.launcher or pool.opener):
            is_new = cast.is_new_contract(token, _NEW_TOKEN_DAYS)
            return Severity.HIGH if is_new else Severity.MEDIUM, "It launched the pool"
        # A provider that the deployer once paid is still free to take its own liquidity back.
        if self.is_removal and pool.launcher and not is_launch_liquidity:
            return None
        if creator and cast.parent(signer) == creator:
            return Severity.HIGH, "The token's deployer funded it"
        if self.is_removal and is_launch_liquidity:
            return Severity.MEDIUM, "The liquidity was that of the pool's launch"
        return None
