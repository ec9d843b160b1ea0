"""The open findings in which an address is a suspect."""

from dataclasses import dataclass

from txhound.alerts.alerter import Alerter
from txhound.alerts.finding import Finding
from txhound.alerts.wording import text_of
from txhound.chain.addresses import to_hex

CLEARED = "It is on the allow-list, is labelled benign or a service, or is a system address."

_MAX_REASONS = 10


@dataclass(frozen=True)
class RuleFinding:
    uid: str
    severity: str
    detectors: list[str]
    title: str
    reasons: list[str]


def rule_findings(alerter: Alerter, address: bytes) -> list[RuleFinding]:
    """Those in which a rule has a say."""
    return [_summed_up(it) for it in alerter.findings_on(to_hex(address)) if it.rule_signals]


def _summed_up(finding: Finding) -> RuleFinding:
    text, severity = text_of(finding), finding.severity.name.title()
    reasons = text.reasons[:_MAX_REASONS]
    return RuleFinding(finding.uid, severity, finding.detectors, text.title, reasons)


def uid_of(alerter: Alerter, address: bytes, detector: str) -> str | None:
    """The finding that holds that model's flag on it, if it is still open."""
    suspect = to_hex(address)
    for finding in alerter.findings_on(suspect):
        if any(
            (flag.detector, flag.suspect) == (detector, suspect) for flag in finding.model_signals
        ):
            return finding.uid
    return None
