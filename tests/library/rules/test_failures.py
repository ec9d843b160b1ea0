"""A rule that raises costs only its own coverage, and an alert says so."""

import pytest

from tests.chains import DAY, a_chain, a_phishing_chain
from tests.library.rules.running import a_quiet_pipeline, findings_of
from tests.library.rules.test_approval_drain import approved, take
from tests.ocsf_schema import validate_ocsf
from tests.pipelines import a_pipeline
from txhound.alerts.ocsf import to_ocsf
from txhound.alerts.severity import Severity
from txhound.rules.address_poisoning import AddressPoisoning
from txhound.state.database import StorageError

GAP = "coverage-gap"


@pytest.fixture
def break_rule(monkeypatch, rule_failures):
    def break_with(error):
        def inspect(_rule, _batch):
            raise error.with_traceback(None)

        monkeypatch.setattr(AddressPoisoning, "inspect", inspect)

    yield break_with
    rule_failures.clear()


def test_the_other_rules_go_on_and_a_valid_alert_names_the_rule_and_the_blocks(
    break_rule, rule_failures
):
    records = take(approved()).records()
    (drain,) = findings_of(records)
    break_rule(KeyError("some input"))

    gap, other = sorted(findings_of(records), key=lambda finding: finding.severity)

    assert (other, gap.detectors, gap.severity, gap.suspects) == (drain, [GAP], Severity.MEDIUM, [])
    alert = to_ocsf(gap, detected_at_ms=1, replay=False)
    validate_ocsf(alert)
    assert alert["finding_info"]["types"] == [GAP]
    assert "address-poisoning" in alert["finding_info"]["title"]
    assert "Blocks 1001 to 1002" in alert["finding_info"]["desc"]
    (logged,) = rule_failures
    assert "KeyError: 'some input'" in logged


def test_the_models_go_on_when_the_rules_run_on_their_own_thread(
    break_rule, fixed_bundle, monkeypatch
):
    monkeypatch.setattr("txhound.pipeline._MIN_ROWS_FOR_A_THREAD", 1)
    records = a_phishing_chain().records()
    expected = a_pipeline(fixed_bundle).process(records).findings
    break_rule(ValueError())

    findings = a_pipeline(fixed_bundle).process(records).findings

    assert [finding for finding in findings if finding.detectors != [GAP]] == expected != []
    assert len(findings) == len(expected) + 1


@pytest.mark.slow
def test_a_rule_that_fails_on_every_block_makes_few_alerts_that_name_every_block(break_rule):
    break_rule(ValueError())
    chain, pipeline = a_chain(time=19_000 * DAY + 60), a_quiet_pipeline()
    for _ in range(300):
        chain.later().pay("ann", "ben", 1)

    findings = [it for part in chain.records().split(1) for it in pipeline.process(part).findings]
    findings += pipeline.alerter.flush()

    assert len(findings) <= 6
    named = {signal.block_number for finding in findings for signal in finding.rule_signals}
    assert named == set(range(1001, 1301))


@pytest.mark.parametrize("error", [StorageError("the disk is full"), MemoryError()])
def test_a_failure_of_the_machine_is_not_taken_for_one_of_the_rule(break_rule, error):
    break_rule(error)

    with pytest.raises(type(error)):
        findings_of(a_chain().pay("ann", "ben", 1).records())
