"""Resolves who really acted, once for all rules: an account, rather than whoever relayed for it.

Any contract can log that it ran an operation for someone. So a claim counts only as far as a
well-known contract, the account itself, or the account's history bears it out.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence, Set
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain import events
from txhound.chain.addresses import ENTRY_POINTS, ZERO_ADDRESS
from txhound.chain.columns import address_words, as_bytes, flags_of, numbers_of, same_addresses
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import UNKNOWN, Flow, FlowKind
from txhound.chain.logs import Log
from txhound.rules.origins import OriginTable, PartyOrigins

_HANDLE_OPS = pa.array([bytes.fromhex("1fad948c"), bytes.fromhex("765e827f")])
"""The selectors of `handleOps` in version 0.6, and in the later ones."""
_CLAIMS = (
    events.BEFORE_EXECUTION,
    events.USER_OPERATION,
    events.SAFE_EXECUTED,
    events.AUTHORIZATION_USED,
)


def resolve_actors(batch: DecodedBatch, origins: OriginTable, trusted: Set[bytes]) -> None:
    """Fill in the `actor` of the batch's transactions, inner flows and logs."""
    if not (len(batch.records.logs) or (batch.flows["kind"] > FlowKind.CREATION).any()):
        return
    claims: defaultdict[int, list[Log]] = defaultdict(list)
    if len(rows := batch.logs.rows(*_CLAIMS)):
        for row, log in zip(
            batch.logs.array["transaction"][rows], batch.logs.at(rows), strict=True
        ):
            claims[row].append(log)
    calls_account, calls_bundler = _delegated_calls(batch, origins), _bundle_calls(batch)
    is_wanted = calls_account | calls_bundler
    is_wanted[list(claims)] = True
    is_wanted[UNKNOWN] = False
    flows = batch.flows
    flow_rows = np.flatnonzero(is_wanted[flows["transaction"]])
    is_sent = flows["kind"][flow_rows] <= FlowKind.CREATION
    relays = {}
    for row, sent in zip(
        flows["transaction"][flow_rows[is_sent]], batch.flows_at(flow_rows[is_sent]), strict=True
    ):
        relay = relays[row] = _Relay(sent, claims[row], origins, trusted)
        if calls_account[row]:
            relay.follow_account()
        elif not relay.follow_bundle(calls_entry_point=calls_bundler[row]):
            relay.follow_safe()
        batch.transactions.actor[row] = address_words([relay.actor])[0]
    if relays:
        _set_actors(batch, relays, flow_rows[~is_sent], is_wanted)


class _Operation(NamedTuple):
    last_log: int
    account: bytes
    actor: bytes
    """Who answers for what it did with others' assets: the account, if that is proven."""


