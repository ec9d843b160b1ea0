"""Runs the whole pipeline, and gathers all that a user would see of it."""

import tempfile
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from txhound.alerts.inputs import WALLET_SCORE, ScoredBatch
from txhound.chain.columns import addresses_of, concatenate_records
from txhound.chain.networks import ETHEREUM
from txhound.models.scorers import Scores
from txhound.pipeline import Pipeline
from txhound.rules.registry import RULES
from txhound.settings import Settings
from txhound.state.snapshots import read_snapshot, write_snapshot
from txhound.state.store import OWN, WALLETS_PREFIX, StoreGroup
from txhound.wallets.layout import WALLET


def a_pipeline(bundle, chain=ETHEREUM, undo_blocks=0, **settings):
    return Pipeline(chain, bundle, Settings(device="cpu", **settings), undo_blocks=undo_blocks)


def tiny_caches(size=1, rules=None):
    """Settings with which nearly all state is on disk. `rules` holds other options of rules."""
    given = {rule.name: {} for rule in RULES} | (rules or {})
    tables = {name: {**table, "max_entries": size} for name, table in given.items()}
    return {"max_addresses": size, "max_contracts": size, "max_findings": size, "rules": tables}


class WithStorage(StoreGroup):
    """A store and its storage, as a snapshot takes them."""

    def __init__(self, store, storage):
        super().__init__({"storage": storage, OWN: store})
        self.storages = {WALLETS_PREFIX: storage}


def save(stage, path, chain=ETHEREUM):
    with path.open("wb") as file:
        write_snapshot(file, chain, stage)
    return path


def copied(stage, into):
    """Restores a new stage from another's snapshot file, which alone holds what is on disk."""
    with tempfile.TemporaryDirectory() as folder:
        read_snapshot(save(stage, Path(folder, "state.npz"))).restore_into(into)
    return into


def records_of(stage):
    """Every record of a wallet or token stage, in memory or on disk."""
    return concatenate_records(stage.all_records(), stage.lookup(bytes(20)).dtype)


def features_of(pipeline, records, final=False):
    """What the feature service would send on for these records."""
    with pipeline.features.start(records, final=final) as run:
        due = replace(run.due, rules=run.rule_output(run.due.wallets, run.due.tokens))
    pipeline.features.tidy()
    return due


def scored_batch(wallets=(), scores=(), **others):
    """A batch for the alerter, with made-up scores."""
    wallets = np.asarray(wallets, WALLET) if len(wallets) else np.empty(0, WALLET)
    return ScoredBatch(np.empty(0, WALLET_SCORE), wallets, Scores(np.array(scores), {}), **others)


def changed(bundle, **manifest):
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, **manifest))


def eager(bundle):
    """Alerts on ordinary wallets too, so that small random chains have alerts to compare."""
    return changed(bundle, threshold=0.05, least_received=0, least_payment=0)


def findings_of(pipeline, records, rows=10**6):
    return [f for batch in records.split(rows) for f in pipeline.process(batch).findings]


def scores_of(pipeline):
    wallets = records_of(pipeline.features.wallets)
    return dict(
        zip(addresses_of(wallets), pipeline.scorer.wallets.score(wallets).combined, strict=True)
    )
