"""A batch of blocks as every stage reads it: its value flows and its logs, decoded once."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import are_valid, as_bytes, byte_matrix
from txhound.chain.delegations import Delegation, unpack_authorizations
from txhound.chain.flows import UNKNOWN, Flow, FlowKind, Transactions, flows_of, unpack_flows
from txhound.chain.logged_flows import logged_flows, with_coin_logs_as_payments
from txhound.chain.logs import Log, LogTable
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch


class Event(Protocol):
    """A flow, a log, or anything else that happened in a transaction."""

    @property
    def block(self) -> int: ...
    @property
    def time(self) -> int: ...
    @property
    def hash(self) -> bytes | None: ...


class TransactionDetails(NamedTuple):
    """What a transaction says beyond its flows. None is what the source did not give."""

    nonce: int | None
    selector: bytes | None


class TransactionParties(NamedTuple):
    """Who sent any of one transaction's flows, who received one of some value, and their number."""

    senders: set[bytes]
    paid: set[bytes]
    flows: int


class ContractChange(NamedTuple):
    """A contract that was created or destroyed, by a transaction itself or inside one."""

    block: int
    time: int
    hash: bytes | None
    actor: bytes | None
    contract: bytes | None
    """None for a transaction's own creation, if the source has no receipts."""
    creator: bytes | None
    """None if the contract was destroyed."""
    code: bytes | None


class WholeTransaction(NamedTuple):
    """All that one actor did in a transaction that did not fail. Its first flow is its own."""

    flows: list[Flow]
    logs: list[Log]
    contract_changes: list[ContractChange]
    nonce: int | None


