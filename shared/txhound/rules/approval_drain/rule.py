"""Tokens taken from an owner, for nothing, by a plain account or new contract that it approved."""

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
from txhound.chain.assets import ASSETS, NATIVE, rough_dollars
from txhound.chain.columns import as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.logs import Log
from txhound.chain.networks import NETWORKS
from txhound.chain.signatures import UNWRAPPED
from txhound.rules.approval_drain.allowances import PERMIT2, Allowances, Approval, Grant, Grants
from txhound.rules.cast import PartyOrigins
from txhound.rules.rule import Rule, RuleContext, RuleOptions

# transferFrom, ERC-721's two safeTransferFroms, then Permit2's transferFrom and
# permitTransferFrom, each singly and in a batch. A plain account has no other way to spend.
_SPENDING_CALLS = {
    bytes.fromhex(selector)
    for selector in "23b872dd 42842e0e b88d4fde 36c78516 0d58b1db 30f28b7a edd9444b".split()  # noqa: SIM905
}
_MIN_RETURN = 0.1
_MAX_TOLD = 4

Permit: TypeAlias = tuple[bytes, bytes, int]
"""An approval's key, spender and units."""


class ApprovalDrainOptions(RuleOptions):
    new_days: float = Field(7, gt=0)
    least_dollars: float = Field(50, ge=0)


