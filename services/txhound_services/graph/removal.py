"""The statements that remove things from the graph, for reorgs and for retention.

Each removes at most $limit things and returns how many. An address that is left with nothing is
deleted in the same transaction, so that an interrupted removal leaves no such address behind.
"""

from dataclasses import dataclass

# Follows a clause that binds `a`. Blocks, scores and alerts arrive and are reverted apart, and each
# can show that an address is a contract, so it stays one until none of them does.
DELETE_IF_UNUSED = """
WITH DISTINCT a
CALL (a) {
  WITH a WHERE a:Contract AND a.contract_block IS NULL AND a.contract_score IS NULL
  WITH a WHERE NOT EXISTS { (a)<-[link:RELATED_TO|NAMES]-()
                            WHERE link:RELATED_TO OR link.role = 'contract' }
  SET a:Wallet
  REMOVE a:Contract
}
WITH a WHERE NOT a:Contract AND a.score IS NULL AND NOT EXISTS { (a)--() }
DELETE a
"""

_TRANSFERS = """
MATCH ()-[t:TRANSFER {stream: $stream, chain: $chain}]->()
USING INDEX t:TRANSFER(stream, chain, block, id)
WHERE t.block > $block AND t.id IS NOT NULL
"""
_OLDEST_FIRST = "WITH t ORDER BY t.stream, t.chain, t.block LIMIT $limit"
_SWEEP = f"""
CALL (touched) {{ UNWIND touched AS a {DELETE_IF_UNUSED} }}
RETURN removed
"""
_DELETE_RELATIONSHIPS = f"""
WITH t, startNode(t) AS sender, endNode(t) AS recipient
DELETE t
WITH count(*) AS removed, collect(sender) + collect(recipient) AS touched
{_SWEEP}
"""


@dataclass(frozen=True)
class ScoreRemoval:
    """The statements that remove one kind of score: a wallet's or a token's."""

    revert: str
    any_expired: str
    prune: str


def _score_removal(score: str, forget_links: str) -> ScoreRemoval:
    """Build them for a property. `forget_links` is Cypher that is given `a` and binds `related`."""
    match = f"""
    MATCH (a:Address {{stream: $stream, chain: $chain}})
    USING INDEX a:Address(stream, chain, {score}_block)
    """
    forget = f"""
    WITH a LIMIT $limit
    REMOVE a.{score}, a.{score}_block, a.{score}_sequence, a.{score}_bundle
    {forget_links}
    WITH count(*) AS removed, collect([a] + related) AS lists
    WITH removed, COLLECT {{ UNWIND lists AS list UNWIND list AS a RETURN a }} AS touched
    {_SWEEP}
    """
    orphaned = f"{match} WHERE a.{score}_block > $block AND a.{score}_sequence < $sequence"
    expired = f"{match} WHERE a.{score}_block <= $block"
    return ScoreRemoval(
        revert=f"{orphaned} {forget}",
        any_expired=f"{expired} RETURN a.{score}_block AS block LIMIT 1",
        prune=f"{expired} {forget}",
    )


SCORES = (
    _score_removal("score", "WITH a, [] AS related"),
    _score_removal(
        "contract_score",
        """
        WITH a, [(a)-[:RELATED_TO]->(other) | other] AS related
        CALL (a) { MATCH (a)-[link:RELATED_TO]->() DELETE link }
        """,
    ),
)

REVERT_PROGRESS = """
MATCH (p:Progress {stream: $stream, chain: $chain}) WHERE p.newest_block > $block
REMOVE p.newest_block, p.newest_time, p.previous_block, p.previous_time
WITH p WHERE p.pruned_block > $block
SET p.pruned_block = $block
"""
_REVERT_TRANSFERS = f"{_TRANSFERS} WITH t LIMIT $limit {_DELETE_RELATIONSHIPS}"
_REVERT_DEPLOYMENTS = f"""
MATCH ()-[t:DEPLOYED {{stream: $stream, chain: $chain}}]->()
USING INDEX t:DEPLOYED(stream, chain, block)
WHERE t.block > $block
WITH t LIMIT $limit
{_DELETE_RELATIONSHIPS}
"""
_REVERT_CONTRACTS = f"""
MATCH (a:Contract {{stream: $stream, chain: $chain}})
USING INDEX a:Contract(stream, chain, contract_block)
WHERE a.contract_block > $block
WITH a LIMIT $limit
REMOVE a.contract_block
WITH count(*) AS removed, collect(a) AS touched
{_SWEEP}
"""
REVERT_BLOCKS = (_REVERT_TRANSFERS, _REVERT_DEPLOYMENTS, _REVERT_CONTRACTS)
# Scores arrive out of order, so a revert is stored, to reject late scores of the old fork.
NOTE_REVERT = "MERGE (:Revert {stream: $stream, chain: $chain, sequence: $sequence, block: $block})"

OLDEST_BLOCKS = f"""
{_TRANSFERS} {_OLDEST_FIRST}
RETURN DISTINCT t.block AS block, t.time.epochSeconds AS timestamp ORDER BY block
"""
# A score has a block but no time, so `pruned_block` is kept to tell which scores are too old.
NOTE_PRUNED = """
MATCH (p:Progress {stream: $stream, chain: $chain}) WHERE $block > coalesce(p.pruned_block, -1)
SET p.pruned_block = $block
"""
PRUNE_TRANSFERS = f"""
{_TRANSFERS} {_OLDEST_FIRST}
WITH t WHERE t.block <= $last_block
{_DELETE_RELATIONSHIPS}
"""
