from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.findings import BLOCK, TIMESTAMP, a_finding, a_signal, an_incident
from tests.library.labels.addresses import a_label
from tests.services.api.serving import HOSTILE, hexed
from txhound.alerts.finding import RevisionCause
from txhound.alerts.severity import Severity
from txhound.chain.networks import Chain
from txhound.labels.store import stored_labels

DRAIN = an_incident(value_usd=500)
GROWN = an_incident(
    a_signal(),
    a_signal(victim="another", block=BLOCK + 1, severity=Severity.CRITICAL),
    revision=2,
)


def test_the_queue_is_filtered_searched_sorted_and_paged(api):
    vault = a_label(hexed("vault"), "watch", name="Cold 100%", category="treasury")
    outflow = an_incident(
        a_signal("thief", "vault", BLOCK - 9, detector="outflow", severity=Severity.CRITICAL),
        value_usd=20,
        watched=(vault.address,),
        labels={vault.address: [vault]},
    )
    wallet = a_finding(block_timestamp=TIMESTAMP + 60, chain=Chain("bsc"), value_usd=9000)
    api.add_findings(DRAIN, wallet, outflow)

    for query, expected in [
        ({}, [outflow, DRAIN, wallet]),
        ({"sort": "dollars"}, [wallet, DRAIN, outflow]),
        ({"sort": "time", "order": "asc"}, [outflow, DRAIN, wallet]),
        ({"sort": "chain", "order": "asc"}, [wallet, outflow, DRAIN]),
        ({"sort": "detector"}, [wallet, outflow, DRAIN]),
        ({"sort": "group"}, [outflow, wallet, DRAIN]),
        ({"severity": "High"}, [outflow, DRAIN]),
        ({"min_dollars": 500}, [DRAIN, wallet]),
        ({"since": TIMESTAMP * 1000, "until": TIMESTAMP * 1000}, [DRAIN]),
        ({"chain": "BSC"}, [wallet]),
        ({"detector": "outflow"}, [outflow]),
        ({"detector": "flow"}, []),
        ({"group": "Treasury"}, [outflow]),
        ({"q": hexed("owner").upper()}, [DRAIN]),
        ({"q": wallet.uid}, [wallet]),
        ({"q": "drained COLD"}, [outflow]),
        ({"q": "cold%"}, []),
        ({"limit": 1, "offset": 1}, [DRAIN]),
    ]:
        assert api.uids(**query) == [it.uid for it in expected], query
    assert api.get("findings", limit=1)["total"] == 3
    assert api.call("findings", severty="high").status_code == 422


def test_a_true_finding_leaves_the_queue_and_its_suspect_stays_accused(api):
    api.add_findings(DRAIN)

    api.act(DRAIN, "acknowledge")
    api.act(DRAIN, "assign", assignee="second")
    api.act(DRAIN, "comment", note=HOSTILE + "\0")
    resolved = api.act(DRAIN, "resolve", "second", verdict=True, note="seen on chain").json()

    assert [(it["author"], it["text"]) for it in resolved["history"]] == [
        ("first", "acknowledged it"),
        ("first", "assigned it to second"),
        ("first", "commented"),
        ("second", "resolved it as true"),
    ]
    assert resolved["history"][2]["note"] == HOSTILE + "\0"
    assert (api.uids(), api.uids(status="resolved", assignee="second")) == ([], [DRAIN.uid])
    suspect = api.address("drainer")
    assert (suspect["is_accused"], suspect["is_listed"], suspect["findings"]) == (True, True, [])
    (label,) = stored_labels(api.settings)
    assert (label.address, label.kind, label.author) == (hexed("drainer"), "fraud", "second")


def test_verdicts_give_each_detector_its_precision_and_reopening_takes_one_back(api):
    others = [an_incident(a_signal(suspect)) for suspect in ("one", "two", "three")]
    api.add_findings(DRAIN, a_finding(), *others)
    for finding, verdict in ((DRAIN, False), (others[0], True), (others[1], True)):
        api.act(finding, "resolve", verdict=verdict)

    def records():
        every = api.get("overview")["detectors"]
        return [(it["detector"], it["open"], it["precision"]) for it in every]

    assert records() == [("approval-drain", 1, 2 / 3), ("wallet-model", 1, None)]
    assert [it["kind"] for it in api.address("drainer")["labels"]] == ["benign"]
    api.act(DRAIN, "reopen")
    assert records()[0] == ("approval-drain", 2, 1)
    assert (api.address("drainer")["labels"], api.address("drainer")["is_accused"]) == ([], True)


