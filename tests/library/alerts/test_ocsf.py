import json
import re
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import ValidationError

from tests import ROOT
from tests.findings import (
    SUSPECT,
    TIMESTAMP,
    a_finding,
    a_neighbour,
    a_signal,
    an_address,
    an_incident,
)
from tests.ocsf_schema import validate_ocsf
from txhound.alerts.ocsf import to_ocsf
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Activity, CitedFlow, Neighbour, Role
from txhound.chain.networks import BSC, NETWORKS

FORMAT_PAGE = ROOT / "docs" / "alert-format.md"

addresses = st.integers().map(an_address)
counts = st.integers(0, 2**32)
coins = st.floats(0, 2**256 / 10**18)
scores = st.floats(0, 1)
transfers = st.builds(
    CitedFlow,
    st.none() | st.binary(min_size=32, max_size=32).map(lambda word: "0x" + word.hex()),
    counts,
    counts,
    addresses,
    addresses,
    st.integers(0, 2**256 - 1),
)
findings = st.builds(
    a_finding,
    uid=st.uuids().map(str),
    chain=st.sampled_from(list(NETWORKS)),
    severity=st.sampled_from(Severity),
    reasons=st.lists(st.text()).map(tuple),
    caveat=st.none() | st.text(),
    revision=st.integers(1, 99),
    detector=st.sampled_from(["wallet-model", "address-poisoning"]),
    suspect=addresses,
    score=scores,
    model_scores=st.lists(st.tuples(st.text(), scores), max_size=3).map(tuple),
    activity=st.builds(Activity, counts, counts, coins, coins, counts, counts, counts),
    neighbours=st.lists(st.builds(Neighbour, addresses, coins, coins, transfers)).map(tuple),
    block_number=counts,
    block_timestamp=counts,
)


def an_alert(**changes):
    return to_ocsf(a_finding(**changes), detected_at_ms=1_800_000_000_000, replay=True)


def fields(value, path=""):
    """The path and type of every leaf."""
    if isinstance(value, dict):
        return {f for key, inner in value.items() for f in fields(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {f for inner in value for f in fields(inner, f"{path}[]")} | {(path, list)}
    return {(path, type(value))}


@pytest.mark.slow
@given(findings, st.booleans())
def test_any_finding_is_valid_json_and_ocsf_with_the_usual_keys_and_types(finding, replay):
    alert = to_ocsf(finding, detected_at_ms=1, replay=replay)
    validate_ocsf(alert)
    assert json.loads(json.dumps(alert, allow_nan=False)) == alert
    usual = fields(an_alert(caveat="A caveat."))
    assert fields(alert) - usual <= {(".evidences[].data.transaction_hash", type(None))}
    assert all("[]" in path for path, _ in usual - fields(alert))


@given(transfers)
def test_evidence_amounts_are_exact(transfer):
    (evidence,) = an_alert(neighbours=(Neighbour(SUSPECT, 0, 0, transfer),))["evidences"]
    assert evidence["data"]["amount_wei"] == str(transfer.value_wei)
    assert Decimal(evidence["data"]["amount"]) == Decimal(f"{transfer.value_wei}e-18")


@pytest.mark.parametrize(
    "damage",
    [
        lambda alert: alert.pop("finding_info"),
        lambda alert: alert.update(class_uid=2001),
        lambda alert: alert.update(severity_id=42),
        lambda alert: alert.update(time="yesterday"),
        lambda alert: alert.update(chain="ethereum"),
        lambda alert: alert.update(verdict_id=1),
        lambda alert: [alert["resources"][0].pop(key) for key in ("uid", "name")],
        lambda alert: alert["evidences"][0].update(url="https://example.org"),
    ],
    ids=["missing", "class", "enum", "type", "unknown", "profile", "resource", "evidence"],
)
def test_the_validator_rejects_a_broken_alert(damage):
    alert = an_alert()
    damage(alert)
    with pytest.raises(ValidationError):
        validate_ocsf(alert)


def test_a_later_revision_is_an_update_of_the_same_finding():
    first, second = an_alert(uid="f"), an_alert(uid="f", revision=2)
    assert (first["activity_id"], first["type_uid"]) == (1, 200401)
    assert (second["activity_id"], second["type_uid"]) == (2, 200402)
    assert first["finding_info"]["uid"] == second["finding_info"]["uid"] == "f"
    assert (first["metadata"]["uid"], second["metadata"]["uid"]) == ("f:1", "f:2")


def test_two_runs_differ_only_in_the_detection_time():
    early, late = (to_ocsf(a_finding(), detected_at_ms=ms, replay=True) for ms in (1, 2))
    assert [alert["metadata"].pop("processed_time") for alert in (early, late)] == [1, 2]
    assert early == late
    assert early["time"] == TIMESTAMP * 1000


def test_only_the_suspect_is_given_a_role():
    assert [(r["uid"], r["labels"]) for r in an_alert()["resources"]] == [(SUSPECT, ["suspect"])]


@pytest.mark.parametrize(
    ("labels", "role"),
    [
        (["suspect"], (2, "Actor")),
        (["suspect", "contract"], (2, "Actor")),
        (["victim"], (1, "Target")),
        (["victim", "impersonated"], (1, "Target")),
        (["impersonated"], (3, "Affected")),
        (["contract"], (4, "Related")),
        (["funder"], (4, "Related")),
        (["service"], (4, "Related")),
    ],
)
def test_a_generic_reader_can_tell_suspect_from_victim(labels, role):
    signal = a_signal(parties=tuple((SUSPECT, Role(label)) for label in labels))

    alert = to_ocsf(an_incident(signal), detected_at_ms=1, replay=True)

    validate_ocsf(alert)
    (resource,) = alert["resources"]
    assert (resource["role_id"], resource["role"]) == role
    assert resource["labels"] == labels


def test_evidence_links_to_its_transaction_or_else_to_its_block():
    neighbours = (
        a_neighbour("a", paid=1, transaction_hash="0xabc"),
        a_neighbour("b", paid=1, transaction_hash=None, block_number=7),
    )
    evidences = an_alert(chain=BSC, neighbours=neighbours)["evidences"]
    assert [e["url"]["url_string"] for e in evidences] == [
        "https://bscscan.com/tx/0xabc",
        "https://bscscan.com/block/7",
    ]
    assert {e["data"]["asset"] for e in evidences} == {"BNB"}


def test_the_texts_give_the_reasons_and_the_caveat():
    alert = an_alert(reasons=("First.", "Second."), caveat="Beware.", severity=Severity.LOW)
    assert alert["message"] == f"Suspected fraud by {SUSPECT} on Ethereum. First. Beware."
    assert alert["finding_info"]["desc"] == ("First. Second. Beware.")
    assert (alert["severity_id"], alert["severity"]) == (2, "Low")


def test_scores_are_rounded_to_four_places():
    alert = an_alert(score=0.912345, model_scores=(("gcn", 0.87656),))
    assert (alert["unmapped"]["score"], alert["confidence_score"]) == (0.9123, 91)
    assert alert["unmapped"]["model_scores"] == [{"model": "gcn", "score": 0.8766}]


def test_the_documented_example_is_valid_and_has_the_fields_of_a_real_alert():
    example = json.loads(re.search(r"```json(.*?)```", FORMAT_PAGE.read_text(), re.DOTALL)[1])
    validate_ocsf(example)
    assert fields(example) == fields(an_alert())
