from dataclasses import replace

from tests.findings import SUSPECT, a_finding, a_hash, a_token_finding, an_address
from tests.library.analysis.report.test_page import listed, texts
from txhound.alerts.signal import TokenEvidence

RUG, TWIN, COUSIN, POOL, CREATOR = map(an_address, ["rug", "twin", "cousin", "pool", "creator"])


def test_a_token_has_its_own_threshold_and_evidence_in_base_units(open_report):
    page = open_report([a_token_finding()])
    assert texts(page, "#alerts td")[2:4] == ["0.850", "37 transfers"]
    assert texts(page, ".kind") == ["token", "token"]
    assert texts(page, "#scores dt") == ["Score", "dlg_gnn", "xgboost"]
    assert texts(page, "#threshold") == ["Alerts from 0.800"]
    assert "wallets from a score of 0.900 and on tokens from 0.800." in page.inner_text("#about")
    mint, withdrawal = page.locator("#evidence tbody tr").all()
    assert texts(mint, "td")[1:3] == ["1e+27", "mint"]
    titles = [cell.get_attribute("title") for cell in withdrawal.locator("[title]").all()]
    assert titles == [a_hash("withdrawal"), str(7 * 10**26 + 1), POOL, CREATOR]
    assert "ETH" not in page.inner_text("main")


def test_related_tokens_are_drawn_by_weight_and_only_token_suspects_are_marked(open_report):
    alone = a_token_finding(suspect=TWIN, score=0.81, token=TokenEvidence((), ()))
    page = open_report([a_token_finding(), alone, a_finding(suspect=COUSIN, score=0.5)])
    assert texts(page, ".related title") == [TWIN, COUSIN]
    assert texts(page, ".related .weight") == ["50%", "13%"]
    assert texts(page, ".related .overlap") == ["6 shared wallets, same creator", "1 shared wallet"]
    assert texts(page, ".related.flagged title") == [TWIN]
    heavy, light = (p.get_attribute("stroke-width") for p in page.locator(".related path").all())
    assert float(heavy) > float(light)
    assert page.locator(".related a").first.get_attribute("href").endswith(f"/address/{TWIN}")

    page.set_viewport_size({"width": 360, "height": 640})
    page.locator("#alerts td button").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("#alerts td button").nth(1).click()
    assert "No other token was linked to it." in page.inner_text("#detail")
    assert page.locator("#picture").count() == 0


def test_one_address_can_be_a_wallet_and_a_token_and_the_filters_tell_them_apart(open_report):
    token = a_token_finding(suspect=SUSPECT)
    busier = a_token_finding(
        score=0.8, activity=replace(token.top_model_signal.activity, payments_in=900)
    )
    page = open_report([token, busier, a_finding()])
    assert texts(page, "#summary dd")[0] == "2"
    assert texts(page, "#threshold") == ["Alerts from 0.900"]
    page.get_by_role("button", name="Volume").click()
    assert texts(page, "#alerts td:nth-child(4)") == ["12.5 ETH", "900 transfers", "37 transfers"]
    page.select_option("#kind", label="wallet-model (1)")
    assert (listed(page), page.locator(".kind").count()) == ([SUSPECT], 0)
    page.select_option("#kind", label="Any detector")
    for query in (COUSIN, CREATOR):
        page.fill("#search", query)
        assert listed(page) == [RUG, SUSPECT]


def test_a_bundle_without_a_contract_model_is_not_said_to_have_checked_tokens(open_report):
    page = open_report([], token_threshold=None)
    assert "0.900. Tokens were not scored." in page.inner_text("#about")
    assert "token" not in page.inner_text("#no-alerts")
