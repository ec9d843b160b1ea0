"""A rule for tests, so that they hold whatever the real rules come to find."""

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain.addresses import to_hex
from txhound.rules import registry
from txhound.rules.rule import Rule


class ListedPayee(Rule):
    """Accuses each listed address the first time that it pays, and whomever it then pays."""

    name = "listed-payee"

    def __init__(self, context, options):
        super().__init__(context, options)
        self._seen = set()

    def inspect(self, blocks):
        for move in blocks.pick([sender in self.roster.accused for sender in blocks.senders]):
            if move.sender not in self._seen:
                self._seen.add(move.sender)
                yield self.signal(
                    move,
                    kind="payment",
                    stage=None,
                    severity=Severity.LOW,
                    headline="A listed address paid",
                    reason="It is on a list.",
                    parties=[(move.sender, Role.SUSPECT), (move.recipient, Role.SUSPECT)],
                    evidence=[self.cite(move)],
                    ties=[f"payer:{to_hex(move.sender)}"],
                )


def only_listed_payee(monkeypatch):
    monkeypatch.setattr(registry, "RULES", [ListedPayee])
