"""Tests the order of delivery, snapshot and commit, by giving messages straight to workers."""

import json
import random
from contextlib import closing
from dataclasses import replace

import pytest
from prometheus_client import REGISTRY

from tests.chains import a_phishing_chain
from tests.pipelines import changed
from tests.services.graph.graphs import hex_of
from tests.services.kafka.conftest import a_worker, feed, scanned, score_and_alert
from tests.services.kafka.stack import Stack
from txhound.chain.networks import ETHEREUM
from txhound.errors import InputError
from txhound.models.bundle import save_bundle
from txhound.simulator.chain import simulate
from txhound_services.alerter.service import AlerterService
from txhound_services.features.service import FeatureService
from txhound_services.graph.service import GraphService
from txhound_services.graph.store import GraphStore
from txhound_services.kafka import raw
from txhound_services.kafka.batches import read_batch_header
from txhound_services.kafka.bodies import decode_scores
from txhound_services.kafka.messages import Message
from txhound_services.kafka.raw import Revert
from txhound_services.kafka.topics import Topic
from txhound_services.scorer.service import ScorerService


def test_only_the_next_offset_is_ever_applied(stack):
    stack.send(a_phishing_chain().records(), rows=5)
    messages, worker = stack.messages(Topic.RAW), a_worker(stack, FeatureService)

    accepted = [worker.offer(messages[i], generation=1) for i in (0, 2, 0, 1, 2)]

    assert accepted == [True, False, True, True, True]
    assert (worker.next_offset, worker.safe_offset) == (3, 0)


@pytest.mark.slow
def test_a_scorer_that_is_behind_runs_the_models_less_often_to_the_same_scores(stack):
    stack.send(simulate(seed=3, users=20, days=4, rugs=2, honest_tokens=1).records, rows=150)
    feed(a_worker(stack, FeatureService), stack.messages(Topic.RAW))
    batches, runs = stack.messages(Topic.FEATURES), []
    batches[3] = replace(batches[3], body=b"damaged")

    for is_latest in (True, False):
        worker = a_worker(stack, ScorerService)
        before = REGISTRY.get_sample_value("txhound_inference_seconds_count", {"model": "gcn"})
        feed(worker, [replace(batch, is_latest=is_latest) for batch in batches])
        after = REGISTRY.get_sample_value("txhound_inference_seconds_count", {"model": "gcn"})
        runs.append(after - (before or 0))

    # Both workers' scores of a batch have the same header.
    scores = sorted(stack.messages(Topic.SCORES), key=lambda sent: sent.header)
    assert len(scores) == 2 * len(batches)
    for alone, joined in zip(scores[::2], scores[1::2], strict=True):
        assert (alone.header, bool(alone.body)) == (joined.header, bool(joined.body))
        if alone.body:
            assert_same_scores(decode_scores(alone.body), decode_scores(joined.body))
    assert runs[1] < runs[0] / 3
    assert len(stack.messages(Topic.DEAD_LETTERS)) == 2


