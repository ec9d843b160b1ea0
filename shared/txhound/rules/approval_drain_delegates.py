"""Finds accounts that their EIP-7702 delegate empties, for the rule `approval-drain`.

A sponsored payment also leaves an account in a stranger's transaction. What tells a sweep from it
is who gains: whoever sent the transaction or made the delegate, or one collector for all accounts.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from txhound.alerts.severity import Severity
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.columns import as_bytes, same_addresses
from txhound.chain.decoded import DecodedBatch
from txhound.chain.delegations import Delegation
from txhound.chain.flows import Flow, FlowKind
from txhound.rules.approval_drain_losses import Drain, Loss, TransactionView
from txhound.rules.approval_drain_spenders import Spenders
from txhound.rules.origins import PartyOrigins
from txhound.rules.rule import Rule

_CROWD = 3
"""A delegate is a sweeper once it has paid one collector for so many owners, and little else."""
_MAX_FEE_DOLLARS = 200
"""A busy relayer may take this much as its fee."""


class Delegate(Struct, frozen=True):
    """Where one delegate's code has sent its accounts' money."""

    collector: bytes
    owners: tuple[bytes, ...] = ()
    """The latest accounts that paid the collector for nothing."""
    lead: int = 0
    """By how many those outnumber the accounts that did something else."""
    was_reported: bool = False

    @property
    def is_crowd(self) -> bool:
        return min(len(self.owners), self.lead) >= _CROWD


class _Signs(NamedTuple):
    """What shows a payment through a delegate to be a sweep."""

    is_crowd: bool
    """The delegate has paid this collector for many accounts."""
    is_known: bool
    """The delegate is listed, or was reported for paying this collector."""
    is_makers: bool
    is_senders: bool


class DelegateJudge:
    """Remembers each account's delegate, and judges what leaves the account through it."""

    def __init__(
        self, rule: Rule[Any], spenders: Spenders, *, new_days: float, least_dollars: float
    ) -> None:
        self._rule: Rule[Any] = weakref.proxy(rule)
        self._spenders = spenders
        self._new_days, self._least_dollars = new_days, least_dollars
        self._delegations = rule.add_map("delegations", bytes, bytes)
        self._delegates = rule.add_map("delegates", bytes, Delegate)

    def outflows_in(self, batch: DecodedBatch) -> list[Flow]:
        """Return the inner flows that an account's delegated code may have made."""
        flows = batch.flows
        is_inner = (flows["kind"] >= FlowKind.INTERNAL) & (flows["kind"] <= FlowKind.NFT)
        if not len(rows := np.flatnonzero(is_inner & (flows["amount"] > 0))):
            return []
        senders = flows["sender"][rows]
        is_called = same_addresses(senders, flows["called"][rows])
        is_signer = same_addresses(senders, flows["signer"][rows])
        is_wanted = is_called & ~is_signer & same_addresses(senders, flows["actor"][rows])
        new = {delegation.authorization.account for delegation in batch.delegations}
        if new or self._delegations:
            owners = as_bytes(senders)
            known = self._delegations.fetch(owners)
            has_delegated = np.array([owner in known or owner in new for owner in owners], bool)
            is_wanted |= has_delegated & (is_called | ~is_signer)
        # An unknown token can log anything of an account that did not call it.
        return [
            flow
            for flow in batch.flows_at(rows[is_wanted])
            if flow.asset in self._rule.trusted or flow.sender in (flow.called, flow.actor)
            if flow.signer and flow.recipient != flow.sender and not is_reserved(flow.recipient)
        ]

    def record(self, delegation: Delegation) -> bool:
        """Apply a delegation, and return whether it changes the account's delegate."""
        account, delegate, _ = delegation.authorization
        is_change = self._delegations.get(account) != delegate
        if not any(delegate):
            self._delegations.remove(account, delegation.block)
        elif is_change:
            self._delegations.put(account, delegate, delegation.block)
        return is_change

    def is_accused(self, delegate: bytes, now: int) -> bool:
        record = self._delegates.get(delegate)
        is_sweeper = record and record.was_reported and record.lead > 0
        is_cleared = self._rule.label_index.is_cleared(delegate, now)
        return bool(is_sweeper and not is_cleared) or self._spenders.is_listed(delegate, now)

    def judge(self, flows: Sequence[Flow], view: TransactionView) -> Drain | None:
        """Judge what left one account in one transaction."""
        loss = Loss(flows, view)
        first, owner = loss.first, loss.owner
        delegate, collector = self._delegations.get(owner), _collector_of(loss)
        origins = loss.origins(delegate, collector)
        if not _was_sent_by_code(loss, origins, has_delegate=bool(delegate)):
            return None
        is_taken = self._is_taken(loss, collector, origins)
        # The owner's key signs both its own transactions and its user operations.
        is_own = owner == first.signer or first.actor == owner != first.called
        was_accused = bool(delegate and self.is_accused(delegate, first.time))
        record = self._count(delegate, loss, collector if is_taken and not is_own else None)
        if not is_taken or (is_own and not was_accused):
            return None
        is_usual = record is not None and record.collector == collector
        is_listed = self._spenders.is_listed(delegate or b"", first.time)
        signs = _Signs(
            is_crowd=bool(
                record and is_usual and record.is_crowd and not origins[collector].is_code
            ),
            is_known=was_accused and (is_usual or is_listed),
            is_makers=bool(delegate and self._gains_its_maker(loss, delegate, collector, origins)),
            is_senders=_gains_the_sender(loss, collector, origins),
        )
        is_news = signs.is_crowd and not was_accused
        is_proven = signs.is_known or signs.is_makers or signs.is_senders
        if not (is_news or (is_proven and not loss.is_under(self._least_dollars))):
            return None
        if delegate and record and (signs.is_crowd or signs.is_makers):
            self._delegates.put(delegate, replace(record, was_reported=True), first.block)
        signer = first.signer
        is_operator = signs.is_senders or origins.are_related(signer, origins[delegate].creator)
        code = f"the code of {to_hex(delegate)}" if delegate else "code"
        crowd = f" That has sent {_CROWD} or more accounts' money to the same address."
        return Drain(
            loss=loss,
            kind="sweep",
            name="Sweep of a delegated account",
            severity=Severity.HIGH if is_proven or origins[owner].is_older else Severity.MEDIUM,
            taker=signer if signer and is_operator else collector,
            how=f"It runs {code} by an EIP-7702 delegation.{crowd * signs.is_crowd}",
            accomplices=[] if origins[collector].is_service and is_operator else [collector],
            contract=delegate,
            earlier_victims=record.owners if record and is_news else (),
        )

    def _is_taken(self, loss: Loss, collector: bytes, origins: PartyOrigins) -> bool:
        """Return whether it went to a stranger, for nothing."""
        owner, view = loss.owner, loss.view
        # What a sweeper passes on as soon as it arrives is no return.
        assets = {flow.asset for flow in loss.flows}
        return not (
            loss.is_repaid_by([it for it in view.received[owner] if it.asset not in assets])
            or (view.may_hide_coins and origins[collector].is_code)
            or self._rule.label_index.is_cleared(collector, loss.first.time)
            or origins.parent(collector) == owner
            or _is_deposit_wallet(owner, collector, origins)
        )

    def _gains_its_maker(
        self, loss: Loss, delegate: bytes, collector: bytes, origins: PartyOrigins
    ) -> bool:
        """Return whether the delegate's creator got the money, or ran its own new delegate."""
        maker, signer = origins[delegate].creator, loss.first.signer
        return origins.are_related(collector, maker) or (
            origins.are_related(signer, maker)
            and origins.is_new_contract(delegate, self._new_days)
            and not origins[signer].is_hub
        )

    def _count(
        self, delegate: bytes | None, loss: Loss, collector: bytes | None
    ) -> Delegate | None:
        """Count an account's payment to a stranger, or with None any other use of the delegate."""
        if not delegate:
            return None
        before = self._delegates.get(delegate)
        if before and collector == before.collector:
            owners = tuple(dict.fromkeys([*before.owners, loss.owner]))
            lead = before.lead + (len(owners) > len(before.owners))
            record = replace(before, owners=owners[-_CROWD:], lead=lead)
        elif before:
            record = replace(before, lead=before.lead - 1)
            if collector and record.lead <= 0:
                record = Delegate(collector, (loss.owner,), lead=record.lead + 1)
        else:
            record = Delegate(collector or b"", (loss.owner,), lead=1 if collector else -1)
        if record != before:
            self._delegates.put(delegate, record, loss.first.block)
        return record


