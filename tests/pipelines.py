"""Runs the whole pipeline, and gathers all that a user would see of it."""

from dataclasses import replace

import msgspec
import numpy as np

from txhound.alerts.inputs import WALLET_SCORE, ScoredBatch
from txhound.chain.columns import addresses_of
from txhound.chain.networks import Chain
from txhound.models.scorers import Scores
from txhound.pipeline import Pipeline
from txhound.settings import Settings
from txhound.wallets.layout import WALLET


def a_pipeline(bundle, chain=Chain.ETHEREUM, undo_blocks=0, **settings):
    return Pipeline(chain, bundle, Settings(device="cpu", **settings), undo_blocks=undo_blocks)


def features_of(pipeline, records, final=False):
    """What the feature service would send on for these records."""
    with pipeline.features.start(records, final=final) as run:
        return replace(run.due, rules=run.rule_output(run.due.wallets, run.due.tokens))


def scored_batch(wallets=(), scores=(), **others):
    """A batch for the alerter, with made-up scores."""
    wallets = np.asarray(wallets, WALLET) if len(wallets) else np.empty(0, WALLET)
    return ScoredBatch(np.empty(0, WALLET_SCORE), wallets, Scores(np.array(scores), {}), **others)


def changed(bundle, **manifest):
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, **manifest))


def eager(bundle):
    """Alerts on ordinary wallets too, so that small random chains have alerts to compare."""
    return changed(bundle, threshold=0.05, least_received=0)


def findings_of(pipeline, records, rows=10**6):
    return [f for batch in records.split(rows) for f in pipeline.process(batch).findings]


def scores_of(pipeline):
    wallets = pipeline.features.wallets.records
    return dict(
        zip(addresses_of(wallets), pipeline.scorer.wallets.score(wallets).combined, strict=True)
    )
