"""Tries a bundle as the scorer and the alerter will use it, before a stream depends on it."""

from functools import cache

import numpy as np

from txhound.bundles.bundle import Bundle
from txhound.chain.networks import NETWORKS, Chain
from txhound.contracts.captures import TokenCaptures
from txhound.contracts.stage import TokenStage
from txhound.errors import InputError
from txhound.features.layout import Records, joined
from txhound.features.stage import FeatureStage
from txhound.scoring.contract_scorer import ContractScorer
from txhound.scoring.reasons import Explainer, TokenExplainer
from txhound.scoring.scorer import Scorer, blaming
from txhound.simulator.chain import simulate


def vet(bundle: Bundle) -> None:
    """Raises InputError unless it scores and explains simulated wallets and tokens, with no NaN."""
    wallets, tokens = _simulated()
    scorer, contract_scorer = Scorer(bundle), ContractScorer(bundle)
    with blaming(bundle, "it fails on wallets"):
        scores = scorer.score(wallets)
        Explainer(bundle, NETWORKS[Chain.ETHEREUM].coin).reasons(wallets)
    with blaming(bundle, "it fails on tokens"):
        token_scores = contract_scorer.score(tokens).scores
        TokenExplainer(bundle).reasons(tokens.graphs)
    for kind in (scores, token_scores):
        for name, own in {**kind.by_model, "the combination": kind.combined}.items():
            if np.isnan(own).any():
                raise InputError(f"damaged bundle: {name} gives NaN", bundle.folder)


@cache
def _simulated() -> tuple[Records, TokenCaptures]:
    records = simulate(users=30, days=10, frauds=2).records
    stage = FeatureStage(Chain.ETHEREUM, max_addresses=3 * records.rows)
    wallets = joined([stage.process(records).milestones, stage.wallets])
    return wallets, TokenStage(max_contracts=records.rows).process(records)
