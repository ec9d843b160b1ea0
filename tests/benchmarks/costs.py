"""The processor time of each service's stages for a transaction, on simulated dense blocks."""

import time
from collections import Counter
from contextlib import contextmanager

from tests.benchmarks.dense import BLOCK_TRANSACTIONS, dense_blocks
from tests.benchmarks.table import Row
from tests.pipelines import features_of
from txhound.alerts.ocsf import replay_alert
from txhound.chain.networks import ETHEREUM
from txhound.models.bundle import load_bundle
from txhound.pipeline import Pipeline
from txhound.settings import Settings
from txhound_services.kafka.bodies import (
    encode_features,
)
from txhound_services.kafka.raw import encode_blocks

WARM_UP, MEASURED = 300_000, 150_000
SETTINGS = Settings(device="cpu")


def spent(batches, final):
    pipeline = Pipeline(ETHEREUM, load_bundle(), SETTINGS, undo_blocks=64, quick=True)
    used = Counter()

    @contextmanager
    def charging(service):
        started = time.process_time()
        yield
        used[service] += time.process_time() - started

    for batch in batches:
        if batch.first_block <= WARM_UP // BLOCK_TRANSACTIONS:
            pipeline.process(batch, final=True)
            continue
        with charging("features"):
            due = features_of(pipeline, batch, final)
            used["features topic"] += len(encode_features(due))
        with charging("scorer"):
            (scored,) = pipeline.scorer.process([due])
        with charging("alerter"):
            for finding in pipeline.alerter.process(scored, batch.last_block):
                replay_alert(finding)
        parts = encode_blocks(ETHEREUM, batch, replay=final, sent_at_ms=0)
        used["raw topic"] += sum(len(body) for _, body in parts)
    return {name: amount / MEASURED for name, amount in used.items()}


def rows(_):
    for title, blocks in (("live, a block", 1), ("catching up, 10 blocks", 10)):
        every = dense_blocks(WARM_UP + MEASURED, rows=30_000)
        later = (part for batch in every for part in _parts(batch, blocks))
        each = spent(later, final=blocks > 1)
        services = (f"{it} {each[it] * 1e6:.0f} µs" for it in ("features", "scorer", "alerter"))
        topics = (f"{it} {each[it]:,.0f} bytes" for it in ("raw topic", "features topic"))
        what = f"A simulated transaction, {title} of {BLOCK_TRANSACTIONS} at a time"
        yield Row(what, ", ".join(services), ", ".join(topics))


def _parts(batch, blocks):
    if batch.first_block <= WARM_UP // BLOCK_TRANSACTIONS:
        return [batch]
    starts = range(batch.first_block, batch.last_block + 1, blocks)
    return [batch.between(start, start + blocks - 1) for start in starts]
