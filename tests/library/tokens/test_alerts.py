"""From transfers to `contract-model` alerts and scores."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import DAY, address, through
from tests.library.test_pipeline import shifted
from tests.library.tokens.tokens import SUPPLY, a_launch, a_rug_pull, eager_for_tokens, token_chains
from tests.ocsf_schema import validate_ocsf
from tests.pipelines import a_pipeline, eager, findings_of
from txhound.alerts.finding import RevisionCause
from txhound.alerts.ocsf import replay_alert
from txhound.alerts.severity import Severity
from txhound.analysis.explain import explain
from txhound.chain.addresses import to_hex
from txhound.chain.columns import address_words
from txhound.chain.networks import BSC, POLYGON
from txhound.models import scorers
from txhound.models.bundle import save_bundle
from txhound.state.snapshots import read_snapshot, write_snapshot

TOKEN = address("token")


@pytest.fixture(scope="module")
def eager_bundle(bundle):
    return eager_for_tokens(bundle)


def score_of(bundle, chain):
    pipeline = a_pipeline(bundle)
    pipeline.process(chain.records())
    return explain(pipeline, TOKEN).token.score


def write(chain, path):
    rows = [
        {name: to_hex(value) if isinstance(value, bytes) else value for name, value in row.items()}
        | {"value": str(int.from_bytes(row["value"]))}
        for row in chain.rows["token_transfers"]
    ]
    pl.DataFrame(rows).drop("is_nft").write_csv(path)
    return path


def test_the_shipped_model_ranks_a_rug_pull_above_the_same_launch_left_alone(bundle):
    assert score_of(bundle, a_rug_pull()) > 0.7 > score_of(bundle, a_launch())


def test_an_alert_names_the_token_its_related_tokens_and_exact_evidence_but_no_wallet(bundle):
    chain = a_rug_pull(a_launch(token="sibling"))
    pipeline = a_pipeline(eager_for_tokens(bundle, 0.7), POLYGON)

    finding = findings_of(pipeline, chain.records())[-1]

    alert = replay_alert(finding)
    validate_ocsf(alert)
    token, sibling = alert["resources"]
    withdrawal = alert["evidences"][0]["data"]
    assert (alert["finding_info"]["types"], alert["severity"]) == (["contract-model"], "Medium")
    assert (token["uid"], token["labels"]) == (to_hex(TOKEN), ["suspect", "contract"])
    assert (sibling["uid"], sibling["labels"]) == (to_hex(address("sibling")), ["contract"])
    assert 0 < sibling["data"]["weight"] < 1
    assert (sibling["data"]["shared_wallets"], sibling["data"]["same_creator"]) == (1, True)
    assert withdrawal["from_address"] == to_hex(address("pool of token"))
    assert (withdrawal["asset"], int(withdrawal["amount"])) == (token["uid"], SUPPLY * 894 // 1000)
    assert len(finding.top_model_signal.reasons) == 4
    assert "{" not in alert["finding_info"]["desc"]


def test_on_a_chain_that_it_was_not_validated_on_an_alert_is_low_and_says_so(eager_bundle):
    finding, *_ = findings_of(a_pipeline(eager_bundle, BSC), a_rug_pull().records())

    assert finding.severity is Severity.LOW
    assert finding.top_model_signal.caveat == "The model was not validated on BSC."


@pytest.mark.parametrize(
    ("chain", "skipped_blocks", "allow", "status"),
    [
        (a_rug_pull(), 1, [], "older"),
        (a_rug_pull(buyers=0), 0, [], "short-history"),
        (a_rug_pull(), 0, [TOKEN], "allowed"),
    ],
)
def test_whatever_their_score_some_tokens_raise_no_alert_and_explain_says_why(
    eager_bundle, chain, skipped_blocks, allow, status
):
    pipeline, records = a_pipeline(eager_bundle, allow=allow), chain.records()

    assert findings_of(pipeline, records.after(records.first_block + skipped_blocks - 1)) == []
    assert explain(pipeline, TOKEN).token.status == status


def test_explain_tells_a_token_on_disk_and_a_bundle_without_a_model_from_an_unseen_one(
    bundle, fixed_bundle
):
    records = a_launch(a_launch(), token="newer").records()
    small, old = a_pipeline(bundle, max_contracts=1), a_pipeline(fixed_bundle)

    assert findings_of(small, records) == findings_of(old, records) == []
    assert small.usage()["contracts"].evictions == 1
    assert explain(small, TOKEN).token.status == "low-scoring"
    assert explain(small, address("newer")).token.status == "low-scoring"
    assert explain(old, TOKEN).token.status == "no-model"
    assert explain(old, address("nobody")).token is None


@pytest.mark.slow
@settings(max_examples=6)
@given(token_chains(tokens=3), st.integers(1, 12), st.integers(0, 9))
def test_batch_size_the_cache_and_the_year_change_no_bit_of_a_score(
    eager_bundle, chain, rows, years
):
    records, seconds = chain.records(), years * 52 * 7 * DAY
    expected = findings_of(a_pipeline(eager_bundle), records)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scorers, "_MAX_CACHED", 1)
        assert findings_of(a_pipeline(eager_bundle), records, rows) == expected
    moved = findings_of(a_pipeline(eager_bundle), shifted(records, seconds // 12, seconds))
    assert [(f.uid, f.top_model_signal.score, f.top_model_signal.reasons) for f in moved] == [
        (f.uid, f.top_model_signal.score, f.top_model_signal.reasons) for f in expected
    ]


def test_alerts_on_wallets_and_tokens_come_in_block_order_at_any_batch_size(eager_bundle):
    chain = a_launch()
    for victim in range(6):
        chain.later(600).pay(f"victim {victim}", "thief", 1 + victim)
    whole = findings_of(a_pipeline(eager(eager_bundle)), chain.records())

    assert whole[0].detectors + whole[-1].detectors == ["contract-model", "wallet-model"]
    assert findings_of(a_pipeline(eager(eager_bundle)), chain.records(), rows=1) == whole


def test_a_related_token_that_has_not_changed_is_encoded_once(eager_bundle):
    pipeline = a_pipeline(eager_bundle)
    records = a_launch(a_launch(token="sibling", buyers=0), buyers=30).records()
    before = pipeline.scorer.tokens.graphs_encoded

    due = sum(pipeline.process(batch).due.tokens.can_alert().sum() for batch in records.split(1))

    assert pipeline.scorer.tokens.graphs_encoded - before == due + 1


def test_a_reorg_after_a_restart_closes_the_alert_that_it_orphans(eager_bundle, tmp_path):
    records, path = a_launch().records(), tmp_path / "state.npz"
    first, second = (a_pipeline(eager_bundle, undo_blocks=99) for _ in range(2))
    raised = findings_of(first, records)
    with path.open("wb") as file:
        write_snapshot(file, first.chain, first)

    read_snapshot(path).restore_into(second)
    second.rollback(records.first_block)
    (closed,) = second.process(through(records, -1)).findings

    assert closed == replace(raised[-1], revision=len(raised) + 1, cause=RevisionCause.ORPHANED)
    assert (
        findings_of(second, records.after(records.first_block))[0].cause is RevisionCause.REOPENED
    )


@pytest.mark.slow
def test_scores_has_a_row_for_each_token_as_of_its_last_transfer(txhound, bundle, tmp_path):
    save_bundle(eager_for_tokens(bundle, 0.7), tmp_path / "bundle")

    def scan(chain, *flags):
        history, scores = write(chain, tmp_path / "transfers.csv"), tmp_path / "scores.csv"
        ending = txhound(
            "scan", history, "--scores", scores, "--model", tmp_path / "bundle", *flags
        )
        assert ending.code == 0, ending.err
        return pl.read_csv(scores).filter(kind="contract"), ending

    alone, _ = scan(a_rug_pull(), "--save-state", tmp_path / "state.npz")
    longer = a_launch(a_rug_pull(), token="sibling")
    both, ending = scan(longer, "--batch-size", 3)
    resumed, _ = scan(longer, "--state", tmp_path / "state.npz")

    assert both.filter(address=to_hex(TOKEN)).equals(alone)
    assert resumed.equals(both)
    assert dict(both.select("address", "flagged").rows()) == {
        to_hex(TOKEN): True,
        to_hex(address("sibling")): False,
    }
    assert both["dlg_gnn"].is_between(0, 1).all()
    assert both["xgboost"].is_null().all()
    assert "on 1 finding: 1 Low." in ending.err


def test_explain_shows_a_tokens_related_tokens_in_text_and_json(txhound, tmp_path):
    history = write(a_rug_pull(a_launch(token="sibling")), tmp_path / "transfers.csv")

    text, document = (txhound("explain", to_hex(TOKEN), history, *f).out for f in ([], ["--json"]))

    token = json.loads(document)["token"]
    assert f"{to_hex(address('sibling'))}  weight" in text
    assert f"{token['score']:.4f}" in text
    assert token["features"]["withdrawals"] == 1
    assert [related["address"] for related in token["related"]] == [to_hex(address("sibling"))]


def test_a_token_that_an_earlier_txhound_evicted_is_still_explained_so(bundle):
    pipeline = a_pipeline(bundle)
    state = pipeline.checkpoint()
    evictions = np.array([(address_words([TOKEN])[0], 7)], state["contracts.evictions"].dtype)

    pipeline.restore(state | {"contracts.evictions": evictions})

    assert explain(pipeline, TOKEN).token.status == "evicted"
