"""Tells a borrower's theft from its trade, by how much it gained and who is the poorer for it."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from txhound.alerts.severity import Severity
from txhound.chain import signatures
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.assets import rough_dollars
from txhound.chain.flows import Flow
from txhound.chain.networks import Chain
from txhound.rules.flash_loan.options import FlashLoanExploitOptions
from txhound.rules.flash_loan.takings import NetFlows

_LIQUIDATIONS = {
    signatures.AAVE_LIQUIDATION,
    signatures.COMPOUND_LIQUIDATION,
    signatures.MORPHO_LIQUIDATION,
}
_MAX_FEE = 0.02
_MAX_GAINS = 3


class Gain(NamedTuple):
    asset: bytes
    units: int
    share: float | None
    """Of the loan."""
    dollars: float | None


class Harm(NamedTuple):
    gain: Gain
    victims: list[bytes]
    how: str
    severity: Severity


class Reckoning:
    """The group is the sender, its contracts, and those that they only paid."""

    def __init__(
        self,
        chain: Chain,
        options: FlashLoanExploitOptions,
        takings: NetFlows,
        group: Set[bytes],
        loans: Sequence[Flow],
    ) -> None:
        self._chain, self._options, self._takings, self._group = chain, options, takings, group
        self._own, self._lent = takings.of(group), Counter[bytes]()
        for loan in loans:
            self._lent[takings.counted_as(loan.asset)] += loan.value
        self._pushed = takings.round_trips()
        self._has_paid = any(-units > _MAX_FEE * self._lent[it] for it, units in self._own.items())

    def harm(self) -> Harm | None:
        is_liquidation = any(
            log.topics[0] in _LIQUIDATIONS and log.address not in self._group
            for log in self._takings.logs
        )
        # Closing a position costs its owner something. A liquidator is paid what it is due.
        if not self._pushed and (self._has_paid or is_liquidation):
            return None
        gains = sorted(self._gains(), key=lambda it: (-(it.dollars or 0), -(it.share or 0)))
        return next(filter(None, map(self._harm_behind, gains[:_MAX_GAINS])), None)

    def _gains(self) -> Iterator[Gain]:
        worth = [rough_dollars(self._chain, asset, units) for asset, units in self._lent.items()]
        lent_dollars = None if None in worth else sum(filter(None, worth))
        unit_shares = self._takings.unit_shares(self._lent)
        for asset, units in self._own.items():
            dollars = rough_dollars(self._chain, asset, units)
            if units <= 0 or (dollars is not None and dollars < self._options.least_dollars):
                continue
            share = units * unit_shares[asset] if asset in unit_shares else None
            yield Gain(
                asset, units, dollars / lent_dollars if dollars and lent_dollars else share, dollars
            )

    def _harm_behind(self, gain: Gain) -> Harm | None:
        options, takings, net = self._options, self._takings, self._takings.net
        others = [it for it in net if it not in self._group and not is_reserved(it)]
        payers = sorted(
            (it for it in others if net[it][gain.asset] < 0), key=lambda it: net[it][gain.asset]
        )
        traders = [payer for payer in payers if payer not in takings.pools]
        # What was taken may have been sold for the gain.
        sources = {*payers} | {
            flow.sender
            for flow in takings.flows
            if flow.recipient in self._group
            and flow.sender != flow.asset
            and not self._own[takings.counted_as(flow.asset)]
        }
        unpaid = [
            it
            for it in others
            if it in sources and min(net[it].values()) < 0 >= max(net[it].values())
        ]
        share, is_large = gain.share or 0, (gain.dollars or 0) >= options.large_dollars
        is_unmeasured = gain.share is None and not is_large
        if is_large or is_unmeasured or share >= options.least_gain:
            severity = Severity.MEDIUM if is_unmeasured and not self._pushed else Severity.HIGH
            if self._pushed and (victims := traders or unpaid):
                how = (
                    f"paid out while the price in {to_hex(min(self._pushed))} was pushed and let go"
                )
                return Harm(gain, victims, how, severity)
            if unpaid and not self._has_paid:
                return Harm(gain, unpaid, "paid out, and got nothing back", severity)
        if self._has_paid or not payers:
            return None
        if share >= options.least_trade_gain and traders:
            return Harm(gain, traders, "paid out, and logged no swap", Severity.HIGH)
        if share >= options.least_trade_gain and (self._pushed or self._sold_what_was_minted()):
            return Harm(gain, payers, "was drained by more than a plain swap", Severity.HIGH)
        if share >= options.least_swap_gain:
            return Harm(gain, payers, "sold far below another pool's price", Severity.MEDIUM)
        return None

    def _sold_what_was_minted(self) -> bool:
        flows = self._takings.flows
        minted = {it.asset for it in flows if not any(it.sender) and it.recipient in self._group}
        return any(it.asset in minted and it.recipient in self._takings.pools for it in flows)
