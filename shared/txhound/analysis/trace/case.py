"""Writes a trace as a case: a printable page with no script, and a CSV of the same facts."""

import csv
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from txhound import __version__
from txhound.analysis.report.assets import asset_text, template_environment
from txhound.analysis.trace.results import Trace, TracedTransfer, TraceHop, TraceStep
from txhound.analysis.trace.walk import steps_of
from txhound.analysis.trace.wording import TraceWording
from txhound.chain.clock import now_ms
from txhound.chain.networks import NETWORKS
from txhound.errors import inert_cell

_CARD_WIDTH, _CARD_HEIGHT = 188, 80
_COLUMN_WIDTH, _ROW_HEIGHT = 360, 110
_MIN_STROKE, _MAX_STROKE = 1.5, 7
_CSV_COLUMNS = (
    *("record", "address", "name", "from_address", "to_address", "transaction_hash", "block"),
    *("time", "token", "amount", "amount_exact", "traced", "traced_exact", "traced_usd", "note"),
)


@dataclass(frozen=True)
class _Card:
    step: TraceStep
    depth: int
    row: int
    parent: "_Card | None"


def render_page(trace: Trace, source: str) -> str:
    """Return the case as an HTML page. `source` says what the trace was made from."""
    cards: list[_Card] = []
    rows = _place_cards(_Card(trace.root, depth=0, row=0, parent=None), cards)
    deepest = max(card.depth for card in cards)

    def left(card: _Card) -> int:
        # Funds flow to the right, so a backward trace starts at the right edge.
        return _COLUMN_WIDTH * (deepest - card.depth if trace.request.backward else card.depth)

    def thickness(hop: TraceHop) -> float:
        return round(_MIN_STROKE + (_MAX_STROKE - _MIN_STROKE) * float(hop.share**0.5), 1)

    return (
        template_environment("txhound.analysis.trace")
        .get_template("page.html")
        .render(
            provenance=_provenance(trace, source),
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
            report_style=asset_text("page.css"),
        )
    )


def render_csv(trace: Trace, source: str) -> str:
    """Return the case as one table, whose `record` column says what each row is."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS)
    writer.writeheader()
    for row in _case_rows(trace, source):
        writer.writerow({name: inert_cell(str(it)) for name, it in row.items() if it is not None})
    return text.getvalue()


def _provenance(trace: Trace, source: str) -> str:
    made_at = TraceWording(trace).time(now_ms() // 1000)
    return f"Made by txhound {__version__} on {made_at}, from {source}."


def _case_rows(trace: Trace, source: str) -> Iterator[Mapping[str, object]]:
    wording, start = TraceWording(trace), trace.root.party
    yield {
        "record": "case",
        "address": start.address,
        "name": start.name,
        "traced_usd": trace.traced_usd,
        "note": f"{wording.title()}. {_provenance(trace, source)}",
    }
    yield from ({"record": "method", "note": sentence} for sentence in wording.method())
    for record, totals in (("victim", trace.victims), ("service", trace.services)):
        for total in totals:
            party = {"address": total.address, "name": total.name}
            sums = {"traced": total.amount_text, "traced_usd": total.value_usd}
            yield {"record": record, **party, **sums, "note": ", ".join(total.lists)}
            for transfer in total.transfers:
                yield {"record": f"{record} transfer", **party, **_cells(transfer, wording)}
    yield from ({"record": "transfer", **_cells(it, wording)} for it in trace.transfers)
    for swap in trace.swaps:
        yield {
            "record": "swap",
            "address": swap.address,
            "transaction_hash": swap.transaction_hash,
            "block": swap.block,
            "time": wording.time(swap.timestamp),
            "traced_usd": swap.traced_usd,
            "note": f"{swap.gave} for {swap.got}",
        }
    for step in steps_of(trace.root):
        if note := wording.stop_text(step):
            party = {"address": step.party.address, "name": step.party.name}
            yield {"record": "end", **party, "note": note}


def _cells(transfer: TracedTransfer, wording: TraceWording) -> dict[str, object]:
    same = "from_address", "to_address", "transaction_hash", "block", "token", "amount_exact"
    return {
        **{name: getattr(transfer, name) for name in (*same, "traced_exact", "traced_usd")},
        "time": wording.time(transfer.timestamp),
        "amount": transfer.amount_text,
        "traced": transfer.traced_text,
    }


def _place_cards(card: _Card, cards: list[_Card]) -> int:
    """Lay out a subtree, its largest branch level with its parent. Return the next free row."""
    cards.append(card)
    row = card.row
    for branch in card.step.branches:
        row = _place_cards(_Card(branch, depth=card.depth + 1, row=row, parent=card), cards)
    return max(row, card.row + 1)