def test_a_false_finding_does_not_clear_a_listed_suspect(api):
    api.add_findings(DRAIN)
    api.add_labels(a_label(hexed("drainer")))

    refusal = api.act(DRAIN, "resolve", verdict=False, addresses=[hexed("drainer")])
    resolved = api.act(DRAIN, "resolve", verdict=False).json()

    assert (refusal.status_code, resolved["history"][0]["addresses"]) == (409, [])
    assert api.address("drainer")["risk"] == "high"


def test_a_resolved_finding_is_new_again_only_with_news_and_its_verdict_can_change(api):
    api.add_findings(DRAIN)
    api.act(DRAIN, "resolve", verdict=True)

    api.add_findings(replace(DRAIN, revision=2, value_usd=501))
    assert api.uids() == []
    api.add_findings(replace(GROWN, revision=3), DRAIN)
    assert api.uids(status="new", severity="critical") == [DRAIN.uid]
    api.act(DRAIN, "resolve", verdict=False)
    assert [it["kind"] for it in api.address("drainer")["labels"]] == ["benign"]


def test_an_action_on_what_its_author_has_not_seen_is_refused(api):
    api.add_findings(DRAIN)
    first_seen = api.finding(DRAIN)["version"]
    api.act(DRAIN, "comment", "second", note="a comment clashes with nothing")
    seen = api.act(DRAIN, "assign", version=first_seen).json()["version"]

    taken = api.act(DRAIN, "resolve", "second", verdict=False, version=first_seen)
    blind = api.act(DRAIN, "assign", "second")
    api.add_findings(GROWN)
    grown = api.act(DRAIN, "resolve", verdict=False, version=seen)
    api.add_findings(replace(GROWN, revision=3, cause=RevisionCause.ORPHANED))
    closed = api.act(DRAIN, "acknowledge")

    for reply, cause in (
        (taken, "first assigned it to first"),
        (blind, "first has it"),
        (grown, "has grown"),
        (closed, "reorg"),
    ):
        assert (reply.status_code, cause in reply.json()["detail"]) == (409, True)
    assert len(api.finding(DRAIN)["history"]) == 2


@pytest.mark.slow
def test_of_resolutions_that_race_on_two_replicas_exactly_one_wins(api, serve, any_database):
    replica = serve(api.tokens, api_database=any_database)
    findings = [an_incident(a_signal(suspect)) for suspect in range(5)]
    api.add_findings(*findings)

    with ThreadPoolExecutor(2) as pool:
        for finding in findings:
            replies = [
                pool.submit(own.act, finding, "resolve", verdict=own is api)
                for own in (api, replica)
            ]
            assert sorted(reply.result().status_code for reply in replies) == [200, 409]
            assert len(replica.finding(finding)["history"]) == 1


def test_a_merged_findings_suspects_are_accused_by_its_survivor(api):
    other = an_incident(a_signal("accomplice"))
    merged = replace(other, revision=2, cause=RevisionCause.MERGED, merged_into=DRAIN.uid)

    api.add_findings(DRAIN, other, merged)

    assert [it["uid"] for it in api.address("accomplice")["findings"]] == [DRAIN.uid]


def test_an_action_with_the_wrong_fields_says_which(serve):
    api = serve()
    api.add_findings(DRAIN)

    for kind, fields, cause in [
        ("resolve", {}, "verdict"),
        ("resolve", {"verdict": "yes"}, "verdict"),
        ("acknowledge", {"assignee": "second"}, "assignee"),
        ("comment", {"note": " "}, "note"),
        ("comment", {"note": "x" * 1001}, "1000"),
    ]:
        reply = api.act(DRAIN, kind, **fields)
        assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text
    assert api.act(a_finding(), "acknowledge").status_code == 404
