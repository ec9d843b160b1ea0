"""A trail as lines of text."""

from collections.abc import Iterator

from txhound_services.graph.tracing.trail import TraceStep, Trail
from txhound_services.graph.tracing.wording import Wording


def tree_lines(trail: Trail) -> list[str]:
    wording = Wording(trail)
    return [wording.title(), "", *_lines(trail.root, wording), "", *wording.notes()]


def _lines(step: TraceStep, wording: Wording) -> Iterator[str]:
    party = f"{step.party.address}  [{', '.join(wording.facts(step.party))}]"
    direction = "from" if wording.trail.request.backward else "to"
    yield f"{wording.total(step.hop)} {direction} {party}" if step.hop else party
    ending = wording.ending(step)
    below = [list(_lines(branch, wording)) for branch in step.branches]
    below += [[f"({ending})"]] if ending else []
    yield from (f"│  {detail}" for detail in _details(step, wording))
    for lines in below:
        first, rest = ("└─ ", "   ") if lines is below[-1] else ("├─ ", "│  ")
        yield first + lines[0]
        yield from (rest + line for line in lines[1:])


def _details(step: TraceStep, wording: Wording) -> Iterator[str]:
    for alert in step.party.alerts:
        mark = "-" if alert.is_bystander else "!"
        # An alert's text comes from a topic that others may write to.
        yield "".join(filter(str.isprintable, f"{mark} {wording.alert(alert)} {alert.uid}"))
    if step.hop is None:
        return
    if doubt := wording.doubt(step.hop):
        yield f"! {doubt}"
    for payment in step.hop.payments:
        place = payment.transaction_hash or f"block {payment.block}"
        yield f"{wording.time(payment)}  {place}  {wording.paid(payment)}"
    if unlisted := wording.unlisted(step.hop):
        yield unlisted
