"""Remembers who may spend whose tokens, for the rule `approval-drain`."""

from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from txhound.chain.clock import DAY_SECONDS
from txhound.chain.decoded import DecodedBatch
from txhound.chain.events import (
    APPROVAL,
    APPROVAL_FOR_ALL,
    PERMIT2_APPROVAL,
    PERMIT2_PERMIT,
)
from txhound.chain.flows import Flow
from txhound.chain.logs import Log, LogTable
from txhound.rules.rule import Rule
from txhound.state.clock import times_at

PERMIT2 = bytes.fromhex("000000000022d473030f116ddee9f6b43ac78ba3")
_MAX_SPENDERS = 6


class Grant(Struct, frozen=True, rename={"logged_by": "keeper"}):
    """An allowance: an owner's leave for a spender to move its tokens."""

    spender: bytes
    logged_by: bytes
    """The contract that logged it: the token, or Permit2."""
    units: int
    """It is 1 for NFTs, and 0 where an allowance is taken back."""
    hash: bytes | None
    block: int
    time: int
    by_owner: bool
    """The owner sent the transaction. Otherwise it is a permit, or a forgery."""


Grants: TypeAlias = tuple[Grant, ...]


class Approval(Struct, frozen=True):
    """A log that gives, changes or takes back an allowance."""

    place: tuple[int, int, int]
    block: int
    hash: bytes | None
    key: bytes
    """The owner's address and the token's, joined."""
    grant: Grant


class Allowances:
    """Remembers who may spend whose tokens, as far as logs show."""

    def __init__(self, rule: Rule[Any], *, new_days: float, memory_days: float) -> None:
        self._origins, self._label_index = rule.origins, rule.label_index
        self._clock, self._new_seconds = rule.storage.clock, new_days * DAY_SECONDS
        # An approval's age is counted in whole days, so it still counts throughout the last.
        self._keep_seconds = (memory_days + 1) * DAY_SECONDS
        self.grants = rule.add_map("grants", bytes, Grants, keep_seconds=self._keep_seconds)
        """By the owner's address and the token's, joined."""

    def notable_approvals(self, batch: DecodedBatch) -> list[Approval]:
        """Return the approvals but those of established spenders, which would fill the map."""
        if not len(batch.records.transactions):
            return []
        approvals = list(filter(None, map(_decode_approval, _deliberate_approvals(batch.logs))))
        if not approvals:
            return []
        times = {(each.grant.spender, each.block): each.grant.time for each in approvals}
        spenders, blocks = zip(*times, strict=True)
        origins, established = self._origins.each_at(spenders, blocks), set()
        for spender, block, origin in zip(spenders, blocks, origins, strict=True):
            if origin and spender not in self._label_index.accused:
                age = times[spender, block] - origin.first_time
                is_new = origin.creator and age <= self._new_seconds
                if origin.is_hub or (origin.is_contract and not origin.is_plain and not is_new):
                    established.add((spender, block))
        return [
            approval
            for approval in approvals
            if (approval.grant.spender, approval.block) not in established
            or not approval.grant.units
        ]

    def record(self, approval: Approval) -> None:
        """Add an approval to its owner's allowances, in place of the one that it replaces."""
        # This drops what has expired, so it goes by the clock, which no single block can move.
        now = int(times_at(self._clock.ticks, approval.block))
        grant, held = approval.grant, self._held(approval.key, now)
        replaced = grant.spender, grant.logged_by
        others = [old for old in held if (old.spender, old.logged_by) != replaced]
        is_known = len(others) < len(held)
        # Many tokens log what is left of an allowance whenever some of it is spent.
        if (is_known and not grant.by_owner) or not (is_known or grant.units):
            return
        # Anyone can log a permit, so permits never push out what the owner sent.
        grants = [grant, *others] if grant.units else others
        grants.sort(key=lambda grant: not grant.by_owner)
        if grants:
            self.grants.put(approval.key, tuple(grants[:_MAX_SPENDERS]), grant.block)
        else:
            self.grants.remove(approval.key, grant.block)

    def revoke(self, flow: Flow, grant: Grant) -> None:
        """Forget the allowance that a flow spent."""
        revoked = replace(grant, units=0, block=flow.block, by_owner=True)
        self.record(Approval(flow.place, flow.block, flow.hash, flow.sender + flow.asset, revoked))

    def possible_grants(self, flow: Flow) -> list[Grant]:
        """Return the allowances that a flow may have spent, the likeliest first.

        A call to the token or Permit2 spends the signer's allowance, and any other a contract's.
        """
        grants = self._held(flow.sender + flow.asset, flow.time)
        call = flow.signer, flow.called
        if direct := [grant for grant in grants if (grant.spender, grant.logged_by) == call]:
            return direct
        if flow.called in (flow.asset, PERMIT2):
            return []
        by_code = (grant for grant in grants if grant.spender != flow.signer)
        return sorted(by_code, key=lambda grant: grant.spender != flow.called)

    def _held(self, key: bytes, now: int) -> list[Grant]:
        held = self.grants.get(key) or ()
        return [grant for grant in held if now - grant.time <= self._keep_seconds]


def _deliberate_approvals(table: LogTable) -> list[Log]:
    """Return approvals but those logged in an owner's own swap, and those that contracts give."""
    rows = table.rows(APPROVAL, APPROVAL_FOR_ALL, PERMIT2_APPROVAL, PERMIT2_PERMIT)
    if not len(rows):
        return []
    owners = table.addresses(APPROVAL, "owner", rows)  # All four have it in the same topic.
    signers, called, loggers = (table.array[name][rows] for name in ("signer", "called", "address"))
    is_called = owners == called
    by_owner, by_permit = (called == loggers) | is_called, (owners != loggers) & ~is_called
    return table.at(rows[np.where(owners == signers, by_owner, by_permit)])


def _decode_approval(log: Log) -> Approval | None:
    if log.extra_topics < 0 or log.signer is None:
        return None
    logged = log.arguments
    owner, token = logged.owner, log.address
    if log.event is APPROVAL:
        spender, units = logged.spender, logged.value
    elif log.event is APPROVAL_FOR_ALL:
        spender, units = logged.operator, logged.approved
    else:
        token, spender, units = logged.token, logged.spender, logged.amount
    if log.extra_topics:  # It is the id of an NFT.
        units = 1
    by_owner = log.signer == owner
    if not any(spender) or not (by_owner or units):
        return None
    grant = Grant(spender, log.address, units, log.hash, log.block, log.time, by_owner=by_owner)
    return Approval(log.place, log.block, log.hash, owner + token, grant)
