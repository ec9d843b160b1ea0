"""Remembers who may spend whose tokens, for the rule `approval-drain`."""

from collections.abc import Set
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
from txhound.rules.origins import Origin
from txhound.rules.rule import Rule
from txhound.state.clock import times_at

PERMIT2 = bytes.fromhex("000000000022d473030f116ddee9f6b43ac78ba3")
# transferFrom, ERC-721's two safeTransferFroms, and ERC-1155's two. A plain account has no other
# way to spend from a token. Each function of Permit2 that moves tokens spends.
SPENDING_CALLS = set(
    map(bytes.fromhex, ["23b872dd", "42842e0e", "b88d4fde", "f242432a", "2eb2c2d6"])
)
_MAX_SPENDERS = 6
_APPROVALS = APPROVAL, APPROVAL_FOR_ALL, PERMIT2_APPROVAL, PERMIT2_PERMIT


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
    """The owner acted in the transaction. Otherwise it is a permit, or a forgery."""
    nonce: int | None = None
    """Of the transaction, if the owner signed that."""


Grants: TypeAlias = tuple[Grant, ...]


class Approval(Struct, frozen=True):
    """A log that gives, changes or takes back an allowance."""

    place: tuple[int, int, int]
    block: int
    time: int
    hash: bytes | None
    owner: bytes
    token: bytes
    grant: Grant
    is_established: bool = False
    """The spender is a contract that is busy or not new, or this is a busy account's old right."""

    @property
    def key(self) -> bytes:
        return self.owner + self.token


class Allowances:
    """Remembers who may spend whose tokens, as far as logs show."""

    def __init__(self, rule: Rule[Any], *, new_days: float, memory_days: float) -> None:
        self._origins = rule.origins
        self._clock, self._new_seconds = rule.storage.clock, new_days * DAY_SECONDS
        # An approval's age is counted in whole days, so it still counts throughout the last.
        self._keep_seconds = (memory_days + 1) * DAY_SECONDS
        self.grants = rule.add_map("grants", bytes, Grants, keep_seconds=self._keep_seconds)
        """By the owner's address and the token's, joined."""

    def approvals_in(self, batch: DecodedBatch) -> list[Approval]:
        if not len(batch.records.transactions):
            return []
        decoded = (_decode_approval(log, batch) for log in _deliberate_approvals(batch.logs))
        approvals = list(filter(None, decoded))
        if not approvals:
            return []
        origins = self._origins.each_at(
            [approval.grant.spender for approval in approvals],
            [approval.block for approval in approvals],
        )
        return [
            replace(approval, is_established=True)
            if origin and self._is_established(origin, approval, batch)
            else approval
            for approval, origin in zip(approvals, origins, strict=True)
        ]

    def _is_established(self, spender: Origin, approval: Approval, batch: DecodedBatch) -> bool:
        if spender.is_code:
            is_new = spender.creator and approval.time - spender.first_time <= self._new_seconds
            return spender.is_hub or not is_new
        # Many tokens log what is left of an allowance when it is spent, however old it is.
        is_spending = batch.transaction_details(approval).selector in SPENDING_CALLS
        return spender.is_hub and is_spending and not approval.grant.by_owner

    def holds(self, approval: Approval) -> bool:
        """Return whether the owner has already approved this spender for this token."""
        held = self._held(approval.key, approval.time)
        return any(grant.spender == approval.grant.spender for grant in held)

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
        place = flow.place, flow.block, flow.time, flow.hash
        self.record(Approval(*place, flow.sender, flow.asset, revoked))

    def possible_grants(self, flow: Flow) -> list[Grant]:
        """Return the allowances that a flow may have spent, the likeliest first.

        A call to the token or Permit2 spends the actor's allowance, and any other a contract's.
        """
        grants = self._held(flow.sender + flow.asset, flow.time)
        # A relayed account is called, and calls the token itself.
        is_relayed = flow.actor != flow.signer
        own = [grant for grant in grants if grant.spender == flow.actor]
        if direct := [grant for grant in own if is_relayed or grant.logged_by == flow.called]:
            return direct
        if flow.called in (flow.asset, PERMIT2):
            return []
        by_code = (grant for grant in grants if grant.spender != flow.actor)
        return sorted(by_code, key=lambda grant: grant.spender != flow.called)

    def _held(self, key: bytes, now: int) -> list[Grant]:
        held = self.grants.get(key) or ()
        return [grant for grant in held if now - grant.time <= self._keep_seconds]


def approvals_of(batch: DecodedBatch, owners: Set[bytes]) -> list[Approval]:
    """Return all approvals in these owners' names, even those that are part of a larger call."""
    if not len(rows := batch.logs.rows(*_APPROVALS)):
        return []
    is_theirs = [it in owners for it in batch.logs.addresses(APPROVAL, "owner", rows).tolist()]
    decoded = (_decode_approval(log, batch) for log in batch.logs.at(rows[is_theirs]))
    return list(filter(None, decoded))


def _deliberate_approvals(table: LogTable) -> list[Log]:
    """Return approvals but those logged in an owner's own swap, and those that contracts give."""
    rows = table.rows(*_APPROVALS)
    if not len(rows):
        return []
    owners = table.addresses(APPROVAL, "owner", rows)  # All four have it in the same topic.
    signers, actors, called, loggers = (
        table.array[name][rows] for name in ("signer", "actor", "called", "address")
    )
    is_called = owners == called
    by_owner = (called == loggers) | is_called | (actors != signers)
    by_permit = (owners != loggers) & ~is_called
    return table.at(rows[np.where(owners == actors, by_owner, by_permit)])


def _decode_approval(log: Log, batch: DecodedBatch) -> Approval | None:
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
    by_owner = log.actor == owner
    # Whoever may send a Safe's transactions takes nothing from it by approving itself.
    if not any(spender) or not (by_owner or units) or (by_owner and spender == log.signer):
        return None
    nonce = batch.transaction_details(log).nonce if log.signer == owner else None
    place = log.hash, log.block, log.time
    grant = Grant(spender, log.address, units, *place, by_owner=by_owner, nonce=nonce)
    return Approval(log.place, log.block, log.time, log.hash, owner, token, grant)
