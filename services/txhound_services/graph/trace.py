"""Follows funds through the graph hop by hop, nearest first, in the order of time.

`trace --json` prints the fields of `Trace` and its parts by name, so those names must not change.
"""

from collections import deque
from contextlib import closing
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from txhound.chain.addresses import is_reserved, parse_address
from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.graph.connection import (
    CypherRow,
    GraphConnection,
    GraphUnavailableError,
    Statement,
)
from txhound_services.graph.store import check_format

_TRANSFERS_SHOWN_PER_HOP = 3
_EARLIEST = -(2**63)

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
    payments: [t IN transfers[..{_TRANSFERS_SHOWN_PER_HOP}] | t {{
      .kind, .block, .position, .transaction_index, .transaction_hash, .amount_exact, .token_id,
      .signed, timestamp: t.time.epochSeconds
    }}]
  }}
}} AS largest
"""


@dataclass(frozen=True)
class TraceRequest:
    """Where a trace starts, what it follows, and its limits."""

    address: str
    backward: bool
    token: str | None
    """The token to follow, or None for the coin."""
    depth: int
    branches: int
    max_nodes: int
    hub_degree: int


class StopReason(StrEnum):
    """Why the funds were not followed beyond an address."""

    END = "end"
    HUB = "hub"
    RESERVED = "reserved"
    CYCLE = "cycle"
    REPEAT = "repeat"
    DEPTH = "depth"
    NODE_LIMIT = "node-limit"


@dataclass(frozen=True)
class TracedTransfer:
    """One transfer that a trace lists."""

    kind: str
    block: int
    position: int
    transaction_index: int | None
    transaction_hash: str | None
    timestamp: int
    amount_exact: str
    token_id: str | None
    signed: bool | None


@dataclass(frozen=True)
class TraceHop:
    """The transfers from one address to another that fit the trace's order in time."""

    transfers: int
    amount_exact: str
    unsigned: int
    """How many are token transfers that an address other than the sender signed."""
    signer_unknown: int
    payments: tuple[TracedTransfer, ...]
    """The first few transfers, nearest in time first."""


@dataclass(frozen=True)
class AlertMention:
    """An alert that names an address, and the role that it gives it."""

    uid: str
    role: str
    severity: str
    detectors: tuple[str, ...]
    closed: bool

    @property
    def is_related_contract(self) -> bool:
        """Return whether the address is only a contract linked to the suspect, and not accused."""
        return self.role == "contract"


@dataclass(frozen=True)
class TracedAddress:
    """An address in a trace, with its scores and the alerts that name it."""

    address: str
    contract: bool
    score: float | None
    """Its score as a wallet."""
    contract_score: float | None
    alerts: tuple[AlertMention, ...]


@dataclass
class TraceStep:
    """A node of the trace's tree. The walk fills in its last three fields when it gets there."""

    party: TracedAddress
    hop: TraceHop | None
    stop: StopReason | None = None
    left_out: int = 0
    """How many counterparties the funds could have reached from here, but are not shown."""
    branches: list["TraceStep"] = field(default_factory=list)


@dataclass(frozen=True)
class Trace:
    """The tree that a trace found, and the range of blocks that the graph held."""

    stream: str
    chain: Chain
    request: TraceRequest
    newest_block: int | None
    pruned_block: int | None
    root: TraceStep


@dataclass(frozen=True, order=True)
class ChainPosition:
    """A position in the chain, negated when going backward so that onward is always greater."""

    block: int = _EARLIEST
    position: int = _EARLIEST


class _TraceReader:
    """Runs the queries of one trace on one chain."""

    def __init__(
        self, connection: GraphConnection, stream: str, chain: Chain, request: TraceRequest
    ) -> None:
        self._connection = connection
        self._request = request
        self._sign = -1 if request.backward else 1
        self._scope = {"stream": stream, "chain": chain, "token": request.token or ""}

    def party(self, address: str) -> TracedAddress | None:
        rows = self._read(f"{_ADDRESS} WITH a AS other RETURN other {_PARTY}", address=address)
        return msgspec.convert(rows[0]["other"], TracedAddress) if rows else None

    def newest_and_pruned_block(self) -> tuple[int | None, int | None]:
        (row,) = self._read(
            "OPTIONAL MATCH (p:Progress {stream: $stream, chain: $chain}) "
            "RETURN p.newest_block AS newest, p.pruned_block AS pruned"
        )
        return row["newest"], row["pruned"]

    def is_hub(self, address: str) -> bool:
        """Return whether the address has more counterparties than the request's `hub_degree`.

        Dust and other assets do not count, or a thief could become a hub for next to nothing.
        """
        degree = self._request.hub_degree
        (row,) = self._read(_COUNTERPARTIES, address=address, limit=degree + 1)
        return bool(row["count"] > degree)

    def arrival(self, hop: TraceHop) -> ChainPosition:
        first = hop.payments[0]
        if first.transaction_index is None:
            # The source gave no order within the block, so all of the block may come after.
            return ChainPosition(self._sign * first.block)
        return ChainPosition(self._sign * first.block, self._sign * first.position)

    def onward(
        self, address: str, after: ChainPosition, limit: int
    ) -> tuple[int, list[tuple[TracedAddress, TraceHop]]]:
        """Return how many counterparties the funds could have reached next, and the largest."""
        arrow = "<-[t:TRANSFER]-" if self._request.backward else "-[t:TRANSFER]->"
        (row,) = self._read(
            f"{_ADDRESS}{arrow}(other) {_ONWARD}",
            address=address,
            sign=self._sign,
            block=after.block,
            position=after.position,
            limit=limit,
        )
        return row["count"], [
            (msgspec.convert(branch["party"], TracedAddress), _hop(branch))
            for branch in row["largest"]
        ]

    def _read(self, cypher: str, **parameters: object) -> list[CypherRow]:
        return self._connection.read(Statement(cypher, self._scope | parameters))


