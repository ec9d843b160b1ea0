"""What a consumer of alerts is told when the blocks behind them are orphaned."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import a_phishing_chain, blocks_of, chains, through
from tests.library.rules.running import still_open
from tests.ocsf_schema import validate_ocsf
from tests.pipelines import a_pipeline, eager, findings_of
from txhound.alerts.finding import RevisionCause
from txhound.alerts.ocsf import to_ocsf
from txhound.chain.records import ChainBatch
from txhound.state.snapshots import read_snapshot, write_snapshot

RECORDS = a_phishing_chain(victims=12).records()
NOTHING = ChainBatch()


@pytest.fixture(scope="module")
def bundle(fixed_bundle):
    return fixed_bundle


def alert_of(finding):
    alert = to_ocsf(finding, detected_at_ms=1, replay=False)
    validate_ocsf(alert)
    return alert


def content(finding):
    return replace(finding, revision=0, cause=RevisionCause.RAISED)


def after_two_alerts(bundle):
    pipeline = a_pipeline(bundle, undo_blocks=99)
    first, second = findings_of(pipeline, RECORDS)
    return pipeline, first, second


def test_a_finding_with_no_blocks_left_is_closed_whole_under_its_id(bundle):
    pipeline, first, second = after_two_alerts(bundle)

    pipeline.rollback(first.block_number - 1)
    (closure,) = pipeline.process(NOTHING).findings

    alert = alert_of(closure)
    assert (alert["activity_id"], alert["type_uid"], alert["is_alert"]) == (3, 200403, False)
    assert alert["metadata"]["uid"] == f"{first.uid}:3"
    assert alert["unmapped"]["closure_reason"] == "reorg"
    assert content(closure) == content(second)
    assert pipeline.process(NOTHING).findings == []


def test_a_finding_that_the_new_blocks_raise_too_is_never_closed(bundle):
    pipeline, first, _ = after_two_alerts(bundle)

    pipeline.rollback(first.block_number - 1)
    findings = pipeline.process(RECORDS.after(first.block_number - 1)).findings

    assert [(f.revision, alert_of(f)["activity_id"]) for f in findings] == [(3, 2), (4, 2)]


def test_an_orphaned_update_gives_way_to_the_revision_before_it(bundle):
    pipeline, first, second = after_two_alerts(bundle)

    pipeline.rollback(second.block_number - 1)
    (restated,) = pipeline.process(NOTHING).findings

    assert (content(restated), restated.revision) == (content(first), 3)
    assert alert_of(restated)["activity_id"] == 2


def test_a_closed_finding_that_is_raised_later_is_new_again_with_a_later_revision(bundle):
    pipeline, first, _ = after_two_alerts(bundle)
    pipeline.rollback(first.block_number - 1)
    pipeline.process(NOTHING)

    findings = pipeline.process(RECORDS.after(first.block_number - 1)).findings

    assert [(f.revision, alert_of(f)["activity_id"]) for f in findings] == [(4, 1), (5, 2)]


@pytest.mark.slow
@settings(max_examples=12)
@given(st.lists(chains(most_blocks=12), min_size=2, max_size=4), st.data())
def test_after_any_reorgs_and_restarts_the_open_findings_are_those_of_the_final_chain(
    bundle, tmp_path_factory, branches, data
):
    path, chain = tmp_path_factory.mktemp("state") / "state.npz", branches[0].records()
    pipeline = a_pipeline(eager(bundle), undo_blocks=99)
    sent = findings_of(pipeline, chain)
    for branch in branches[1:]:
        fork = data.draw(st.sampled_from(blocks_of(chain)))
        pipeline.rollback(fork)
        with path.open("wb") as file:
            write_snapshot(file, pipeline.chain, pipeline)
        pipeline = a_pipeline(eager(bundle), undo_blocks=99)
        read_snapshot(path).restore_into(pipeline)
        sent += pipeline.process(branch.records().after(fork)).findings
        chain = ChainBatch.joined([through(chain, fork), branch.records().after(fork)])

    latest = {finding.uid: finding for finding in sent}
    standing = {uid: content(f) for uid, f in latest.items() if not f.cause.closes}
    straight = still_open(findings_of(a_pipeline(eager(bundle)), chain))
    assert standing == {f.uid: content(f) for f in straight}
    for uid, last in latest.items():
        assert [f.revision for f in sent if f.uid == uid] == list(range(1, last.revision + 1))
