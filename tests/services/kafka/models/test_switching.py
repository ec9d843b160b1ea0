"""Tests switches of bundle, by giving messages straight to the services' workers."""

import json

import pytest
from msgspec.structs import replace

from tests.chains import a_phishing_chain, blocks_of
from tests.library.models.flawed import giving_nan, unloadable
from tests.pipelines import a_pipeline, changed, findings_of
from tests.services.kafka.conftest import a_worker, feed, scanned, score_and_alert
from txhound.chain.networks import ETHEREUM
from txhound.models.bundle import save_bundle
from txhound.models.manifest import FeatureEntry, Pin
from txhound.models.store import BundleStore
from txhound.pipeline import Scorer
from txhound_services.alerter.service import AlerterService
from txhound_services.features.service import FeatureService
from txhound_services.kafka.batches import read_batch_header
from txhound_services.kafka.notices import (
    ComparisonNotice,
    DecisionNotice,
    FaultNotice,
    ModelCatalog,
)
from txhound_services.kafka.raw import Revert, Shadow, SwitchCause, UseBundle
from txhound_services.kafka.topics import Topic
from txhound_services.scorer.service import ScorerService


def published(stack, bundle):
    BundleStore(stack.settings).publish(bundle)
    return Pin.of(bundle.manifest)


def send(stack, order):
    stack.publisher.send(Topic.RAW, 0, order)
    stack.publisher.flush()


def promote(stack, pin, block):
    send(stack, UseBundle.of(ETHEREUM, pin, SwitchCause.PROMOTION, from_block=block))


def run_features(stack, **settings):
    worker = a_worker(stack, FeatureService, **settings)
    stack.publisher.flush()
    feed(worker, stack.messages(Topic.RAW)[worker.next_offset :])
    return worker


def catalog_of(stack):
    stack.publisher.flush()
    catalog = ModelCatalog(stack.broker)
    catalog.refresh()
    return catalog


def version_of(alert):
    return alert["finding_info"]["analytic"]["version"]


def spoil(stack, version):
    (stack.settings.state_dir / "_bundles" / version / "gcn.onnx").write_bytes(b"rot")


