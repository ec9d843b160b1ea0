"""Runs each query of docs/graph.md, under its heading there."""

import re

import pytest

from tests import ROOT
from tests.services.graph.graphs import hex_of, write_theft

PAGE = (ROOT / "docs" / "graph.md").read_text(encoding="utf-8")
QUERIES = dict(re.findall(r"^### (.+?)\n.*?```cypher\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL))
ALICE, BOB, CAROL, THIEF, MULE, RUNNER = map(
    hex_of, ["alice", "bob", "carol", "thief", "mule", "runner"]
)
# For each query: the $address to give it, and the first two columns of its rows.
ANSWERS = {
    "Open alerts and their suspects": (None, [(THIEF, "Medium")]),
    "Who paid an address": (
        THIEF,
        [(CAROL, 7), (ALICE, 4), (BOB, 1.5), (RUNNER, 0.5), (hex_of("funder"), 0.05)],
    ),
    "Who first funded each suspect": (None, [(THIEF, hex_of("funder"))]),
    "High scores without an alert": (None, [(MULE, 0.81)]),
    "Payments passed on within an hour": (MULE, [(THIEF, hex_of("exchange"))]),
    "Where a suspect's branches meet again": (THIEF, [(hex_of("exchange"), 2)]),
    "Token transfers that an address did not sign": (
        ALICE,
        [(hex_of("token"), hex_of("lookalike"))],
    ),
    "Contracts deployed by those who paid a suspect": (None, [(hex_of("token"), hex_of("funder"))]),
    "Tokens related to a token": (hex_of("token"), [(hex_of("twin"), 2), (hex_of("heir"), 1)]),
}


def test_every_query_on_the_page_has_an_expected_answer():
    assert QUERIES.keys() == ANSWERS.keys()
    assert PAGE.count("```cypher") == len(ANSWERS)


@pytest.mark.parametrize("heading", ANSWERS)
def test_a_query_from_the_page_finds_its_part_of_the_theft(graph, heading):
    address, expected = ANSWERS[heading]
    write_theft(graph)
    graph.score_token("token", 0.9, "twin", "heir")
    graph.score_token("twin", 0.8, "token")

    rows = graph.query(QUERIES[heading], address=address)

    assert [tuple(row.values())[:2] for row in rows] == expected
