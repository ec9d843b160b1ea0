import pytest

from tests.chains import a_chain
from tests.library.rules.running import findings_of
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.rules import registry
from txhound.rules.rule import Rule


class EveryPayment(Rule):
    """Accuses nobody, and gives no correlation key."""

    name = "every-payment"

    def inspect(self, batch):
        for flow in batch.flows_at(list(range(len(batch.flows)))):
            yield self.signal(
                flow,
                kind="payment",
                phase=None,
                severity=Severity.HIGH,
                headline="A payment",
                reason="Somebody paid.",
                parties=[(flow.sender, Role.VICTIM)],
                evidence=[self.cite(flow)],
            )


@pytest.fixture
def only_rule(monkeypatch):
    return lambda *rules: monkeypatch.setattr(registry, "RULES", list(rules))


def test_a_signal_with_no_suspect_and_no_key_makes_a_finding_of_its_own(only_rule):
    only_rule(EveryPayment)
    findings = findings_of(a_chain().pay("ann", "ben", 1).later().pay("ann", "ben", 2).records())
    assert [(it.detectors, it.suspects, it.revision) for it in findings] == [
        (["every-payment"], [], 1)
    ] * 2
