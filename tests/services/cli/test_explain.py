import json
import shutil

import pytest

from tests import ROOT
from tests.chains import a_chain, a_phishing_chain, address
from tests.findings import BLOCK, a_signal
from tests.library.labels.addresses import a_label
from tests.pipelines import a_pipeline, changed, scored_batch
from txhound.alerts.inputs import RuleOutput
from txhound.alerts.severity import Severity
from txhound.analysis.explain import explain
from txhound.chain.addresses import to_hex
from txhound.wallets.features import WALLET_FEATURES


@pytest.fixture
def alert(txhound, simulated_folder, tmp_path):
    out = txhound("scan", simulated_folder, "--save-state", tmp_path / "state.npz").out
    alerts = map(json.loads, out.splitlines())
    return next(it for it in alerts if it["finding_info"]["types"] == ["wallet-model"])


@pytest.mark.slow
def test_files_and_a_saved_state_explain_a_suspect_alike(
    txhound, simulated_folder, tmp_path, alert
):
    suspect = alert["resources"][0]["uid"]

    from_files = txhound("explain", "0x" + suspect[2:].upper(), simulated_folder, "--json")
    from_state = txhound("explain", suspect, "--state", tmp_path / "state.npz", "--json")

    explanation = json.loads(from_files.out)
    assert from_state.out == from_files.out
    assert (explanation["status"], explanation["finding_uid"]) == (
        "alerted",
        alert["finding_info"]["uid"],
    )
    assert explanation["features"].keys() == WALLET_FEATURES.keys()
    assert explanation["model_scores"].keys() == {"xgboost", "gcn", "ppo"}
    assert isinstance(explanation["neighbours"][0]["largest_transfer"]["value_wei"], str)
    text = txhound("explain", suspect, simulated_folder).out
    assert explanation["reasons"][0] in text
    assert f"{explanation['score']:.4f}" in text
    internals = txhound("explain", suspect, simulated_folder, "--internals").out
    assert explanation["model_reasons"][0] in internals
    assert explanation["model_reasons"][0] not in text


@pytest.mark.slow
def test_an_allowed_address_has_no_alert_and_is_said_to_be_allowed(
    txhound, simulated_folder, alert
):
    suspect = alert["resources"][0]["uid"]

    assert (
        alert["finding_info"]["uid"]
        not in txhound("scan", simulated_folder, "--allow", suspect).out
    )
    assert ": allowed\n" in txhound("explain", suspect, simulated_folder, "--allow", suspect).out


@pytest.mark.parametrize(
    ("name", "status", "manifest"),
    [
        ("thief", "alerted", {}),
        ("stranger", "unseen", {}),
        ("dusted", "unseen", {}),
        ("pool", "contract", {}),
        ("mule", "low-scoring", {"threshold": 1}),
        ("victim 29", "short-history", {"threshold": 1e-9}),
        ("thief", "small-takings", {"threshold": 1e-9, "least_received": 1000}),
    ],
)
def test_the_reason_for_having_no_alert_is_given(bundle, name, status, manifest):
    chain = a_phishing_chain().later().pay("sprayer", "dusted", 1e-6)
    chain.pay("sprayer", None, 0, contract_address=address("pool"))
    pipeline = a_pipeline(changed(bundle, **manifest), max_addresses=20)
    pipeline.process(chain.records())

    explanation = explain(pipeline, address(name))

    assert (explanation.address, explanation.status) == (to_hex(address(name)), status)
    assert (explanation.score is None) == (status == "unseen")


def test_a_wallet_that_left_the_cache_is_explained_as_if_it_had_not(bundle):
    small, large = (a_pipeline(bundle, max_addresses=size) for size in (2, 1000))
    for pipeline in (small, large):
        pipeline.process(a_phishing_chain().records())

    explanation = explain(small, address("victim 0"))

    assert small.usage()["features"].evictions > 20
    assert explanation.score is not None
    assert explanation == explain(large, address("victim 0"))


def test_a_wallet_that_became_alertable_between_milestones_is_said_to_be_waiting(bundle):
    chain = a_chain()
    for payer in range(8):
        chain.later().pay(payer, "thief", 1)
    pipeline = a_pipeline(changed(bundle, threshold=1e-9, least_received=7.5))
    pipeline.process(chain.records())

    assert explain(pipeline, address("thief")).status == "awaiting-milestone"


def test_a_sanctioned_address_that_was_never_seen_is_listed_and_not_unseen(bundle):
    pipeline, group = a_pipeline(bundle), address("group")
    pipeline.relabel([a_label(to_hex(group), source="ofac", name="A GROUP", category="sanction")])

    explanation = explain(pipeline, group)

    assert explanation.status == "listed"
    assert explanation.summary.startswith('It is sanctioned by ofac as "A GROUP".')


def test_a_victim_that_only_tokens_show_is_named_with_the_findings_present_severity(bundle):
    pipeline, victim = a_pipeline(bundle), address("owner")
    first, graver = (
        a_signal(severity=Severity.LOW),
        a_signal(block=BLOCK + 1, severity=Severity.CRITICAL),
    )
    for signal in (first, graver):
        pipeline.alerter.process(scored_batch(rules=RuleOutput([(signal,)])), signal.block_number)

    explanation = explain(pipeline, victim)

    assert (explanation.status, explanation.findings) == ("named", [])
    assert [(it.severity, it.roles) for it in explanation.named_in] == [("Critical", ["victim"])]
    assert [it.severity for it in explain(pipeline, address("drainer")).findings] == ["Critical"]


def test_a_models_finding_is_given_at_its_present_severity(bundle):
    pipeline, chain = a_pipeline(bundle), a_phishing_chain()
    pipeline.process(chain.records())
    drain = a_signal("thief", block=chain.block + 1)
    pipeline.alerter.process(scored_batch(rules=RuleOutput([(drain,)])), drain.block_number)

    assert "Its finding is now High." in explain(pipeline, address("thief")).summary


@pytest.mark.slow
def test_one_services_snapshot_is_explained_with_its_siblings_or_without(txhound, tmp_path):
    folder = shutil.copytree(ROOT / "tests/released/services_v4", tmp_path / "ethereum")

    def explained(name):
        return txhound("explain", to_hex(address("thief")), "--state", folder / name, "--json")

    whole = explained("")
    assert explained("features.npz").out == explained("alerter.npz").out == whole.out
    (folder / "alerter.npz").unlink()
    alone = explained("features.npz")
    assert json.loads(alone.out)["score"] == json.loads(whole.out)["score"] is not None
    assert "no earlier finding is known" in alone.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["0x12", "."], "is not an address"), (["0x" + "1" * 40], "--state FILE")],
)
def test_bad_usage_is_explained(txhound, arguments, cause):
    code, _, err = txhound("explain", *arguments)

    assert code == 2
    assert cause in err