class DecodedBatch:
    """Whole blocks as arrays, so that a stage pays for Python objects only where it looks closely.

    `final` blocks are stored history, which no reorg can undo, so stages keep no journal of them.
    """

    def __init__(self, records: ChainBatch, chain: Chain, *, final: bool = False) -> None:
        # Sources do this too, but the raw topic may hold blocks from an earlier txhound.
        records = with_coin_logs_as_payments(records)
        self.records, self.chain, self.final = records, chain, final
        self.first_block, self.last_block = records.first_block, records.last_block
        self.transactions = Transactions(records.transactions, chain)
        self.logs = LogTable(records.logs, self.transactions)
        self.flows = flows_of(records, self.transactions, logged_flows(self.logs))
        self.dollars = np.full(len(self.flows), np.nan)
        """The worth of each payment in a trusted asset, once the price book has filled it in."""
        self.coins = np.full(len(self.flows), np.nan)
        """The same for tokens alone, in the chain's coin."""
        self._flows_by_transaction: dict[tuple[int, bytes], list[Flow]] = {}
        self._parties: dict[tuple[int, bytes | None], TransactionParties] = {}

    @cached_property
    def delegations(self) -> list[Delegation]:
        """The EIP-7702 delegations, in the order of the chain."""
        table, found = self.records.transactions, []
        rows = np.flatnonzero(are_valid(table["authorizations"]))
        for row, sent in zip(rows, table.take(rows).to_pylist() if len(rows) else (), strict=True):
            block, time = sent["block_number"], sent["block_timestamp"]
            place = block, int(self.transactions.position[row]), UNKNOWN
            for authorization in unpack_authorizations(sent["authorizations"]):
                found.append(
                    Delegation(place, block, time, sent["transaction_hash"], authorization)
                )
        return found

    @cached_property
    def contract_changes(self) -> dict[int, list[ContractChange]]:
        """The contracts that each transaction created and destroyed, in order, by its row."""
        changes: dict[int, list[ContractChange]] = {}
        creations = self.flows.compress(self.flows["kind"] == FlowKind.CREATION)
        codes = self.records.transactions["code"]
        for row, flow in zip(
            creations["transaction"].tolist(), unpack_flows(creations), strict=True
        ):
            contract = flow.recipient if any(flow.recipient) else None
            place = flow.block, flow.time, flow.hash, flow.sender
            changes[row] = [ContractChange(*place, contract, flow.sender, codes[row].as_py())]
        table = self.records.contract_changes
        rows = self.transactions.rows_of(table).tolist() if len(table) else []
        for row, change in zip(rows, table.to_pylist(), strict=True):
            if self.transactions.by_user[row]:
                is_creation, actor = change["is_creation"], self.transactions.actor[row].tobytes()
                changes.setdefault(row, []).append(
                    ContractChange(
                        block=change["block_number"],
                        time=change["block_timestamp"],
                        hash=change["transaction_hash"],
                        actor=actor if any(actor) else None,
                        contract=change["to_address" if is_creation else "from_address"],
                        creator=change["from_address"] if is_creation else None,
                        code=change["code"],
                    )
                )
        return dict(sorted(changes.items()))

    def whole_transactions(self, is_wanted: NDArray[np.bool_]) -> Iterator[WholeTransaction]:
        """Yield the wanted rows of `transactions` in order, a relayed one in a part per actor."""
        is_signed = self.flows["kind"] <= FlowKind.CREATION
        signed = self.flows.compress(is_signed & is_wanted[self.flows["transaction"]])
        if not len(signed):
            return
        nonces = dict(zip(signed["transaction"].tolist(), signed["nonce"].tolist(), strict=True))
        flows: dict[int, list[Flow]] = {row: [] for row in nonces}
        logs: dict[int, list[Log]] = {row: [] for row in nonces}
        is_wanted = np.zeros_like(is_wanted)
        is_wanted[signed["transaction"]] = True
        others = self.flows.compress(~is_signed & is_wanted[self.flows["transaction"]])
        for part in (signed, others):
            for row, flow in zip(part["transaction"].tolist(), unpack_flows(part), strict=True):
                flows[row].append(flow)
        if len(self.records.logs):
            log_rows = np.flatnonzero(is_wanted[owners := self.logs.array["transaction"]])
            for row, log in zip(owners[log_rows].tolist(), self.logs.at(log_rows), strict=True):
                logs[row].append(log)
        actors = as_bytes(self.transactions.actor[list(nonces)])
        for (row, nonce), actor in zip(nonces.items(), actors, strict=True):
            changes = self.contract_changes.get(row, [])
            whole = WholeTransaction(
                flows[row], logs[row], changes, None if nonce == UNKNOWN else nonce
            )
            is_relayed = actor != flows[row][0].signer
            yield from _by_actor(whole) if is_relayed else [whole]

    def flows_at(self, rows: NDArray[np.bool_] | NDArray[np.int64] | list[int]) -> list[Flow]:
        """Return these rows of `flows` as Python values, at some microseconds each."""
        return unpack_flows(self.flows[rows]) if len(rows) else []

    def transaction_flows(self, event: Flow | Log) -> list[Flow]:
        """Return every flow of the event's transaction, or none if its hash is not known."""
        if not event.hash:
            return []
        if (key := (event.block, event.hash)) not in self._flows_by_transaction:
            start, end = self._block_numbers.searchsorted([event.block, event.block + 1])
            (rows,) = (self._hash_heads[start:end] == np.frombuffer(event.hash, "<u8")[0]).nonzero()
            flows = self.flows_at(rows + start)
            self._flows_by_transaction[key] = [flow for flow in flows if flow.hash == event.hash]
        return self._flows_by_transaction[key]

    def transaction_logs(self, event: Flow | Log) -> list[Log]:
        """Return every log of the event's transaction, or none if its hash is not known."""
        return self.logs.of_transaction(event.block, event.hash)

    def transaction_parties(self, event: Flow | Log) -> TransactionParties:
        """Return the parties of the event's transaction. Thousands of its flows may each ask."""
        if (key := (event.block, event.hash)) not in self._parties:
            flows = self.transaction_flows(event)
            self._parties[key] = TransactionParties(
                senders={flow.sender for flow in flows},
                paid={flow.recipient for flow in flows if flow.value},
                flows=len(flows),
            )
        return self._parties[key]

    def transaction_details(self, event: Event) -> TransactionDetails:
        """Return the nonce and the selector of the event's transaction."""
        row = self._transaction_rows.get((event.block, event.hash)) if event.hash else None
        if row is None:
            return TransactionDetails(nonce=None, selector=None)
        table = self.records.transactions
        return TransactionDetails(
            nonce=table["nonce"][row].as_py(), selector=table["selector"][row].as_py()
        )

    @cached_property
    def _transaction_rows(self) -> dict[tuple[int, bytes | None], int]:
        transactions = self.records.transactions
        hashes = byte_matrix(transactions["transaction_hash"]).view("V32").ravel().tolist()
        keys = zip(transactions["block_number"].to_numpy().tolist(), hashes, strict=True)
        return dict(zip(keys, range(len(hashes)), strict=True))

    @cached_property
    def _hash_heads(self) -> NDArray[np.uint64]:
        return np.ascontiguousarray(self.flows["hash"][:, 0])

    @cached_property
    def _block_numbers(self) -> NDArray[np.int64]:
        return np.ascontiguousarray(self.flows["block"])


def _by_actor(relayed: WholeTransaction) -> Iterator[WholeTransaction]:
    """Split a relayed transaction as if each actor had sent its own part to itself."""
    sent, *inner = relayed.flows
    parts: dict[bytes | None, WholeTransaction] = {}
    for flow in inner:
        if actor := flow.actor:
            if actor not in parts:
                own = sent._replace(actor=actor, called=actor, sender=actor, recipient=actor)
                parts[actor] = WholeTransaction([own._replace(value=0)], [], [], nonce=None)
            parts[actor].flows.append(flow)
    for log in relayed.logs:
        if part := parts.get(log.actor):
            part.logs.append(log)
    for change in relayed.contract_changes:
        if part := parts.get(change.actor):
            part.contract_changes.append(change)
    yield from parts.values()
