"""What the first txhound with promotions and a trainer wrote. It is never regenerated."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import msgspec
import numpy as np
import pytest

from tests.released.test_v1 import RECORDS, V1
from txhound.chain.networks import ETHEREUM
from txhound.models.bundle import load_bundle
from txhound.models.manifest import Pin
from txhound.settings import Settings
from txhound.sources.history import read_history
from txhound.state.snapshots import read_snapshot
from txhound.state.store import unpack
from txhound_services.alerter.service import ChainAlerts
from txhound_services.features.service import ChainFeatures
from txhound_services.kafka.batches import read_batch_header
from txhound_services.kafka.labels import LabelFeed
from txhound_services.kafka.messages import BadMessageError, Message
from txhound_services.kafka.notices import Notice, read_notice
from txhound_services.kafka.raw import RawReader
from txhound_services.kafka.schedule import BundleSchedule, BundleSwitch
from txhound_training.retraining.archive import segments_in
from txhound_training.retraining.schedule import read_state

FOLDER = Path(__file__).parent / "models_v1"
LINES = [json.loads(line) for line in (FOLDER / "notices.jsonl").read_text().splitlines()]


def message(header, body=None):
    return Message(0, json.dumps(header).encode(), json.dumps(body).encode())


def restored(folder):
    context = SimpleNamespace(settings=Settings(max_addresses=8))
    bundles = SimpleNamespace(configured=load_bundle(V1 / "bundle"))
    features = ChainFeatures(context, ETHEREUM, None, Pin("other"), LabelFeed())
    alerts = ChainAlerts(context, ETHEREUM, bundles)
    read_snapshot(folder / "features.npz").restore_into(features)
    read_snapshot(folder / "alerter.npz").restore_into(alerts)
    trial = msgspec.msgpack.decode(alerts.checkpoint()["trial"].tobytes())
    return unpack(features.checkpoint()["lineup"], BundleSchedule), trial


def test_every_kind_of_notice_is_read_and_a_digest_still_fits_its_bundle():
    notices = [read_notice(message(line["header"], line["body"])) for line in LINES]

    assert [notice.key for notice in notices] == [line["key"] for line in LINES]
    assert tuple(map(type, notices)) == get_args(Notice)
    assert notices[0].bundle == Pin.of(load_bundle(V1 / "bundle").manifest)
    with pytest.raises(BadMessageError, match="its format, 2"):
        read_notice(message(LINES[0]["header"] | {"format_version": 2}, LINES[0]["body"]))


def test_control_messages_and_batches_in_shadow_are_read():
    headers, reader = json.loads((FOLDER / "headers.json").read_text()), RawReader(ETHEREUM)

    switch, shadow = (e for k in ("use-bundle", "shadow") for e in reader.read(message(headers[k])))
    batch = read_batch_header(message(headers["wallets"]))

    assert (switch.pin, switch.from_block, switch.cause) == (batch.pin, 2000, "promotion")
    assert (shadow.pin, batch.tally.both) == (batch.shadow, 3)


def test_snapshots_keep_their_promotion_and_their_count_in_shadow():
    lineup, trial = restored(FOLDER)

    assert (lineup.at(1999).bundle, lineup.at(2000).bundle.version) == (lineup.earlier[0], "next")
    assert (lineup.candidate.version, trial["tally"]["wallets"]) == ("third", 100)


def test_services_snapshots_from_before_promotions_keep_their_bundle(tmp_path):
    arrays = dict(np.load(V1 / "snapshot.npz")) | {"next_sequence": np.array(3)}
    features = {k: a for k, a in arrays.items() if not k.startswith("alerter.")}
    np.savez(tmp_path / "features.npz", bundle=np.array("old", "U64"), **features)
    alerter = {k: a for k, a in arrays.items() if not k.startswith("features.")}
    np.savez(tmp_path / "alerter.npz", **alerter)

    assert restored(tmp_path) == (BundleSchedule((BundleSwitch(0, Pin("old")),), "old"), None)


def test_the_archive_and_the_trainers_memory_are_read():
    (segment,) = segments_in(FOLDER / "archive")
    records = read_history([FOLDER / "archive"]).records
    memory = read_state(FOLDER / "trainer.json", now_ms=0)

    assert (segment.last_block, records.rows) == (RECORDS.last_block, RECORDS.rows)
    assert records.transactions == RECORDS.transactions
    assert (memory.failures, memory.last.outcome, sum(memory.drift.reference)) == (2, "failed", 100)
