"""Labels and screenings as lines for a terminal."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from txhound.chain.networks import Chain
from txhound.errors import printable
from txhound.labels.label import Label, standing_now
from txhound.labels.screening import Screening


def label_line(label: Label) -> str:
    kind = "withdrawn" if label.withdrawal else label.kind
    day = _time(label.changed_at_ms)[:10]
    words = printable(label.name or label.note)
    if label.expires_at_ms:
        words = f"(until {_time(label.expires_at_ms)}) {words}"
    return f"{label.address}  {kind:9} {label.scope:8} {day}  {label.source}  {words}".rstrip()


def address_lines(address: str, labels: Sequence[Label]) -> Iterator[str]:
    kinds = {chain: standing_now(labels, chain) or "no label" for chain in Chain}
    if len(set(kinds.values())) == 1:
        yield f"{address}: {kinds[Chain.ETHEREUM]}"
    else:
        yield f"{address}: " + ", ".join(f"{kind} on {chain}" for chain, kind in kinds.items())
    for label in labels:
        scope = label.chain or "all chains"
        yield f"\n{label.source}: {label.kind} on {scope}{', withdrawn' * bool(label.withdrawal)}"
        facts = {
            "name": label.name,
            "category": label.category,
            "listed": label.listed_on,
            "author": label.author,
            "note": label.note,
            "recorded": _time(label.recorded_at_ms),
            "until": _time(label.expires_at_ms) if label.expires_at_ms else "",
        }
        if withdrawal := label.withdrawal:
            why = f"by {withdrawal.author}" if withdrawal.by_analyst else "as it left the list"
            facts |= {"withdrawn": f"{_time(label.changed_at_ms)} {why}", "why": withdrawal.note}
        yield from (f"  {name:10}{printable(text)}" for name, text in facts.items() if text)


def screening_line(screening: Screening) -> str:
    start = f"{screening.address}  {screening.status:15}"
    if screening.asked_at_ms is None:
        return f"{start}  {screening.cause}"
    when = f"as of {_time(screening.asked_at_ms)}{', cached' * screening.cached}"
    claim = screening.claim
    facts = [claim.name, claim.category, when] if claim else [when]
    return f"{start}  {'; '.join(filter(None, facts))}"


def _time(at_ms: int) -> str:
    return f"{datetime.fromtimestamp(at_ms // 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
