"""Judges tokens that a spender pulled from their owner, for the rule `approval-drain`."""

import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import Any, TypeAlias

import numpy as np

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Evidence
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import as_bytes, is_nonzero, same_addresses
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow, FlowKind
from txhound.rules.approval_drain_allowances import PERMIT2, SPENDING_CALLS, Allowances, Grant
from txhound.rules.approval_drain_losses import MIN_RETURN, Drain, Loss, TransactionView, units_of
from txhound.rules.approval_drain_spenders import Spenders
from txhound.rules.origins import PartyOrigins
from txhound.rules.rule import Rule

# An account with this nonce works on an exchange's scale, and a deposit wallet signs little.
_EXCHANGE_NONCE, _MAX_DEPOSIT_NONCE = 10_000, 10

Permit: TypeAlias = tuple[bytes, bytes, int]
"""An approval's key, spender and units."""


class PullJudge:
    """Finds the allowance behind each pull, and tells a drain from a trade, a relay or a sweep."""

    def __init__(
        self, rule: Rule[Any], allowances: Allowances, spenders: Spenders, new_days: float
    ) -> None:
        self._rule: Rule[Any] = weakref.proxy(rule)
        self._allowances, self._spenders = allowances, spenders
        self._new_days = new_days

    def pulls_in(self, batch: DecodedBatch, approved: Set[bytes]) -> list[Flow]:
        """Return token transfers that the sender did not make, and an allowance may explain."""
        flows, trusted = batch.flows, self._rule.trusted
        is_token = (flows["kind"] == FlowKind.TOKEN) & (flows["amount"] > 0)
        rows = np.flatnonzero(is_token | (flows["kind"] == FlowKind.NFT))
        rows = rows[~same_addresses(flows["sender"][rows], flows["actor"][rows])]
        if not len(rows := rows[is_nonzero(flows["signer"][rows])]):
            return []
        owners, tokens, callees = (
            as_bytes(flows[name][rows]) for name in ("sender", "asset", "called")
        )
        keys = [owner + token for owner, token in zip(owners, tokens, strict=True)]
        held = self._allowances.grants.fetch([*keys, *approved])
        calls = list(dict.fromkeys(zip(callees, flows["block"][rows].tolist(), strict=True)))
        origins = self._rule.origins.each_at(*zip(*calls, strict=True))
        made = {
            it for (it, _), origin in zip(calls, origins, strict=True) if origin and origin.creator
        }
        listed = self._rule.label_index.accused
        wanted = [
            key in held
            or key in approved
            or called == PERMIT2
            or (token in trusted and (called == token or called in made or called in listed))
            for key, token, called in zip(keys, tokens, callees, strict=True)
        ]
        return [
            flow
            for flow in batch.flows_at(rows[np.array(wanted, bool)])
            if flow.sender not in (flow.recipient, flow.called, flow.asset)
            and not (is_reserved(flow.sender) or is_reserved(flow.recipient))
        ]

    def judge(
        self, pulls: Sequence[Flow], logged: Set[Permit], view: TransactionView
    ) -> Iterator[Drain]:
        """Yield the drains among one transaction's pulls. `logged` are the approvals in it."""
        first = pulls[0]
        spenders = [it.spender for flow in pulls for it in self._allowances.possible_grants(flow)]
        parties = [
            it for flow in pulls for it in (flow.actor, flow.sender, flow.recipient, flow.asset)
        ]
        origins = PartyOrigins(self._rule.origins, first, [first.called, *spenders, *parties])
        taken: defaultdict[tuple[bytes, bytes], list[tuple[Flow, Grant]]] = defaultdict(list)
        for flow in pulls:
            if grant := self._grant_spent(flow, view, origins):
                taken[flow.sender, grant.spender].append((flow, grant))
        if not taken or view.may_hide_coins:
            return
        for (owner, _), spent in taken.items():
            loss, grant = Loss([flow for flow, _ in spent], view), spent[0][1]
            if loss.is_repaid_by(view.received[owner]):
                continue
            is_listed = self._spenders.is_listed(grant.spender, first.time)
            is_excused = not is_listed and (
                self._is_relayed_payment(loss, grant, logged, origins)
                or self._is_sweep(loss, grant, origins)
            )
            if not is_excused and (drain := self._drain(loss, grant, origins)):
                yield drain

    def _grant_spent(
        self, flow: Flow, view: TransactionView, origins: PartyOrigins
    ) -> Grant | None:
        """Return the allowance behind a flow, unless its spender is above suspicion."""
        grants = self._allowances.possible_grants(flow)
        if origins[flow.sender].is_code:
            # Only a smart account approves as a person does.
            grants = [grant for grant in grants if grant.by_owner]
        elif spender := self._implied_spender(flow, view, origins):
            when = {"block": flow.block, "time": flow.time}
            grants = [*grants, Grant(spender, flow.asset, 0, None, **when, by_owner=False)]
        for grant in grants:
            spender = grant.spender
            if spender == flow.actor:
                # Only an unknown token would log a transfer that its caller did not ask for.
                is_known = flow.asset in self._rule.trusted or flow.called != flow.asset
                was_spent = (
                    is_known or not view.details.selector or view.details.selector in SPENDING_CALLS
                )
                is_suspect = True
            else:
                is_made = origins[spender].creator == flow.actor is not None
                is_unseen = grant.by_owner and not origins[spender].creator
                is_phantom = self._is_phantom(grant, flow, view, origins)
                was_spent = spender == flow.called or is_made or is_phantom
                is_new = origins.is_new_contract(spender, self._new_days)
                is_suspect = is_new or (is_unseen and not origins[spender].is_hub)
            is_innocent = flow.sender == origins[spender].creator or (
                self._rule.label_index.is_cleared(spender, flow.time)
            )
            is_accused = was_spent and self._spenders.is_accused(spender, flow.time)
            if is_accused or (was_spent and is_suspect and not is_innocent):
                return grant
        return None

    def _implied_spender(
        self, flow: Flow, view: TransactionView, origins: PartyOrigins
    ) -> bytes | None:
        """Return who must have had an allowance that was not seen, if that one is worth a look.

        Permit2 logs nothing of a signature that is used once.
        """
        actor, called = flow.actor, flow.called
        if not (actor and called and (called == PERMIT2 or flow.asset in self._rule.trusted)):
            return None
        if called in (PERMIT2, flow.asset):
            if called != PERMIT2 and view.details.selector not in SPENDING_CALLS:
                return None
            # Exchanges sweep wallets that approved them long ago, but not through Permit2.
            keeps_it = called == PERMIT2 and flow.recipient == actor
            is_suspect = keeps_it or origins.is_new(actor, self._new_days)
            return actor if is_suspect or self._spenders.is_accused(actor, flow.time) else None
        if self._spenders.is_listed(called, flow.time):
            return called
        is_own = origins.are_related(actor, origins[called].creator)
        is_kept = flow.recipient == called or origins.are_related(actor, flow.recipient)
        is_new = origins.is_new_contract(called, self._new_days)
        # Whoever has not been seen to sign may be a contract, which needs no allowance to pay.
        return called if is_own and is_kept and is_new and origins[flow.sender].is_plain else None

    def _is_phantom(
        self, grant: Grant, flow: Flow, view: TransactionView, origins: PartyOrigins
    ) -> bool:
        """Return whether the spender is an empty address that a factory has now given code.

        Only traces would show that. But one owner alone has just approved it, it has never done
        anything, and the tokens went to addresses that are new.
        """
        spender, recipient = grant.spender, origins[flow.recipient]
        return (
            grant.by_owner
            and spender != PERMIT2
            and not origins.was_seen(spender)
            and flow.time - grant.time <= DAY_SECONDS
            and not self._spenders[spender].has_more_approvers
            and not (
                recipient.is_contract or view.sent[flow.recipient] or flow.recipient == flow.called
            )
        )

    def _is_relayed_payment(
        self, loss: Loss, grant: Grant, logged: Set[Permit], origins: PartyOrigins
    ) -> bool:
        """Return whether a permit for just this amount was spent, mostly on a third party."""
        first, total = loss.first, sum(flow.value for flow in loss.flows)
        kept = sum(it.value for it in loss.flows if it.recipient in (it.actor, grant.spender))
        is_at_once = (loss.owner + first.asset, grant.spender, total) in logged
        is_exact = is_at_once or (grant.units == total and origins[first.actor].is_hub)
        is_reported = self._spenders[grant.spender].was_reported
        return is_exact and not (grant.by_owner or is_reported) and kept <= MIN_RETURN * total

    def _is_sweep(self, loss: Loss, grant: Grant, origins: PartyOrigins) -> bool:
        """An exchange pays for the gas of its deposit wallets, and then sweeps them."""
        first, owner, recipient = loss.first, origins[loss.owner], loss.largest.recipient
        paid_gas = not origins.backers(loss.owner).isdisjoint(
            (first.actor, grant.spender, recipient)
        )
        # A large exchange has a wallet just for paying gas, which may have paid before the stream.
        if not paid_gas and grant.nonce is not None and grant.nonce <= _MAX_DEPOSIT_NONCE:
            payers = PartyOrigins(self._rule.origins, first, owner.gas_payers)
            has_station = any(payers[payer].is_hub for payer in owner.gas_payers)
            is_from_station = has_station and origins[recipient].is_service
            is_large = (loss.view.details.nonce or 0) >= _EXCHANGE_NONCE
            paid_gas = is_from_station or (is_large and grant.spender == first.signer)
        return self._spenders.count_taking(
            grant.spender, loss.owner, first.block, paid_gas=paid_gas
        )

    def _drain(self, loss: Loss, grant: Grant, origins: PartyOrigins) -> Drain | None:
        first, spender, actor = loss.first, grant.spender, loss.first.actor
        if loss.is_token_dust and self._spenders[spender].taken < 2:
            return None
        is_accused = self._spenders.is_accused(spender, first.time)
        is_phantom = spender not in (actor, first.called) and not origins.was_seen(spender)
        is_operator = is_phantom or any(
            origins.are_related(actor, own) for own in (spender, origins[spender].creator)
        )
        is_confirmed = first.asset in self._rule.trusted or (
            grant.by_owner and not origins.are_related(actor, origins[first.asset].creator)
        )
        if not (is_operator or is_confirmed):
            return None
        is_unknown = not (is_operator or is_accused or origins[spender].creator)
        if is_unknown:
            if not _is_kept(loss, spender, by_actor_alone=origins[actor].is_hub):
                return None
            # It may be a claim on an airdrop's treasury, so report it once and page nobody.
            self._allowances.revoke(first, grant)
        is_paid = any(origins.are_related(actor, recipient) for recipient in loss.recipients)
        is_relayer = origins[actor].is_hub and not (is_operator or is_paid)
        taker = spender if is_relayer or not actor else actor
        if origins.parent(actor) == loss.owner:
            severity = Severity.LOW
        elif self._spenders.is_listed(spender, first.time) or (
            is_operator
            and grant.units
            and (origins[loss.owner].is_older or not origins[actor].is_older)
        ):
            severity = Severity.HIGH
        else:
            severity = Severity.MEDIUM
        is_account = spender == actor and not origins[actor].is_code
        when = f"in block {grant.block}" if grant.units else "at a time that is not known"
        return Drain(
            loss=loss,
            kind="drain",
            name="Approval drain",
            severity=severity,
            taker=taker,
            how=f"It had approved {'a plain account' if is_account else 'the contract'}, "
            f"{to_hex(spender)}, {when}.",
            accomplices=[
                recipient
                for recipient in loss.recipients
                if recipient != spender
                and (is_confirmed or origins.are_related(actor, recipient))
                and origins.is_new(recipient, self._new_days)
                and not (origins[recipient].is_contract or origins[recipient].is_hub)
            ],
            contract=None if spender == taker else spender,
            evidence=[self._cite_grant(first, grant)] if grant.units else [],
            phase=None if is_unknown else AttackPhase.EXPLOITATION,
        )

    def _cite_grant(self, pull: Flow, grant: Grant) -> Evidence:
        then = pull._replace(hash=grant.hash, block=grant.block, time=grant.time)
        ends = pull.sender, grant.spender
        return self._rule.cite_event(then, "approval", pull.asset, ends, grant.units)


def _is_kept(loss: Loss, spender: bytes, *, by_actor_alone: bool) -> bool:
    """Return whether the actor and the spender keep most of it, as routers do not."""
    asset, net = loss.first.asset, loss.view.net_units
    total = sum(units_of(flow) for flow in loss.flows if flow.asset == asset)
    kept = net[loss.first.actor, asset] + (0 if by_actor_alone else net[spender, asset])
    return 2 * kept > total
