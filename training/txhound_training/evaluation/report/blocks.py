"""An evaluation report, and its two forms: Markdown and a self-contained HTML page.

Backtests use this module, so it must not need the `train` extra.
"""

from collections.abc import Sequence
from dataclasses import dataclass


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
