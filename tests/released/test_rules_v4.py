"""A version 4 snapshot of an invented chain, taken with every rule in the middle of a pattern.

It was written with the bundle in `bundle_v2`. The raw message holds the last two blocks before the
snapshot and those after it, and the alerts are what the later blocks then gave.
"""

import json
from pathlib import Path

import pytest

from tests.chains import DAY, a_chain
from tests.library.rules.test_poisoning import like
from tests.pipelines import a_pipeline, findings_of, tiny_caches
from tests.released.test_v1 import fields
from txhound.alerts.ocsf import to_ocsf
from txhound.chain.addresses import to_hex
from txhound.chain.columns import as_bytes
from txhound.chain.networks import ETHEREUM
from txhound.models.bundle import load_bundle
from txhound.rules.address_poisoning_search import Credibility
from txhound.state.snapshots import read_snapshot, write_snapshot
from txhound_services.kafka.messages import Message
from txhound_services.kafka.raw import RawReader

FOLDER = Path(__file__).parent / "rules_v4"
LAST_BLOCK = 1056


def restored(path=FOLDER / "snapshot.npz", **caches):
    bundle = load_bundle(FOLDER.with_name("bundle_v2"))
    pipeline = a_pipeline(bundle, undo_blocks=20, **{"max_addresses": 1000, **caches})
    read_snapshot(path).restore_into(pipeline)
    return pipeline


@pytest.fixture(scope="module")
def records():
    header = json.loads((FOLDER / "headers.json").read_text())["raw-blocks"]
    message = Message(0, json.dumps(header).encode(), (FOLDER / "raw-blocks.bin").read_bytes())
    (blocks,) = RawReader(ETHEREUM).read(message)
    return blocks.records


def assert_released_alerts(findings):
    released = [json.loads(line) for line in (FOLDER / "alerts.jsonl").read_text().splitlines()]
    assert len(findings) == len(released) == 6
    for finding, alert in zip(findings, released, strict=True):
        expected, current = fields(alert), fields(to_ocsf(finding, detected_at_ms=1, replay=True))
        del expected["/metadata/product/version"]
        assert {path: current.get(path) for path in expected} == expected


def test_every_pattern_that_was_begun_ends_in_the_same_alert(records):
    assert_released_alerts(restored().process(records.after(LAST_BLOCK)).findings)


def test_it_gives_the_same_alerts_after_being_saved_again(records, tmp_path):
    with (tmp_path / "state.npz").open("wb") as file:
        write_snapshot(file, ETHEREUM, restored())

    pipeline = restored(tmp_path / "state.npz")

    assert_released_alerts(pipeline.process(records.after(LAST_BLOCK)).findings)


def test_its_last_blocks_can_be_undone_and_applied_again(records):
    pipeline = restored()

    pipeline.rollback(LAST_BLOCK - 2)

    assert pipeline.process(records.between(LAST_BLOCK - 1, LAST_BLOCK)).findings == []
    assert_released_alerts(pipeline.process(records.after(LAST_BLOCK)).findings)


def test_the_same_state_in_version_6_with_its_databases_gives_the_same_alerts(records):
    path = FOLDER.with_name("state_v6") / "snapshot.npz"
    assert read_snapshot(path).databases.keys() == {"features", "alerter"}

    assert_released_alerts(restored(path).process(records.after(LAST_BLOCK)).findings)


def test_it_gives_the_same_alerts_once_what_it_held_is_on_disk(records):
    pipeline = restored(**tiny_caches())
    for storage in pipeline.storages.values():
        storage.tidy()
        assert storage.database.is_open

    assert_released_alerts(findings_of(pipeline, records.after(LAST_BLOCK), rows=1))


def test_a_payment_that_it_held_exposes_a_bait_after_moving_to_disk():
    ledger = "rules.address-poisoning.ledger"
    rows = read_snapshot(FOLDER / "snapshot.npz").state[f"{ledger}.dealings"]
    paid = rows[rows["standings"][:, 0] == Credibility.PAID][0]
    (victim, payee), pipeline = as_bytes(paid["parties"]), restored(**tiny_caches())
    chain = a_chain(block=2000, time=int(paid["time"]) + DAY).pay("ann", "ben", 1)
    pipeline.process(chain.records())
    assert pipeline.usage()[ledger].entries == 1

    bait = chain.later().pay(like(payee), victim, 0.00001).records().after(2000)

    (finding,) = pipeline.process(bait).findings
    assert finding.suspects == [to_hex(like(payee))]
