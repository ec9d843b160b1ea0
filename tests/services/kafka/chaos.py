"""Replays a history while services, scorers, Kafka and Neo4j fail, and checks that nothing is lost.

The caches are so small that nearly all state is on disk. Once, that is lost and restored.

The test suite runs a short round. For a long one: `make soak`.
"""

import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from deploy.servers.kafka import Kafka
from deploy.servers.neo4j import Neo4j
from tests.library.wallets.running import state_of
from tests.pipelines import a_pipeline, features_of, findings_of, records_of, tiny_caches
from tests.services.kafka.stack import PIPELINE, Stack, without_clock
from txhound.alerts.inputs import WALLET_SCORE
from txhound.alerts.ocsf import replay_alert
from txhound.chain.networks import ETHEREUM
from txhound.models.bundle import load_bundle
from txhound.simulator.chain import simulate
from txhound.sources.history import read_history
from txhound.state.snapshots import read_snapshot
from txhound_services.graph.scores import token_scores_in
from txhound_services.graph.store import GraphStore

SERVICES = [*PIPELINE, "graph"]
CACHED_ENTRIES = 20


def run(folder, kafka, neo4j, records, *, kills, seed=0, say=print):
    rng, bundle = random.Random(seed), load_bundle()
    victims = [SERVICES[n % len(SERVICES)] for n in range(kills)]
    rng.shuffle(victims)
    steps = [
        "scorer joins",
        *victims[: kills // 2],
        "backup",
        "kafka",
        "scorer leaves",
        "state lost",
        "neo4j",
        *victims[kills // 2 :],
    ]
    pieces = list(records.split(records.rows // len(steps) + 1))
    assert len(pieces) == len(steps)
    reference = a_pipeline(bundle)
    expected = {}

    settings = {"stall_seconds": 5, **tiny_caches(CACHED_ENTRIES)}
    with Stack(folder / "faulty", kafka, neo4j, **settings) as stack:
        stack.start(*SERVICES)
        stack.wait_until_healthy(*SERVICES)
        for step, piece in zip(steps, pieces, strict=True):
            alerts = [without_clock(replay_alert(f)) for f in findings_of(reference, piece)]
            expected |= {alert["metadata"]["uid"]: alert for alert in alerts}
            say(f"blocks to {piece.last_block}: {step}")
            if step == "neo4j":
                assert alerts, "this part of the history must have alerts to wait for"
                _without_neo4j(stack, neo4j, piece, expected)
                continue
            if step in SERVICES:
                # It must be at work when it dies. Half the time, others may still be down.
                stack.wait_until_healthy(*rng.choice([[step], SERVICES]))
            batches = list(piece.split(max(piece.rows // 20, 1)))
            strike = rng.randrange(len(batches))
            for number, batch in enumerate(batches):
                stack.send(batch)
                time.sleep(rng.uniform(0, 0.1))
                if number == strike:
                    _strike(stack, kafka, step)
        stack.drain(SERVICES)
        delivered, alerts, counts = stack.delivered(), stack.alerts(), _graph_counts(stack)

    restored = a_pipeline(bundle)
    read_snapshot(_folder_of(stack)).restore_into(restored)
    assert list(alerts.items()) == list(expected.items())
    assert state_of(restored.features.wallets) == state_of(reference.features.wallets)
    assert state_of(restored.features.rules.origins) == state_of(reference.features.rules.origins)
    assert counts == _graph_without_faults(Stack(folder / "sound", kafka, neo4j), records, expected)
    return {
        "faults": dict(Counter(steps)),
        "alerts": len(alerts),
        "detectors": sorted({it for a in alerts.values() for it in a["finding_info"]["types"]}),
        "repeats": len(delivered) - len(alerts),
        "wallets": len(records_of(restored.features.wallets)),
        "graph": counts,
    }


def _strike(stack, kafka, step):
    if step == "kafka":
        kafka.kill()
        kafka.start()
    elif step == "backup":
        stack.wait(lambda: len(list(_folder_of(stack).glob("*.npz"))) == 2, "the first snapshots")
        _state(stack, "backup")
    elif step == "state lost":
        for name in PIPELINE:
            stack.kill(name)
        shutil.rmtree(stack.settings.state_dir)
        _state(stack, "restore")
        stack.start(*PIPELINE)
    elif step == "scorer joins":
        stack.start("scorer 2")
        stack.wait_until_healthy("scorer 2")
    elif step == "scorer leaves":
        assert stack.stop("scorer 2") == 0
    else:
        stack.kill(step)
        stack.start(step)


def _folder_of(stack):
    return stack.settings.state_dir / stack.settings.stream / "ethereum"


def _state(stack, command):
    result = stack.run("state", command, stack.folder / "backups")
    assert result.returncode == 0, result.stderr


def _without_neo4j(stack, neo4j, piece, expected):
    neo4j.kill()
    try:
        stack.send(piece)
        stack.wait(lambda: expected.keys() <= stack.alerts().keys(), "alerts without Neo4j")
        stack.wait(lambda: "Neo4j" in stack.get("graph", "/health")[1], "the graph to say why")
    finally:
        neo4j.start()


def _graph_counts(stack):
    store = GraphStore(stack.settings)
    try:
        return store.counts()
    finally:
        store.close()


def _graph_without_faults(stack, records, alerts):
    """Written directly, in one go."""
    pipeline, store = a_pipeline(load_bundle()), GraphStore(stack.settings)
    store.prepare()
    store.write_blocks(ETHEREUM, records)
    (scored,) = pipeline.scorer.process([features_of(pipeline, records)])
    addresses, blocks, scores = (scored.wallet_scores[it].tolist() for it in WALLET_SCORE.names)
    store.write_scores(ETHEREUM, 0, addresses, blocks, scores, "any")
    store.write_token_scores(ETHEREUM, 0, token_scores_in(scored.token_scores), "any")
    store.write_alerts(list(alerts.values()))
    store.close()
    return _graph_counts(stack)


def main(kills, paths):
    records = read_history(paths).records if paths else simulate(users=5000, frauds=200).records
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        servers = Kafka(folder / "kafka"), Neo4j(folder / "neo4j")
        try:
            for server in servers:
                server.start()
            print(run(folder, *servers, records, kills=kills))
        finally:
            for server in servers:
                server.kill()


if __name__ == "__main__":
    main(int(sys.argv[1]), [Path(argument) for argument in sys.argv[2:]])
