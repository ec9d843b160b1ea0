"""The rule `approval-drain`: assets taken for nothing, by a right that their owner signed away."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec.structs import replace
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Evidence, Role, RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.assets import NATIVE
from txhound.chain.decoded import DecodedBatch
from txhound.chain.delegations import Delegation
from txhound.chain.flows import Flow
from txhound.chain.logs import Log
from txhound.rules.approval_drain_allowances import PERMIT2, Allowances, Approval
from txhound.rules.approval_drain_delegates import DelegateJudge
from txhound.rules.approval_drain_losses import Drain, TransactionView
from txhound.rules.approval_drain_pulls import PullJudge
from txhound.rules.approval_drain_sales import orders_in, sales_for_nothing
from txhound.rules.approval_drain_spenders import Spenders
from txhound.rules.rule import Rule, RuleContext, RuleOptions

DRAIN_KINDS = "drain", "sale", "sweep"
"""The kinds of its signals that report a loss."""
_MAX_CITED = 4


class ApprovalDrainOptions(RuleOptions):
    """The settings in `[rules.approval-drain]`."""

    new_days: float = Field(7, gt=0)
    least_dollars: float = Field(50, ge=0)
    memory_days: float = Field(90, gt=0, le=36_500)


@dataclass
class _Transaction:
    """What the rule must look at in one transaction."""

    place: tuple[int, int]
    delegations: list[Delegation] = field(default_factory=list)
    approvals: list[Approval] = field(default_factory=list)
    orders: list[Log] = field(default_factory=list)
    pulls: list[Flow] = field(default_factory=list)
    outflows: list[Flow] = field(default_factory=list)


class ApprovalDrain(Rule[ApprovalDrainOptions]):
    """Reports drains by a spender, a Seaport order or a delegate, and warns ahead of them."""

    name = "approval-drain"
    options_type = ApprovalDrainOptions

    def __init__(self, context: RuleContext, options: ApprovalDrainOptions) -> None:
        super().__init__(context, options)
        self._allowances = Allowances(
            self, new_days=options.new_days, memory_days=options.memory_days
        )
        self._spenders = Spenders(self)
        self._pulls = PullJudge(self, self._allowances, self._spenders, options.new_days)
        self._delegates = DelegateJudge(
            self, self._spenders, new_days=options.new_days, least_dollars=options.least_dollars
        )

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        for transaction in self._transactions(batch):
            warnings = [
                *filter(None, map(self._record_delegation, transaction.delegations)),
                *filter(None, map(self._record_approval, transaction.approvals)),
            ]
            drains = {drain.loss.owner: drain for drain in self._drains(transaction, batch)}
            for drain in drains.values():
                yield self._report(drain)
            yield from (warning for owner, warning in warnings if owner not in drains)

    def _transactions(self, batch: DecodedBatch) -> list[_Transaction]:
        approvals = self._allowances.approvals_in(batch)
        self._spenders.records.fetch(approval.grant.spender for approval in approvals)
        parts: dict[str, Sequence[Delegation | Approval | Log | Flow]] = {
            "delegations": batch.delegations,
            "approvals": approvals,
            "orders": orders_in(batch),
            "pulls": self._pulls.pulls_in(batch, {approval.key for approval in approvals}),
            "outflows": self._delegates.outflows_in(batch),
        }
        transactions: dict[tuple[int, bytes | None], _Transaction] = {}
        for name, events in parts.items():
            for event in events:
                if (key := (event.block, event.hash)) not in transactions:
                    transactions[key] = _Transaction(event.place[:2])
                getattr(transactions[key], name).append(event)
        # Where a source gives no order, a block's approvals stay before its pulls.
        return sorted(transactions.values(), key=attrgetter("place"))

    def _drains(self, transaction: _Transaction, batch: DecodedBatch) -> Iterator[Drain]:
        events: Sequence[Flow | Log] = (
            transaction.orders or transaction.pulls or transaction.outflows
        )
        if not events:
            return
        view, outflows = TransactionView(self, batch, events[0]), defaultdict(list)
        for flow in transaction.outflows:
            outflows[flow.sender].append(flow)
        yield from filter(None, (self._delegates.judge(own, view) for own in outflows.values()))
        drains = list(sales_for_nothing(transaction.orders, view))
        if transaction.pulls:
            logged = {(it.key, it.grant.spender, it.grant.units) for it in transaction.approvals}
            drains += self._pulls.judge(transaction.pulls, logged, view)
        yield from (it for it in drains if not it.loss.is_under(self.options.least_dollars))

    def _record_approval(self, approval: Approval) -> tuple[bytes, RuleSignal] | None:
        """Remember an approval. If the spender is accused, return the owner and a warning."""
        grant = approval.grant
        is_accused = self._spenders.is_accused(grant.spender, grant.time)
        # Approvals of established contracts would fill the map.
        if grant.units and approval.is_established and not is_accused:
            return None
        is_news = is_accused and grant.units and not self._allowances.holds(approval)
        self._allowances.record(approval)
        if grant.units and grant.by_owner:
            self._spenders.note_approval(grant.spender, approval.owner, grant.block)
        is_believed = grant.logged_by == PERMIT2 or grant.logged_by in self.trusted
        if not (is_news and (grant.by_owner or is_believed)):
            return None
        ends = approval.owner, grant.spender
        evidence = self.cite_event(approval, "approval", approval.token, ends, grant.units)
        return self._warn(approval, ends, evidence, f"may spend its token {to_hex(approval.token)}")

    def _record_delegation(self, delegation: Delegation) -> tuple[bytes, RuleSignal] | None:
        """Remember a delegation. If the delegate is accused, return the account and a warning."""
        account, delegate, _ = delegation.authorization
        is_news = self._delegates.record(delegation)
        if not (is_news and self._delegates.is_accused(delegate, delegation.time)):
            return None
        ends = account, delegate
        evidence = self.cite_event(delegation, "delegation", NATIVE, ends)
        return self._warn(delegation, ends, evidence, "may run its code as that account")

    def _warn(
        self, at: Approval | Delegation, ends: tuple[bytes, bytes], evidence: Evidence, right: str
    ) -> tuple[bytes, RuleSignal] | None:
        owner, target = ends
        if self._spenders.is_accused(owner, at.time):
            return None
        is_listed = self._spenders.is_listed(target, at.time)
        standing = "is listed as a fraud" if is_listed else "has drained others"
        signal = self.signal(
            at,
            kind=evidence.name,
            phase=None,
            severity=Severity.MEDIUM,
            headline=f"Dangerous {evidence.name} by {to_hex(owner)}",
            reason=f"{to_hex(owner)} has agreed that {to_hex(target)}, which {standing}, {right}. "
            "Revoking that now may prevent a loss.",
            parties=[(target, Role.SUSPECT), (owner, Role.VICTIM)],
            evidence=[evidence],
            # A finding of its own is sent at once, whereas the drainer's may gather for days.
            correlation_keys=[f"warning:{to_hex(owner)}:{to_hex(target)}"],
        )
        return owner, replace(signal, listed=to_hex(target) if is_listed else None)

    def _report(self, drain: Drain) -> RuleSignal:
        flows, first = drain.loss.flows, drain.loss.first
        # A guess at an approval that nobody saw must not make a known drainer.
        least = Severity.MEDIUM if drain.evidence else Severity.HIGH
        if drain.phase and drain.severity >= least:
            self._spenders.note_report(drain.taker, first.block)
            # A thief may use a wallet's own delegate, which is then not to blame.
            if drain.contract and drain.kind == "drain":
                self._spenders.note_report(drain.contract, first.block)
        cited = [self.cite(flow) for flow in flows]
        amounts = ", ".join(evidence.amount_text for evidence in cited[:_MAX_CITED])
        more = f" and {len(flows) - _MAX_CITED:,} more" if flows[_MAX_CITED:] else ""
        return self.signal(
            first,
            kind=drain.kind,
            phase=drain.phase,
            severity=drain.severity,
            headline=f"{drain.name} by {to_hex(drain.taker)}",
            reason=f"{to_hex(drain.taker)} moved {amounts}{more} from {to_hex(first.sender)} to "
            f"{to_hex(drain.loss.largest.recipient)}, and the owner got nothing back. {drain.how}",
            parties=[
                (drain.taker, Role.SUSPECT),
                (first.sender, Role.VICTIM),
                (drain.contract, Role.CONTRACT),
                *((accomplice, Role.SUSPECT) for accomplice in drain.accomplices),
                *((victim, Role.VICTIM) for victim in drain.earlier_victims),
            ],
            evidence=[*cited[:_MAX_CITED], *drain.evidence],
            value_usd=sum(evidence.value_usd for evidence in cited),
        )
