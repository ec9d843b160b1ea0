"""A finding in words, from shortest to fullest."""

from dataclasses import dataclass

from txhound.alerts.finding import Finding, Lead, Turn
from txhound.alerts.flag import Flag
from txhound.chain.amounts import format_coins
from txhound.chain.networks import NETWORKS

_MOST_REASONS = 100
_REASONS_DESCRIBED = 8
_PREFACES = {
    Turn.ORPHANED: "Closed: a reorg removed the blocks that raised this finding.",
    Turn.CLEARED: "Closed: its suspect was cleared, or the label that it rested on was withdrawn.",
    Turn.MERGED: "Closed: it is now part of finding {}.",
    Turn.WITHDRAWN: "Closed: a later transaction showed that this was no attack.",
    Turn.RESTATED: "A reorg removed the blocks of the last update. The finding stands as before.",
    Turn.RELABELLED: "A label on one of its suspects has changed.",
    Turn.REOPENED: "Reopened, after it had been closed.",
}


@dataclass(frozen=True)
class Text:
    title: str
    message: str
    description: str
    reasons: list[str]
    caveats: list[str]


def text_of(finding: Finding) -> Text:
    network, leads = NETWORKS[finding.chain], finding.leads
    title = f"{_headline(leads[0])} on {network.title}"
    said = (reason for lead in leads for reason in _reasons(lead, is_alone=len(leads) == 1))
    reasons = list(dict.fromkeys(said))[:_MOST_REASONS]
    caveats = list(dict.fromkeys(flag.caveat for flag in finding.flags if flag.caveat))
    turn = finding.turn
    preface = [_PREFACES[turn].format(finding.merged_into)] if turn in _PREFACES else []
    watched = [f"It involves the watched address {it}." for it in finding.watched[:1]]
    described = [*reasons[:_REASONS_DESCRIBED], *_summary(finding), *watched]
    return Text(
        title,
        " ".join([*preface, f"{title}.", *reasons[:1], *watched, *caveats]),
        " ".join([*preface, *described, *caveats]),
        reasons,
        caveats,
    )


def _headline(lead: Lead) -> str:
    if not isinstance(lead, Flag):
        return lead.headline
    return f"Suspected {'fraudulent token' if lead.token else 'fraud by'} {lead.suspect}"


def _reasons(lead: Lead, *, is_alone: bool) -> tuple[str, ...]:
    if not isinstance(lead, Flag):
        return (lead.reason,)
    if is_alone:
        return lead.reasons
    model = "contract" if lead.token else "wallet"
    scored = f"The {model} model scored {lead.suspect} at {lead.score:.3f}."
    return (" ".join([scored, *lead.reasons[:3]]),)


def _summary(finding: Finding) -> list[str]:
    first, *others = finding.leads
    if count := len(others) + finding.omitted:
        stages = f" Stages seen: {', '.join(finding.stages)}." if len(finding.stages) > 1 else ""
        return [f"This finding joins {count + 1:,} observations.{stages}"]
    return _totals(first, NETWORKS[finding.chain].coin) if isinstance(first, Flag) else []


def _totals(flag: Flag, coin: str) -> list[str]:
    activity = flag.activity
    if not flag.token:
        received, sent = format_coins(activity.received, coin), format_coins(activity.sent, coin)
        return [f"So far it has received {received} and sent {sent}."]
    totals = [f"So far it has had {activity.payments_in:,} transfers."]
    if related := ", ".join(contract.address for contract in flag.token.related):
        totals.append(f"It shares holders with these tokens, the weightiest first: {related}.")
    return totals