class ApprovalDrain(Rule[ApprovalDrainOptions]):
    name = "approval-drain"
    options_type = ApprovalDrainOptions

    def __init__(self, context: RuleContext, options: ApprovalDrainOptions) -> None:
        super().__init__(context, options)
        self._grants = self.memory("grants", bytes, Grants)
        self._allowances = Allowances(context, self._grants, options.new_days)

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        approvals = self._allowances.worth_noting(batch)
        pulled = self._pulls(batch, {approval.key for approval in approvals})
        events: list[Approval | Flow] = [*approvals, *pulled]
        events.sort(key=lambda event: event.place[:2])
        for _, together in groupby(events, lambda event: (event.block, event.hash)):
            pulls: defaultdict[bytes, list[Flow]] = defaultdict(list)
            logged: set[Permit] = set()
            for event in together:
                if isinstance(event, Flow):
                    pulls[event.sender].append(event)
                else:
                    self._allowances.note(event)
                    logged.add((event.key, event.grant.spender, event.grant.units))
            if pulls:
                yield from self._judge(pulls, logged, batch)

    def _pulls(self, batch: DecodedBatch, approved: set[bytes]) -> list[Flow]:
        """Token transfers that their sender did not sign, and that an allowance may explain."""
        if not (len(batch.records.token_transfers) and len(batch.records.transactions)):
            return []
        flows = batch.flows
        senders, signers = (flows[name].view("V20")[:, 0] for name in ("sender", "signer"))
        has_value = (flows["kind"] == FlowKind.NFT) | (
            (flows["kind"] == FlowKind.TOKEN) & (flows["amount"] > 0)
        )
        (rows,) = (has_value & (senders != signers)).nonzero()
        columns = (as_bytes(flows[name][rows]) for name in ("sender", "asset", "called"))
        held, priced = self._grants.keys, ASSETS[self.chain]
        wanted = [
            (key := owner + token) in held
            or key in approved
            or called == PERMIT2
            or (called == token and token in priced)
            for owner, token, called in zip(*columns, strict=True)
        ]
        return [
            flow
            for flow in batch.flows_at(rows[np.array(wanted, bool)])
            if flow.signer
            and flow.sender not in (flow.recipient, flow.called, flow.asset)
            and not (is_reserved(flow.sender) or is_reserved(flow.recipient))
        ]

    def _judge(
        self, pulls: dict[bytes, list[Flow]], logged: set[Permit], batch: DecodedBatch
    ) -> Iterator[RuleSignal]:
        """One transaction, by owner."""
        first = next(iter(pulls.values()))[0]
        flows = [flow for own in pulls.values() for flow in own]
        spenders = [grant.spender for flow in flows for grant in self._allowances.behind(flow)]
        is_direct = any(flow.called in (flow.asset, PERMIT2) for flow in flows)
        if not (
            spenders or (is_direct and batch.transaction_details(first).selector in _SPENDING_CALLS)
        ):
            return
        parties = [party for flow in flows for party in (flow.sender, flow.recipient, flow.asset)]
        cast = PartyOrigins(self.origins, first, [first.signer, *spenders, *parties])
        selector = batch.transaction_details(first).selector
        taken = {
            owner: spent
            for owner, own in pulls.items()
            if (spent := [(it, g) for it in own if (g := self._grant_spent(it, selector, cast))])
        }
        if not taken:
            return
        received: defaultdict[bytes, list[Flow]] = defaultdict(list)
        beside = batch.transaction_flows(first)
        for flow in beside:
            received[flow.recipient].append(flow)
        if self._is_trade(beside, batch.transaction_logs(first)):
            return
        net = _net(beside)
        for owner, spent in taken.items():
            is_repaid = self._is_repaid([flow for flow, _ in spent], received[owner])
            if is_repaid or _is_relayed_payment(spent, logged):
                continue
            if not self._is_of_unknown_origin(*spent[0], cast):
                yield from self._report(spent, cast)
            elif _is_kept(spent, net):
                # It may be a claim on an airdrop's treasury. So it pages nobody, and is told once.
                for signal in self._report(spent, cast):
                    self._allowances.use_up(*spent[0])
                    yield replace(signal, phase=None)

    def _is_of_unknown_origin(self, flow: Flow, grant: Grant, cast: PartyOrigins) -> bool:
        """A contract that a factory made, or that was made before the stream began."""
        is_unknown = grant.spender != flow.signer and not cast[grant.spender].creator
        return is_unknown and not self.label_index.listings(grant.spender, flow.time)

    def _grant_spent(self, flow: Flow, selector: bytes | None, cast: PartyOrigins) -> Grant | None:
        """The allowance behind a move, if its spender is neither established nor the owner's."""
        owner, signer, days = flow.sender, flow.signer, self.options.new_days
        if signer is None or (cast[owner].is_contract and not cast[owner].is_plain):
            return None
        grants = self._allowances.behind(flow)
        if not grants and flow.called in (flow.asset, PERMIT2) and selector in _SPENDING_CALLS:
            # The call succeeded, which proves an allowance that was not logged or not seen.
            is_believed = flow.called == PERMIT2 or flow.asset in ASSETS[self.chain]
            if is_believed and cast.is_new(signer, days):
                grants = [
                    Grant(signer, flow.called or PERMIT2, 0, None, flow.block, flow.time, False)
                ]
        for grant in grants:
            spender = grant.spender
            if spender == signer:
                # Only an unknown token would log a transfer that its caller did not ask for.
                is_known = flow.asset in ASSETS[self.chain]
                was_spent = is_known or not selector or selector in _SPENDING_CALLS
                is_suspect = was_spent and not cast[signer].is_hub
            else:
                was_spent = spender == flow.called or cast[spender].creator == signer
                is_quiet = not (cast[spender].is_hub or cast[signer].is_hub)
                is_unseen = grant.by_owner and is_quiet and not cast[spender].creator
                is_suspect = was_spent and (cast.is_new_contract(spender, days) or is_unseen)
            if was_spent and self.label_index.listings(spender, flow.time):
                return grant
            # An exchange pays for the gas of its deposit addresses, then sweeps them.
            is_own = owner == cast[spender].creator or cast.parent(owner) in (
                signer,
                flow.recipient,
            )
            if is_suspect and not is_own and not self.label_index.is_cleared(spender, flow.time):
                return grant
        return None

    def _is_trade(self, flows: Sequence[Flow], logs: Sequence[Log]) -> bool:
        """Whether the owner may have been paid in coins, which only traces would show."""
        if any(flow.kind is FlowKind.INTERNAL for flow in flows):
            return False
        dust = NETWORKS[self.chain].dust_wei
        return any(flow.asset == NATIVE and flow.value > dust for flow in flows) or any(
            log.topics[:1] == (UNWRAPPED,) for log in logs
        )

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
                least = NETWORKS[self.chain].dust_wei if flow.asset == NATIVE else 0
                is_enough = flow.kind is FlowKind.NFT or flow.value > least
            if is_enough:
                return True
        return False

    def _dollars(self, flows: Sequence[Flow]) -> float | None:
        each = [rough_dollars(self.chain, flow.asset, flow.value) for flow in flows]
        return None if None in each else sum(filter(None, each))

    def _report(
        self, spent: Sequence[tuple[Flow, Grant]], cast: PartyOrigins
    ) -> Iterator[RuleSignal]:
        flows, (first, grant) = [flow for flow, _ in spent], spent[0]
        owner, signer, spender = first.sender, first.signer, grant.spender
        worth = self._dollars(flows)
        if signer is None or (worth is not None and worth < self.options.least_dollars):
            return
        is_confirmed = first.asset in ASSETS[self.chain] or (
            grant.by_owner and not cast.are_kin(signer, cast[first.asset].creator)
        )
        is_runner = cast.are_kin(signer, spender) or cast.are_kin(signer, cast[spender].creator)
        if not (is_runner or is_confirmed):
            return
        receivers = [
            flow.recipient
            for flow in flows
            if flow.recipient != spender
            and flow.asset == first.asset
            and (cast.are_kin(signer, flow.recipient) or is_confirmed)
            and cast.is_new(flow.recipient, self.options.new_days)
            and not (cast[flow.recipient].is_contract or cast[flow.recipient].is_hub)
        ]
        if cast.parent(signer) == owner:
            severity = Severity.LOW
        elif self.label_index.listings(spender, first.time) or (
            is_runner and grant.units and (cast[owner].is_older or not cast[signer].is_older)
        ):
            severity = Severity.HIGH
        else:
            severity = Severity.MEDIUM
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
            evidence=[*map(self.cite, flows[:_MAX_TOLD]), *self._cite_grant(first, grant)],
        )

    def _cite_grant(self, pull: Flow, grant: Grant) -> list[Evidence]:
        then = pull._replace(hash=grant.hash, block=grant.block, time=grant.time)
        parties = pull.asset, pull.sender, grant.spender
        return [self.cite_event(then, "approval", *parties, grant.units)] if grant.units else []

    def _reason(self, signer: bytes, flows: Sequence[Flow], grant: Grant) -> str:
        loot = [
            f"NFT {flow.value} of {to_hex(flow.asset)}"
            if flow.kind is FlowKind.NFT
            else self.amount(flow.asset, flow.value)
            for flow in flows[:_MAX_TOLD]
        ]
        more = f" and {len(flows) - len(loot):,} more" if flows[len(loot) :] else ""
        holder = "a plain account" if grant.spender == signer else "the contract"
        when = f"in block {grant.block}" if grant.units else "at a time that is not known"
        return (
            f"{to_hex(signer)} moved {', '.join(loot)}{more} from {to_hex(flows[0].sender)} to "
            f"{to_hex(flows[0].recipient)}, and the owner got nothing back. "
            f"It had approved {holder}, {to_hex(grant.spender)}, {when}."
        )


