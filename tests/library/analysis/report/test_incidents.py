from dataclasses import replace

from tests.chains import a_chain
from tests.findings import BLOCK, a_finding, a_flag, a_signal, an_address, an_incident
from tests.library.analysis.report.test_page import HOSTILE, listed, texts
from tests.library.rules.running import findings_of
from txhound.alerts.finding import RevisionCause
from txhound.alerts.signal import AttackPhase
from txhound.rules.address_poisoning import AddressPoisoning

DRAINER, OWNER = an_address("drainer"), an_address("owner")


def test_an_incident_shows_its_phases_and_each_address_under_its_role(open_report):
    onward = a_signal(block=BLOCK + 1, detector="laundering", phase=AttackPhase.LAUNDERING)
    incident = an_incident(
        a_signal(), onward, model_signals=(a_flag(suspect=DRAINER),), watched=(OWNER,)
    )

    page = open_report([a_finding(), incident])

    assert listed(page)[0] == DRAINER
    assert texts(page, "#phases .reached") == ["exploitation", "laundering"]
    assert texts(page, "#parties dt") == ["suspect", "victim", "watched"]
    named = [link.get_attribute("title") for link in page.locator("#parties a").all()]
    assert named == [DRAINER, OWNER, OWNER]
    assert len(texts(page, "#evidence tbody tr")) == 5


def test_incidents_are_found_by_detector_and_by_any_party_and_sort_with_the_rest(open_report):
    page = open_report([a_finding(), an_incident()])

    for column in ("Score", "Volume", "Senders"):
        page.get_by_role("button", name=column).click()
        assert listed(page)[-1] == DRAINER
    page.select_option("#kind", "approval-drain")
    page.fill("#search", OWNER)
    assert listed(page) == [DRAINER]


def test_a_closed_finding_is_left_out(open_report):
    closure = replace(an_incident(), revision=2, cause=RevisionCause.MERGED)

    assert DRAINER not in listed(open_report([an_incident(), a_finding(), closure]))


def test_a_lists_hostile_words_stay_text(open_report):
    page = open_report([an_incident(a_signal(reason=HOSTILE, headline=HOSTILE))])

    assert texts(page, "#reasons li") == [HOSTILE]
    assert page.locator("img").count() == 0


def test_a_coverage_gap_which_has_no_suspect_is_shown(open_report, monkeypatch, rule_failures):
    monkeypatch.setattr(AddressPoisoning, "inspect", lambda *_: 1 / 0)
    findings = findings_of(a_chain().pay("ann", "ben", 1).records())
    rule_failures.clear()

    page = open_report(findings)

    (reason,) = texts(page, "#reasons li")
    assert "1000 to 1000 were not fully examined by the rule address-poisoning" in reason
    assert len(listed(page)) == 1
