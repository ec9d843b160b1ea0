"""Who may spend whose tokens, as far as logs tell. Established spenders are left out."""

from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from txhound.chain.clock import DAY_SECONDS
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow
from txhound.chain.logs import Log, LogTable
from txhound.chain.signatures import APPROVAL, APPROVAL_FOR_ALL, PERMIT2_APPROVAL, PERMIT2_PERMIT
from txhound.rules.rule import RuleContext
from txhound.state.map import UndoableMap

PERMIT2 = bytes.fromhex("000000000022d473030f116ddee9f6b43ac78ba3")
_MAX_SPENDERS = 6


class Grant(Struct, frozen=True):
    spender: bytes
    keeper: bytes
    """The contract that logged it: the token, or Permit2."""
    units: int
    """1 for NFTs. 0 takes an allowance back."""
    hash: bytes | None
    block: int
    time: int
    by_owner: bool
    """The owner sent the transaction. Otherwise it is a permit, or a forgery."""


Grants: TypeAlias = tuple[Grant, ...]


class Approval(NamedTuple):
    place: tuple[int, int, int]
    block: int
    hash: bytes | None
    key: bytes
    """The owner, then the token."""
    grant: Grant


class Allowances:
    def __init__(
        self, context: RuleContext, grants: UndoableMap[bytes, Grants], new_days: float
    ) -> None:
        self._origins, self._label_index = context.origins, context.label_index
        self._grants, self._new_seconds = grants, new_days * DAY_SECONDS

    def worth_noting(self, batch: DecodedBatch) -> list[Approval]:
        """Most approvals go to routers, and would crowd the others out of memory."""
        if not len(batch.records.transactions):
            return []
        logs = _deliberate(batch.logs)
        approvals = [approval for log in logs if (approval := _decoded(log))]
        if not approvals:
            return []
        asked = {(it.grant.spender, it.block): it.grant.time for it in approvals}
        origins = self._origins.each_at([it[0] for it in asked], [it[1] for it in asked])
        established = {
            key
            for (key, now), origin in zip(asked.items(), origins, strict=True)
            if origin and key[0] not in self._label_index.accused
            for is_new in [origin.creator and now - origin.first_time <= self._new_seconds]
            if origin.is_hub or (origin.is_contract and not origin.is_plain and not is_new)
        }
        return [
            approval
            for approval in approvals
            if (approval.grant.spender, approval.block) not in established
            or not approval.grant.units
        ]

    def note(self, approval: Approval) -> None:
        grant, held = approval.grant, self._grants.get(approval.key) or ()
        others = [it for it in held if (it.spender, it.keeper) != (grant.spender, grant.keeper)]
        is_known = len(others) < len(held)
        # Many tokens log what is left of an allowance whenever some of it is spent.
        if (is_known and not grant.by_owner) or not (is_known or grant.units):
            return
        # Anyone can log a permit, so permits never push out what the owner sent.
        grants = sorted([grant, *others] if grant.units else others, key=lambda it: not it.by_owner)
        if grants:
            self._grants.put(approval.key, tuple(grants[:_MAX_SPENDERS]), grant.block)
        else:
            self._grants.remove(approval.key, grant.block)

    def use_up(self, flow: Flow, grant: Grant) -> None:
        revoked = replace(grant, units=0, block=flow.block, by_owner=True)
        self.note(Approval(flow.place, flow.block, flow.hash, flow.sender + flow.asset, revoked))

    def behind(self, flow: Flow) -> list[Grant]:
        """A call to the token or Permit2 spends the signer's allowance, any other a contract's."""
        grants = self._grants.get(flow.sender + flow.asset) or ()
        if direct := [it for it in grants if (it.spender, it.keeper) == (flow.signer, flow.called)]:
            return direct
        if flow.called in (flow.asset, PERMIT2):
            return []
        by_code = (grant for grant in grants if grant.spender != flow.signer)
        return sorted(by_code, key=lambda grant: grant.spender != flow.called)


def _deliberate(table: LogTable) -> list[Log]:
    """Leaves out what a token logs of an owner's own swap, and contracts' approvals of others."""
    rows = table.rows(APPROVAL, APPROVAL_FOR_ALL, PERMIT2_APPROVAL, PERMIT2_PERMIT)
    if not len(rows):
        return []
    owners = table.parties(rows, 1)
    signers, called, keepers = (table.array[it][rows] for it in ("signer", "called", "address"))
    is_called = owners == called
    by_owner, by_permit = (called == keepers) | is_called, (owners != keepers) & ~is_called
    return table.at(rows[np.where(owners == signers, by_owner, by_permit)])


def _decoded(log: Log) -> Approval | None:
    topics = log.topics
    if len(topics) < 3 or log.signer is None:
        return None
    owner, token, spender, units = topics[1][12:], log.address, topics[2][12:], log.word(0)
    if topics[0] in (PERMIT2_APPROVAL, PERMIT2_PERMIT):
        if len(topics) < 4:
            return None
        token, spender = spender, topics[3][12:]
    elif len(topics) == 4:
        units = 1
    by_owner = log.signer == owner
    if not any(spender) or not (by_owner or units):
        return None
    grant = Grant(spender, log.address, units, log.hash, log.block, log.time, by_owner)
    return Approval(log.place, log.block, log.hash, owner + token, grant)
