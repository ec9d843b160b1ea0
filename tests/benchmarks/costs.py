"""The processor time of each service's stages for a transaction, on simulated dense blocks."""

import time
from collections import Counter
from contextlib import contextmanager

from tests.benchmarks.dense import BLOCK_TRANSACTIONS, dense_blocks
from tests.benchmarks.table import Row
from tests.pipelines import a_pipeline
from txhound.alerts.ocsf import replayed_now
from txhound.bundles.bundle import load_bundle
from txhound.chain.networks import Chain
from txhound.rules.ancestry import Ancestry
from txhound_services.streaming.bodies import Due
from txhound_services.streaming.raw import encode_blocks

WARM_UP, MEASURED = 300_000, 150_000


def spent(batches, final):
    pipeline, used = a_pipeline(load_bundle(), undo_blocks=64), Counter()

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
            wallets = pipeline.features.process(batch, final=final).milestones
            tokens = pipeline.tokens.process(batch, final=final)
            signals = pipeline.rules.process(batch, final=final)
            ancestry = Ancestry.of(pipeline.rules.origins, [wallets, tokens.tokens])
            used["features topic"] += len(Due(wallets, tokens).encode())
        with charging("scorer"):
            scores, scored = pipeline.scorer.score(wallets), pipeline.contract_scorer.score(tokens)
        with charging("alerter"):
            flagged = scored.take(pipeline.contract_scorer.flags(scored))
            known = {"flagged_tokens": flagged, "signals": signals, "ancestry": ancestry}
            for finding in pipeline.alerter.process(wallets, scores, batch.last_block, **known):
                replayed_now(finding)
        parts = encode_blocks(Chain.ETHEREUM, batch, replay=final, sent_at_ms=0)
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
