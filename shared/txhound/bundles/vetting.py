"""Tries a bundle as the scorer and the alerter will use it, before a stream depends on it."""

from functools import cache

import numpy as np

from txhound.bundles.bundle import Bundle
from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError
from txhound.features.layout import Records, joined
from txhound.features.stage import FeatureStage
from txhound.scoring.reasons import Explainer
from txhound.scoring.scorer import Scorer
from txhound.simulator.chain import simulate


def vet(bundle: Bundle) -> None:
    """Raises InputError unless it scores and explains simulated wallets, with no NaN."""
    wallets, scorer = _simulated_wallets(), Scorer(bundle)
    try:
        scores = scorer.score(wallets)
        Explainer(bundle, NETWORKS[Chain.ETHEREUM].coin).reasons(wallets)
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base class.
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"damaged bundle: it fails on wallets: {cause}", bundle.folder) from error
    for name, own in {**scores.by_model, "the combination": scores.combined}.items():
        if np.isnan(own).any():
            raise InputError(f"damaged bundle: {name} gives NaN", bundle.folder)


@cache
def _simulated_wallets() -> Records:
    records = simulate(users=30, days=10, frauds=2).records
    stage = FeatureStage(Chain.ETHEREUM, max_addresses=3 * records.rows)
    return joined([stage.process(records).milestones, stage.wallets])
