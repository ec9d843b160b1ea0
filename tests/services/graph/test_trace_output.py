from itertools import combinations

import pytest

from tests.findings import a_finding
from tests.services.graph.graphs import alert_of, hex_of, write_theft

BOXES = "elements => elements.map(element => element.getBoundingClientRect().toJSON())"


@pytest.fixture
def open_trace(browser, graph, run_trace, tmp_path):
    """Opens the page of a trace of the theft. The test fails if it logs or requests anything."""
    write_theft(graph)
    path, complaints = tmp_path / "trace.html", []
    with browser.new_context(offline=True) as context:
        context.on("console", lambda message: complaints.append(message.text))
        context.on("request", lambda sent: sent.url == path.as_uri() or complaints.append(sent.url))

        def open_trace(*arguments):
            assert run_trace(*arguments, "--page", path)[:2] == (0, "")
            page = context.new_page()
            page.goto(path.as_uri())
            return page

        yield open_trace
    assert complaints == []


def overlap(a, b):
    across = a["left"] < b["right"] and b["left"] < a["right"]
    return across and a["top"] < b["bottom"] and b["top"] < a["bottom"]


@pytest.mark.parametrize(
    ("arguments", "steps", "edge"), [(["alice"], 7, min), (["exchange", "--backward"], 8, max)]
)
def test_funds_flow_to_the_right_and_no_text_overlaps(open_trace, arguments, steps, edge):
    page = open_trace(*arguments)

    cards = page.locator(".step rect").evaluate_all(BOXES)
    texts = page.locator("#trail text").evaluate_all(BOXES)
    assert len(cards) == steps
    assert edge(cards, key=lambda card: card["left"]) is cards[0]
    assert not any(overlap(a, b) for a, b in combinations(texts, 2))
    assert page.locator(".step.suspected title").first.text_content() == hex_of("thief")


def test_a_forged_hop_is_marked_and_a_signed_one_is_not(open_trace):
    page = open_trace("alice", "--token", hex_of("token"))

    assert page.locator(".hop").count() == 2
    assert page.locator(".doubtful .doubt").all_text_contents() == ["not signed by the sender"]


def test_markup_in_an_alert_is_shown_as_text(graph, open_trace):
    markup = "<img src=x>"
    graph.store.write_alerts([alert_of(a_finding(suspect=hex_of("shop"), detector=markup))])

    page = open_trace("shop")

    assert markup in page.locator("#named").text_content()
    assert page.locator("img").count() == 0
