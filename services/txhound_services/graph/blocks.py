"""Turns chain records into TRANSFER and DEPLOYED relationships, and marks the contracts."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.addresses import to_hex
from txhound.chain.networks import NETWORKS, WEI_PER_COIN, Chain
from txhound.chain.records import ChainBatch
from txhound_services.graph.connection import Statement

_Record = dict[str, Any]

_ZERO_ADDRESS = bytes(20)
_LAST_IN_BLOCK = 2**63
_POSITION_COLUMNS = ("block_number", "block_timestamp", "transaction_index", "transaction_hash")
_FLOW_COLUMNS = (*_POSITION_COLUMNS, "from_address", "to_address", "value")

# MERGE on a relationship would walk those of one end, which is quadratic between two hubs.
# Seeking its key costs the same whatever the ends are. Blocks are usually new, and then one seek
# clears them all, but for the first, which the previous transaction may have begun.
_WRITE_TRANSFERS = """
UNWIND range(0, size($addresses) - 1) AS i
MERGE (a:Address {stream: $stream, chain: $chain, address: $addresses[i]})
  ON CREATE SET a:Wallet
WITH a ORDER BY i
WITH collect(a) AS parties
CALL () {
  MATCH ()-[t:TRANSFER {stream: $stream, chain: $chain}]->()
  USING INDEX t:TRANSFER(stream, chain, block, id)
  WHERE $first_block < t.block <= $last_block AND t.id IS NOT NULL
  WITH t LIMIT 1
  RETURN count(t) = 0 AS are_new
}
UNWIND $rows AS row
WITH parties[row[0]] AS sender, parties[row[1]] AS recipient, row, are_new
WHERE (are_new AND row[2] > $first_block) OR NOT EXISTS {
  MATCH ()-[t:TRANSFER {stream: $stream, chain: $chain, block: row[2], id: row[3]}]->()
  USING INDEX t:TRANSFER(stream, chain, block, id)
}
CREATE (sender)-[:TRANSFER {
  stream: $stream, chain: $chain, block: row[2], id: row[3], position: row[4],
  time: datetime({epochSeconds: row[5]}), transaction_index: row[6], transaction_hash: row[7],
  kind: row[8], token: row[9], token_id: row[10], amount_exact: row[11], amount: row[12],
  signed: row[13], dust: row[14]
}]->(recipient)
RETURN count(*) AS written
"""
_WRITE_CONTRACTS = """
UNWIND $rows AS row
MERGE (c:Address {stream: $stream, chain: $chain, address: row.address})
WITH c, row WHERE c.contract_block IS NULL OR row.block < c.contract_block
SET c:Contract, c.contract_block = row.block
REMOVE c:Wallet
"""
_WRITE_DEPLOYMENTS = """
UNWIND $rows AS row
MERGE (a:Address {stream: $stream, chain: $chain, address: row.deployer})
  ON CREATE SET a:Wallet
WITH a, row
MATCH (c:Address {stream: $stream, chain: $chain, address: row.address})
WHERE NOT EXISTS { (c)<-[:DEPLOYED {block: row.block}]-() }
CREATE (a)-[:DEPLOYED {
  stream: $stream, chain: $chain, block: row.block, time: datetime({epochSeconds: row.time}),
  transaction_hash: row.hash
}]->(c)
"""


class EdgeKind(StrEnum):
    """The `kind` property of a TRANSFER relationship."""

    NATIVE = "native"
    INTERNAL = "internal"
    ERC20 = "erc20"
    NFT = "nft"


class GraphFlow(NamedTuple):
    """One flow of a coin, token or NFT, with its exact amount."""

    block: int
    timestamp: int
    transaction_index: int | None
    transaction_hash: bytes | None
    sender: bytes
    recipient: bytes
    value: int
    """The amount in the asset's smallest unit, or an NFT's id."""
    kind: EdgeKind
    token: bytes | None
    signed: bool | None
    """Whether the sender signed the transaction. None if that is not in the data."""


class TransferEdge(NamedTuple):
    """A TRANSFER relationship: a flow, with its stable id and its position in the block."""

    id: str
    position: int
    flow: GraphFlow


def transfers_in(batch: ChainBatch) -> list[TransferEdge]:
    """Return a batch's transfers in chain order. Ids and positions depend only on their block."""
    transfers = []
    for _, block in groupby(sorted(_flows(batch), key=_order), lambda flow: flow.block):
        repeats: Counter[bytes] = Counter()
        for position, flow in enumerate(block):
            content = _content(flow)
            digest = hashlib.blake2b(content + b"%d" % repeats[content], digest_size=12)
            repeats[content] += 1
            transfers.append(TransferEdge(digest.hexdigest(), position, flow))
    return transfers


def write_transfers(chain: Chain, transfers: Sequence[TransferEdge]) -> Statement:
    """Return the statement that writes one or more transfers, which must be in chain order."""
    dust_wei = NETWORKS[chain].dust_wei
    parties: defaultdict[bytes, int] = defaultdict(lambda: len(parties))
    # Rows are lists, as maps with their repeated keys take the driver twice as long to send.
    rows = [
        [parties[edge.flow.sender], parties[edge.flow.recipient], *_properties(edge, dust_wei)]
        for edge in transfers
    ]
    parameters = {
        "addresses": [to_hex(party) for party in parties],
        "rows": rows,
        "first_block": transfers[0].flow.block,
        "last_block": transfers[-1].flow.block,
    }
    return Statement(_WRITE_TRANSFERS, parameters)