@pytest.mark.slow
def test_scores_in_any_order_and_repeated_give_the_alerts_in_order_across_a_restart(
    stack, bundle, history
):
    stack.send(history, rows=60)
    feed(a_worker(stack, FeatureService), stack.messages(Topic.RAW))
    batches = stack.messages(Topic.FEATURES) * 2
    random.Random(0).shuffle(batches)
    feed(a_worker(stack, ScorerService), batches)
    scores, before = stack.messages(Topic.SCORES), a_worker(stack, AlerterService)
    feed(before, scores[: len(scores) // 2])

    after = a_worker(stack, AlerterService)
    resumed_at = after.next_offset
    feed(after, scores[resumed_at:])

    assert resumed_at == before.safe_offset < before.next_offset
    assert [alert["metadata"]["uid"] for alert in stack.delivered()] == list(
        scanned(bundle, history)
    )


@pytest.mark.slow
def test_a_checkpoint_in_the_middle_of_a_large_block_resumes_at_its_first_part(
    stack, bundle, monkeypatch
):
    monkeypatch.setattr(raw, "MAX_MESSAGE_BYTES", 2000)
    stack.send(records := a_phishing_chain().records())
    parts = stack.messages(Topic.RAW)
    feed(a_worker(stack, FeatureService), parts[:-1])
    assert stack.messages(Topic.FEATURES) == []

    restarted = a_worker(stack, FeatureService)
    assert restarted.next_offset == 0
    feed(restarted, parts)

    assert score_and_alert(stack) == scanned(bundle, records)


@pytest.mark.slow
def test_a_revert_rolls_back_features_and_alerter_and_too_deep_a_one_stops(stack, bundle):
    final, orphaned = a_phishing_chain().records(), a_phishing_chain(suspect="orphan").records()
    fork = final.first_block + 1
    stack.send(final.between(0, fork), replay=False)
    stack.send(orphaned.after(fork), replay=False)
    stack.publisher.send(Topic.RAW, 0, Revert(fork, chain=ETHEREUM))
    stack.send(final.after(fork), replay=True)
    stack.publisher.send(Topic.RAW, 0, Revert(fork, chain=ETHEREUM))
    stack.publisher.flush()
    *messages, too_deep = stack.messages(Topic.RAW)
    features = a_worker(stack, FeatureService)

    feed(features, messages)

    alerts, expected = score_and_alert(stack), scanned(bundle, final)
    *raised, closure = (alert for alert in alerts.values() if alert["unmapped"]["replay"])
    assert raised == list(expected.values())
    assert (closure["activity_id"], closure["resources"][0]["uid"]) == (3, hex_of("orphan"))
    kept = a_worker(stack, AlerterService).handler._alerter.wallets.items()
    assert (len(alerts) > len(expected), len(kept)) == (True, 1)
    with pytest.raises(InputError, match="too deep"):
        feed(features, [too_deep])


def test_the_graph_follows_a_revert_and_sends_a_false_alert_to_dead_letters(
    any_kafka, neo4j, tmp_path
):
    stack, final = Stack(tmp_path, any_kafka, neo4j), a_phishing_chain().records()
    stack.send(a_phishing_chain(victims=4, suspect="orphan").records(), rows=1, replay=False)
    stack.publisher.send(Topic.RAW, 0, Revert(final.first_block - 1, chain=ETHEREUM))
    stack.send(final, rows=1, replay=False)
    feed(a_worker(stack, FeatureService), stack.messages(Topic.RAW))
    suspects = {alert["resources"][0]["uid"] for alert in score_and_alert(stack).values()}
    stack.publisher.send(Topic.ALERTS, 0, None, b'{"class_uid": 2004}', key="forged")
    stack.publisher.flush()

    for topic in GraphService.reads:
        feed(a_worker(stack, GraphService, topic), stack.messages(topic))

    with closing(GraphStore(stack.settings)) as store:
        counts = store.counts()
    # Only the thief and its mule ever reach a milestone on the final chain.
    assert (counts["transfers"], counts["scored"]) == (len(final.transactions), 2)
    assert counts["alerts"] == len(suspects)
    (letter,) = stack.messages(Topic.DEAD_LETTERS)
    assert json.loads(letter.header)["reason"].startswith("it is not an alert")


@pytest.mark.slow
def test_a_change_of_bundle_travels_in_the_raw_topic_and_work_in_flight_keeps_the_old_one(
    stack, bundle, tmp_path
):
    old = changed(bundle, version="old", threshold=0.5)
    save_bundle(old, tmp_path / "old")
    stack.send(a_phishing_chain().records())
    feed(a_worker(stack, FeatureService, model=tmp_path / "old"), stack.messages(Topic.RAW))

    upgraded = a_worker(stack, FeatureService)
    later = a_phishing_chain(suspect="later", block=5000)
    stack.send(later.records())
    feed(upgraded, stack.messages(Topic.RAW)[upgraded.next_offset :])

    versions = [
        alert["finding_info"]["analytic"]["version"] for alert in score_and_alert(stack).values()
    ]
    assert json.loads(stack.messages(Topic.RAW)[1].header)["kind"] == "use-bundle"
    assert list(dict.fromkeys(versions)) == ["old", bundle.manifest.version]


@pytest.mark.parametrize("topic", [Topic.FEATURES, Topic.SCORES])
@pytest.mark.slow
def test_a_damaged_batch_becomes_a_coverage_gap_and_later_ones_go_on(stack, bundle, history, topic):
    stack.send(history, rows=60)
    feed(a_worker(stack, FeatureService), stack.messages(Topic.RAW))

    for source, service_class in ((Topic.FEATURES, ScorerService), (Topic.SCORES, AlerterService)):
        first, *rest = sorted(stack.messages(source), key=lambda m: read_batch_header(m).sequence)
        damaged = Message(0, first.header, first.body[:99]) if source is topic else first
        feed(a_worker(stack, service_class), [damaged, *rest])

    gap, *others = stack.alerts().values()
    assert gap["finding_info"]["types"] == ["coverage-gap"]
    assert others[-1] == list(scanned(bundle, history).values())[-1]
    assert json.loads(stack.messages(Topic.DEAD_LETTERS)[0].header)["topic"].endswith(topic)


def test_a_snapshot_of_a_topic_that_was_made_anew_is_refused(stack, any_kafka, tmp_path):
    stack.send(a_phishing_chain().records())
    feed(a_worker(stack, FeatureService), stack.messages(Topic.RAW))
    other = Stack(tmp_path / "other", any_kafka)
    (stack.settings.state_dir / stack.settings.stream).rename(
        stack.settings.state_dir / other.settings.stream
    )

    with pytest.raises(InputError, match="the topic was made anew"):
        a_worker(other, FeatureService, state_dir=stack.settings.state_dir)


def test_a_log_that_is_shorter_than_what_was_read_is_not_taken_for_a_quiet_one(stack):
    worker = a_worker(stack, FeatureService)
    feed(worker, [Message(0, None, b"since lost by the broker")])

    with pytest.raises(InputError, match="ends at offset 0, but was read up to 1"):
        worker.check_log()


def test_input_that_expired_unread_is_never_skipped_silently(stack):
    stack.send(a_phishing_chain().records(), rows=5)
    stack.expire(Topic.RAW, 0, before=2)

    with pytest.raises(InputError, match=r"offsets 0 to 1 .* were deleted by retention"):
        a_worker(stack, FeatureService)


def assert_same_scores(one, other):
    """What may alert is exactly the same, and every other score is to 1e-5."""
    for name in ("wallet_scores", "token_scores"):
        own, theirs = getattr(one, name), getattr(other, name)
        assert own[["address", "block"]].tolist() == theirs[["address", "block"]].tolist()
        assert own["score"] == pytest.approx(theirs["score"], abs=1e-5)
    related = one.token_scores["related"], other.token_scores["related"]
    assert related[0]["address"].tolist() == related[1]["address"].tolist()
    assert related[0]["weight"] == pytest.approx(related[1]["weight"], abs=1e-5)
    assert one.suspect_scores.combined.tolist() == other.suspect_scores.combined.tolist()
    flagged = one.flagged_tokens.scores, other.flagged_tokens.scores
    assert flagged[0].combined.tolist() == flagged[1].combined.tolist()
