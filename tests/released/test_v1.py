"""Files that version 1 of each format wrote, from simulated data. They are never regenerated."""

import json
from pathlib import Path

import pytest

from tests.chains import a_phishing_chain, address, through
from tests.library.wallets.running import features_of
from tests.pipelines import a_pipeline, copied, findings_of, scores_of
from txhound.alerts.ocsf import to_ocsf
from txhound.analysis.explain import explain
from txhound.chain.columns import addresses_of
from txhound.chain.networks import ETHEREUM
from txhound.models.bundle import load_bundle
from txhound.state.snapshots import read_snapshot
from txhound_services.kafka.batches import read_batch_header
from txhound_services.kafka.bodies import (
    decode_features,
    decode_scores,
)
from txhound_services.kafka.messages import Message, read_dead_letter
from txhound_services.kafka.raw import RawReader

V1 = Path(__file__).parent / "v1"
FOR_PEOPLE = "/message", "/finding_info/desc", "/unmapped/reasons/"
"""Text whose wording may change."""
RECORDS = (
    a_phishing_chain(victims=12)
    .token("thief", "mule", 2**255)
    .internal("mule", "victim 1", 1)
    .records()
)


def message(name):
    header, body = json.loads((V1 / "headers.json").read_text())[name], V1 / f"{name}.bin"
    return Message(0, json.dumps(header).encode(), body.read_bytes() if body.exists() else b"")


def pipeline(**settings):
    return a_pipeline(load_bundle(V1 / "bundle"), undo_blocks=3, max_addresses=8, **settings)


def fields(value, path=""):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, item in items for k, v in fields(item, f"{path}/{key}").items()}
    return {path: value}


def test_the_bundle_still_gives_its_alert_with_every_field():
    released = fields(json.loads((V1 / "alert.json").read_text()))
    del released["/metadata/product/version"]

    texts = {path: released.pop(path) for path in list(released) if path.startswith(FOR_PEOPLE)}

    finding, *_ = findings_of(pipeline(model_internals=True), RECORDS)

    alert = to_ocsf(finding, detected_at_ms=1, replay=True)
    current = fields(alert)
    assert {path: current.get(path) for path in released} == pytest.approx(released, abs=2e-4)
    assert all(current[path] for path in texts)
    reasons = [text for path, text in texts.items() if "reasons" in path]
    assert alert["unmapped"]["reasons"][-len(reasons) :] == reasons


def test_the_snapshot_restores_whole_with_its_undo_journal():
    restored, fresh, block = pipeline(), pipeline(), RECORDS.last_block - 3
    read_snapshot(V1 / "snapshot.npz").restore_into(restored)
    assert features_of(restored.features.wallets, "thief")["distinct_senders"] == 12
    assert restored.alerter.wallets.get(address("thief"))
    assert restored.features.wallets.forgotten_at(address("victim 0"))

    restored.rollback(block)

    fresh.process(through(RECORDS, block))
    kept, every = scores_of(restored), scores_of(fresh)
    assert len(kept) == 8
    assert kept == pytest.approx({wallet: every[wallet] for wallet in kept})
    assert all(map(restored.features.wallets.forgotten_at, every.keys() - kept.keys()))


def test_raw_messages_are_still_read():
    reader = RawReader(ETHEREUM)

    blocks, revert, switch = (
        entry
        for kind in ("blocks", "revert", "use-bundle")
        for entry in reader.read(message(f"raw-{kind}"))
    )

    assert (blocks.records, revert.block, switch.bundle) == (RECORDS, 7, "next")


def test_batches_and_dead_letters_are_still_read():
    wallets = decode_features(message("features-wallets").body).wallets
    scored = decode_scores(message("scores-wallets").body)

    headers = [
        read_batch_header(message(f"scores-{kind}")) for kind in ("wallets", "revert", "gap")
    ]

    assert [header.sequence for header in headers] == [0, 1, 2]
    assert addresses_of(scored.suspects) == addresses_of(wallets) == [address("thief")] * 2
    assert scored.wallet_scores["score"] == pytest.approx(
        pipeline().scorer.wallets.score(wallets).combined
    )
    assert read_dead_letter(message("dead-letter")).origin == "txhound.raw:0:5"


def test_an_address_that_the_snapshot_had_evicted_is_still_explained_so():
    restored = pipeline()
    read_snapshot(V1 / "snapshot.npz").restore_into(restored)

    for each in (restored, copied(restored, pipeline())):
        assert explain(each, address("victim 0")).status == "evicted"
        assert explain(each, address("nobody")).status == "unseen"
