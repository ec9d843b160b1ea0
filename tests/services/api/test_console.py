"""The web console in Chromium."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from deploy.servers.server import free_port
from tests.chains import a_chain
from tests.findings import a_signal, an_incident
from tests.library.labels.addresses import a_label
from tests.library.rules.running import findings_of
from tests.library.rules.test_poisoning import FAKE, PAYEE, VICTIM
from tests.services.api.serving import HOSTILE, Client, alert_of, hexed, make_tokens, recently
from tests.services.forwarder.test_service import publish
from tests.services.kafka.stack import Stack
from txhound.alerts.finding import RevisionCause
from txhound.alerts.severity import Severity

LAPTOP, PHONE = {"width": 1440, "height": 900}, {"width": 375, "height": 740}
CLIPBOARD = ["clipboard-read", "clipboard-write"]
DRAIN = an_incident(a_signal(severity=Severity.CRITICAL), value_usd=1200)
OTHER = an_incident(a_signal("other drainer", "other owner"))

expect.set_options(timeout=60_000)


@pytest.fixture
def sign_in(browser):
    """Opens the console as a caller. The test fails if it throws, or loads from elsewhere."""
    contexts, complaints = [], []

    def sign_in(api, caller="first", link="", viewport=LAPTOP):
        context = browser.new_context(viewport=viewport, permissions=CLIPBOARD)
        contexts.append(context)
        context.on("weberror", lambda error: complaints.append(error.error))
        context.on("console", lambda it: "Security Policy" in it.text and complaints.append(it))
        context.on("request", lambda it: it.url.startswith(api.url) or complaints.append(it.url))
        page = context.new_page()
        page.goto(link or api.url)
        page.get_by_label("Token").fill(api.tokens[caller])
        page.keyboard.press("Enter")
        return page

    yield sign_in
    for context in contexts:
        context.close()
    assert complaints == []


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_two_analysts_work_one_queue_which_outlives_a_kill_and_its_store(
    tmp_path, kafka, any_database, sign_in, request
):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with Stack(tmp_path, kafka, api_port=port, api_database=any_database) as stack:
        api = Client(url, make_tokens(stack.settings))

        def start():
            stack.start("api")
            stack.wait(api.answers, "the API")
            return [api.finding(DRAIN), api.finding(OTHER), api.address("drainer")]

        publish(stack, map(alert_of, [DRAIN, OTHER]))
        start()
        first, second = (
            sign_in(api, name, f"{url}/#/findings/{DRAIN.uid}") for name in ("first", "second")
        )
        for page, verdict in ((first, "true"), (second, "false")):
            page.get_by_role("button", name=f"Resolve as {verdict}").click()
            page.get_by_label("Why").fill(f"it is {verdict}")
        first.keyboard.press("Enter")
        expect(second.locator("#rows li")).to_have_count(1)
        second.keyboard.press("Enter")
        expect(second.locator("#action-problem")).to_contain_text("first resolved it as true")
        expect(second.get_by_label("Comment")).to_have_value("it is false")
        second.get_by_role("button", name="Comment").click()
        expect(first.locator("#history blockquote")).to_have_text(["it is true", "it is false"])
        second.locator("#rows a").click()
        second.get_by_role("button", name="Assign to me").click()
        expect(first.locator("#rows .assignee")).to_have_text("second")
        stack.wait(lambda: api.finding(OTHER)["is_published"], "the action")
        before = [api.finding(DRAIN), api.finding(OTHER), api.address("drainer")]

        stack.kill("api")
        expect(first.locator("#banner")).to_contain_text("The API does not answer")
        assert start() == before
        stack.kill("api")
        if any_database.endswith(".sqlite"):
            for file in Path(any_database).parent.glob("api.sqlite*"):
                file.unlink()
        else:
            request.getfixturevalue("postgres").empty(any_database)
        assert start() == before

        publish(stack, [alert_of(replace(OTHER, revision=2, cause=RevisionCause.ORPHANED))])
        expect(second.locator("#closure")).to_contain_text("A reorg removed")
        expect(first.locator("#empty")).to_contain_text("No open findings")
        stack.wait_until_healthy("api")
        assert 'txhound_api_calls_total{status="200"}' in stack.get("api", "/metrics")[1]
        assert stack.stop("api") == 0
        assert api.tokens["first"] not in stack.log("api")


def test_the_queue_can_be_worked_by_keyboard_alone(serve, sign_in):
    api = serve()
    page = sign_in(api)
    expect(page.locator("#empty")).to_contain_text("No open findings")
    expect(page.locator("#banner")).to_contain_text("No block has arrived")
    api.add_blocks(a_chain().pay("payer", "shop", 1))
    expect(page.locator("#banner")).to_contain_text(re.compile(r"Stale: ethereum is [\d,]+ days"))
    api.add_blocks(a_chain(block=2000, **recently()).pay("payer", "shop", 1))
    api.add_findings(DRAIN, OTHER)
    expect(page.locator("#rows li")).to_have_count(2)
    expect(page.locator("#banner")).to_be_hidden()

    for key, shown in (("j", "$1,200 at stake"), ("a", "acknowledged it"), ("m", "assigned it")):
        page.keyboard.press(key)
        expect(page.locator("#detail")).to_contain_text(shown)
    page.keyboard.type("tphished\n")
    expect(page.locator("#rows li")).to_have_count(1)
    page.keyboard.press("j")
    expect(page).to_have_url(f"{api.url}/#/findings/{OTHER.uid}")
    page.keyboard.type("/nothing like it")
    expect(page.locator("#empty")).to_contain_text("No finding matches")
    page.get_by_role("link", name="Detectors").click()

    expect(page.locator("#detectors tbody td")).to_have_text(
        ["approval-drain", "100%", "1", "0", "1", "2"]
    )
    assert api.finding(DRAIN)["history"][-1]["note"] == "phished"


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_an_alerts_link_leads_to_its_story_with_the_look_alikes_digits_marked(
    serve, sign_in, viewport
):
    api = serve()
    chain = a_chain().pay(VICTIM, PAYEE, 2).later().pay(FAKE, VICTIM, 0)
    chain.later().pay(VICTIM, FAKE, 3)
    finding = findings_of(chain.records())[-1]
    api.add_blocks(chain)
    api.add_findings(finding)
    link = alert_of(finding)["finding_info"]["src_url"].replace("http://127.0.0.1:8470", api.url)

    page = sign_in(api, "backend", link, viewport)

    expect(page.locator("#parties mark")).to_have_text([FAKE.hex()[3:-4], PAYEE.hex()[3:-4]])
    expect(page.locator("#picture .node .role")).to_have_text(["victim", "suspect"])
    expect(page.locator("#actions")).to_be_hidden()
    page.locator("#parties button").first.click()
    assert page.evaluate("navigator.clipboard.readText()") == hexed(FAKE)
    assert not scrolls_sideways(page)
    page.locator("#parties a").first.click()
    expect(page.locator("#risk")).to_have_text("critical risk")
    page.get_by_label("Sender").fill(hexed(VICTIM))
    page.keyboard.press("Enter")
    expect(page.locator("#grounds mark").first).to_have_text(PAYEE.hex()[3:-4])
    assert not scrolls_sideways(page)


def test_hostile_names_notes_and_symbols_stay_text(serve, sign_in):
    api, name = serve(), HOSTILE[:45]
    label = a_label(hexed("drainer"), name=name)
    finding = an_incident(a_signal(headline=HOSTILE), labels={label.address: [label]})
    alert = alert_of(finding)
    alert["evidences"][0]["data"]["amount_text"] = f"5 {HOSTILE}"
    api.add_alerts(alert)
    api.add_labels(label)
    api.act(finding, "assign", assignee=HOSTILE, note=HOSTILE)

    page = sign_in(api, link=f"{api.url}/#/findings/{finding.uid}")

    for place in ("#rows .assignee", "#history blockquote", "#evidence", "#finding-head h2"):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0
    page.locator("#parties a").first.click()
    expect(page.locator("#screening .party-name")).to_have_text(name)
    assert (page.locator("img").count(), page.title()) == (0, "txhound")


def test_a_wrong_token_or_link_says_so(serve, sign_in):
    api = serve()
    api.tokens["stranger"] = "txh_wrong"

    refused = sign_in(api, "stranger")
    lost = sign_in(api, link=f"{api.url}/#/findings/{DRAIN.uid}")

    expect(refused.locator("#sign-in .problem")).to_contain_text("not valid")
    expect(lost.locator("#finding-head")).to_contain_text("There is no such finding here")
    api.add_findings(DRAIN)
    expect(lost.locator("#finding-head")).to_contain_text("Tokens drained")
