"""The table of value flows: every movement of a coin, token or NFT, with who was behind it."""

from enum import IntEnum
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.columns import (
    ADDRESS,
    WORD,
    Records,
    are_valid,
    as_bytes,
    base_units,
    byte_matrix,
    concatenate_records,
    flags_of,
    is_nonzero,
    known_bytes,
    numbers_of,
    one_array,
)
from txhound.chain.networks import NETWORKS, Chain
from txhound.chain.records import ChainBatch

LAST_IN_BLOCK = np.iinfo(np.int64).max
"""The position of a transaction whose index is not known."""
UNKNOWN = -1
"""A nonce, log index or transaction row that is not known or does not apply."""


class FlowKind(IntEnum):
    """The sort of chain record that a flow comes from."""

    TRANSACTION = 0
    """A user's transaction that did not fail, with or without value."""
    CREATION = 1
    """Such a transaction that created a contract, which is the recipient."""
    INTERNAL = 2
    """A payment of the coin by a contract, inside a transaction."""
    TOKEN = 3
    """An ERC-20 transfer as the token logged it, which proves nothing about the sender."""
    NFT = 4
    """An ERC-721 or ERC-1155 transfer."""
    WRAP = 5
    """A wrapped coin's `Deposit` or `Withdrawal`, as a mint or a burn: the other party is zero."""


_KINDS = tuple(FlowKind)

# An address or hash that is not known is all zero.
FLOW_ROW = np.dtype(
    [
        ("block", "i8"),
        ("position", "i8"),  # the index of its transaction in the block
        ("log_index", "i8"),
        ("nonce", "i8"),
        ("amount", "f8"),  # in base units, or the number of NFTs
        ("hash", WORD),
        ("value", WORD),  # the exact amount or an NFT's id, big-endian
        ("asset", ADDRESS),
        ("sender", ADDRESS),
        ("recipient", ADDRESS),
        ("signer", ADDRESS),
        ("actor", ADDRESS),  # the signer, until the rule stage has resolved who really acted
        ("called", ADDRESS),
        ("time", "u4"),
        ("transaction", "i4"),  # its row in the batch's transactions
        ("kind", "u1"),
    ],
    align=True,
)


class Flow(NamedTuple):
    """One row of the table as Python values, for the few that a rule looks at closely."""

    place: tuple[int, int, int]
    """Block, transaction and log. Flows and logs sort by it together, if the sort is stable."""
    block: int
    time: int
    hash: bytes | None
    signer: bytes | None
    """Who signed its transaction. None where the source has no transactions."""
    actor: bytes | None
    """On whose authority it happened: the signer, or an account that the signer relayed for."""
    called: bytes | None
    """The address that its transaction was sent to."""
    kind: FlowKind
    asset: bytes
    """A token's address, or NATIVE."""
    sender: bytes
    recipient: bytes
    value: int


class Transactions:
    """A batch's transactions as arrays, and the join of other records to them.

    Each array has one more row at its end, which is blank. The row UNKNOWN therefore reads as a
    transaction of which nothing is known.
    """

    def __init__(self, table: pa.Table, chain: Chain) -> None:
        self.table = table
        self.signer = _with_blank(byte_matrix(table["from_address"]).view("<u4"), 0)
        self.actor = self.signer.copy()
        """Who acted in it as a whole. It is zero for a bundle of several accounts' operations."""
        self.called = _with_blank(byte_matrix(table["to_address"]).view("<u4"), 0)
        self.position = _with_blank(
            numbers_of(table["transaction_index"], LAST_IN_BLOCK), LAST_IN_BLOCK
        )
        self.failed = _with_blank(~flags_of(table["succeeded"], unknown=True), False)
        self.by_user = is_nonzero(self.signer)
        """False for genesis allocations and the chain's system transactions."""
        network = NETWORKS[chain]
        if network.system_senders:
            self.by_user[:-1] &= ~_is_among(table["from_address"], network.system_senders)
        if network.system_contracts:
            is_free = numbers_of(table["gas_price"], 0) == 0
            self.by_user[:-1] &= ~(
                _is_among(table["to_address"], network.system_contracts) & is_free
            )
        self._block = _with_blank(numbers_of(table["block_number"], 0), UNKNOWN)

    @cached_property
    def own_flows(self) -> Records:
        """The top-level flow of every transaction, failed or not. Its actor is its signer."""
        table = self.table
        flows = _flows(table, self, np.arange(len(table)))
        nonces = numbers_of(table["nonce"], 0).astype("i8")
        flows["nonce"] = np.where(are_valid(table["nonce"]), nonces, UNKNOWN)
        if table["to_address"].null_count:
            # Some exports fill in the contract address of ordinary transactions too, with zero.
            creates = ~are_valid(table["to_address"])
            flows["kind"][creates] = FlowKind.CREATION
            created = byte_matrix(table["contract_address"]).view("<u4")
            flows["recipient"][creates] = created[creates]
        return flows

    def rows_of(self, records: pa.Table) -> NDArray[np.integer]:
        """Return the row of each record's transaction, found by its hash, or UNKNOWN."""
        if not (len(self.table) and len(records)):
            return np.full(len(records), UNKNOWN)
        hashes = one_array(self.table["transaction_hash"])
        rows = numbers_of(
            pc.index_in(records["transaction_hash"], hashes, skip_nulls=True), UNKNOWN
        )
        # A match in another block would be there or not, according to the size of the batch.
        return np.where(self._block[rows] == numbers_of(records["block_number"], 0), rows, UNKNOWN)

    def positions_of(self, records: pa.Table, rows: NDArray[np.integer]) -> NDArray[np.integer]:
        """Return each record's transaction index: its own, or else that of its row here."""
        own = numbers_of(records["transaction_index"], LAST_IN_BLOCK)
        return np.where(own == LAST_IN_BLOCK, self.position[rows], own)


