"""What the first txhound with rules, tokens and incidents wrote, from a simulated chain.

The snapshot has version 4, and the messages version 3. They are never regenerated.
"""

import json
from pathlib import Path

from tests.chains import a_chain, address
from tests.findings import an_address
from tests.pipelines import a_pipeline
from tests.released.test_v1 import V1, fields
from txhound.alerts.finding import RevisionCause
from txhound.alerts.ocsf import to_ocsf
from txhound.chain.addresses import to_hex
from txhound.chain.networks import ETHEREUM
from txhound.models.bundle import load_bundle
from txhound.state.snapshots import read_snapshot
from txhound_services.kafka.batches import read_batch_header
from txhound_services.kafka.bodies import (
    decode_features,
    decode_scores,
)
from txhound_services.kafka.messages import Message, read_labels
from txhound_services.kafka.raw import RawReader

FOLDER = Path(__file__).parent / "incidents_v1"
LOOK_ALIKE = address("payee")[:2] + address("other")[2:18] + address("payee")[18:]


def message(name):
    header = json.loads((FOLDER / "headers.json").read_text())[name]
    return Message(0, json.dumps(header).encode(), (FOLDER / f"{name}.bin").read_bytes())


def restored():
    pipeline = a_pipeline(load_bundle(V1 / "bundle"), undo_blocks=9, max_addresses=50)
    read_snapshot(FOLDER / "snapshot.npz").restore_into(pipeline)
    return pipeline


def later():
    return a_chain(block=1010, time=1_600_001_000)


def test_a_bait_from_before_the_snapshot_still_gives_its_alert_with_every_field():
    released = fields(json.loads((FOLDER / "alert.json").read_text()))
    del released["/metadata/product/version"]

    (finding,) = restored().process(later().pay("victim", LOOK_ALIKE, 3).records()).findings

    current = fields(to_ocsf(finding, detected_at_ms=1, replay=True))
    assert {path: current.get(path) for path in released} == released


def test_its_labels_taints_incidents_and_tokens_go_on():
    pipeline = restored()

    (finding,) = pipeline.process(later().pay("mule", "further", 4).records()).findings

    assert (finding.detectors, finding.revision) == (["exposure"], 2)
    assert an_address("further") in finding.suspects
    assert pipeline.features.tokens.lookup(address("token"))["holder_count"].tolist() == [4]


def test_its_last_blocks_can_still_be_undone():
    pipeline = restored()

    pipeline.rollback(1001)

    assert [finding.cause for finding in pipeline.alerter.settle()] == [RevisionCause.ORPHANED] * 2
    assert not pipeline.process(later().pay("mule", "further", 4).records()).findings


def test_messages_with_labels_signals_and_tokens_are_still_read():
    (entry,) = RawReader(ETHEREUM).read(message("raw-labels"))
    due, scored = decode_features(message("features").body), decode_scores(message("scores").body)

    assert [read_batch_header(message(it)).sequence for it in ("scores-labels", "scores")] == [0, 1]
    assert entry.labels == read_labels(message("scores-labels"))
    assert [label.address for label in entry.labels] == [an_address("listed")]
    assert due.rules.signals == scored.rules.signals
    assert [group[0].suspects[0] for group in due.rules.signals] == [
        to_hex(LOOK_ALIKE),
        an_address("listed"),
    ]
    assert set(due.tokens.addresses) == set(scored.token_scores["address"].tolist()) != set()
