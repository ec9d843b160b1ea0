"""Chain records as TRANSFER relationships."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby
from typing import Any

import pyarrow as pa

from txhound.chain.addresses import to_hex
from txhound.chain.networks import NETWORKS, WEI_PER_COIN, Chain
from txhound.chain.records import ChainBatch
from txhound_services.graph.connection import Statement

_NOBODY = bytes(20)
_LAST_IN_BLOCK = 2**63
_PLACE = ("block_number", "block_timestamp", "transaction_index", "transaction_hash")
_MOVEMENT = (*_PLACE, "from_address", "to_address", "value")

# MERGE on a relationship would walk those of one end, which is quadratic between two hubs.
# Seeking its key costs the same whatever the ends are. Blocks are usually new, and then one seek
# clears them all, but for the first, which the previous transaction may have begun.
_WRITE = """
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


class EdgeKind(StrEnum):
    NATIVE = "native"
    INTERNAL = "internal"
    ERC20 = "erc20"
    NFT = "nft"


@dataclass(frozen=True, slots=True)
class Movement:
    block: int
    timestamp: int
    transaction_index: int | None
    transaction_hash: bytes | None
    sender: bytes
    recipient: bytes
    value: int
    """In the asset's smallest unit, or an NFT's id."""
    kind: EdgeKind
    token: bytes | None
    signed: bool | None


@dataclass(frozen=True, slots=True)
class TransferEdge:
    id: str
    position: int
    movement: Movement


def transfers_in(batch: ChainBatch) -> list[TransferEdge]:
    """In chain order. An id or a position depends on nothing outside the transfer's block."""
    transfers = []
    for _, block in groupby(sorted(_movements(batch), key=_order), lambda m: m.block):
        twins: Counter[bytes] = Counter()
        for position, movement in enumerate(block):
            content = _content(movement)
            digest = hashlib.blake2b(content + b"%d" % twins[content], digest_size=12)
            twins[content] += 1
            transfers.append(TransferEdge(digest.hexdigest(), position, movement))
    return transfers


def write_transfers(chain: Chain, transfers: Sequence[TransferEdge]) -> Statement:
    """Takes one or more, in chain order."""
    dust_wei = NETWORKS[chain].dust_wei
    parties: defaultdict[bytes, int] = defaultdict(lambda: len(parties))
    # Lists, as maps with their repeated keys take the driver twice as long to send.
    rows = [
        [parties[t.movement.sender], parties[t.movement.recipient], *_properties(t, dust_wei)]
        for t in transfers
    ]
    parameters = {
        "addresses": [to_hex(party) for party in parties],
        "rows": rows,
        "first_block": transfers[0].movement.block,
        "last_block": transfers[-1].movement.block,
    }
    return Statement(_WRITE, parameters)


def _properties(transfer: TransferEdge, dust_wei: int) -> list[object]:
    m = transfer.movement
    units = 1 if m.kind is EdgeKind.NFT else m.value
    return [
        m.block,
        transfer.id,
        transfer.position,
        m.timestamp,
        m.transaction_index,
        m.transaction_hash and to_hex(m.transaction_hash),
        m.kind.value,
        m.token and to_hex(m.token),
        str(m.value) if m.kind is EdgeKind.NFT else None,
        str(units),
        float(units) if m.token else units / WEI_PER_COIN,
        m.signed,
        # Without a token's decimals and price, only zero is known to be worthless.
        units <= (0 if m.token else dust_wei),
    ]


def _order(movement: Movement) -> tuple[int, int]:
    index = movement.transaction_index
    return movement.block, _LAST_IN_BLOCK if index is None else index


def _content(m: Movement) -> bytes:
    """Part of the stored format: a change would write every repeated transfer a second time."""
    return b"".join(
        [
            m.kind.value.encode(),
            m.transaction_hash or bytes(32),
            m.token or _NOBODY,
            m.sender,
            m.recipient,
            m.value.to_bytes(32),
        ]
    )


def _movements(batch: ChainBatch) -> Iterator[Movement]:
    signers: dict[tuple[int, object], bytes] = {}
    failed: set[tuple[int, object]] = set()
    for place, sender, recipient, value, (succeeded, created) in _rows(
        batch.transactions, "succeeded", "contract_address"
    ):
        if transaction := _transaction(place):
            signers[transaction] = sender
            if succeeded is False:
                failed.add(transaction)
        if value and succeeded is not False and (payee := recipient or created):
            yield Movement(*place, sender, payee, value, EdgeKind.NATIVE, None, sender != _NOBODY)
    for place, sender, recipient, value, _ in _rows(batch.internal_transfers):
        if value and recipient and _transaction(place) not in failed:
            yield Movement(*place, sender, recipient, value, EdgeKind.INTERNAL, None, False)
    for place, sender, recipient, value, (token, is_nft) in _rows(
        batch.token_transfers, "token_address", "is_nft"
    ):
        transaction = _transaction(place)
        if recipient and transaction not in failed:
            signer = signers.get(transaction) if transaction else None
            signed = None if signer is None else signer == sender != _NOBODY
            kind = EdgeKind.NFT if is_nft else EdgeKind.ERC20
            yield Movement(*place, sender, recipient, value, kind, token, signed)


_Place = tuple[int, int, int | None, bytes | None]


def _transaction(place: _Place) -> tuple[int, object] | None:
    block, _, index, transaction_hash = place
    name = transaction_hash or index
    return None if name is None else (block, name)


def _rows(
    table: pa.Table, *more: str
) -> Iterator[tuple[_Place, bytes, bytes | None, int, list[Any]]]:
    columns = [table[name].to_pylist() for name in (*_MOVEMENT, *more)]
    for block, time, index, tx_hash, sender, recipient, value, *rest in zip(*columns, strict=True):
        place = block, time, index, tx_hash
        yield place, sender or _NOBODY, recipient, int.from_bytes(value), rest
