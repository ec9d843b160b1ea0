"""An evaluation report, and its two forms: Markdown and a self-contained HTML page.

Backtests use this module, so it must not need the `train` extra.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from txhound.analysis.estimates import Estimate


@dataclass(frozen=True)
class Table:
    """A table of formatted cells."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Caveat:
    """A warning that limits what the figures mean."""

    text: str


@dataclass(frozen=True)
class Picture:
    """A PNG image and its caption."""

    caption: str
    png: bytes


Block = str | Caveat | Table


@dataclass(frozen=True)
class Section:
    """A titled part of a report."""

    title: str
    blocks: Sequence[Block]
    pictures: Sequence[Picture] = ()


@dataclass(frozen=True)
class EvaluationReport:
    """The text, tables and pictures of one evaluation."""

    title: str
    introduction: str
    sections: Sequence[Section]


def as_number(estimate: Estimate | None) -> str:
    return f"{estimate.value:.3f} [{estimate.low:.3f}, {estimate.high:.3f}]" if estimate else "-"


def as_percent(estimate: Estimate | None) -> str:
    return f"{estimate.value:.2%} [{estimate.low:.2%}, {estimate.high:.2%}]" if estimate else "-"


def to_markdown(report: EvaluationReport) -> str:
    """Render a report without its pictures. The text reads well in a terminal too."""
    parts = [f"# {report.title}", report.introduction]
    for section in report.sections:
        parts += [f"## {section.title}", *map(_markdown, section.blocks)]
    return "\n\n".join(parts)


def _markdown(block: Block) -> str:
    if not isinstance(block, Table):
        return block.text if isinstance(block, Caveat) else block
    widths = [max(map(len, column)) for column in zip(block.header, *block.rows, strict=True)]
    lines = [block.header, ["-" * width for width in widths], *block.rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def to_html(report: EvaluationReport) -> bytes:
    """Render a report as one page that holds its styles and pictures, and may fetch nothing."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["table"] = lambda block: isinstance(block, Table)
    environment.tests["caveat"] = lambda block: isinstance(block, Caveat)
    own = files("txhound_training.evaluation") / "assets"
    styles = [files("txhound.analysis.report") / "assets" / "page.css", own / "page.css"]
    page = environment.from_string((own / "page.html").read_text(encoding="utf-8")).render(
        report=report, style="\n".join(style.read_text(encoding="utf-8") for style in styles)
    )
    # A folder name that is not UTF-8 holds surrogates.
    return page.encode(errors="backslashreplace")
