import json

import pytest

from tests.chains import a_chain, a_phishing_chain, address
from tests.pipelines import a_pipeline, changed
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


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["0x12", "."], "is not an address"), (["0x" + "1" * 40], "--state FILE")],
)
def test_bad_usage_is_explained(txhound, arguments, cause):
    code, _, err = txhound("explain", *arguments)

    assert code == 2
    assert cause in err
