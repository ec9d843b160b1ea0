"""Turns chain records into TRANSFER and DEPLOYED relationships, and marks the contracts."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from txhound.chain.addresses import ZERO_ADDRESS, to_hex
from txhound.chain.networks import NETWORKS, WEI_PER_COIN, Chain
from txhound.chain.records import ChainBatch
from txhound.chain.transfers import Transfer, TransferKind, transfer_table, unpack_transfers
from txhound_services.graph.connection import Statement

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


class TransferEdge(NamedTuple):
    """A TRANSFER relationship: a transfer, with its stable id."""

    id: str
    flow: Transfer


def transfers_in(batch: ChainBatch) -> list[TransferEdge]:
    """Return a batch's transfers in chain order. Ids and positions depend only on their block."""
    transfers = []
    for _, block in groupby(unpack_transfers(transfer_table(batch)), lambda flow: flow.block):
        repeats: Counter[bytes] = Counter()
        for flow in block:
            content = _content(flow)
            digest = hashlib.blake2b(content + b"%d" % repeats[content], digest_size=12)
            repeats[content] += 1
            transfers.append(TransferEdge(digest.hexdigest(), flow))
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
    flow, units = transfer.flow, transfer.flow.units
    return [
        flow.block,
        transfer.id,
        flow.position,
        flow.timestamp,
        flow.transaction_index,
        flow.transaction_hash and to_hex(flow.transaction_hash),
        flow.kind,
        flow.token and to_hex(flow.token),
        str(flow.value) if flow.kind == TransferKind.NFT else None,
        str(units),
        float(units) if flow.token else units / WEI_PER_COIN,
        flow.signed,
        # Without a token's decimals and price, only zero is known to be worthless.
        units <= (0 if flow.token else dust_wei),
    ]


def _content(flow: Transfer) -> bytes:
    """Return the bytes that an id hashes. Changing them would duplicate every replayed transfer."""
    source = (flow.transaction_hash or bytes(32)) + (flow.token or ZERO_ADDRESS)
    return flow.kind.encode() + source + flow.sender + flow.recipient + flow.value.to_bytes(32)


def write_contracts(contracts: Sequence[tuple[bytes, int]]) -> Statement:
    rows = [{"address": to_hex(address), "block": block} for address, block in contracts]
    return Statement(_WRITE_CONTRACTS, {"rows": rows})


def write_deployments(deployments: Sequence[dict[str, Any]]) -> Statement:
    """Return the statement that writes deployments. Their contracts must be written first."""
    rows = [
        {
            "deployer": to_hex(row["sender"]),
            "address": to_hex(row["contract_address"]),
            "block": row["block"],
            "time": row["timestamp"],
            "hash": row["transaction_hash"] and to_hex(row["transaction_hash"]),
        }
        for row in deployments
    ]
    return Statement(_WRITE_DEPLOYMENTS, {"rows": rows})