class _Relay:
    """One transaction that may have been sent for others, and who acted in each part of it."""

    def __init__(
        self, sent: Flow, claims: Sequence[Log], origins: OriginTable, trusted: Set[bytes]
    ) -> None:
        self._sent, self._claims, self._origin_table = sent, claims, origins
        self.actor = sent.sender
        """Who acted wherever nothing more is known. Zero is nobody who can be named."""
        self._accounts = {log.address for log in claims if log.event is events.SAFE_EXECUTED}
        """Those that moved their own assets."""
        self._accounts |= {
            log.arguments.authorizer
            for log in claims
            if log.event is events.AUTHORIZATION_USED and log.address in trusted
        }
        self._start = UNKNOWN
        """The index of the log after which a bundle's operations ran."""
        self._operations: list[_Operation] = []

    def actor_of(self, log_index: int, owner: bytes) -> bytes:
        """Return who acted in a flow or a log that concerns the assets of `owner`."""
        turn = bisect_left(self._operations, log_index, key=attrgetter("last_log"))
        if log_index > self._start and turn < len(self._operations):
            operation = self._operations[turn]
            return owner if owner == operation.account else operation.actor
        return owner if owner in self._accounts else self.actor

    def follow_account(self) -> None:
        """A plain account ran code when it was called, so it has delegated, and acts for itself."""
        self.actor = self._sent.recipient

    def follow_safe(self) -> None:
        """A Safe that was called acts, unless the signer made it, and may only be imitating one."""
        safe, signer = self._sent.recipient, self._sent.sender
        if any(log.event is events.SAFE_EXECUTED and log.address == safe for log in self._claims):
            origins = PartyOrigins(self._origin_table, self._sent, [signer, safe])
            if origins[safe].creator != signer:
                self.actor = safe

    def follow_bundle(self, *, calls_entry_point: bool) -> bool:
        """Give each ERC-4337 operation to its account, and return whether this is a bundle."""
        called, signer = self._sent.recipient, self._sent.sender
        logs = [log for log in self._claims if log.address in ENTRY_POINTS or log.address == called]
        operations = [log for log in logs if log.event is events.USER_OPERATION]
        if not (operations or calls_entry_point):
            return False
        accounts = [log.arguments.sender for log in operations]
        origins = PartyOrigins(self._origin_table, self._sent, [signer, called, *accounts])
        is_bundler = called in ENTRY_POINTS or origins[signer].is_hub
        stranger = ZERO_ADDRESS if is_bundler else signer
        is_signers_own = origins.are_related(signer, origins[called].creator)
        for log, account in zip(operations, accounts, strict=True):
            is_proven = log.address in ENTRY_POINTS or origins[account].is_contract
            if not is_proven and (origins[account].is_plain or is_signers_own):
                self._operations.clear()
                return False
            actor = account if is_proven else stranger
            self._operations.append(_Operation(log.place[2], account, actor))
        self._accounts.update(accounts)
        starts = (log.place[2] for log in logs if log.event is events.BEFORE_EXECUTION)
        self._start = next(starts, UNKNOWN)
        if calls_entry_point or called == operations[0].address:
            actors = {operation.actor for operation in self._operations} or {stranger}
            self.actor = actors.pop() if len(actors) == 1 else ZERO_ADDRESS
        return True


def _set_actors(
    batch: DecodedBatch,
    relays: dict[int, _Relay],
    flow_rows: NDArray[np.intp],
    is_wanted: NDArray[np.bool_],
) -> None:
    flows = batch.flows.take(flow_rows)
    columns = flows["transaction"].tolist(), flows["log_index"].tolist(), as_bytes(flows["sender"])
    batch.flows["actor"][flow_rows] = address_words(
        [
            relays[row].actor_of(index, sender) if row in relays else ZERO_ADDRESS
            for row, index, sender in zip(*columns, strict=True)
        ]
    )
    if len(batch.records.logs):
        logs = batch.logs.array
        log_rows = np.flatnonzero(is_wanted[logs["transaction"]])
        # Every approval has its owner in the first topic.
        for log_row, (row, index, topic) in zip(
            log_rows, logs[["transaction", "index", "topic1"]][log_rows].tolist(), strict=True
        ):
            if row in relays:
                logs["actor"][log_row] = relays[row].actor_of(index, events.address_in(topic))


def _delegated_calls(batch: DecodedBatch, origins: OriginTable) -> NDArray[np.bool_]:
    """Select the transactions that called another plain account, which then did something."""
    transactions, flows = batch.transactions, batch.flows
    ran = np.zeros(len(transactions.signer), np.bool_)
    is_inner = flows["kind"] > FlowKind.CREATION
    # Most inner flows are those of a token that was called, which is plainly no account.
    is_inner[is_inner] = ~same_addresses(flows["asset"][is_inner], flows["called"][is_inner])
    ran[flows["transaction"][is_inner]] = True
    if len(batch.records.logs):
        logs = batch.logs.array
        ran[logs["transaction"][logs["address"] != logs["called"]]] = True
    ran[UNKNOWN] = False
    rows = np.flatnonzero(ran & ~same_addresses(transactions.signer, transactions.called))
    blocks = numbers_of(transactions.table["block_number"], 0)[rows].astype(np.int64)
    ran[:] = False
    ran[rows] = origins.are_plain(transactions.called[rows], blocks)
    return ran


def _bundle_calls(batch: DecodedBatch) -> NDArray[np.bool_]:
    """Select the transactions that call a well-known EntryPoint, or `handleOps` anywhere."""
    transactions = batch.transactions
    called = np.ascontiguousarray(transactions.called).view("V20")[:, 0]
    is_bundle = np.zeros(len(called), np.bool_)
    for entry_point in ENTRY_POINTS:
        is_bundle |= called == np.void(entry_point)
    if len(transactions.table):
        is_bundle[:-1] |= flags_of(pc.is_in(transactions.table["selector"], _HANDLE_OPS))
    return is_bundle
