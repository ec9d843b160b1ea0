"""Puts a finding into words: its title, message, description, reasons and caveats."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from txhound.alerts.finding import Finding, RevisionCause, Signal
from txhound.alerts.signal import Evidence, ModelSignal
from txhound.chain.addresses import ADDRESS_IN_TEXT, from_hex
from txhound.chain.assets import NATIVE, Assets
from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import printable
from txhound.labels.label import VERDICT, Claim, Label, LabelKind

_MAX_REASONS = 100
_REASONS_DESCRIBED = 8
_MAX_NAME, _MAX_WATCHED_NAMED = 100, 3
_PREFACES = {
    RevisionCause.ORPHANED: "Closed: a reorg removed the blocks that raised this finding.",
    RevisionCause.CLEARED: (
        "Closed: its suspect was cleared, or the label that it rested on was withdrawn."
    ),
    RevisionCause.MERGED: "Closed: it is now part of finding {}.",
    RevisionCause.WITHDRAWN: "Closed: a later transaction showed that this was no attack.",
    RevisionCause.RESTATED: (
        "A reorg removed the blocks of the last update. The finding stands as before."
    ),
    RevisionCause.RELABELLED: "A label on one of its suspects has changed.",
    RevisionCause.REOPENED: "Reopened, after it had been closed.",
}


@dataclass(frozen=True)
class FindingText:
    """A finding in words. The first three fields run from the shortest to the fullest."""

    title: str
    message: str
    description: str
    reasons: list[str]
    caveats: list[str]


def text_of(finding: Finding) -> FindingText:
    network, signals = NETWORKS[finding.chain], finding.signals
    title = f"{_headline(signals[0])} on {network.title}"
    stated = (
        reason for signal in signals for reason in _reasons(signal, is_alone=len(signals) == 1)
    )
    reasons = list(dict.fromkeys(stated))[:_MAX_REASONS]
    caveats = list(
        dict.fromkeys(signal.caveat for signal in finding.model_signals if signal.caveat)
    )
    cause = finding.cause
    preface = [_PREFACES[cause].format(finding.merged_into)] if cause in _PREFACES else []
    if finding.decision:
        preface.append(_decided(finding.decision))
    watched = _watched(finding)
    described = [*reasons[:_REASONS_DESCRIBED], *_summary(finding), *watched]
    message = " ".join([f"{title}.", *reasons[:1], *watched, *caveats])
    description = " ".join([*described, *caveats])
    return FindingText(
        _with_names(title, finding),
        " ".join([*preface, _with_names(message, finding)]),
        " ".join([*preface, _with_names(description, finding)]),
        [_with_names(reason, finding) for reason in reasons],
        caveats,
    )


def name_in(claims: Sequence[Claim]) -> str:
    """Return what to call an address: the user's own name for it, or else a sanction's or a list's.

    Anyone may have written it, so it is cut short and holds no control character.
    """
    ranked = sorted(claims, key=lambda it: (it.kind is not LabelKind.WATCH, not it.is_sanction))
    name = printable(next((claim.name.strip() for claim in ranked if claim.name.strip()), ""))
    return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 1]}…"


def listing_of(claim: Claim) -> str:
    """Return a sentence that says what one label states of an address."""
    name = f' as "{name_in([claim])}"' if claim.name.strip() else ""
    if claim.source == VERDICT:
        note = f': "{printable(claim.note)}"' if claim.note else ""
        return f"{printable(claim.author)} judged it {claim.kind}{note}."
    if claim.kind is LabelKind.WATCH:
        return f"It is watched{name}."
    if claim.is_sanction:
        return f"It is sanctioned by {claim.source}{name}."
    return f"It is on the {claim.kind} list {claim.source}{name}."


def decided_by(label: Label | None) -> tuple[str, str]:
    """Return the author and the note of a verdict or a withdrawal."""
    decision = label and (label.withdrawal or label)
    return (printable(decision.author), printable(decision.note)) if decision else ("", "")


def _decided(label: Label) -> str:
    author, note = decided_by(label)
    return f'{author} decided so: "{note}".' if note else f"{author} decided so."


def _with_names(text: str, finding: Finding) -> str:
    """Put each address's name after its first mention."""
    unnamed = dict(finding.labels)

    def named(match: re.Match[str]) -> str:
        name = name_in(unnamed.pop(match[0], ()))
        return f'{match[0]} ("{name}")' if name else match[0]

    return ADDRESS_IN_TEXT.sub(named, text) if unnamed else text


def _watched(finding: Finding) -> list[str]:
    if not (count := len(finding.watched)):
        return []
    named = ", ".join(finding.watched[:_MAX_WATCHED_NAMED])
    more = f" and {count - _MAX_WATCHED_NAMED:,} more" * (count > _MAX_WATCHED_NAMED)
    groups = printable(", ".join(finding.watched_groups))[:_MAX_NAME]
    return [
        f"It involves the watched address{'es' * (count > 1)} {named}{more}"
        f"{f', of the group {groups}' if groups else ''}."
    ]


def amount_of(evidence: Evidence, chain: Chain) -> str:
    """Return the amount of a piece of evidence as people read it."""
    if evidence.amount_text:
        return evidence.amount_text
    asset = from_hex(evidence.asset) if evidence.asset.startswith("0x") else NATIVE
    return Assets(chain).in_words(asset, evidence.transfer.value_wei)


def _headline(signal: Signal) -> str:
    if not isinstance(signal, ModelSignal):
        return signal.headline
    return f"Suspected {'fraudulent token' if signal.token else 'fraud by'} {signal.suspect}"


def _reasons(signal: Signal, *, is_alone: bool) -> tuple[str, ...]:
    if not isinstance(signal, ModelSignal):
        return (signal.reason,)
    if is_alone:
        return signal.reasons
    model = "contract" if signal.token else "wallet"
    scored = f"The {model} model scored {signal.suspect} at {signal.score:.3f}."
    return (" ".join([scored, *signal.reasons[:4]]),)


def _summary(finding: Finding) -> list[str]:
    first, *others = finding.signals
    if count := len(others) + finding.omitted:
        phases = f" Stages seen: {', '.join(finding.phases)}." if len(finding.phases) > 1 else ""
        return [f"This finding joins {count + 1:,} observations.{phases}"]
    return _totals(first) if isinstance(first, ModelSignal) else []


def _totals(signal: ModelSignal) -> list[str]:
    activity = signal.activity
    if not signal.token:
        return []
    totals = [f"So far it has had {activity.payments_in:,} transfers."]
    if related := ", ".join(token.address for token in signal.token.related):
        totals.append(f"It shares holders with these tokens, the weightiest first: {related}.")
    return totals
