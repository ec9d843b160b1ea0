"""Labels as the labels.csv that `train` reads."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence

from txhound.chain.networks import Chain
from txhound.errors import printable
from txhound.labels.kinds import LabelKind
from txhound.labels.label import Label, lasting, standing

# Spreadsheets in much of the world split at semicolons, whatever the file meant.
_FORMULA_START = re.compile(r"""(^|;)(?=[\s"]*[=+\-@])""")


def to_csv(
    labels: Sequence[Label], chain: Chain, *, services_as_benign: bool
) -> tuple[str, Counter[LabelKind]]:
    """`labels` are in the order of address. Also counts addresses, those left out included."""
    text, counts = io.StringIO(), Counter[LabelKind]()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["address", "label", "sources", "name"])
    for address, group in itertools.groupby(labels, key=lambda label: label.address):
        held = [label for label in lasting(group) if not label.withdrawal and label.holds_on(chain)]
        if (kind := standing(held, chain)) is None:
            continue
        counts[kind] += 1
        if kind is LabelKind.SERVICE and not services_as_benign:
            continue
        agreeing = [label for label in held if label.kind is kind]
        sources = " ".join(sorted({label.source for label in agreeing}))
        name = next(filter(None, (label.name or label.note for label in agreeing)), "")
        word = LabelKind.FRAUD if kind is LabelKind.FRAUD else LabelKind.BENIGN
        writer.writerow([address, word, sources, _as_text(name)])
    return text.getvalue(), counts


def _as_text(cell: str) -> str:
    return _FORMULA_START.sub(r"\1'", printable(cell))
