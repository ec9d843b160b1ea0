"""The rule `approval-drain`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Evidence, Role, RuleSignal
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.assets import NATIVE
from txhound.chain.columns import as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.events import (
    UNWRAPPED,
)
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.logs import Log
from txhound.chain.networks import NETWORKS
from txhound.rules.approval_drain_allowances import PERMIT2, Allowances, Approval, Grant
from txhound.rules.origins import PartyOrigins
from txhound.rules.rule import Rule, RuleContext, RuleOptions

# transferFrom, ERC-721's two safeTransferFroms, then Permit2's transferFrom and
# permitTransferFrom, each singly and in a batch. A plain account has no other way to spend.
_SPENDING_CALLS = {
    bytes.fromhex(selector)
    for selector in "23b872dd 42842e0e b88d4fde 36c78516 0d58b1db 30f28b7a edd9444b".split()  # noqa: SIM905
}
_MIN_RETURN = 0.1
"""An owner that gets this share of the worth back has made a trade."""
_MAX_CITED = 4


_Permit: TypeAlias = tuple[bytes, bytes, int]
"""An approval's key, spender and units."""


class ApprovalDrainOptions(RuleOptions):
    """The settings in `[rules.approval-drain]`."""

    new_days: float = Field(7, gt=0)
    least_dollars: float = Field(50, ge=0)
    memory_days: float = Field(90, gt=0, le=36_500)