def _properties(transfer: TransferEdge, dust_wei: int) -> list[object]:
    flow = transfer.flow
    units = 1 if flow.kind is EdgeKind.NFT else flow.value
    return [
        flow.block,
        transfer.id,
        transfer.position,
        flow.timestamp,
        flow.transaction_index,
        flow.transaction_hash and to_hex(flow.transaction_hash),
        flow.kind.value,
        flow.token and to_hex(flow.token),
        str(flow.value) if flow.kind is EdgeKind.NFT else None,
        str(units),
        float(units) if flow.token else units / WEI_PER_COIN,
        flow.signed,
        # Without a token's decimals and price, only zero is known to be worthless.
        units <= (0 if flow.token else dust_wei),
    ]


def _order(flow: GraphFlow) -> tuple[int, int]:
    index = flow.transaction_index
    return flow.block, _LAST_IN_BLOCK if index is None else index


def _content(flow: GraphFlow) -> bytes:
    """Return the bytes that an id hashes. Changing them would duplicate every replayed transfer."""
    source = (flow.transaction_hash or bytes(32)) + (flow.token or _ZERO_ADDRESS)
    return flow.kind.encode() + source + flow.sender + flow.recipient + flow.value.to_bytes(32)


def _flows(batch: ChainBatch) -> Iterator[GraphFlow]:
    """Yield the coin and token flows of transactions that are not known to have failed."""
    signers: dict[tuple[int, object], bytes] = {}
    failed: set[tuple[int, object]] = set()
    for row in _rows(batch.transactions, "succeeded", "contract_address"):
        sender, has_failed = row["from_address"] or _ZERO_ADDRESS, row["succeeded"] is False
        if transaction := _transaction_key(row):
            signers[transaction] = sender
            if has_failed:
                failed.add(transaction)
        row["to_address"] = row["to_address"] or row["contract_address"]
        if any(row["value"]) and row["to_address"] and not has_failed:
            yield _flow(row, EdgeKind.NATIVE, signed=sender != _ZERO_ADDRESS)
    for row in _rows(batch.internal_transfers):
        if any(row["value"]) and row["to_address"] and _transaction_key(row) not in failed:
            yield _flow(row, EdgeKind.INTERNAL, signed=False)
    for row in _rows(batch.token_transfers, "token_address", "is_nft"):
        transaction = _transaction_key(row)
        if row["to_address"] and transaction not in failed:
            signer = signers.get(transaction) if transaction else None
            signed = None if signer is None else signer == row["from_address"] != _ZERO_ADDRESS
            yield _flow(row, EdgeKind.NFT if row["is_nft"] else EdgeKind.ERC20, signed=signed)


def _rows(table: pa.Table, *more_columns: str) -> list[_Record]:
    rows: list[_Record] = table.select([*_FLOW_COLUMNS, *more_columns]).to_pylist()
    return rows


def _flow(row: _Record, kind: EdgeKind, *, signed: bool | None) -> GraphFlow:
    return GraphFlow(
        block=row["block_number"],
        timestamp=row["block_timestamp"],
        transaction_index=row["transaction_index"],
        transaction_hash=row["transaction_hash"],
        sender=row["from_address"] or _ZERO_ADDRESS,
        recipient=row["to_address"],
        value=int.from_bytes(row["value"]),
        kind=kind,
        token=row.get("token_address"),
        signed=signed,
    )


def _transaction_key(row: _Record) -> tuple[int, object] | None:
    name = row["transaction_hash"] or row["transaction_index"]
    return None if name is None else (row["block_number"], name)


def deployments_in(batch: ChainBatch) -> list[_Record]:
    """Return the transactions that created a contract, one for each contract and block."""
    table = batch.transactions
    # Some exports fill in the contract address of ordinary transactions, with zero.
    creates = pc.and_(table["to_address"].is_null(), table["contract_address"].is_valid())
    deployments = {
        (row["contract_address"], row["block_number"]): row
        for row in table.filter(creates).to_pylist()
        if row["from_address"] and row["succeeded"] is not False
    }
    return list(deployments.values())


def contracts_in(batch: ChainBatch, deployments: Sequence[_Record]) -> list[tuple[bytes, int]]:
    """Return each address that was deployed, logged or made a call, with its first such block."""
    sightings = [(row["contract_address"], row["block_number"]) for row in deployments]
    for table, column in (
        (batch.logs, "address"),
        (batch.token_transfers, "token_address"),
        (batch.internal_transfers, "from_address"),
    ):
        sightings += zip(table[column].to_pylist(), table["block_number"].to_pylist(), strict=True)
    return list(dict(sorted(sightings, reverse=True)).items())


def write_contracts(contracts: Sequence[tuple[bytes, int]]) -> Statement:
    rows = [{"address": to_hex(address), "block": block} for address, block in contracts]
    return Statement(_WRITE_CONTRACTS, {"rows": rows})


def write_deployments(deployments: Sequence[_Record]) -> Statement:
    """Return the statement that writes deployments. Their contracts must be written first."""
    rows = [
        {
            "deployer": to_hex(row["from_address"]),
            "address": to_hex(row["contract_address"]),
            "block": row["block_number"],
            "time": row["block_timestamp"],
            "hash": row["transaction_hash"] and to_hex(row["transaction_hash"]),
        }
        for row in deployments
    ]
    return Statement(_WRITE_DEPLOYMENTS, {"rows": rows})
