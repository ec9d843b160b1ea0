"""Files that version 1 of the label and download formats wrote, about invented addresses."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from tests.library.labels.addresses import A, B, C, D
from txhound.labels import screening
from txhound.labels.store import open_store
from txhound.settings import load_settings
from txhound_services.kafka.labels import read_label
from txhound_services.kafka.messages import BadMessageError, Message

V1 = Path(__file__).parent / "labels_v1"
MESSAGES = [json.loads(line) for line in (V1 / "messages.jsonl").read_text().splitlines()]


def message(header, body, **_):
    return Message(0, json.dumps(header).encode(), json.dumps(body).encode())


def test_the_store_opens_with_its_labels_and_its_place_in_the_topic(tmp_path):
    with open_store(Path(shutil.copy(V1 / "labels.sqlite", tmp_path))) as store:
        labels = store.find()

        assert store.place_in("invented/1") == 2
        assert [label.address for label in store.unpublished()] == [C, D]

    assert [(label.key, label.kind, label.is_withdrawn_by_analyst) for label in labels] == [
        (f"bsc:{A}:ours", "fraud", True),
        (f"all:{B}:ours", "service", False),
        (f"all:{C}:verdict", "benign", False),
        (f"all:{D}:chainabuse", "fraud", False),
    ]


@pytest.mark.parametrize("released", MESSAGES, ids=lambda released: released["body"]["kind"])
def test_a_message_is_read_with_its_key_and_every_field(released):
    label = read_label(message(**released))

    assert label.key == released["key"]
    assert released["body"].items() <= json.loads(msgspec.json.encode(label)).items()


def test_a_later_or_invalid_message_is_refused_by_name():
    header, body = MESSAGES[0]["header"], MESSAGES[0]["body"]

    with pytest.raises(BadMessageError, match="its format, 2,"):
        read_label(message(header | {"format_version": 2}, body))
    with pytest.raises(BadMessageError, match="address"):
        read_label(message(header, body | {"address": f"{A}\n"}))


def test_the_chainabuse_cache_still_answers_and_remembers_its_calls(tmp_path, monkeypatch):
    shutil.copy(V1 / "chainabuse.sqlite", tmp_path)
    monkeypatch.setattr(screening, "now_ms", lambda: MESSAGES[-1]["body"]["recorded_at_ms"])
    settings = load_settings(
        state_dir=tmp_path, chainabuse_url="http://127.0.0.1:0", chainabuse_monthly_calls=0
    )

    with screening.open_screener(settings) as screener:
        reported, not_reported = screener.screen(D), screener.screen(C)
        assert screener.calls_this_month() == 2

    assert reported.claim == read_label(message(**MESSAGES[-1])).claim
    assert not_reported.status == "not-reported"


def test_the_download_is_read_with_both_of_its_identical_transfers(txhound):
    counts = json.loads(txhound("inspect", V1 / "download.jsonl").out)

    assert (counts["transactions"], counts["token_transfers"]) == (2, 2)
    assert "Polygon" in txhound("inspect", V1 / "download.jsonl", "--chain", "bsc").err
