"""Labels, from the command that records them to the alerts that they change."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chains import a_phishing_chain
from tests.findings import an_address
from tests.library.labels.addresses import a_label
from tests.pipelines import a_pipeline
from tests.services.kafka.conftest import a_worker, feed, score_and_alert
from tests.services.kafka.stack import Stack
from txhound.chain.networks import BSC, ETHEREUM
from txhound.errors import InputError
from txhound.labels.changes import parse_expiry_ms
from txhound.settings import load_settings
from txhound_services.features.service import FeatureService
from txhound_services.ingest.in_process import InProcess
from txhound_services.kafka import labels as relay
from txhound_services.kafka.labels import encode_label
from txhound_services.kafka.messages import Message, read_labels
from txhound_services.kafka.raw import encode_blocks
from txhound_services.kafka.topics import Topic

THIEF, RECORDS = an_address("thief"), a_phishing_chain().records()
NEW_YEAR_MS = 1_798_761_600_000


def endings(alerts):
    return [(it["resources"][0]["uid"], it["unmapped"]["closure_reason"]) for it in alerts]


def scan(txhound, *arguments):
    code, out, err = txhound("scan", *arguments)
    assert code == 0, err
    return [json.loads(line) for line in out.splitlines()]


@pytest.mark.slow
def test_a_scan_applies_stored_verdicts_and_a_resumed_one_closes_their_findings(
    txhound, simulated_folder
):
    alerts = scan(txhound, simulated_folder, "--save-state", "state.npz")
    suspect = next(a for a in alerts if len(a["resources"]) == 1)["resources"][0]["uid"]
    assert txhound("labels", "verdict", suspect, "benign").code == 0

    assert endings(scan(txhound, simulated_folder, "--state", "state.npz")) == [
        (suspect, "verdict")
    ]
    assert (suspect, "") not in endings(scan(txhound, simulated_folder))
    assert endings(scan(txhound, simulated_folder, "--no-labels")) == endings(alerts)
    assert ": allowed" in txhound("explain", suspect, "--state", "state.npz").out


def test_a_verdict_that_ends_is_shown_and_is_not_trained_on(txhound):
    txhound("labels", "verdict", an_address("other"), "fraud")

    assert (
        "until 2099-01-31"
        in txhound("labels", "verdict", THIEF, "benign", "--until", "2099-01-31").out
    )
    assert f"{THIEF}: benign" in txhound("labels", "show", THIEF).out
    assert THIEF not in txhound("labels", "export").out
    assert (
        "has passed" in txhound("labels", "verdict", THIEF, "benign", "--until", "2020-01-01").err
    )
    assert f"{THIEF}: no label" in txhound("labels", "show", THIEF).out


@pytest.mark.parametrize(
    "text",
    ["2027-01-01", " 2027-01-01 00:00 utc", "2027-01-01t02:00+02:00", "1d", "24 Hours", "1440min"],
)
def test_an_end_may_be_typed_in_several_ways(text):
    assert parse_expiry_ms(text, NEW_YEAR_MS - 86_400_000) == NEW_YEAR_MS


@pytest.mark.parametrize("text", ["01/02/2027", "3m", "7", "soon", "", "-1d"])
def test_an_end_that_could_mean_several_things_is_refused(text):
    with pytest.raises(InputError, match="neither a date"):
        parse_expiry_ms(text, 0)


def test_following_in_process_takes_in_a_verdict_as_it_is_recorded(txhound, fixed_bundle, tmp_path):
    def start():
        pipeline, out = a_pipeline(fixed_bundle), io.BytesIO()
        return InProcess(pipeline, load_settings(), tmp_path / "state.npz", out), out

    follow, out = start()
    follow.deliver(encode_blocks(ETHEREUM, RECORDS, replay=True, sent_at_ms=0))
    txhound("labels", "verdict", THIEF, "benign")

    follow.checkpoint()

    alerts = [json.loads(line) for line in out.getvalue().splitlines()]
    assert endings(alerts)[-1] == (THIEF, "verdict")
    assert endings(map(json.loads, start()[1].getvalue().splitlines())) == endings(alerts)


def test_a_verdict_reaches_the_alert_topic_through_the_raw_log(txhound, any_kafka, tmp_path):
    stack = Stack(tmp_path, any_kafka)
    stack.send(RECORDS)
    assert txhound("labels", "verdict", THIEF, "benign", "--config", stack.config).code == 0
    stack.send(a_phishing_chain(300, block=5000, time=1_700_000_000).records())

    feed(
        a_worker(stack, FeatureService),
        stack.messages(Topic.RAW)[:2] + stack.messages(Topic.RAW)[1:],
    )

    alerts = [it for it in endings(score_and_alert(stack).values()) if it[0] == THIEF]
    assert alerts == [(THIEF, "")] * (len(alerts) - 1) + [(THIEF, "verdict")]


def test_the_feature_service_relays_a_label_that_another_producer_sent(any_kafka, tmp_path):
    with Stack(tmp_path, any_kafka) as stack:
        label = a_label(THIEF, chain=BSC)
        stack.publisher.send(Topic.LABELS, 0, None, b"not a label", key="junk")
        stack.publisher.send(Topic.LABELS, 0, *encode_label(label), key=label.key)
        stack.publisher.flush()
        stack.start("features")

        (batch,) = stack.wait(lambda: stack.messages(Topic.FEATURES), "the label")

    assert (json.loads(batch.header)["chain"], read_labels(batch)) == ("bsc", [label])


@given(st.lists(st.text(max_size=100), max_size=20))
def test_labels_are_cut_into_messages_that_fit(notes):
    labels = [a_label(THIEF, note=note) for note in notes]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(relay, "MAX_MESSAGE_BYTES", 1000)
        bodies = [body for _, body in relay.label_messages(ETHEREUM, labels)]

    assert all(len(body) <= 1000 for body in bodies)
    assert [it for body in bodies for it in read_labels(Message(0, None, body))] == labels
