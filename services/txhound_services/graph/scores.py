"""Writes each wallet's and token's latest score. A token's links are replaced with its score."""

from collections.abc import Sequence
from dataclasses import dataclass

from txhound.alerts.signal import RelatedToken
from txhound.chain.addresses import to_hex
from txhound.chain.columns import Records
from txhound_services.graph.removal import DELETE_IF_UNUSED

# Weights arrive as float32, whose further digits are noise.
_WEIGHT_PLACES = 6

# Each statement takes $sequence, $bundle and $rows, which start with address, block and score.
_EACH_UNREVERTED = """
OPTIONAL MATCH (r:Revert {stream: $stream, chain: $chain}) WHERE r.sequence > $sequence
WITH min(r.block) AS fork
UNWIND [row IN $rows WHERE fork IS NULL OR row[1] <= fork] AS row
"""
SCORE_WALLETS = f"""
{_EACH_UNREVERTED}
MERGE (a:Address {{stream: $stream, chain: $chain, address: row[0]}}) ON CREATE SET a:Wallet
WITH a, row WHERE a.score_sequence IS NULL OR a.score_sequence <= $sequence
SET a.score_block = row[1], a.score = row[2], a.score_sequence = $sequence, a.score_bundle = $bundle
"""
SCORE_TOKENS = f"""
{_EACH_UNREVERTED}
MERGE (t:Address {{stream: $stream, chain: $chain, address: row[0]}})
WITH t, row WHERE t.contract_score_sequence IS NULL OR t.contract_score_sequence <= $sequence
SET t:Contract, t.contract_score_block = row[1], t.contract_score = row[2],
    t.contract_score_sequence = $sequence, t.contract_score_bundle = $bundle
REMOVE t:Wallet
WITH t, row, [(t)-[:RELATED_TO]->(a) | a] AS related_before
CALL (t) {{ MATCH (t)-[link:RELATED_TO]->() DELETE link }}
CALL (t, row) {{
  UNWIND row[3] AS related
  MERGE (a:Address {{stream: $stream, chain: $chain, address: related[0]}})
  SET a:Contract
  REMOVE a:Wallet
  CREATE (t)-[:RELATED_TO {{
    stream: $stream, chain: $chain, block: row[1],
    weight: related[1], shared_wallets: related[2], same_creator: related[3]
  }}]->(a)
}}
WITH collect(related_before) AS lists
UNWIND lists AS list
UNWIND list AS a
{DELETE_IF_UNUSED}
"""


@dataclass(frozen=True)
class TokenScore:
    """A token's score at a block, with the related tokens that contributed to it."""

    address: str
    block: int
    score: float
    related: tuple[RelatedToken, ...]


def token_scores_in(token_scores: Records) -> list[TokenScore]:
    """Convert the token scores in a batch of the scores topic."""
    return [
        TokenScore(
            address=to_hex(token["address"].tobytes()),
            block=int(token["block"]),
            score=float(token["score"]),
            related=tuple(
                RelatedToken(
                    address=to_hex(link["address"].tobytes()),
                    weight=round(float(link["weight"]), _WEIGHT_PLACES),
                    shared_wallets=int(link["shared"]),
                    same_creator=bool(link["same_creator"]),
                )
                for link in token["related"]
                if link["shared"]
            ),
        )
        for token in token_scores
    ]


def token_rows(scores: Sequence[TokenScore]) -> list[list[object]]:
    """Return the `$rows` for `SCORE_TOKENS`: the last score of each token."""
    return [
        [
            token.address,
            token.block,
            token.score,
            [[r.address, r.weight, r.shared_wallets, r.same_creator] for r in token.related],
        ]
        for token in {token.address: token for token in scores}.values()
    ]
