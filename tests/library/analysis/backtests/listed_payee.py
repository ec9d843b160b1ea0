"""A rule for tests, so that they hold whatever the real rules come to find."""

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain.addresses import to_hex
from txhound.chain.columns import as_bytes
from txhound.rules import registry
from txhound.rules.rule import Rule


class ListedPayee(Rule):
    """Accuses each listed address the first time that it pays, and whomever it then pays."""

    name = "listed-payee"

    def __init__(self, context, options):
        super().__init__(context, options)
        self._seen = set()

    def inspect(self, batch):
        senders = as_bytes(batch.flows["sender"])
        for flow in batch.flows_at([sender in self.label_index.accused for sender in senders]):
            if flow.sender not in self._seen:
                self._seen.add(flow.sender)
                yield self.signal(
                    flow,
                    kind="payment",
                    phase=None,
                    severity=Severity.LOW,
                    headline="A listed address paid",
                    reason="It is on a list.",
                    parties=[(flow.sender, Role.SUSPECT), (flow.recipient, Role.SUSPECT)],
                    evidence=[self.cite(flow)],
                    correlation_keys=[f"payer:{to_hex(flow.sender)}"],
                )


def only_listed_payee(monkeypatch):
    monkeypatch.setattr(registry, "RULES", [ListedPayee])
