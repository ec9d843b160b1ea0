"""Judges the approvals and delegations that a watched address gives, for the rule `outflow`."""

import weakref
from collections.abc import Iterator
from math import inf
from typing import Any

from msgspec.structs import replace

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Evidence, Role, RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.delegations import Delegation
from txhound.rules.approval_drain_allowances import PERMIT2, Approval
from txhound.rules.origins import PartyOrigins
from txhound.rules.outflow_habit import Habit
from txhound.rules.rule import Rule
from txhound.state.map import UndoableMap

_NEW_DAYS = 7


class GrantJudge:
    """Reports power over a watched address's assets that is given to anyone but an old contract."""

    def __init__(self, rule: Rule[Any], habits: UndoableMap[bytes, Habit]) -> None:
        self._rule: Rule[Any] = weakref.proxy(rule)
        self._habits = habits
        self._trusted_with = rule.add_map("trusted", bytes, bool)
        """What was reported, by the owner, the spender or delegate, and the token, joined."""

    def judge_approval(self, approval: Approval, min_dollars: float) -> Iterator[RuleSignal]:
        owner, token, grant = approval.owner, approval.token, approval.grant
        is_believed = grant.by_owner or (
            grant.logged_by in self._rule.trusted or grant.logged_by == PERMIT2
        )
        dollars = self._rule.prices.trusted_dollars(token, grant.units, approval)
        if not (is_believed and grant.units) or (dollars or inf) < min_dollars:
            return
        origins = PartyOrigins(self._rule.origins, approval, [grant.spender])
        spender, habit = origins[grant.spender], self._habits.get(owner)
        if spender.is_plain:
            what, severity = "a plain account", Severity.HIGH
        elif origins.is_new_contract(grant.spender, _NEW_DAYS):
            what, severity = "a new contract", Severity.HIGH
        elif self._rule.label_index.listings(grant.spender, approval.time):
            what, severity = "a listed address", Severity.CRITICAL
        elif spender.is_contract or spender.is_hub or grant.spender == PERMIT2:
            return
        else:
            # In a stream's first day, even a well-known router may not have been seen.
            is_sure = habit and approval.time - habit.since >= DAY_SECONDS
            what = "an address with no known history"
            severity = Severity.HIGH if is_sure else Severity.MEDIUM
        cited = self._rule.cite_event(
            approval, "approval", token, (owner, grant.spender), grant.units
        )
        reason = (
            f"{to_hex(owner)} allowed {to_hex(grant.spender)}, {what}, to take its tokens "
            f"{to_hex(token)}. The amount: {cited.amount_text}."
        )
        yield from self._report_trust(approval, (owner, grant.spender), cited, severity, reason)

    def judge_delegation(self, delegation: Delegation) -> Iterator[RuleSignal]:
        owner, delegate, _ = delegation.authorization
        cited = self._rule.cite_event(delegation, "delegation", delegate, (owner, delegate))
        reason = (
            f"{to_hex(owner)} now runs the code of {to_hex(delegate)} by an EIP-7702 delegation, "
            "which lets that code move all that it holds."
        )
        yield from self._report_trust(delegation, (owner, delegate), cited, Severity.HIGH, reason)

    def _report_trust(
        self,
        at: Approval | Delegation,
        ends: tuple[bytes, bytes],
        cited: Evidence,
        severity: Severity,
        reason: str,
    ) -> Iterator[RuleSignal]:
        """Report, once, that an owner has given another address power over its assets."""
        (owner, trusted), key = ends, b"".join([*ends, cited.asset.encode()])
        if self._rule.label_index.is_cleared(trusted, at.time) or key in self._trusted_with:
            return
        self._trusted_with.put(key, True, at.block)
        habit = (self._habits.get(owner) or Habit(since=at.time)).reported(owner, at)
        self._habits.put(owner, habit, at.block)
        signal = self._rule.signal(
            at,
            kind=cited.name,
            phase=None,
            severity=Severity.CRITICAL
            if self._rule.label_index.listings(trusted, at.time)
            else severity,
            headline=f"Dangerous {cited.name} by {to_hex(owner)}",
            reason=reason,
            parties=[(trusted, Role.SUSPECT), (owner, Role.VICTIM)],
            evidence=[cited],
            correlation_keys=[habit.episode, to_hex(trusted)],
            value_usd=habit.held,
        )
        action = f"Ask the address's owners whether they gave this {cited.name}. If not, revoke it."
        yield replace(signal, has_final_severity=True, action=action)
