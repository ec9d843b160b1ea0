"""The questions that a trace puts to the graph."""

from dataclasses import dataclass

import msgspec

from txhound.chain.networks import Chain
from txhound_services.graph.connection import Connection, Row, Statement
from txhound_services.graph.tracing.trail import Hop, Party, Payment, TraceRequest

PAYMENTS_PER_HOP = 3

_ADDRESS = "MATCH (a:Address {stream: $stream, chain: $chain, address: $address})"
_FOLLOWED = "NOT t.dust AND coalesce(t.token, '') = $token AND other <> a"
_PARTY = """{
  .address, .score, .contract_score, contract: other:Contract,
  alerts: COLLECT {
    MATCH (f:Alert)-[named:NAMES]->(other)
    WHERE named.role <> 'contract' OR NOT EXISTS { (f)-[:NAMES {role: 'suspect'}]->(other) }
    RETURN f {.uid, .severity, .detectors, .closed, role: named.role}
    ORDER BY f.closed, f.severity_id DESC, f.uid, named.role
  }
}"""
_COUNTERPARTIES = f"""
{_ADDRESS}-[t:TRANSFER]-(other) WHERE {_FOLLOWED}
WITH DISTINCT other LIMIT $limit
RETURN count(*) AS count
"""
# $sign is -1 going backward, which turns "later" into "earlier".
_ONWARD = f"""
WHERE {_FOLLOWED} AND (
  $sign * t.block > $block
  OR $sign * t.block = $block AND (t.transaction_index IS NULL OR $sign * t.position > $position)
)
WITH other, t ORDER BY $sign * t.block, $sign * t.position
WITH other, collect(t) AS transfers, sum(t.amount) AS total ORDER BY total DESC, other.address
WITH collect([other, transfers]) AS branches
RETURN size(branches) AS count, COLLECT {{
  UNWIND branches[..$limit] AS branch
  WITH branch[0] AS other, branch[1] AS transfers
  RETURN {{
    party: other {_PARTY},
    amounts: [t IN transfers | t.amount_exact],
    unsigned: size([t IN transfers WHERE t.token IS NOT NULL AND NOT t.signed]),
    signer_unknown: size([t IN transfers WHERE t.signed IS NULL]),
    payments: [t IN transfers[..{PAYMENTS_PER_HOP}] | t {{
      .kind, .block, .position, .transaction_index, .transaction_hash, .amount_exact, .token_id,
      .signed, timestamp: t.time.epochSeconds
    }}]
  }}
}} AS largest
"""
_EARLIEST = -(2**63)


@dataclass(frozen=True, order=True)
class Moment:
    """A place in the chain, negated when going backward so that onward is always greater."""

    block: int = _EARLIEST
    position: int = _EARLIEST


class Reader:
    def __init__(
        self, connection: Connection, stream: str, chain: Chain, request: TraceRequest
    ) -> None:
        self._connection = connection
        self._request = request
        self._sign = -1 if request.backward else 1
        self._scope = {"stream": stream, "chain": chain.value, "token": request.token or ""}

    def party(self, address: str) -> Party | None:
        rows = self._read(f"{_ADDRESS} WITH a AS other RETURN other {_PARTY}", address=address)
        return msgspec.convert(rows[0]["other"], Party) if rows else None

    def newest_and_pruned_block(self) -> tuple[int | None, int | None]:
        (row,) = self._read(
            "OPTIONAL MATCH (p:Progress {stream: $stream, chain: $chain}) "
            "RETURN p.newest_block AS newest, p.pruned_block AS pruned"
        )
        return row["newest"], row["pruned"]

    def is_hub(self, address: str) -> bool:
        """Dust and other assets do not count, or a thief could become a hub for next to nothing."""
        degree = self._request.hub_degree
        (row,) = self._read(_COUNTERPARTIES, address=address, limit=degree + 1)
        return bool(row["count"] > degree)

    def arrival(self, hop: Hop) -> Moment:
        first = hop.payments[0]
        if first.transaction_index is None:
            # The source gave no order within the block, so all of the block may come after.
            return Moment(self._sign * first.block)
        return Moment(self._sign * first.block, self._sign * first.position)

    def onward(
        self, address: str, after: Moment, limit: int
    ) -> tuple[int, list[tuple[Party, Hop]]]:
        """How many counterparties the funds could have reached next, and the largest of them."""
        arrow = "<-[t:TRANSFER]-" if self._request.backward else "-[t:TRANSFER]->"
        (row,) = self._read(
            f"{_ADDRESS}{arrow}(other) {_ONWARD}",
            address=address,
            sign=self._sign,
            block=after.block,
            position=after.position,
            limit=limit,
        )
        return row["count"], [(msgspec.convert(b["party"], Party), _hop(b)) for b in row["largest"]]

    def _read(self, cypher: str, **parameters: object) -> list[Row]:
        return self._connection.read(Statement(cypher, self._scope | parameters))


def _hop(branch: Row) -> Hop:
    return Hop(
        transfers=len(branch["amounts"]),
        amount_exact=str(sum(map(int, branch["amounts"]))),
        unsigned=branch["unsigned"],
        signer_unknown=branch["signer_unknown"],
        payments=msgspec.convert(branch["payments"], tuple[Payment, ...]),
    )