def flows_of(batch: ChainBatch, transactions: Transactions, from_logs: Records) -> Records:
    """Build the table, in the order of the chain. In a transaction, coins come before tokens.

    `from_logs` are the flows that no table of transfers holds.
    """
    parts = [transaction_flows(transactions, transactions.by_user & ~transactions.failed)]
    if len(calls := batch.internal_transfers):
        parts.append(_flows(calls, transactions, transactions.rows_of(calls)))
        parts[-1]["kind"] = FlowKind.INTERNAL
    if len(logged := batch.token_transfers):
        tokens = _flows(logged, transactions, transactions.rows_of(logged))
        tokens["asset"] = byte_matrix(logged["token_address"]).view("<u4")
        tokens["log_index"] = numbers_of(logged["log_index"], 0)
        tokens["kind"] = np.where(flags_of(logged["is_nft"]), FlowKind.NFT, FlowKind.TOKEN)
        tokens["amount"][tokens["kind"] == FlowKind.NFT] = 1
        from_logs = concatenate_records([tokens, from_logs], FLOW_ROW) if len(from_logs) else tokens
    if len(from_logs):
        parts.append(from_logs.take(np.lexsort((from_logs["log_index"], from_logs["block"]))))
    return in_chain_order(parts)


def transaction_flows(transactions: Transactions, is_wanted: NDArray[np.bool_]) -> Records:
    """Return what each wanted transaction moved at its top level, or failed to."""
    return transactions.own_flows.compress(is_wanted[:-1])


def in_chain_order(parts: list[Records]) -> Records:
    """Join records that have a `block` and a `position`, sorted by those and then as given."""
    parts = [part for part in parts if len(part)] or parts[:1]
    records = concatenate_records(parts, parts[0].dtype) if len(parts) > 1 else parts[0]
    blocks, positions = records["block"].copy(), records["position"].copy()
    if len(parts) == 1 and np.all((blocks[1:] > blocks[:-1]) | (positions[1:] >= positions[:-1])):
        return records
    return records.take(np.lexsort((positions, blocks)))


def unpack_flows(flows: Records) -> list[Flow]:
    """Convert rows of the table to Python values. Each costs some microseconds."""
    if not len(flows):
        return []
    numbers = "block", "position", "log_index", "time", "kind"
    blocks, positions, log_indexes, times, kinds = (flows[name].tolist() for name in numbers)
    columns = (
        zip(blocks, positions, log_indexes, strict=True),
        blocks,
        times,
        *(known_bytes(flows[name]) for name in ("hash", "signer", "actor", "called")),
        map(_KINDS.__getitem__, kinds),
        *(as_bytes(flows[name]) for name in ("asset", "sender", "recipient")),
        map(int.from_bytes, as_bytes(flows["value"])),
    )
    # As `Flow._make` does, but with no call of Python for each.
    return list(map(tuple.__new__, repeat(Flow), zip(*columns, strict=True)))


def _flows(table: pa.Table, transactions: Transactions, rows: NDArray[np.integer]) -> Records:
    flows, values = np.zeros(len(table), FLOW_ROW), byte_matrix(table["value"])
    flows["block"] = numbers_of(table["block_number"], 0)
    flows["time"] = numbers_of(table["block_timestamp"], 0)
    flows["position"] = transactions.positions_of(table, rows)
    flows["log_index"] = flows["nonce"] = UNKNOWN
    flows["amount"], flows["value"] = base_units(values), values.view("<u8")
    flows["hash"] = byte_matrix(table["transaction_hash"]).view("<u8")
    flows["sender"] = byte_matrix(table["from_address"]).view("<u4")
    flows["recipient"] = byte_matrix(table["to_address"]).view("<u4")
    flows["signer"] = flows["actor"] = transactions.signer.take(rows, axis=0)
    flows["called"] = transactions.called.take(rows, axis=0)
    flows["transaction"] = rows
    return flows


def _with_blank(column: NDArray[Any], blank: int) -> NDArray[Any]:
    return np.concatenate([column, np.full((1, *column.shape[1:]), blank, column.dtype)])


def _is_among(column: pa.ChunkedArray, addresses: frozenset[bytes]) -> NDArray[np.bool_]:
    return flags_of(pc.is_in(column, pa.array(list(addresses), column.type)))
