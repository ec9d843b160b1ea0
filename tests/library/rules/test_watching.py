"""Watched addresses are told and never accused, and every alert gives their names."""

import json

import pytest

from tests.chains import a_chain, a_phishing_chain, address
from tests.library.labels.addresses import a_label
from tests.library.rules.running import findings_of, still_open
from tests.ocsf_schema import validate_ocsf
from tests.pipelines import a_pipeline
from txhound.alerts.advice import ADVICE
from txhound.alerts.ocsf import replay_alert
from txhound.alerts.severity import Severity
from txhound.chain.addresses import to_hex
from txhound.errors import InputError
from txhound.labels.watch import named_watch_claims
from txhound.rules.registry import DETECTORS
from txhound.settings import load_settings

HOT, THIEF = (to_hex(address(name)) for name in ("hot", "thief"))
# The first example of EIP-55, and the same with one digit changed.
CHECKSUMMED = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
MISTYPED = CHECKSUMMED.replace("605", "606")


def test_a_tainted_deposit_accuses_neither_the_hot_wallet_nor_its_customers():
    chain = a_chain().pay("thief", "hot", 50)
    for customer in range(5):
        chain.later().pay("hot", customer, 10)

    (finding,) = still_open(findings_of(chain.records(), [a_label(THIEF)], watch=[HOT]))

    assert (finding.suspects, finding.watched) == ([THIEF], (HOT,))
    assert finding.severity is Severity.HIGH


def test_neither_a_model_nor_a_list_accuses_a_watched_address(bundle):
    records = a_phishing_chain().records()
    watching = a_pipeline(bundle, watch=[THIEF])
    watching.relabel([a_label(THIEF)])

    assert a_pipeline(bundle).process(records).findings[0].suspects == [THIEF]
    assert not any(THIEF in it.suspects for it in watching.process(records).findings)


def test_a_bait_on_a_watched_address_pages_nobody_and_a_payment_to_it_does():
    peer = address("peer")
    fake = peer[:3] + bytes(range(14)) + peer[-3:]
    chain = a_chain().pay("hot", peer, 1).later().pay(fake, "hot", 1e-9)

    (bait,) = findings_of(chain.records(), watch=[HOT])
    paid = findings_of(chain.later().pay("hot", fake, 1).records(), watch=[HOT])

    assert (bait.severity, paid[-1].severity) == (Severity.MEDIUM, Severity.CRITICAL)


def test_names_are_in_the_alert_as_inert_text():
    groups = {"Hot": {"addresses": {HOT: "Hot\x1b[31m\u202e {0} \\1 <b>" + "x" * 500}}}
    records = a_chain().pay("thief", "hot", 50).records()

    (finding,) = findings_of(records, [a_label(THIEF, name="Fake_Phishing1")], watch_groups=groups)

    validate_ocsf(alert := replay_alert(finding))
    listed, own = (resource["name"] for resource in alert["resources"])
    assert listed == "Fake_Phishing1"
    assert own.startswith("Hot\\x1b[31m\\u202e {0} \\1 <b>x")
    assert len(own) == 100
    assert all(f'("{name}")' in alert["message"] for name in (listed, own))
    assert alert["message"].isprintable()


def test_every_detector_says_what_to_do():
    assert set(ADVICE) == set(DETECTORS)


@pytest.mark.parametrize(
    "text",
    [
        f"address,name,group\n{HOT},Main,Exchange\n",
        f"Our wallets\n\nGroup;Wallet Address;Name\r\nexchange;{HOT.upper()};Main\r\n;;\r\n",
        f"{HOT}\tMain\texchange\n",
        json.dumps([{"address": HOT, "name": "Main", "group": "exchange"}]),
    ],
)
def test_a_file_of_ones_own_addresses_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "ours.csv").write_text(text)

    (claim,) = named_watch_claims(load_settings(watch_file=tmp_path / "ours.csv"))

    assert (claim.address, claim.kind, claim.name) == (HOT, "watch", "Main")
    assert claim.groups == ["exchange"]


def test_an_address_may_be_in_several_groups_and_on_one_chain(tmp_path):
    rows = f"address,group,chain\n{HOT},a,\n{HOT},b,\n{THIEF},a,Base\n"
    (tmp_path / "ours.csv").write_text(rows)

    claims = named_watch_claims(load_settings(watch_file=tmp_path / "ours.csv"))

    assert [(it.groups, it.chain) for it in claims] == [(["a", "b"], None), (["a"], "base")]
    (tmp_path / "ours.csv").write_text(rows.replace("Base", "Bsae"))
    with pytest.raises(InputError, match="row 4: this address is on Bsae"):
        named_watch_claims(load_settings(watch_file=tmp_path / "ours.csv"))


@pytest.mark.parametrize("place", ["watch", "allow", "watch_groups", "watch_file"])
def test_a_mistyped_checksummed_address_is_refused(tmp_path, place):
    def read(typed):
        (path := tmp_path / "ours.csv").write_text(typed)
        given = {"watch_groups": {"a": {"addresses": {typed: ""}}}, "watch_file": path}
        named_watch_claims(load_settings(**{place: given.get(place, [typed])}))

    for typed in (CHECKSUMMED, MISTYPED.lower(), MISTYPED.upper()):
        read(typed)
    with pytest.raises(InputError, match="fail the checksum"):
        read(MISTYPED)
