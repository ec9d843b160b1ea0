from dataclasses import replace

import pytest

from tests.findings import SUSPECT, TIMESTAMP, a_finding, a_flag, a_hash, a_neighbour, an_address
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Activity
from txhound.chain.networks import BSC
from txhound.chain.records import ChainBatch

HOSTILE = "</script><img src=x onerror=\"document.title='hacked'\"><!--<script>{{ 7*7 }}&amp;"
A, B, C = (f"0x{digit * 40}" for digit in "abc")


def three_findings():
    def finding(suspect, received, senders, hours, **changes):
        activity = replace(a_flag().activity, received=received, distinct_senders=senders)
        timestamp = TIMESTAMP + hours * 3600
        return a_finding(suspect=suspect, activity=activity, block_timestamp=timestamp, **changes)

    return [
        finding(C, 100.0, 9, 0, score=0.99, severity=Severity.LOW, reasons=("It is brand new.",)),
        finding(A, 9.0, 20, 1, score=0.91),
        finding(B, 20.0, 100, 2, score=0.95),
    ]


def listed(page):
    return [button.get_attribute("title") for button in page.locator("#alerts td button").all()]


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_the_page_opens_on_the_summary_and_the_gravest_finding(open_report):
    page = open_report(three_findings(), skipped=1234)
    assert texts(page, "#summary dd") == ["3", "3", "0", "1,234"]
    assert listed(page) == [B, A, C]
    assert texts(page, "#detail h2") == [B]
    assert texts(page, "#reasons li") == list(a_flag().reasons)
    assert texts(page, "#scores > *") == ["Score", "0.950", "xgboost", "0.984", "gcn", "0.931"]
    picture = page.locator("#picture svg").bounding_box()
    assert picture["y"] + picture["height"] < page.viewport_size["height"]
    assert page.locator("#simulated").count() == 0


@pytest.mark.parametrize(
    ("column", "direction", "order"),
    [
        ("Suspect", "ascending", [A, B, C]),
        ("Score", "descending", [C, B, A]),
        ("Received", "descending", [C, B, A]),
        ("Senders", "descending", [B, A, C]),
        ("First alert", "descending", [B, A, C]),
    ],
)
def test_a_column_sorts_by_value_and_reverses_from_the_keyboard(
    open_report, column, direction, order
):
    page = open_report(three_findings())
    page.get_by_role("button", name=column).click()
    assert listed(page) == order
    assert texts(page, "th[aria-sort]") == texts(page, f"th[aria-sort={direction}]") == [column]
    page.keyboard.press("Enter")
    assert listed(page) == order[::-1]
    assert page.locator("th[aria-sort]").get_attribute("aria-sort") != direction


def test_the_filters_match_addresses_hashes_reasons_and_severity(open_report):
    page = open_report(three_findings())
    searches = {f" {A.upper()} ": [A], a_hash(f"mule and {B}"): [B], "no such": [], "BRAND": [C]}
    for query, matches in searches.items():
        page.fill("#search", query)
        assert listed(page) == texts(page, "#detail:visible h2") == matches
    page.fill("#search", an_address("mule"))
    page.select_option("#severity", label="Medium")
    assert listed(page) == [B, A]


def test_a_finding_is_one_row_with_its_latest_score_and_its_first_time(open_report):
    page = open_report(
        [a_finding(), a_finding(revision=2, score=0.999, block_timestamp=TIMESTAMP + 86_400)]
    )
    assert texts(page, "#alerts td")[2:] == ["0.999", "12.5 ETH", "14", "2024-01-02 00:00"]
    assert texts(page, ".series.alerts title") == ["2024-01-02 00:00: 1"]


def test_choosing_a_row_from_the_keyboard_shows_its_detail(open_report):
    page = open_report(three_findings())
    page.locator(f"#alerts button[title='{C}']").press("Enter")
    assert texts(page, "#detail h2") == [C]
    assert page.locator("tr[aria-current=true] button").get_attribute("title") == C


