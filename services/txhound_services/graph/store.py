"""Writes one stream's graph. Any call may be interrupted or repeated, with the same result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from txhound.chain.addresses import to_hex
from txhound.chain.clock import DAY_SECONDS, block_times
from txhound.chain.networks import NETWORKS, Chain
from txhound.chain.records import ChainBatch
from txhound.chain.transfers import contracts_in, deployments_in
from txhound.errors import InputError
from txhound.settings import Settings
from txhound.sources.odd_times import last_expired_block
from txhound.state.store import BEFORE_GENESIS
from txhound_services.graph import removal
from txhound_services.graph.alerts import latest_by_chain, write_alerts
from txhound_services.graph.blocks import (
    transfers_in,
    write_contracts,
    write_deployments,
    write_transfers,
)
from txhound_services.graph.connection import CypherRow, GraphConnection, Statement
from txhound_services.graph.scores import SCORE_TOKENS, SCORE_WALLETS, TokenScore, token_rows

_T = TypeVar("_T")

ROWS_PER_TRANSACTION = 2000
_RECORDS_IN_MEMORY = 20_000

# Neo4j's reads take no locks, so two writers could each find a transfer missing, or one could
# delete an address that the other is linking. Writing to this node first acts as a lock.
_LOCK = Statement(
    "MERGE (p:Progress {stream: $stream, chain: $chain}) SET p.turn = true REMOVE p.turn"
)
# Keeps the two highest blocks that were written, in whichever order they come.
_ADVANCE = """
MATCH (p:Progress {stream: $stream, chain: $chain})
WITH p, [[p.newest_block, p.newest_time], [p.previous_block, p.previous_time]]
        + [pair IN $blocks | [pair[0], datetime({epochSeconds: pair[1]})]] AS pairs
UNWIND pairs AS pair
WITH p, pair[0] AS block, min(pair[1]) AS time WHERE block IS NOT NULL
WITH p, block, time ORDER BY block DESC
WITH p, collect(block) AS blocks, collect(time) AS times
SET p.newest_block = blocks[0], p.newest_time = times[0],
    p.previous_block = blocks[1], p.previous_time = times[1]
"""
_PROGRESS = """
MATCH (p:Progress {stream: $stream, chain: $chain}) WHERE p.previous_time IS NOT NULL
RETURN [p.previous_time.epochSeconds, p.newest_time.epochSeconds] AS timestamps,
       p.pruned_block AS pruned_block
