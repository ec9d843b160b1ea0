"""Says what to do next about a finding, in a sentence or two for whoever is paged."""

from txhound.alerts.finding import Finding
from txhound.alerts.signal import (
    CODE_DETECTOR,
    GAP_DETECTOR,
    LIST_DETECTOR,
    TOKEN_DETECTOR,
    WALLET_DETECTOR,
    RuleSignal,
)

CLOSED = "Nothing more is needed. Undo any block or hold that rested on this finding."
_ANY = "Open the evidence on the explorer, and check whether it was intended."

ADVICE = {
    WALLET_DETECTOR: "Check its payments on the explorer, and hold any withdrawal to it until you "
    "have. If it is honest, give it a benign verdict.",
    TOKEN_DETECTOR: "Check its holders and pools on the explorer before you list or buy the token.",
    CODE_DETECTOR: "Look at what the contract targets. If that is yours, be ready to pause it.",
    GAP_DETECTOR: "Find the cause in the log, then scan those blocks with `txhound scan`.",
    LIST_DETECTOR: "Mend the list's URL or file, and run `txhound labels refresh`. Until then, "
    "what has been added to the list is not screened.",
    "address-poisoning": "Block the look-alike, and tell the victim never to copy an address from "
    "its history. If it was paid, ask the token's issuer and exchanges to freeze the funds.",
    "approval-drain": "Revoke the victim's approvals and delegations, and move what is left to a "
    "new address. Block the suspects.",
    "control-change": "Ask the contract's owners whether they made this change. If not, pause it "
    "and move its funds while you can.",
    "exploit": "Pause the contracts that lost funds, tell their owners, and block the suspects.",
    "exposure": "Hold the funds that came from or are going to the listed address, and review "
    "the customer.",
    "laundering": "Follow the funds with `txhound trace`, and tell the services that they reach.",
    "mixer-funding": "Review what this address does next before you deal with it.",
    "outflow": "Ask the address's owners whether they made this payment. If not, treat its keys as "
    "stolen: move what is left, then follow the funds with `txhound trace`.",
    "rug-pull": "Stop trading the token, warn its holders, and block the suspects.",
    "sanctions": "Freeze the funds, make no further payment, and tell your compliance officer: "
    "the law may set a time limit for reporting it.",
}


def advice_on(finding: Finding) -> str:
    """Return the advice for the finding's most severe signal."""
    if finding.cause.closes:
        return f"Go on with finding {finding.merged_into}." if finding.merged_into else CLOSED
    signal = finding.signals[0]
    own = signal.action if isinstance(signal, RuleSignal) else ""
    return own or ADVICE.get(signal.detector, _ANY)