def _units(flow: Flow) -> int:
    return 1 if flow.kind is FlowKind.NFT else flow.value


def _net(flows: Sequence[Flow]) -> Counter[tuple[bytes | None, bytes]]:
    """By address and asset."""
    net = Counter[tuple[bytes | None, bytes]]()
    for flow in flows:
        net[flow.sender, flow.asset] -= _units(flow)
        net[flow.recipient, flow.asset] += _units(flow)
    return net


def _is_kept(spent: Sequence[tuple[Flow, Grant]], net: Counter[tuple[bytes | None, bytes]]) -> bool:
    """The sender and the spender are left with most of it, as a relayer and a router are not."""
    first, grant = spent[0]
    total = sum(_units(flow) for flow, _ in spent if flow.asset == first.asset)
    return 2 * (net[first.signer, first.asset] + net[grant.spender, first.asset]) > total


def _is_relayed_payment(spent: Sequence[tuple[Flow, Grant]], logged: set[Permit]) -> bool:
    """A permit for just this amount, which a contract spent at once, mostly on a third party."""
    first, grant = spent[0]
    total = sum(flow.value for flow, _ in spent)
    kept = sum(flow.value for flow, _ in spent if flow.recipient in (flow.signer, grant.spender))
    is_exact = not grant.by_owner and (first.sender + first.asset, grant.spender, total) in logged
    return is_exact and kept <= _MIN_RETURN * total
