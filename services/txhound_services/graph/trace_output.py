"""Shows a trace as a tree of text, or as one HTML page that has no script and fetches nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from txhound.chain.amounts import format_count, format_wei
from txhound.chain.networks import NETWORKS
from txhound_services.graph.trace import (
    AlertMention,
    StopReason,
    Trace,
    TracedAddress,
    TracedTransfer,
    TraceHop,
    TraceStep,
)

_MAX_UNITS_IN_FULL = 10**12
_CARD_WIDTH, _CARD_HEIGHT = 176, 62
_COLUMN_WIDTH, _ROW_HEIGHT = 352, 92
_MIN_STROKE, _MAX_STROKE = 1.5, 7


@dataclass(frozen=True)
class TraceWording:
    """The phrases that the tree and the page share."""

    trace: Trace

    def title(self) -> str:
        request, network = self.trace.request, NETWORKS[self.trace.chain]
        asset = f"token {request.token}" if request.token else network.coin
        if request.backward:
            return f"Where {request.address} got {asset} on {network.title}"
        return f"Where {request.address} sent {asset} on {network.title}"

    def notes(self) -> list[str]:
        trace = self.trace
        notes = [
            "Amounts are what moved between two addresses in the order of time, "
            "which may include other people's funds."
        ]
        if trace.request.token:
            notes.append("Amounts are in the token's smallest unit. A token can log any sender.")
        else:
            notes.append("Dust and token transfers are left out: --token ADDRESS follows a token.")
        if trace.newest_block is not None:
            notes.append(f"The graph of stream {trace.stream} ends at block {trace.newest_block}.")
        if trace.pruned_block is not None:
            notes.append(f"Retention has removed the transfers up to block {trace.pruned_block}.")
        return notes

    def amount(self, exact: str) -> str:
        units = int(exact)
        if not self.trace.request.token:
            return format_wei(units, NETWORKS[self.trace.chain].coin)
        return format_count(units, "unit") if units < _MAX_UNITS_IN_FULL else f"{units:.3g} units"

    def total(self, hop: TraceHop) -> str:
        amount = self.amount(hop.amount_exact)
        return amount if hop.transfers == 1 else f"{amount} in {hop.transfers:,} transfers"

    def transfer_amount(self, transfer: TracedTransfer) -> str:
        if transfer.token_id is not None:
            return f"NFT {transfer.token_id}"
        internal = " (internal)" if transfer.kind == "internal" else ""
        return self.amount(transfer.amount_exact) + internal

    def time(self, transfer: TracedTransfer) -> str:
        return str(np.datetime64(transfer.timestamp, "s")).replace("T", " ") + " UTC"

    def unlisted_transfers(self, hop: TraceHop) -> str | None:
        more = hop.transfers - len(hop.payments)
        return f"and {format_count(more, 'more transfer')}" if more else None

    def signer_warning(self, hop: TraceHop) -> str | None:
        for count, signer_warning in (
            (hop.unsigned, "not signed by the sender"),
            (hop.signer_unknown, "signer unknown"),
        ):
            if count:
                return signer_warning if count == hop.transfers else f"{count:,} {signer_warning}"
        return None

    def scores(self, party: TracedAddress) -> list[str]:
        if party.contract_score is not None:
            as_wallet = [] if party.score is None else [f"wallet score {party.score:.2f}"]
            return [f"token score {party.contract_score:.2f}", *as_wallet]
        score = "no score" if party.score is None else f"score {party.score:.2f}"
        return ["contract", score] if party.contract else [score]

    def alert(self, alert: AlertMention) -> str:
        state = "closed" if alert.closed else alert.severity
        role = "related contract, not accused," if alert.is_related_contract else alert.role
        return f"{role} in an alert ({', '.join([state, *alert.detectors])})"

    def stop_text(self, step: TraceStep) -> str | None:
        """Describe what lies beyond the branches that are shown."""
        request = self.trace.request
        party = "sender" if request.backward else "recipient"
        if step.stop is None:
            more = format_count(step.left_out, f"more {party}")
            return f"{more} left out" if step.left_out else None
        when = " before that" if request.backward else " after that"
        verb = "received" if request.backward else "sent"
        beyond = f"{format_count(step.left_out, party)} beyond"
        return {
            StopReason.END: f"{verb} none{when if step.hop else ''} in this graph",
            StopReason.HUB: f"stopped at a hub: over {request.hub_degree:,} counterparties",
            StopReason.RESERVED: "stopped: a mint, burn or system address",
            StopReason.CYCLE: "cycle: already on this path",
            StopReason.REPEAT: "followed elsewhere in this trace",
            StopReason.DEPTH: f"stopped at --depth: {beyond}",
            StopReason.NODE_LIMIT: f"stopped at --max-nodes: {beyond}",
        }[step.stop]


def tree_lines(trace: Trace) -> list[str]:
    """Return the trace as lines of text."""
    wording = TraceWording(trace)
    return [wording.title(), "", *_lines(trace.root, wording), "", *wording.notes()]


def _lines(step: TraceStep, wording: TraceWording) -> Iterator[str]:
    party = f"{step.party.address}  [{', '.join(wording.scores(step.party))}]"
    direction = "from" if wording.trace.request.backward else "to"
    yield f"{wording.total(step.hop)} {direction} {party}" if step.hop else party
    stop_text = wording.stop_text(step)
    below = [list(_lines(branch, wording)) for branch in step.branches]
    below += [[f"({stop_text})"]] if stop_text else []
    yield from (f"│  {detail}" for detail in _details(step, wording))
    for lines in below:
        first, rest = ("└─ ", "   ") if lines is below[-1] else ("├─ ", "│  ")
        yield first + lines[0]
        yield from (rest + line for line in lines[1:])


def _details(step: TraceStep, wording: TraceWording) -> Iterator[str]:
    for alert in step.party.alerts:
        mark = "-" if alert.is_related_contract else "!"
        # An alert's text comes from a topic that others may write to.
        yield "".join(filter(str.isprintable, f"{mark} {wording.alert(alert)} {alert.uid}"))
    if step.hop is None:
        return
    if signer_warning := wording.signer_warning(step.hop):
        yield f"! {signer_warning}"
    for transfer in step.hop.payments:
        place = transfer.transaction_hash or f"block {transfer.block}"
        yield f"{wording.time(transfer)}  {place}  {wording.transfer_amount(transfer)}"
    if unlisted_transfers := wording.unlisted_transfers(step.hop):
        yield unlisted_transfers


@dataclass(frozen=True)
class _Card:
    step: TraceStep
    depth: int
    row: int
    parent: "_Card | None"


def render_page(trace: Trace) -> str:
    """Return the trace as an HTML page."""
    cards: list[_Card] = []
    rows = _place_cards(_Card(trace.root, depth=0, row=0, parent=None), cards)
    deepest = max(card.depth for card in cards)
    largest = max((int(card.step.hop.amount_exact) for card in cards if card.step.hop), default=1)

    def left(card: _Card) -> int:
        # Funds flow to the right, so a backward trace starts at the right edge.
        return _COLUMN_WIDTH * (deepest - card.depth if trace.request.backward else card.depth)

    def thickness(amount_exact: str) -> float:
        share: float = (int(amount_exact) / largest) ** 0.5
        return round(_MIN_STROKE + (_MAX_STROKE - _MIN_STROKE) * share, 1)

    environment = Environment(
        loader=PackageLoader("txhound_services.graph", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        trace=trace,
        wording=TraceWording(trace),
        network=NETWORKS[trace.chain],
        cards=cards,
        left=left,
        thickness=thickness,
        card_width=_CARD_WIDTH,
        card_height=_CARD_HEIGHT,
        row_height=_ROW_HEIGHT,
        width=_COLUMN_WIDTH * deepest + _CARD_WIDTH,
        height=_ROW_HEIGHT * rows,
        report_style=(files("txhound.analysis.report") / "assets" / "page.css").read_text(
            encoding="utf-8"
        ),
    )


def _place_cards(card: _Card, cards: list[_Card]) -> int:
    """Lay out a subtree, its largest branch level with its parent. Return the next free row."""
    cards.append(card)
    row = card.row
    for branch in card.step.branches:
        row = _place_cards(_Card(branch, depth=card.depth + 1, row=row, parent=card), cards)
    return max(row, card.row + 1)