class ApprovalDrain(Rule[ApprovalDrainOptions]):
    """Reports tokens taken for nothing by a plain account or new contract that was approved."""

    name = "approval-drain"
    options_type = ApprovalDrainOptions

    def __init__(self, context: RuleContext, options: ApprovalDrainOptions) -> None:
        super().__init__(context, options)
        self._allowances = Allowances(
            self, new_days=options.new_days, memory_days=options.memory_days
        )

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        approvals = self._allowances.notable_approvals(batch)
        pulled = self._pulls(batch, {approval.key for approval in approvals})
        events: list[Approval | Flow] = [*approvals, *pulled]
        events.sort(key=lambda event: event.place[:2])
        for _, together in groupby(events, lambda event: (event.block, event.hash)):
            pulls: defaultdict[bytes, list[Flow]] = defaultdict(list)
            logged: set[_Permit] = set()
            for event in together:
                if isinstance(event, Flow):
                    pulls[event.sender].append(event)
                else:
                    self._allowances.record(event)
                    logged.add((event.key, event.grant.spender, event.grant.units))
            if pulls:
                yield from self._judge(pulls, logged, batch)

    def _pulls(self, batch: DecodedBatch, approved: set[bytes]) -> list[Flow]:
        """Return token transfers that the sender did not sign, and an allowance may explain."""
        if not (len(batch.records.token_transfers) and len(batch.records.transactions)):
            return []
        flows = batch.flows
        senders, signers = (flows[name].view("V20")[:, 0] for name in ("sender", "signer"))
        has_value = (flows["kind"] == FlowKind.NFT) | (
            (flows["kind"] == FlowKind.TOKEN) & (flows["amount"] > 0)
        )
        (rows,) = (has_value & (senders != signers)).nonzero()
        owners, tokens, callees = (
            as_bytes(flows[name][rows]) for name in ("sender", "asset", "called")
        )
        keys = [owner + token for owner, token in zip(owners, tokens, strict=True)]
        held, priced = self._allowances.grants.fetch([*keys, *approved]), self.trusted
        wanted = [
            key in held
            or key in approved
            or called == PERMIT2
            or (called == token and token in priced)
            for key, token, called in zip(keys, tokens, callees, strict=True)
        ]
        return [
            flow
            for flow in batch.flows_at(rows[np.array(wanted, bool)])
            if flow.signer
            and flow.sender not in (flow.recipient, flow.called, flow.asset)
            and not (is_reserved(flow.sender) or is_reserved(flow.recipient))
        ]

    def _judge(
        self, pulls: dict[bytes, list[Flow]], logged: set[_Permit], batch: DecodedBatch
    ) -> Iterator[RuleSignal]:
        """Report the drains among the pulls of one transaction, which are given by owner."""
        flows = [flow for own in pulls.values() for flow in own]
        first = flows[0]
        spenders = [
            grant.spender for flow in flows for grant in self._allowances.possible_grants(flow)
        ]
        is_direct = any(flow.called in (flow.asset, PERMIT2) for flow in flows)
        selector = batch.transaction_details(first).selector if spenders or is_direct else None
        if not (spenders or selector in _SPENDING_CALLS):
            return
        parties = [party for flow in flows for party in (flow.sender, flow.recipient, flow.asset)]
        origins = PartyOrigins(self.origins, first, [first.signer, *spenders, *parties])
        taken: defaultdict[bytes, list[tuple[Flow, Grant]]] = defaultdict(list)
        for flow in flows:
            if grant := self._grant_spent(flow, selector, origins):
                taken[flow.sender].append((flow, grant))
        if not taken:
            return
        received: defaultdict[bytes, list[Flow]] = defaultdict(list)
        all_flows = batch.transaction_flows(first)
        for flow in all_flows:
            received[flow.recipient].append(flow)
        if self._is_trade(all_flows, batch.transaction_logs(first)):
            return
        net = _net_units(all_flows)
        for owner, spent in taken.items():
            is_repaid = self._is_repaid([flow for flow, _ in spent], received[owner])
            if is_repaid or _is_relayed_payment(spent, logged):
                continue
            if not self._is_of_unknown_origin(*spent[0], origins):
                yield from self._report(spent, origins)
            elif _is_kept(spent, net):
                # It may be a claim on an airdrop's treasury, so report it once and page nobody.
                for signal in self._report(spent, origins):
                    self._allowances.revoke(*spent[0])
                    yield replace(signal, phase=None)

    def _is_of_unknown_origin(self, flow: Flow, grant: Grant, origins: PartyOrigins) -> bool:
        """Return whether the spender is an unlisted contract whose creation was not seen."""
        is_unknown = grant.spender != flow.signer and not origins[grant.spender].creator
        return is_unknown and not self.label_index.listings(grant.spender, flow.time)

    def _grant_spent(
        self, flow: Flow, selector: bytes | None, origins: PartyOrigins
    ) -> Grant | None:
        """Return the allowance behind a flow, unless its spender is established or the owner's."""
        owner, signer, days = flow.sender, flow.signer, self.options.new_days
        if signer is None or (origins[owner].is_contract and not origins[owner].is_plain):
            return None
        grants = self._allowances.possible_grants(flow)
        if not grants and flow.called in (flow.asset, PERMIT2) and selector in _SPENDING_CALLS:
            # The call succeeded, which proves an allowance that was not logged or not seen.
            is_believed = flow.called == PERMIT2 or flow.asset in self.trusted
            if is_believed and origins.is_new(signer, days):
                logger, block, time = flow.called or PERMIT2, flow.block, flow.time
                grants = [Grant(signer, logger, 0, None, block=block, time=time, by_owner=False)]
        for grant in grants:
            spender = grant.spender
            if spender == signer:
                # Only an unknown token would log a transfer that its caller did not ask for.
                is_known = flow.asset in self.trusted
                was_spent = is_known or not selector or selector in _SPENDING_CALLS
                is_suspect = was_spent and not origins[signer].is_hub
            else:
                was_spent = spender == flow.called or origins[spender].creator == signer
                is_quiet = not (origins[spender].is_hub or origins[signer].is_hub)
                is_unseen = grant.by_owner and is_quiet and not origins[spender].creator
                is_suspect = was_spent and (origins.is_new_contract(spender, days) or is_unseen)
            if was_spent and self.label_index.listings(spender, flow.time):
                return grant
            # An exchange pays for the gas of its deposit addresses, then sweeps them.
            is_sweep = origins.parent(owner) in (signer, flow.recipient)
            is_own = is_sweep or owner == origins[spender].creator
            if is_suspect and not is_own and not self.label_index.is_cleared(spender, flow.time):
                return grant
        return None

    def _is_trade(self, flows: Sequence[Flow], logs: Sequence[Log]) -> bool:
        """Return whether the owner may have been paid in coins, which only traces would show."""
        if any(flow.kind is FlowKind.INTERNAL for flow in flows):
            return False
        dust = NETWORKS[self.chain].dust_wei
        has_coins = any(flow.asset == NATIVE and flow.value > dust for flow in flows)
        return has_coins or any(log.event is UNWRAPPED for log in logs)

    def _is_repaid(self, taken: Sequence[Flow], received: Sequence[Flow]) -> bool:
        worth, units = self._dollars(taken), Counter[bytes]()
        for flow in taken:
            units[flow.asset] += flow.value if flow.kind is FlowKind.TOKEN else 0
        for flow in received:
            back = self._dollars([flow])
            if units[flow.asset]:
                is_enough = flow.value >= _MIN_RETURN * units[flow.asset]
            elif worth is not None and back is not None:
                is_enough = back >= _MIN_RETURN * worth
            else:
                dust = NETWORKS[self.chain].dust_wei if flow.asset == NATIVE else 0
                is_enough = flow.kind is FlowKind.NFT or flow.value > dust
            if is_enough:
                return True
        return False

    def _dollars(self, flows: Sequence[Flow]) -> float | None:
        """Return the worth of the flows, or None unless all are of trusted assets."""
        each = [self.prices.trusted_dollars(flow.asset, flow.value, flow) for flow in flows]
        return None if None in each else sum(filter(None, each))

    def _report(
        self, spent: Sequence[tuple[Flow, Grant]], origins: PartyOrigins
    ) -> Iterator[RuleSignal]:
        flows, (first, grant) = [flow for flow, _ in spent], spent[0]
        owner, signer, spender = first.sender, first.signer, grant.spender
        worth = self._dollars(flows)
        if signer is None or (worth is not None and worth < self.options.least_dollars):
            return
        is_confirmed = first.asset in self.trusted or (
            grant.by_owner and not origins.are_related(signer, origins[first.asset].creator)
        )
        creator = origins[spender].creator
        is_operator = origins.are_related(signer, spender) or origins.are_related(signer, creator)
        if not (is_operator or is_confirmed):
            return
        receivers = [
            flow.recipient
            for flow in flows
            if flow.recipient != spender
            and flow.asset == first.asset
            and (origins.are_related(signer, flow.recipient) or is_confirmed)
            and origins.is_new(flow.recipient, self.options.new_days)
            and not (origins[flow.recipient].is_contract or origins[flow.recipient].is_hub)
        ]
        if origins.parent(signer) == owner:
            severity = Severity.LOW
        elif self.label_index.listings(spender, first.time) or (
            is_operator
            and grant.units
            and (origins[owner].is_older or not origins[signer].is_older)
        ):
            severity = Severity.HIGH
        else:
            severity = Severity.MEDIUM
        approval = [self._cite_grant(first, grant)] if grant.units else []
        yield self.signal(
            first,
            kind="drain",
            phase=AttackPhase.EXPLOITATION,
            severity=severity,
            headline=f"Approval drain by {to_hex(signer)}",
            reason=self._reason(signer, flows, grant),
            parties=[
                (signer, Role.SUSPECT),
                (owner, Role.VICTIM),
                (None if spender == signer else spender, Role.CONTRACT),
                *((receiver, Role.SUSPECT) for receiver in receivers),
            ],
            evidence=[*map(self.cite, flows[:_MAX_CITED]), *approval],
            value_usd=sum(self.cite(flow).value_usd for flow in flows),
        )

    def _cite_grant(self, pull: Flow, grant: Grant) -> Evidence:
        then = pull._replace(hash=grant.hash, block=grant.block, time=grant.time)
        ends = pull.sender, grant.spender
        return self.cite_event(then, "approval", pull.asset, ends, grant.units)

    def _reason(self, signer: bytes, flows: Sequence[Flow], grant: Grant) -> str:
        amounts = [self.cite(flow).amount_text for flow in flows[:_MAX_CITED]]
        more = f" and {len(flows) - len(amounts):,} more" if flows[len(amounts) :] else ""
        holder = "a plain account" if grant.spender == signer else "the contract"
        when = f"in block {grant.block}" if grant.units else "at a time that is not known"
        return (
            f"{to_hex(signer)} moved {', '.join(amounts)}{more} from {to_hex(flows[0].sender)} to "
            f"{to_hex(flows[0].recipient)}, and the owner got nothing back. "
            f"It had approved {holder}, {to_hex(grant.spender)}, {when}."
        )


