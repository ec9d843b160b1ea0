"""Traces funds through the graph in Neo4j."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing

import msgspec

from txhound.analysis.trace.results import Trace, TracedAddress, TraceRequest
from txhound.analysis.trace.walk import follow_funds
from txhound.chain.addresses import from_hex, to_hex
from txhound.chain.assets import NATIVE
from txhound.chain.networks import NETWORKS, Chain
from txhound.chain.transfers import Transfer
from txhound.errors import InputError
from txhound.labels.label import Label
from txhound.settings import Settings
from txhound_services.graph.connection import (
    CypherRow,
    GraphConnection,
    GraphUnavailableError,
    Statement,
)
from txhound_services.graph.store import check_format

_EACH = """
UNWIND $addresses AS address
MATCH (a:Address {stream: $stream, chain: $chain, address: address})
"""
_PARTY = """{
  .address, .score, .contract_score, contract: other:Contract,
  alerts: COLLECT {
    MATCH (f:Alert)-[named:NAMES]->(other)
    WHERE named.role <> 'contract' OR NOT EXISTS { (f)-[:NAMES {role: 'suspect'}]->(other) }
    RETURN f {.uid, .severity, .detectors, .closed, role: named.role}
    ORDER BY f.closed, f.severity_id DESC, f.uid, named.role
  }
}"""
_HUBS = f"""
{_EACH}
WHERE COUNT {{
  MATCH (a)-[t:TRANSFER]-(other)
  WHERE NOT t.dust AND other <> a
    AND CASE WHEN t.token IS NULL THEN $with_coin ELSE t.amount > $dust[t.token] END
  WITH DISTINCT other LIMIT $most + 1
  RETURN other
}} > $most
RETURN address
"""
_TRANSFERS = f"""
{_EACH}
CALL (a) {{
  MATCH (a)-[t:TRANSFER]-(other)
  WHERE NOT t.dust AND other <> a AND $first_block <= t.block < $end_block
    AND CASE WHEN $token IS NULL THEN t.kind <> 'nft' ELSE t.token = $token END
  RETURN t LIMIT $limit
}}
RETURN address, t {{
  .block, .position, .transaction_index, .transaction_hash, .kind, .token, .signed,
  value: coalesce(t.token_id, t.amount_exact), timestamp: t.time.epochSeconds,
  sender: startNode(t).address, recipient: endNode(t).address
}} AS transfer
"""
_PROGRESS = """
OPTIONAL MATCH (p:Progress {stream: $stream, chain: $chain})
RETURN p.newest_block AS newest, p.pruned_block AS pruned
"""


def trace_graph(
    chain: Chain | None, request: TraceRequest, settings: Settings, labels: Iterable[Label]
) -> Trace:
    """Trace funds on `chain`, or on the first chain that has the address.

    Raises InputError whenever the graph cannot answer, since an empty trace would look clean.
    """
    stream, chains = settings.stream, [chain] if chain else list(NETWORKS)
    with closing(GraphConnection(settings)) as connection:
        try:
            check_format(connection, stream)
            for ledger in (_GraphLedger(connection, stream, it) for it in chains):
                if ledger.parties([from_hex(request.address)]):
                    if request.token and not ledger.parties([from_hex(request.token)]):
                        raise _unknown(f"token {request.token}", stream, [ledger.chain])
                    return follow_funds(ledger, request, settings, labels)
        except GraphUnavailableError as error:
            raise InputError(f"nothing was traced. {error}") from error
    raise _unknown(request.address, stream, chains)


class _GraphLedger:
    """A `Ledger` over one chain of a stream's graph."""

    def __init__(self, connection: GraphConnection, stream: str, chain: Chain) -> None:
        self._connection, self._stream, self.chain = connection, stream, chain
        (progress,) = self._read(_PROGRESS, [])
        self.newest_block: int | None = progress["newest"]
        self.pruned_block: int | None = progress["pruned"]

    def hubs(self, addresses: Sequence[bytes], dust: Mapping[bytes, int], most: int) -> set[bytes]:
        by_token = {to_hex(asset): float(units) for asset, units in dust.items()}
        rows = self._read(_HUBS, addresses, dust=by_token, with_coin=NATIVE in dust, most=most)
        return {from_hex(row["address"]) for row in rows}

    def transfers(
        self, addresses: Sequence[bytes], token: bytes | None, blocks: range, limit: int
    ) -> dict[bytes, list[Transfer]]:
        found: dict[bytes, list[Transfer]] = {address: [] for address in addresses}
        for row in self._read(
            _TRANSFERS,
            addresses,
            token=token and to_hex(token),
            first_block=blocks.start,
            end_block=blocks.stop,
            limit=limit,
        ):
            found[from_hex(row["address"])].append(_transfer(row["transfer"]))
        return found

    def parties(self, addresses: Sequence[bytes]) -> dict[bytes, TracedAddress]:
        rows = self._read(f"{_EACH} WITH a AS other RETURN other {_PARTY}", addresses)
        parties = (msgspec.convert(row["other"], TracedAddress) for row in rows)
        return {from_hex(party.address): party for party in parties}

    def _read(self, cypher: str, addresses: Iterable[bytes], **more: object) -> list[CypherRow]:
        scope = {
            "stream": self._stream,
            "chain": self.chain,
            "addresses": [*map(to_hex, addresses)],
        }
        return self._connection.read(Statement(cypher, scope | more))


def _transfer(row: CypherRow) -> Transfer:
    for name in ("transaction_hash", "token", "sender", "recipient"):
        row[name] = row[name] and from_hex(row[name])
    row["value"] = int(row["value"])
    return Transfer(**row)


def _unknown(what: str, stream: str, chains: list[Chain]) -> InputError:
    where = NETWORKS[chains[0]].title if len(chains) == 1 else "any chain"
    return InputError(
        f"{what} is not in the graph of stream {stream} on {where}. That does not make it clean: "
        "its blocks may not have been written, or may be past the retention"
    )