def _hop(branch: CypherRow) -> TraceHop:
    return TraceHop(
        transfers=len(branch["amounts"]),
        amount_exact=str(sum(map(int, branch["amounts"]))),
        unsigned=branch["unsigned"],
        signer_unknown=branch["signer_unknown"],
        payments=msgspec.convert(branch["payments"], tuple[TracedTransfer, ...]),
    )


@dataclass(frozen=True)
class _Visit:
    step: TraceStep
    arrival: ChainPosition
    path: tuple[str, ...]
    """The addresses that led here, from the start, without this one."""


def follow_funds(settings: Settings, chain: Chain | None, request: TraceRequest) -> Trace:
    """Trace funds on `chain`, or on the first chain that has the address.

    Raises InputError whenever the graph cannot answer, since an empty trace would look clean.
    """
    with closing(GraphConnection(settings)) as connection:
        try:
            check_format(connection, settings.stream)
            return _trace(
                connection, settings.stream, [chain] if chain else list(NETWORKS), request
            )
        except GraphUnavailableError as error:
            raise InputError(f"nothing was traced. {error}") from error


def _trace(
    connection: GraphConnection, stream: str, chains: list[Chain], request: TraceRequest
) -> Trace:
    for chain in chains:
        reader = _TraceReader(connection, stream, chain, request)
        if party := reader.party(request.address):
            if request.token and not reader.party(request.token):
                raise _unknown(f"token {request.token}", stream, [chain])
            root = TraceStep(party, hop=None)
            _walk(reader, request, root)
            newest, pruned = reader.newest_and_pruned_block()
            return Trace(
                stream, chain, request, newest_block=newest, pruned_block=pruned, root=root
            )
    raise _unknown(request.address, stream, chains)


def _unknown(what: str, stream: str, chains: list[Chain]) -> InputError:
    where = NETWORKS[chains[0]].title if len(chains) == 1 else "any chain"
    return InputError(
        f"{what} is not in the graph of stream {stream} on {where}. That does not make it clean: "
        "its blocks may not have been written, or may be past the retention"
    )


def _walk(reader: _TraceReader, request: TraceRequest, root: TraceStep) -> None:
    waiting = deque([_Visit(root, ChainPosition(), path=())])
    followed: dict[str, ChainPosition] = {}
    nodes_left = request.max_nodes - 1
    while waiting:
        visit = waiting.popleft()
        step, address = visit.step, visit.step.party.address
        step.stop = _stop_reason(reader, visit, followed)
        if step.stop:
            continue
        too_deep = len(visit.path) >= request.depth
        limit = 0 if too_deep else min(request.branches, nodes_left)
        count, largest = reader.onward(address, visit.arrival, limit)
        step.left_out = count - len(largest)
        if not largest:
            limit_reached = StopReason.DEPTH if too_deep else StopReason.NODE_LIMIT
            step.stop = limit_reached if count else StopReason.END
            continue
        followed[address] = visit.arrival
        nodes_left -= len(largest)
        for party, hop in largest:
            step.branches.append(TraceStep(party, hop))
            waiting.append(_Visit(step.branches[-1], reader.arrival(hop), (*visit.path, address)))


def _stop_reason(
    reader: _TraceReader, visit: _Visit, followed: dict[str, ChainPosition]
) -> StopReason | None:
    address = visit.step.party.address
    if not visit.path:
        return None
    if address in visit.path:
        return StopReason.CYCLE
    # Funds that arrive sooner by a longer way can leave by transfers that the first way missed.
    if address in followed and followed[address] <= visit.arrival:
        return StopReason.REPEAT
    if is_reserved(parse_address(address)):
        return StopReason.RESERVED
    return StopReason.HUB if reader.is_hub(address) else None