def _units(flow: Flow) -> int:
    return 1 if flow.kind is FlowKind.NFT else flow.value


def _net_units(flows: Sequence[Flow]) -> Counter[tuple[bytes | None, bytes]]:
    """Return what the flows add to each balance, by address and asset."""
    net = Counter[tuple[bytes | None, bytes]]()
    for flow in flows:
        net[flow.sender, flow.asset] -= _units(flow)
        net[flow.recipient, flow.asset] += _units(flow)
    return net


def _is_kept(spent: Sequence[tuple[Flow, Grant]], net: Counter[tuple[bytes | None, bytes]]) -> bool:
    """Return whether the signer and spender keep most of it, as relayers and routers do not."""
    first, grant = spent[0]
    total = sum(_units(flow) for flow, _ in spent if flow.asset == first.asset)
    return 2 * (net[first.signer, first.asset] + net[grant.spender, first.asset]) > total


def _is_relayed_payment(spent: Sequence[tuple[Flow, Grant]], logged: set[_Permit]) -> bool:
    """Return whether a permit for just this amount was spent at once, mostly on a third party."""
    first, grant = spent[0]
    total = sum(flow.value for flow, _ in spent)
    kept = sum(flow.value for flow, _ in spent if flow.recipient in (flow.signer, grant.spender))
    is_exact = not grant.by_owner and (first.sender + first.asset, grant.spender, total) in logged
    return is_exact and kept <= _MIN_RETURN * total
