from dataclasses import replace

import pytest

from tests.chains import address
from tests.findings import a_finding
from tests.services.graph.graphs import ETHEREUM, alert_of, hex_of
from txhound.alerts.severity import Severity
from txhound.errors import InputError

FINDING = a_finding(suspect=hex_of("thief"))
ALERT = alert_of(FINDING)
ALERTS = """
MATCH (f:Alert {stream: $stream})
RETURN f.revision AS revision, f.severity AS severity, f.closed AS closed,
       COLLECT { MATCH (f)-[n:NAMES]->(a) RETURN [n.role, a.address] ORDER BY n.role } AS names
"""


def test_the_highest_sequence_wins_whatever_the_order_of_calls(graph):
    for sequence, score in ((2, 0.2), (3, 0.3), (1, 0.1), (2, 0.2)):
        graph.score("alice", score, block=1000 + sequence, sequence=sequence)

    alice = graph.node("alice")
    assert (alice["score"], alice["score_block"], alice["score_bundle"]) == (0.3, 1003, "v1")


def test_the_later_row_of_a_call_wins(graph, small_transactions):
    addresses = [address(name) for name in "abcda"]
    graph.store.write_scores(ETHEREUM, 0, addresses, [1, 1, 1, 1, 2], [0.9, 0, 0, 0, 0.4], "v1")

    assert graph.node("a")["score"] == 0.4
    assert graph.store.counts()["scored"] == 4


@pytest.mark.parametrize("calls", [[[0], [1]], [[1], [0], [1]], [[1, 0, 1, 0]]])
def test_the_highest_revision_of_an_alert_replaces_the_others_and_their_links(graph, calls):
    worse = replace(FINDING, revision=2, severity=Severity.HIGH)
    revisions = [alert_of(FINDING, funder="bystander"), alert_of(worse, victim="alice")]
    for call in calls:
        graph.store.write_alerts([revisions[i] for i in call])

    names = [["suspect", hex_of("thief")], ["victim", hex_of("alice")]]
    assert graph.query(ALERTS) == [
        {"revision": 2, "severity": "High", "closed": False, "names": names}
    ]
    assert graph.node("bystander") is None


def test_a_closure_marks_its_alert_closed(graph):
    graph.store.write_alerts([ALERT, alert_of(replace(FINDING, revision=2)) | {"activity_id": 3}])

    assert graph.query(ALERTS)[0]["closed"] is True


def test_a_coverage_gap_is_an_alert_that_names_nobody(graph):
    kept = "format_version revision replay chain chain_id block_number reasons caveats"
    gap = ALERT | {
        "finding_info": {"uid": "gap", "title": "A block is missing", "types": ["coverage-gap"]},
        "resources": [],
        "evidences": [],
        "unmapped": {name: ALERT["unmapped"][name] for name in kept.split()},
    }
    graph.store.write_alerts([gap])

    assert [alert["names"] for alert in graph.query(ALERTS)] == [[]]


@pytest.mark.parametrize(
    "garbage",
    [
        {},
        [ALERT],
        ALERT | {"class_uid": 1001},
        ALERT | {"time": 10**18},
        ALERT | {"resources": [{"uid": "thief", "labels": ["suspect"]}]},
        ALERT | {"finding_info": ALERT["finding_info"] | {"title": "\ud800"}},
        ALERT | {"unmapped": ALERT["unmapped"] | {"chain": "no/chain"}},
        ALERT | {"unmapped": ALERT["unmapped"] | {"revision": 2**63}},
        ALERT | {"unmapped": ALERT["unmapped"] | {"format_version": 2}},
    ],
)
def test_what_is_not_an_alert_is_refused_before_anything_is_written(graph, garbage):
    with pytest.raises(InputError, match="not a txhound alert"):
        graph.store.write_alerts([ALERT, garbage])

    assert graph.contents() == []
