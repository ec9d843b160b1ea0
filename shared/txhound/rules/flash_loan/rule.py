"""A flash loan that left a new account or contract much richer, at some contract's cost."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, Signal, Stage
from txhound.chain import signatures
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.assets import ASSETS, rough_dollars
from txhound.rules.blocks import Blocks, Log
from txhound.rules.cast import Cast
from txhound.rules.flash_loan.takings import Takings
from txhound.rules.moves import Move
from txhound.rules.rule import Options, Rule

_LOANS = (
    *(signatures.AAVE_V2_FLASH_LOAN, signatures.AAVE_V3_FLASH_LOAN),
    *(signatures.BALANCER_FLASH_LOAN, signatures.MORPHO_FLASH_LOAN, signatures.V3_FLASH),
)
_LIQUIDATIONS = {
    *(signatures.AAVE_LIQUIDATION, signatures.COMPOUND_LIQUIDATION),
    signatures.MORPHO_LIQUIDATION,
}
_MOST_FEE = 0.02
_MOST_TOLD = 3


class FlashLoanExploitOptions(Options):
    new_days: float = Field(7, gt=0)
    highest_nonce: int = Field(20, ge=0)
    least_gain: float = Field(0.05, gt=0)
    least_trade_gain: float = Field(0.2, gt=0)
    least_dollars: float = Field(1000, ge=0)
    large_dollars: float = Field(100_000, gt=0)


class Harm(NamedTuple):
    victims: list[bytes]
    how: str


class FlashLoanExploit(Rule[FlashLoanExploitOptions]):
    name = "flash-loan-exploit"
    options_type = FlashLoanExploitOptions

    def inspect(self, blocks: Blocks) -> Iterator[Signal]:
        if not len(blocks.batch.transactions):
            return
        table, by_transaction = blocks.log_table, dict[tuple[int, bytes | None], list[Log]]()
        rows = table.rows(*_LOANS, words=1).tolist()
        if len(swaps := table.rows(signatures.SWAP, words=4)):
            # A flash swap that is repaid in the other token is a trade, and no loan.
            paid_in, paid_out = np.hsplit(table.amounts(swaps, 4), 2)
            rows += swaps[((paid_out > 0) & (paid_in >= paid_out)).any(axis=1)].tolist()
        for log in table.at(sorted(rows)):
            if log.signer:
                by_transaction.setdefault((log.block, log.hash), []).append(log)
        for logs in by_transaction.values():
            yield from self._judge(logs, blocks)

    def _judge(self, loan_logs: list[Log], blocks: Blocks) -> Iterator[Signal]:
        at, moves = loan_logs[0], blocks.moves_beside(loan_logs[0])
        takings = Takings(moves, blocks.logs_beside(at))
        loans = _loans(loan_logs, takings)
        if not (loans and at.signer):
            return
        cast = Cast(self.origins, at, [at.signer, at.called, *takings.net])
        lenders = {log.address for log in loan_logs} | {loan.sender for loan in loans}
        tools = self._tools(at, loans, lenders, takings, cast)
        nonce, days = blocks.call_of(at).nonce, self.options.new_days
        is_new = cast.is_new(at.signer, days) or (nonce is not None and cast[at.signer].is_older)
        is_new &= (nonce or 0) <= self.options.highest_nonce
        if not tools or not (is_new or any(cast.is_new_contract(it, days) for it in tools)):
            return
        group = {at.signer, *tools}
        payees = _payees(group, lenders, takings, cast)
        group |= payees
        own, lent = takings.of(group), Counter[bytes]()
        for loan in loans:
            lent[takings.counted_as(loan.asset)] += loan.value
        if not (found := self._exploit(group, own, lent, takings)):
            return
        asset, harm = found
        gains = (it for it in takings.moves if it.sender in harm.victims and it.recipient in group)
        accomplices = [
            payee
            for payee in sorted(payees)
            if takings.net[payee][asset] >= own[asset] / 2
            and (asset in ASSETS[self.chain] or cast.are_kin(at.signer, payee))
            and cast.is_new(payee, days)
        ]
        yield self.signal(
            at,
            kind="exploit",
            stage=Stage.EXPLOITATION,
            severity=Severity.HIGH,
            headline=f"Flash-loan exploit by {to_hex(at.signer)}",
            reason=f"{to_hex(at.signer)} borrowed {self.amount(loans[0].asset, loans[0].value)} "
            f"for one transaction, and came out of it with {self.amount(asset, own[asset])}. "
            f"{to_hex(harm.victims[0])} {harm.how}.",
            parties=[
                (at.signer, Role.SUSPECT),
                *((victim, Role.VICTIM) for victim in harm.victims),
                *((tool, Role.CONTRACT) for tool in sorted(tools - {at.signer})[:2]),
                *((accomplice, Role.SUSPECT) for accomplice in accomplices),
                *((it.sender, Role.SERVICE) for it in loans[:1] if it.sender not in harm.victims),
            ],
            evidence=[
                *map(self.cite, sorted(gains, key=lambda move: -move.value)[:_MOST_TOLD]),
                self.cite(loans[0], "loan"),
            ],
        )

    def _tools(
        self, at: Log, loans: Sequence[Move], lenders: set[bytes], takings: Takings, cast: Cast
    ) -> set[bytes]:
        """The contracts that work for the sender. None, if it was not one of them that borrowed."""
        borrowers = {loan.recipient for loan in loans}
        tools = {it for it in (at.called, *takings.net) if it and cast[it].creator == at.signer}
        if at.called and at.called not in lenders and not cast[at.called].is_hub:
            tools.add(at.called)
        assets = {move.asset for move in takings.moves}
        # One account may have deployed both sides, so what was neither called nor lent to is out.
        tools &= {at.called, *borrowers}
        if (
            at.called is None
            or at.called in lenders
            or (at.called in tools and at.called not in assets)
        ):
            tools |= borrowers
        tools = {
            it for it in tools - takings.pools - assets if not self.roster.is_cleared(it, at.time)
        }
        return tools if tools & borrowers else set()

    def _exploit(
        self, group: set[bytes], own: Counter[bytes], lent: Counter[bytes], takings: Takings
    ) -> tuple[bytes, Harm] | None:
        """The asset that was gained, and at whose cost."""
        options, pushed = self.options, takings.round_trips()
        has_paid = any(-units > _MOST_FEE * lent[asset] for asset, units in own.items())
        is_liquidation = any(
            log.topics[0] in _LIQUIDATIONS and log.address not in group for log in takings.logs
        )
        # Closing a position costs its owner something. A liquidator is paid what it is due.
        if not pushed and (has_paid or is_liquidation):
            return None
        losers = {
            address: net
            for address, net in takings.net.items()
            if address not in group and min(net.values()) < 0
        }
        gains = self._largest(own, lent, takings)
        for asset, share, dollars in gains:
            is_large = dollars is not None and dollars >= options.large_dollars
            payers = [it for it, net in losers.items() if not is_reserved(it) and net[asset] < 0]
            payers.sort(key=lambda it: losers[it][asset])
            traders = [it for it in payers if it not in takings.pools]
            unpaid = [
                address
                for address, net in losers.items()
                if max(net.values()) <= 0
                and not is_reserved(address)
                and (
                    address in payers or any(units < 0 and not own[it] for it, units in net.items())
                )
            ]
            if is_large or share is None or share >= options.least_gain:
                if pushed and (victims := traders or unpaid):
                    how = f"paid out while the price in {to_hex(min(pushed))} was pushed and let go"
                    return asset, Harm(victims[:_MOST_TOLD], how)
                if unpaid and not has_paid:
                    return asset, Harm(unpaid[:_MOST_TOLD], "paid out, and got nothing back")
            if share and share >= options.least_trade_gain and not has_paid:
                if traders:
                    return asset, Harm(traders[:_MOST_TOLD], "paid out, and logged no swap")
                if payers and (pushed or _was_minted(group, takings)):
                    return asset, Harm(payers[:_MOST_TOLD], "was drained by more than a plain swap")
        return None

    def _largest(
        self, own: Counter[bytes], lent: Counter[bytes], takings: Takings
    ) -> list[tuple[bytes, float | None, float | None]]:
        """Gains, each with its share of the loan and its rough dollars where those are known."""
        worth = [rough_dollars(self.chain, asset, units) for asset, units in lent.items()]
        gains = []
        for asset, units in own.items():
            dollars = rough_dollars(self.chain, asset, units)
            if units <= 0 or (dollars is not None and dollars < self.options.least_dollars):
                continue
            if lent[asset]:
                share: float | None = units / lent[asset]
            elif dollars is not None and None not in worth:
                share = dollars / sum(filter(None, worth))
            else:
                share = takings.share_by_trades(asset, units, lent)
            gains.append((asset, share, dollars))
        return sorted(gains, key=lambda gain: (-(gain[2] or 0), -(gain[1] or 0)))[:_MOST_TOLD]


def _loans(logs: Sequence[Log], takings: Takings) -> list[Move]:
    """Anyone can log a loan. It counts if another contract, a token, shows it lent and repaid."""
    loggers = {log.word(word): log.address for log in logs for word in range(4)}
    repaid = Counter[tuple[bytes, bytes]]()
    loans = []
    for move in reversed(takings.moves):
        is_logged = loggers.get(move.value, move.asset) != move.asset
        if is_logged and repaid[move.sender, move.asset] >= move.value:
            loans.append(move)
        repaid[move.recipient, move.asset] += move.value
    # The borrower may pass the same amount on and get it back. The first payment is the loan.
    return list({(loan.asset, loan.value): loan for loan in loans}.values())[::-1]


def _payees(group: set[bytes], lenders: set[bytes], takings: Takings, cast: Cast) -> set[bytes]:
    """Those that the group paid, and that took no other part."""
    busy = {move.sender for move in takings.moves} | {log.address for log in takings.logs}
    paid = {move.recipient for move in takings.moves if move.sender in group}
    return {it for it in paid - busy - lenders if not (is_reserved(it) or cast[it].is_contract)}


def _was_minted(group: set[bytes], takings: Takings) -> bool:
    """Whether the group got new tokens and sold them to a pool."""
    minted = {it.asset for it in takings.moves if not any(it.sender) and it.recipient in group}
    return any(it.asset in minted and it.recipient in takings.pools for it in takings.moves)
