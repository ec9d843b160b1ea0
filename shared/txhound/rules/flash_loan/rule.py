"""A flash loan that left a new account or contract much richer, at some contract's cost."""

from collections import Counter
from collections.abc import Iterator, Sequence

from txhound.alerts.signal import AttackPhase, Role, RuleSignal
from txhound.chain import signatures
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.assets import ASSETS
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow
from txhound.chain.logs import Log
from txhound.rules.cast import PartyOrigins
from txhound.rules.flash_loan.harm import Reckoning
from txhound.rules.flash_loan.options import FlashLoanExploitOptions
from txhound.rules.flash_loan.takings import NetFlows
from txhound.rules.rule import Rule

_LOANS = (
    *(signatures.AAVE_V2_FLASH_LOAN, signatures.AAVE_V3_FLASH_LOAN),
    *(signatures.BALANCER_FLASH_LOAN, signatures.MORPHO_FLASH_LOAN, signatures.V3_FLASH),
)
_MAX_TOLD = 3


class FlashLoanExploit(Rule[FlashLoanExploitOptions]):
    name = "flash-loan-exploit"
    options_type = FlashLoanExploitOptions

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        if not len(batch.records.transactions):
            return
        table, by_transaction = batch.logs, dict[tuple[int, bytes | None], list[Log]]()
        rows = table.rows(*_LOANS, words=1).tolist()
        if len(swaps := table.rows(signatures.SWAP, words=4)):
            # A flash swap that is repaid in the other token is a trade, and no loan.
            amounts = table.amounts(swaps, 4)
            paid_in, paid_out = amounts[:, :2], amounts[:, 2:]
            rows += swaps[((paid_out > 0) & (paid_in >= paid_out)).any(axis=1)].tolist()
        for log in table.at(sorted(rows)):
            if log.signer:
                by_transaction.setdefault((log.block, log.hash), []).append(log)
        for logs in by_transaction.values():
            yield from self._judge(logs, batch)

    def _judge(self, loan_logs: list[Log], batch: DecodedBatch) -> Iterator[RuleSignal]:
        at, flows = loan_logs[0], batch.transaction_flows(loan_logs[0])
        takings = NetFlows(flows, batch.transaction_logs(at))
        loans = _loans(loan_logs, takings)
        if not (loans and at.signer):
            return
        cast = PartyOrigins(self.origins, at, [at.signer, at.called, *takings.net])
        lenders = {log.address for log in loan_logs} | {loan.sender for loan in loans}
        tools = self._tools(at, loans, lenders, takings, cast)
        nonce, days = batch.transaction_details(at).nonce, self.options.new_days
        is_recent = at.time - cast[at.signer].first_time <= days * DAY_SECONDS
        is_new = is_recent and (nonce or 0) <= self.options.highest_nonce
        if not tools or not (is_new or any(cast.is_new_contract(it, days) for it in tools)):
            return
        group = {at.signer, *tools}
        payees = _payees(group, lenders, takings, cast)
        group |= payees
        harm = Reckoning(self.chain, self.options, takings, group, loans).harm()
        if not harm:
            return
        (asset, units, *_), victims = harm.gain, harm.victims[:_MAX_TOLD]
        gains = (it for it in takings.flows if it.sender in victims and it.recipient in group)
        accomplices = [
            payee
            for payee in sorted(payees)
            if takings.net[payee][asset] >= units / 2
            and (asset in ASSETS[self.chain] or cast.are_kin(at.signer, payee))
            and cast.is_new(payee, days)
        ]
        yield self.signal(
            at,
            kind="exploit",
            phase=AttackPhase.EXPLOITATION,
            severity=harm.severity,
            headline=f"Flash-loan exploit by {to_hex(at.signer)}",
            reason=f"{to_hex(at.signer)} borrowed {self.amount(loans[0].asset, loans[0].value)} "
            f"for one transaction, and came out of it with {self.amount(asset, units)}. "
            f"{to_hex(victims[0])} {harm.how}.",
            parties=[
                (at.signer, Role.SUSPECT),
                *((victim, Role.VICTIM) for victim in victims),
                *((tool, Role.CONTRACT) for tool in sorted(tools - {at.signer})[:2]),
                *((accomplice, Role.SUSPECT) for accomplice in accomplices),
                *((it.sender, Role.SERVICE) for it in loans[:1] if it.sender not in victims),
            ],
            evidence=[
                *map(self.cite, sorted(gains, key=lambda flow: -flow.value)[:_MAX_TOLD]),
                self.cite(loans[0], "loan"),
            ],
        )

    def _tools(
        self,
        at: Log,
        loans: Sequence[Flow],
        lenders: set[bytes],
        takings: NetFlows,
        cast: PartyOrigins,
    ) -> set[bytes]:
        """The contracts that work for the sender. None, if it was not one of them that borrowed."""
        borrowers = {loan.recipient for loan in loans}
        assets = {flow.asset for flow in takings.flows}
        if at.called is None or at.called in lenders:
            tools = set(borrowers)
        elif at.called in assets or cast[at.called].is_hub:
            tools = {it for it in borrowers if cast[it].creator == at.signer}
        else:
            tools = {at.called, *borrowers}
        tools -= takings.pools | assets
        tools = {tool for tool in tools if not self.label_index.is_cleared(tool, at.time)}
        return tools if tools & borrowers else set()


def _loans(logs: Sequence[Log], takings: NetFlows) -> list[Flow]:
    """Anyone can log a loan. It counts if another contract, a token, shows it lent and repaid."""
    loggers = {log.word(word): log.address for log in logs for word in range(4)}
    repaid = Counter[tuple[bytes, bytes]]()
    loans = []
    for flow in reversed(takings.flows):
        is_logged = loggers.get(flow.value, flow.asset) != flow.asset
        if is_logged and repaid[flow.sender, flow.asset] >= flow.value:
            loans.append(flow)
        repaid[flow.recipient, flow.asset] += flow.value
    # The borrower may pass the same amount on and get it back. The first payment is the loan.
    return list({(loan.asset, loan.value): loan for loan in loans}.values())[::-1]


def _payees(
    group: set[bytes], lenders: set[bytes], takings: NetFlows, cast: PartyOrigins
) -> set[bytes]:
    """Those that the group paid, and that took no other part."""
    busy = {flow.sender for flow in takings.flows} | {log.address for log in takings.logs}
    paid = {flow.recipient for flow in takings.flows if flow.sender in group}
    return {it for it in paid - busy - lenders if not (is_reserved(it) or cast[it].is_contract)}