@pytest.mark.parametrize("rows", [60, 10**6])
@pytest.mark.slow
def test_the_switch_falls_at_the_named_block_whatever_the_batch(stack, bundle, history, rows):
    records, new = history, changed(bundle, version="new", threshold=0.6)
    findings = findings_of(a_pipeline(new), records)
    block = findings[len(findings) // 2].block_number
    pipeline = a_pipeline(bundle)
    expected = findings_of(pipeline, records.between(0, block - 1))
    pipeline.scorer = Scorer(new, stack.settings)
    pipeline.alerter.use(new)
    expected += findings_of(pipeline, records.after(block - 1))
    promote(stack, published(stack, new), block)
    stack.send(records, rows=rows)

    run_features(stack)

    assert [(a["finding_info"]["uid"], version_of(a)) for a in score_and_alert(stack).values()] == [
        (finding.uid, finding.bundle_version) for finding in expected
    ]
    assert len({finding.bundle_version for finding in expected}) == 2


def test_blocks_that_replace_those_before_a_switch_keep_the_old_bundle(stack, bundle):
    records = a_phishing_chain().records()
    fork, switch = blocks_of(records)[5], blocks_of(records)[15]
    promote(stack, published(stack, changed(bundle, version="new")), switch)
    stack.send(records, replay=False)
    send(stack, Revert(fork, chain=ETHEREUM))
    stack.send(records.after(fork), replay=False)

    run_features(stack)

    headers = sorted(
        map(read_batch_header, stack.messages(Topic.FEATURES)), key=lambda h: h.sequence
    )
    old = bundle.manifest.version
    assert [getattr(h, "bundle", None) for h in headers] == [old, "new", None, old, "new"]


@pytest.mark.slow
def test_each_kind_of_bad_bundle_is_refused_for_good_and_the_old_one_goes_on(stack, bundle):
    damaged = changed(bundle, version="damaged")
    foreign = changed(bundle, version="foreign", features=(FeatureEntry("mood", None),))
    save_bundle(foreign, stack.settings.state_dir / "_bundles" / "foreign")
    reasons = {
        published(stack, damaged): "checksum",
        Pin.of(foreign.manifest): "needs a feature",
        published(stack, unloadable(bundle)): "a model fails",
        published(stack, giving_nan(bundle)): "gives NaN",
        replace(published(stack, changed(bundle, version="edited")), digest="0" * 64): "edited",
        Pin("absent"): "there is no bundle",
    }
    spoil(stack, "damaged")
    for pin in reasons:
        promote(stack, pin, 0)
    stack.send(records := a_phishing_chain().records())

    run_features(stack)
    # A restart that reads it all again must decide the same, though the store has been mended.
    published(stack, damaged)
    next(stack.settings.state_dir.rglob("features.npz")).unlink()
    restarted = run_features(stack)

    assert restarted.handler._switcher.schedule.latest.bundle == Pin.of(bundle.manifest)
    assert score_and_alert(stack) == scanned(bundle, records)
    refusals = {
        decision.bundle: decision.refusal for decision in catalog_of(stack).all(DecisionNotice)
    }
    assert [pin.version for pin, why in reasons.items() if why not in refusals[pin.version]] == []
    assert "is refused" in json.loads(stack.messages(Topic.DEAD_LETTERS)[0].header)["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("found_by", ["scorer", "alerter"])
def test_a_bundle_that_rots_after_it_was_accepted_stops_no_alert(stack, bundle, found_by):
    promote(stack, published(stack, changed(bundle, version="new")), 1)
    stack.send(records := a_phishing_chain().records())
    run_features(stack)

    for kind, topic in ((ScorerService, Topic.FEATURES), (AlerterService, Topic.SCORES)):
        if kind.name == found_by:
            spoil(stack, "new")
        feed(a_worker(stack, kind), stack.messages(topic))

    scored_by = bundle if found_by == "scorer" else changed(bundle, version="new")
    assert stack.alerts() == scanned(scored_by, records)
    assert [(f.service, f.bundle) for f in catalog_of(stack).all(FaultNotice)] == [
        (found_by, "new")
    ]


@pytest.mark.slow
def test_a_promotion_survives_a_restart_and_yields_to_another_model(stack, bundle, tmp_path):
    save_bundle(changed(bundle, version="mine"), tmp_path / "mine")
    promote(stack, published(stack, changed(bundle, version="new")), 1)
    in_force = []

    for model in (None, None, tmp_path / "mine"):
        run_features(stack, model=model)
        in_force.append(catalog_of(stack).schedules()[ETHEREUM].latest.bundle.version)

    assert in_force == ["new", "new", "mine"]


@pytest.mark.slow
def test_a_candidate_is_compared_in_shadow_and_then_promotes_itself(stack, bundle, history):
    expected = scanned(bundle, history)
    send(stack, Shadow(pin=published(stack, changed(bundle, version="new")), chain=ETHEREUM))
    stack.send(history, rows=100)
    run_features(stack)
    feed(a_worker(stack, ScorerService), stack.messages(Topic.FEATURES))
    scores = sorted(stack.messages(Topic.SCORES), key=lambda m: read_batch_header(m).sequence)
    total = sum(read_batch_header(message).tally.wallets for message in scores)

    # The restart in the middle must not lose the count.
    for part in (scores[:2], scores[2:]):
        feed(a_worker(stack, AlerterService, auto_promote_scores=total), part)
    run_features(stack)

    assert stack.alerts() == expected
    catalog = catalog_of(stack)
    (tally,) = (comparison.tally for comparison in catalog.all(ComparisonNotice))
    assert tally.wallets == total > tally.active == tally.candidate == tally.both > 0
    schedule = catalog.schedules()[ETHEREUM]
    assert (schedule.latest.bundle.version, schedule.latest.cause) == ("new", SwitchCause.AUTOMATIC)
    assert schedule.latest.from_block == history.last_block + 4


@pytest.mark.slow
def test_the_commands_refuse_what_cannot_be_done(stack, bundle, txhound, tmp_path):
    save_bundle(giving_nan(bundle), tmp_path / "nan")
    save_bundle(changed(bundle, threshold=0.5), tmp_path / "edited")
    run_features(stack)
    stack.publisher.flush()
    causes = {
        ("publish", tmp_path / "nan"): "gives NaN",
        ("publish", tmp_path / "edited"): "give it a new version",
        ("promote",): "no candidate",
        ("promote", "../x"): "knows no bundle",
        ("promote", "--at-block", 5): "needs --chain",
        ("shadow",): "give a version",
        ("rollback",): "no earlier bundle",
    }

    for arguments, cause in causes.items():
        ending = txhound("models", *arguments, "--config", stack.config)
        assert (ending.code, cause in ending.err) == (2, True), ending.err

    assert stack.messages(Topic.RAW) == []
    assert "after `list`" in txhound("models", "--config", stack.config, "list").err
