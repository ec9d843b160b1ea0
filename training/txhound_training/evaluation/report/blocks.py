"""What a report is made of, and its Markdown form, which reads well in a terminal too."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Caveat:
    text: str


@dataclass(frozen=True)
class Picture:
    caption: str
    png: bytes


Block = str | Caveat | Table


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    pictures: Sequence[Picture] = ()


@dataclass(frozen=True)
class EvaluationReport:
    title: str
    introduction: str
    sections: Sequence[Section]


def to_markdown(report: EvaluationReport) -> str:
    """Without the pictures."""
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
