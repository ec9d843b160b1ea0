"""A trail as one HTML page that has no script and may fetch nothing."""

from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from txhound.chain.networks import NETWORKS
from txhound_services.graph.tracing.trail import TraceStep, Trail
from txhound_services.graph.tracing.wording import Wording

_CARD_WIDTH, _CARD_HEIGHT = 176, 62
_COLUMN, _ROW = 352, 92
_THINNEST, _THICKEST = 1.5, 7


@dataclass(frozen=True)
class _Card:
    step: TraceStep
    depth: int
    row: int
    parent: "_Card | None"


def render_page(trail: Trail) -> str:
    cards: list[_Card] = []
    rows = _place(_Card(trail.root, 0, 0, None), cards)
    deepest = max(card.depth for card in cards)
    largest = max((int(card.step.hop.amount_exact) for card in cards if card.step.hop), default=1)

    def left(card: _Card) -> int:
        """Funds flow to the right, so a backward trace starts at the right edge."""
        return _COLUMN * (deepest - card.depth if trail.request.backward else card.depth)

    def thickness(amount_exact: str) -> float:
        share: float = (int(amount_exact) / largest) ** 0.5
        return round(_THINNEST + (_THICKEST - _THINNEST) * share, 1)

    environment = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        trail=trail,
        wording=Wording(trail),
        network=NETWORKS[trail.chain],
        cards=cards,
        left=left,
        thickness=thickness,
        card_width=_CARD_WIDTH,
        card_height=_CARD_HEIGHT,
        row_height=_ROW,
        width=_COLUMN * deepest + _CARD_WIDTH,
        height=_ROW * rows,
        report_style=(files("txhound.analysis.report") / "assets" / "page.css").read_text(
            encoding="utf-8"
        ),
    )


def _place(card: _Card, cards: list[_Card]) -> int:
    """Puts the largest branch level with its parent. Returns the first free row below."""
    cards.append(card)
    row = card.row
    for branch in card.step.branches:
        row = _place(_Card(branch, card.depth + 1, row, card), cards)
    return max(row, card.row + 1)
