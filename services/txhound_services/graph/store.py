"""Writes one stream's graph. Any call may be cut off or repeated, and the graph ends the same."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from txhound.chain.addresses import to_hex
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.settings import Settings
from txhound.state.store import BEFORE_GENESIS
from txhound_services.graph import removal, schema
from txhound_services.graph.alerts import latest_by_chain, write_alerts
from txhound_services.graph.connection import Connection, GraphUnavailableError, Row, Statement
from txhound_services.graph.contracts import (
    contracts_in,
    deployments_in,
    write_contracts,
    write_deployments,
)
from txhound_services.graph.scores import SCORE_TOKENS, SCORE_WALLETS, TokenScore, token_rows
from txhound_services.graph.transfers import transfers_in, write_transfers

__all__ = ["GraphStore", "GraphUnavailableError"]

_T = TypeVar("_T")

ROWS_PER_TRANSACTION = 2000
_RECORDS_IN_MEMORY = 20_000
_DAY_SECONDS = 86_400

# Neo4j's reads take no locks, so two writers could each find a transfer missing, or one could
# delete an address that the other is linking. Writing to this node first makes them take turns.
_TAKE_TURN = Statement(
    "MERGE (p:Progress {stream: $stream, chain: $chain}) SET p.turn = true REMOVE p.turn"
)
_ADVANCE = """
MATCH (p:Progress {stream: $stream, chain: $chain}) WHERE $block > coalesce(p.newest_block, -1)
SET p.newest_block = $block, p.newest_time = datetime({epochSeconds: $timestamp})
"""
_PROGRESS = """
MATCH (p:Progress {stream: $stream, chain: $chain}) WHERE p.newest_time IS NOT NULL
RETURN p.newest_time.epochSeconds AS newest_timestamp, p.pruned_block AS pruned_block
"""
_COUNTED = {
    "addresses": ("(x:Address)", "x.address IS NOT NULL"),
    "contracts": ("(x:Contract)", "x.contract_block IS NOT NULL"),
    "transfers": ("()-[x:TRANSFER]->()", "x.block IS NOT NULL AND x.id IS NOT NULL"),
    "scored": ("(x:Address)", "x.score_block IS NOT NULL"),
    "alerts": ("(x:Alert)", "x.uid IS NOT NULL"),
}


class GraphStore:
    """Call `prepare` first, and use from one thread at a time.

    Every method blocks, and raises GraphUnavailableError within seconds of an outage.
    """

    def __init__(self, settings: Settings) -> None:
        self._connection = Connection(settings)
        self._stream = settings.stream
        self._retention_days = settings.graph_retention_days

    def close(self) -> None:
        self._connection.close()

    def prepare(self) -> None:
        """Raises InputError for wrong credentials, a wrong database or a newer format."""
        schema.install(self._connection, self._stream)

    def write_blocks(self, chain: Chain, batch: ChainBatch) -> int:
        """Returns how many transfers were not in the graph before."""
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
        """The highest sequence wins, and within a call the later row."""
        latest = {a: [to_hex(a), b, s] for a, b, s in zip(addresses, blocks, scores, strict=True)}
        for rows in _pieces(list(latest.values())):
            parameters = {"rows": rows, "sequence": sequence, "bundle": bundle_version}
            self._write(chain, Statement(SCORE_WALLETS, parameters))

    def write_token_scores(
        self, chain: Chain, sequence: int, scores: Sequence[TokenScore], bundle_version: str
    ) -> None:
        """As `write_scores`. The score that wins replaces all of its token's links."""
        for rows in _pieces(token_rows(scores)):
            parameters = {"rows": rows, "sequence": sequence, "bundle": bundle_version}
            self._write(chain, Statement(SCORE_TOKENS, parameters))

    def write_alerts(self, alerts: Sequence[Mapping[str, Any]]) -> None:
        """The highest revision wins. Raises InputError, with nothing written, for a non-alert."""
        for chain, latest in latest_by_chain(alerts).items():
            for piece in _pieces(latest):
                self._write(chain, write_alerts(piece))

    def revert(self, chain: Chain, block: int) -> None:
        """Removes what came after `block`, but for scores and alerts."""
        self._write(chain, Statement(removal.REVERT_PROGRESS, {"block": block}))
        for cypher in (
            removal.REVERT_TRANSFERS,
            removal.REVERT_DEPLOYMENTS,
            removal.REVERT_CONTRACTS,
        ):
            self._remove(chain, cypher, block=block)

    def revert_scores(self, chain: Chain, sequence: int, block: int) -> None:
        """Voids the scores after `block` of all batches before `sequence`, written or not."""
        self._write(chain, Statement(removal.NOTE_REVERT, {"sequence": sequence, "block": block}))
        for scores in removal.SCORES:
            self._remove(chain, scores.revert, sequence=sequence, block=block)

    def prune(self, chain: Chain) -> int:
        """Applies the retention, by chain time. Returns how many transfers it removed."""
        if self._retention_days is None or not (progress := self._read(chain, _PROGRESS)):
            return 0
        cutoff = progress[0]["newest_timestamp"] - self._retention_days * _DAY_SECONDS
        oldest = self._read(chain, removal.OLDEST_TRANSFER, block=BEFORE_GENESIS, limit=1)
        removed = 0
        if oldest and oldest[0]["timestamp"] < cutoff:
            cypher = removal.PRUNE_TRANSFERS
            removed = self._remove(chain, cypher, block=BEFORE_GENESIS, cutoff=cutoff)
            progress = self._read(chain, _PROGRESS)
        pruned = progress[0]["pruned_block"] if progress else None
        for scores in removal.SCORES:
            if pruned is not None and self._read(chain, scores.any_expired, block=pruned):
                self._remove(chain, scores.prune, block=pruned)
        return removed

    def counts(self) -> dict[str, int]:
        """Over all chains of this stream. Takes time in proportion to the stream's size."""
        counts = dict.fromkeys(_COUNTED, 0)
        for name, (pattern, indexed) in _COUNTED.items():
            where = f"x.stream = $stream AND x.chain = $chain AND {indexed}"
            cypher = f"MATCH {pattern} WHERE {where} RETURN count(*) AS count"
            counts[name] = sum(self._read(chain, cypher)[0]["count"] for chain in Chain)
        return counts

    def _write_blocks(self, chain: Chain, batch: ChainBatch) -> int:
        deployments = deployments_in(batch)
        block = batch.last_block
        timestamp = max(t["block_timestamp"][-1].as_py() for t in batch.tables if len(t))
        # Contracts go first, so that none is ever seen as a wallet.
        for contracts in _pieces(contracts_in(batch, deployments)):
            self._write(chain, write_contracts(contracts))
        for deployed in _pieces(deployments):
            self._write(chain, write_deployments(deployed))
        written: int = sum(
            self._write(chain, write_transfers(chain, transfers))[0]["written"]
            for transfers in _pieces(transfers_in(batch))
        )
        self._write(chain, Statement(_ADVANCE, {"block": block, "timestamp": timestamp}))
        return written

    def _remove(self, chain: Chain, cypher: str, **parameters: float) -> int:
        statement = Statement(cypher, {**parameters, "limit": ROWS_PER_TRANSACTION})
        total = 0
        while True:
            removed: int = self._write(chain, statement)[0]["removed"]
            total += removed
            if removed < ROWS_PER_TRANSACTION:
                return total

    def _write(self, chain: Chain, statement: Statement) -> list[Row]:
        return self._connection.write(self._on(chain, _TAKE_TURN), self._on(chain, statement))

    def _read(self, chain: Chain, cypher: str, **parameters: int) -> list[Row]:
        return self._connection.read(self._on(chain, Statement(cypher, parameters)))

    def _on(self, chain: Chain, statement: Statement) -> Statement:
        scope = {"stream": self._stream, "chain": chain.value}
        return Statement(statement.cypher, {**statement.parameters, **scope})


def _pieces(rows: Sequence[_T]) -> Iterator[Sequence[_T]]:
    for start in range(0, len(rows), ROWS_PER_TRANSACTION):
        yield rows[start : start + ROWS_PER_TRANSACTION]