"""
_COUNTED = {
    "addresses": ("(x:Address)", "x.address IS NOT NULL"),
    "contracts": ("(x:Contract)", "x.contract_block IS NOT NULL"),
    "transfers": ("()-[x:TRANSFER]->()", "x.block IS NOT NULL AND x.id IS NOT NULL"),
    "scored": ("(x:Address)", "x.score_block IS NOT NULL"),
    "alerts": ("(x:Alert)", "x.uid IS NOT NULL"),
}
FORMAT_VERSION = 1
# Every key starts with the stream and the chain, so that one seek finds all of either.
_DEFINITIONS = {
    "txhound_stream": "CONSTRAINT {} FOR (s:Stream) REQUIRE s.stream IS UNIQUE",
    "txhound_progress": "CONSTRAINT {} FOR (p:Progress) REQUIRE (p.stream, p.chain) IS UNIQUE",
    "txhound_address": (
        "CONSTRAINT {} FOR (a:Address) REQUIRE (a.stream, a.chain, a.address) IS UNIQUE"
    ),
    "txhound_alert": "CONSTRAINT {} FOR (f:Alert) REQUIRE (f.stream, f.chain, f.uid) IS UNIQUE",
    # A constraint here would double the cost of a write. Writers take a lock instead.
    "txhound_transfer": "INDEX {} FOR ()-[t:TRANSFER]-() ON (t.stream, t.chain, t.block, t.id)",
    "txhound_contract": "INDEX {} FOR (c:Contract) ON (c.stream, c.chain, c.contract_block)",
    "txhound_deployment": "INDEX {} FOR ()-[d:DEPLOYED]-() ON (d.stream, d.chain, d.block)",
    "txhound_revert": "INDEX {} FOR (r:Revert) ON (r.stream, r.chain, r.sequence)",
    "txhound_score": "INDEX {} FOR (a:Address) ON (a.stream, a.chain, a.score_block)",
    "txhound_contract_score": (
        "INDEX {} FOR (a:Address) ON (a.stream, a.chain, a.contract_score_block)"
    ),
}


class GraphStore:
    """One stream's graph in Neo4j. Call `prepare` first, and use it from one thread at a time.

    Every method blocks, and raises GraphUnavailableError within seconds of an outage.
    """

    def __init__(self, settings: Settings) -> None:
        self._connection = GraphConnection(settings)
        self._stream = settings.stream
        self._retention_days = settings.graph_retention_days

    def close(self) -> None:
        self._connection.close()

    def prepare(self) -> None:
        """Create the missing constraints and indexes, wait for them, and record the format.

        It raises InputError for a wrong login or database, or a newer format.
        """
        connection, stream = self._connection, self._stream
        check_format(connection, stream)
        present = {
            (kind, row["name"])
            for kind in ("CONSTRAINT", "INDEX")
            for row in connection.read(Statement(f"SHOW {kind} YIELD name"))
        }
        for name, definition in _DEFINITIONS.items():
            if (definition.split()[0], name) not in present:
                connection.write(Statement("CREATE " + definition.format(f"{name} IF NOT EXISTS")))
        for name in _DEFINITIONS:
            connection.read(Statement("CALL db.awaitIndex($name, 300)", {"name": name}))
        record = "MERGE (s:Stream {stream: $stream}) ON CREATE SET s.format_version = $version"
        connection.write(Statement(record, {"stream": stream, "version": FORMAT_VERSION}))

    def write_blocks(self, chain: Chain, batch: ChainBatch) -> int:
        """Write the transfers and contracts of whole blocks. Return how many transfers are new."""
        return sum(self._write_blocks(chain, part) for part in batch.split(_RECORDS_IN_MEMORY))

    def write_scores(
        self,
        chain: Chain,
        sequence: int,
        addresses: list[bytes],
        blocks: list[int],
        scores: list[float],
        bundle_version: str,
    ) -> None:
        """Write wallets' scores. The highest sequence wins, and within a call the later row."""
        wallets = zip(addresses, blocks, scores, strict=True)
        latest = {address: [to_hex(address), block, score] for address, block, score in wallets}
        for rows in _chunks(list(latest.values())):
            parameters = {"rows": rows, "sequence": sequence, "bundle": bundle_version}
            self._write(chain, Statement(SCORE_WALLETS, parameters))

    def write_token_scores(
        self, chain: Chain, sequence: int, scores: Sequence[TokenScore], bundle_version: str
    ) -> None:
        """Write tokens' scores likewise. The one that wins replaces all of its token's links."""
        for rows in _chunks(token_rows(scores)):
            parameters = {"rows": rows, "sequence": sequence, "bundle": bundle_version}
            self._write(chain, Statement(SCORE_TOKENS, parameters))

    def write_alerts(self, alerts: Sequence[Mapping[str, Any]]) -> None:
        """Write each finding's highest revision. A non-alert raises InputError before any write."""
        for chain, latest in latest_by_chain(alerts).items():
            for chunk in _chunks(latest):
                self._write(chain, write_alerts(chunk))

    def revert(self, chain: Chain, block: int) -> None:
        """Remove the transfers, deployments and contracts that came after `block`."""
        self._write(chain, Statement(removal.REVERT_PROGRESS, {"block": block}))
        for cypher in removal.REVERT_BLOCKS:
            self._remove(chain, cypher, block=block)

    def revert_scores(self, chain: Chain, sequence: int, block: int) -> None:
        """Void the scores after `block` of all batches before `sequence`, written or not."""
        self._write(chain, Statement(removal.NOTE_REVERT, {"sequence": sequence, "block": block}))
        for scores in removal.SCORES:
            self._remove(chain, scores.revert, sequence=sequence, block=block)

    def prune(self, chain: Chain) -> int:
        """Apply the retention, and return how many transfers it removed.

        Age counts from the time that the last two blocks have both reached, as one may be wrong.
        """
        if self._retention_days is None or not (progress := self._read(chain, _PROGRESS)):
            return 0
        cutoff = min(progress[0]["timestamps"]) - self._retention_days * DAY_SECONDS
        removed = 0
        if (last_block := last_expired_block(self._oldest_blocks(chain), cutoff)) is not None:
            self._write(chain, Statement(removal.NOTE_PRUNED, {"block": last_block}))
            cypher = removal.PRUNE_TRANSFERS
            removed = self._remove(chain, cypher, block=BEFORE_GENESIS, last_block=last_block)
            progress = self._read(chain, _PROGRESS)
        pruned = progress[0]["pruned_block"] if progress else None
        for scores in removal.SCORES:
            if pruned is not None and self._read(chain, scores.any_expired, block=pruned):
                self._remove(chain, scores.prune, block=pruned)
        return removed

    def counts(self) -> dict[str, int]:
        """Count what the graph holds on all chains. Takes time in proportion to its size."""
        counts = dict.fromkeys(_COUNTED, 0)
        for name, (pattern, indexed) in _COUNTED.items():
            where = f"x.stream = $stream AND x.chain = $chain AND {indexed}"
            cypher = f"MATCH {pattern} WHERE {where} RETURN count(*) AS count"
            counts[name] = sum(self._read(chain, cypher)[0]["count"] for chain in NETWORKS)
        return counts

    def _write_blocks(self, chain: Chain, batch: ChainBatch) -> int:
        # Contracts go first, so that none is ever seen as a wallet.
        for contracts in _chunks(list(contracts_in(batch).items())):
            self._write(chain, write_contracts(contracts))
        for deployed in _chunks(deployments_in(batch).to_dicts()):
            self._write(chain, write_deployments(deployed))
        written: int = sum(
            self._write(chain, write_transfers(chain, transfers))[0]["written"]
            for transfers in _chunks(transfers_in(batch))
        )
        last_two = np.column_stack(block_times(batch))[-2:].tolist()
        self._write(chain, Statement(_ADVANCE, {"blocks": last_two}))
        return written

    def _oldest_blocks(self, chain: Chain) -> Iterator[tuple[int, int]]:
        """Yield the number and time of each block that has transfers, oldest first."""
        after, limit = BEFORE_GENESIS, ROWS_PER_TRANSACTION
        while rows := self._read(chain, removal.OLDEST_BLOCKS, block=after, limit=limit):
            yield from ((row["block"], row["timestamp"]) for row in rows)
            after = rows[-1]["block"]

    def _remove(self, chain: Chain, cypher: str, **parameters: float) -> int:
        statement = Statement(cypher, {**parameters, "limit": ROWS_PER_TRANSACTION})
        total = 0
        while True:
            removed: int = self._write(chain, statement)[0]["removed"]
            total += removed
            if removed < ROWS_PER_TRANSACTION:
                return total

    def _write(self, chain: Chain, statement: Statement) -> list[CypherRow]:
        return self._connection.write(self._scoped(chain, _LOCK), self._scoped(chain, statement))

    def _read(self, chain: Chain, cypher: str, **parameters: int) -> list[CypherRow]:
        return self._connection.read(self._scoped(chain, Statement(cypher, parameters)))

    def _scoped(self, chain: Chain, statement: Statement) -> Statement:
        scope = {"stream": self._stream, "chain": chain}
        return Statement(statement.cypher, {**statement.parameters, **scope})


def _chunks(rows: Sequence[_T]) -> Iterator[Sequence[_T]]:
    for start in range(0, len(rows), ROWS_PER_TRANSACTION):
        yield rows[start : start + ROWS_PER_TRANSACTION]


def check_format(connection: GraphConnection, stream: str) -> None:
    """Raise InputError if a newer release wrote this stream's graph."""
    query = "MATCH (s:Stream {stream: $stream}) RETURN s.format_version AS version"
    for row in connection.read(Statement(query, {"stream": stream})):
        if row["version"] > FORMAT_VERSION:
            raise InputError(
                f"the graph of stream {stream} has format {row['version']}, and this release "
                f"reads up to {FORMAT_VERSION}: upgrade txhound, or use another stream"
            )
