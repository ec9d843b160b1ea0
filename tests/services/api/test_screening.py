from dataclasses import replace

import numpy as np

from tests.chains import DAY, a_chain, address
from tests.findings import a_hash, a_signal, an_incident
from tests.library.labels.addresses import a_label
from tests.library.rules.test_poisoning import FAKE, PAYEE, VICTIM, like, send
from tests.services.api.serving import alert_of, hexed, recently
from txhound.alerts.finding import RevisionCause
from txhound.alerts.severity import Severity
from txhound.chain.networks import ETHEREUM
from txhound.labels.label import Withdrawal
from txhound_services.api_store import activity


def test_what_was_never_seen_is_unknown_and_says_how_stale_that_is(api):
    empty = api.address("stranger")
    api.add_blocks(a_chain(**recently()).pay("payer", "shop", 1).later().pay("payer", "shop", 1))
    stranger, shop = api.address("stranger"), api.address("shop")
    elsewhere = api.get(f"addresses/BSC/{hexed('shop')}")
    transaction = api.get(f"transactions/ethereum/{a_hash('any')}")

    assert {it["risk"] for it in (empty, stranger, elsewhere, transaction)} == {"unknown"}
    assert [(it["as_of_block"], it["is_stale"]) for it in (empty, elsewhere)] == [(None, True)] * 2
    assert (transaction["as_of_block"], transaction["is_stale"]) == (1001, False)
    assert 100 < stranger["age_seconds"] < 300
    assert (shop["risk"], shop["first_block"], shop["score"]) == ("low", 1000, None)


def test_an_old_block_or_a_lagging_alerter_makes_an_answer_stale(api):
    now = recently()["time"]
    api.add_blocks(a_chain(time=now - 3 * DAY).pay("payer", "shop", 1))
    old = api.address("shop")
    api.add_blocks(a_chain(block=2000, time=now).pay("payer", "shop", 1))
    api.write(activity.mark_examined, ETHEREUM, 1000, now - 3 * DAY)

    for answer in (old, api.address("shop")):
        assert answer["is_stale"]
        assert answer["reasons"][-1] == "This is stale: it leaves out the last 3.0 days."


def test_a_suspect_is_accused_until_its_finding_closes_and_a_victim_never_is(api):
    drain = an_incident(a_signal(severity=Severity.CRITICAL))
    cited = f"transactions/ethereum/{alert_of(drain)['evidences'][0]['data']['transaction_hash']}"
    api.add_findings(drain)
    suspect, victim, transaction = api.address("drainer"), api.address("owner"), api.get(cited)
    api.add_findings(replace(drain, revision=2, cause=RevisionCause.ORPHANED))

    assert (suspect["risk"], suspect["is_accused"]) == ("critical", True)
    assert (victim["risk"], victim["is_accused"]) == ("low", False)
    assert [it["roles"] for it in victim["findings"]] == [["victim"]]
    assert (transaction["risk"], transaction["findings"][0]["uid"]) == ("critical", drain.uid)
    assert (api.address("drainer")["is_accused"], api.get(cited)["risk"]) == (False, "unknown")
    assert api.get(cited)["findings"][0]["closure_reason"] == "reorg"


def test_lists_name_an_address_and_expose_its_peers_whichever_came_first(api):
    thief = a_label(hexed("thief"), name="Fake airdrop")
    api.add_labels(thief, a_label(hexed("exchange"), "service", name="An exchange"))
    chain = a_chain().pay("victim", "thief", 1).later().pay("thief", "mule", 2)
    chain.pay("thief", "dusted", 0.0001).pay("gang", "fence", 1).pay("payer", "gang", 1)
    api.add_blocks(chain)
    api.add_labels(a_label(hexed("gang"), category="sanction", source="ofac"))

    risks = {"thief": "high", "gang": "critical", "exchange": "low", "mule": "medium"}
    risks |= {"victim": "low", "dusted": "low", "fence": "high", "payer": "medium"}
    assert {name: api.address(name)["risk"] for name in risks} == risks
    assert api.address("exchange")["name"] == "An exchange"
    (exposure,) = api.address("mule")["exposure"]
    assert (exposure["name"], exposure["direction"]) == ("Fake airdrop", "received")

    withdrawal = Withdrawal(by_analyst=True)
    api.add_labels(a_label(thief.address, withdrawal=withdrawal, decided_at_ms=2))
    api.add_labels(thief)
    assert [api.address(name)["risk"] for name in ("thief", "mule")] == ["low", "low"]


def test_a_payment_to_a_look_alike_of_the_senders_own_payee_is_risky(api):
    chain = send(a_chain().pay("other", "shop", 1), VICTIM, PAYEE, 5 * 10**9)
    send(chain, VICTIM, FAKE, 0, signer="operator")
    api.add_blocks(send(chain, VICTIM, FAKE, 777, "counterfeit", signer="operator"))

    for fake in (FAKE, like(PAYEE, 7, 0), like(PAYEE, 0, 7)):
        answer = api.payment(VICTIM, fake)
        assert (answer["risk"], answer["was_paid_before"]) == ("high", False)
        assert [it["address"] for it in answer["lookalike_of"]] == [hexed(PAYEE)]
    assert api.payment(VICTIM, like(PAYEE, 0, 4))["lookalike_of"] == []
    assert api.payment("other", FAKE)["lookalike_of"] == []
    assert api.payment("stranger", PAYEE)["risk"] == "unknown"

    api.add_blocks(a_chain(block=2000).pay(VICTIM, FAKE, 1))
    real = api.payment(VICTIM, PAYEE)
    assert (real["risk"], real["was_paid_before"], real["lookalike_of"]) == ("low", True, [])
    assert api.payment(VICTIM, FAKE)["risk"] == "high"


def test_the_latest_score_stands_until_a_reorg_removes_its_block(api):
    def scored(block, score):
        layout = [("address", "V20"), ("block", "i8"), ("score", "f8")]
        return np.array([(address("thief"), block, score)], layout)

    for block, score in ((7, 0.75), (5, 0.5)):
        api.write(activity.add_scores, ETHEREUM, scored(block, score), scored(0, 0)[:0])
    latest = api.address("thief")
    api.write(activity.revert_scores, ETHEREUM, 6)

    assert (latest["score"], latest["token_score"]) == (0.75, None)
    assert api.address("thief")["score"] is None


def test_a_batch_gives_the_single_answers_in_order(api):
    api.add_findings(an_incident())
    names = "owner", "drainer", "owner"
    payments = [{"sender": hexed("payer"), "receiver": hexed(name)} for name in names]
    upper = [hexed(name).upper() for name in names]

    assert api.get("addresses/ethereum", {"addresses": upper}) == list(map(api.address, names))
    assert api.get("payments/ethereum", {"payments": payments}) == [
        api.payment("payer", name) for name in names
    ]
    assert api.get("transactions/ethereum", {"hashes": [a_hash(1)]}) == [
        api.get(f"transactions/ethereum/{a_hash(1)}")
    ]


def test_a_wrong_checksum_or_chain_is_refused_rather_than_called_unknown(serve):
    api, mistyped = serve(), "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAeD"

    checksum = api.call(f"addresses/ethereum/{mistyped}")
    chain = api.call(f"addresses/etherium/{hexed('shop')}")

    assert (checksum.status_code, chain.status_code) == (422, 404)
    assert "checksum" in checksum.json()["detail"]
    assert "ethereum" in chain.json()["detail"]