def test_the_picture_has_payers_left_payees_right_and_the_rest_as_one(open_report):
    page = open_report([a_finding()])
    assert texts(page, ".flow.in title") == [
        f"{an_address('first payer')}: 4 ETH",
        f"{an_address('second payer')}: 1.5 ETH",
        "12 more senders: 7 ETH",
    ]
    assert texts(page, ".flow.out .amount") == ["12 ETH"]
    payer, suspect, payee = (
        page.locator(circle).first.bounding_box()["x"]
        for circle in (".flow.in circle", "circle.suspect", ".flow.out circle")
    )
    assert payer < suspect < payee
    widths = [float(arrow.get_attribute("stroke-width")) for arrow in page.locator(".arrow").all()]
    assert widths[1] < widths[0] < widths[2] < widths[3]


def test_a_neighbour_that_paid_and_was_paid_is_on_both_sides(open_report):
    page = open_report([a_finding(neighbours=(a_neighbour("friend", paid=2, got=3),))])
    assert texts(page, ".flow:not(.rest) .amount") == ["2 ETH", "3 ETH"]


def test_a_suspect_with_no_payments_is_drawn_alone(open_report):
    idle = Activity(0, 0, 0.0, 0.0, 0, 0, TIMESTAMP)
    page = open_report([a_finding(neighbours=(), activity=idle, model_scores=())])
    assert page.locator("#picture circle").count() == 1


def test_evidence_links_to_its_transaction_or_else_to_its_block(open_report):
    neighbours = (
        a_neighbour("a", paid=1, transaction_hash=None, block_number=70),
        a_neighbour("b", got=2, transaction_hash=a_hash("b")),
    )
    page = open_report([a_finding(chain=BSC, neighbours=neighbours)], chain=BSC)
    assert [link.get_attribute("href") for link in page.locator("a").all()] == [
        f"https://bscscan.com/address/{SUSPECT}",
        "https://bscscan.com/block/70",
        f"https://bscscan.com/address/{an_address('a')}",
        f"https://bscscan.com/tx/{a_hash('b')}",
        f"https://bscscan.com/address/{an_address('b')}",
    ]
    assert texts(page, "#evidence td:nth-child(2)") == ["1 BNB", "2 BNB"]


def test_a_simulated_scan_says_so_and_links_nowhere(open_report):
    page = open_report([a_finding()], simulated=True)
    assert "Simulated data" in page.inner_text("#simulated")
    assert page.locator("a").count() == 0


def test_no_alerts_is_not_called_clean_and_no_records_is_not_called_checked(open_report):
    assert "does not prove them clean" in open_report([]).inner_text("#no-alerts")
    assert "nothing was checked" in open_report([], records=ChainBatch()).inner_text("#no-alerts")


def test_hostile_text_stays_text(open_report):
    finding = a_finding(
        reasons=(HOSTILE,), caveat=HOSTILE, detector=HOSTILE, model_scores=((HOSTILE, 0.5),)
    )
    page = open_report([finding], sources=[HOSTILE], notes=[HOSTILE], bundle_version=HOSTILE)
    assert texts(page, "#reasons li, #detail .caveat, #about li") == [HOSTILE] * 4
    assert page.locator("img").count() == 0
    assert page.title() == "txhound report: Ethereum"


def test_a_file_name_that_is_not_utf8_is_shown_escaped(open_report):
    assert texts(open_report([], sources=["caf\udce9.csv"]), "#about li") == ["caf\\udce9.csv"]


def test_the_policy_refuses_a_script_that_is_not_the_pages_own(open_report, browser):
    markup = open_report([a_finding()]).content()
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.set_content(markup.replace("<main>", "<script>document.title='ran'</script><main>"))
        assert page.title() == "txhound report: Ethereum"


def test_a_phone_needs_no_sideways_scrolling_and_a_tap_brings_the_detail_up(open_report):
    page = open_report(three_findings(), sources=["a-long-name-" * 30])
    page.set_viewport_size({"width": 360, "height": 640})
    page.locator("#alerts td button").last.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert abs(page.locator("#detail").bounding_box()["y"]) < 1


def test_thousands_of_findings_are_paged_and_each_has_its_picture(open_report, tmp_path):
    suspects = [an_address(number) for number in range(5000)]
    page = open_report([a_finding(suspect=suspect) for suspect in suspects])
    assert (tmp_path / "report.html").stat().st_size < 7_000_000
    page.click("#next")
    assert page.inner_text("#showing") == "16 to 30 of 5,000"
    assert listed(page) == suspects[15:30]
    page.fill("#search", suspects[-1])
    assert texts(page, "#detail h2") == suspects[-1:]
    assert page.locator(".flow").count() == 4