def _was_sent_by_code(loss: Loss, origins: PartyOrigins, *, has_delegate: bool) -> bool:
    """Return whether a plain account's delegate sent it, rather than a spender that pulled it."""
    first, owner = loss.first, loss.owner
    ran_code = has_delegate or first.called == owner != first.signer
    is_pull = first.kind is not FlowKind.INTERNAL and first.called == first.asset
    return origins[owner].is_plain and ran_code and not (is_pull and first.actor != owner)


def _gains_the_sender(loss: Loss, collector: bytes, origins: PartyOrigins) -> bool:
    """Return whether whoever called the account got more from it than a relayer's fee."""
    signer = loss.first.signer
    is_fee = origins[signer].is_hub and loss.is_under(_MAX_FEE_DOLLARS)
    return loss.first.called == loss.owner and origins.are_related(signer, collector) and not is_fee


def _collector_of(loss: Loss) -> bytes:
    """Return who got the largest part, looking past a contract that passed it straight on."""
    flow = loss.largest
    onward = [it for it in loss.view.sent[flow.recipient] if it.asset == flow.asset]
    largest = max(onward, key=lambda it: it.value, default=None)
    is_passed_on = largest and flow.recipient != flow.signer and 2 * largest.value >= flow.value
    return largest.recipient if largest and is_passed_on else flow.recipient


def _is_deposit_wallet(owner: bytes, collector: bytes, origins: PartyOrigins) -> bool:
    """Return whether the account has no past, and is swept by a service or by its funder."""
    is_swept_home = origins[collector].is_service or collector in origins.backers(owner)
    return is_swept_home and not origins[owner].is_older
