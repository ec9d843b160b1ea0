"""Imports lists into the label store, and exports labels as the labels.csv that `train` reads."""

import csv
import io
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

from txhound.chain.networks import Chain
from txhound.errors import inert_cell
from txhound.labels.changes import ImportCounts, apply_claims
from txhound.labels.label import Claim, Label, LabelKind, lasting, standing
from txhound.labels.lists.reading import ReadList, add_claim
from txhound.labels.store import LabelStore


def import_lists(
    store: LabelStore, lists: Sequence[ReadList], *, scope: str | None, prune: bool, restore: bool
) -> dict[str, ImportCounts]:
    """Import all of the lists or none, and return the counts for each source.

    Files with the same source are one list. With a `scope`, labels of other scopes are not pruned.
    """
    by_source: dict[str, dict[str, Claim]] = defaultdict(dict)
    for read in lists:
        for claim in read.claims.values():
            add_claim(by_source[read.source], claim, read.path)

    def should_prune(label: Label) -> bool:
        return prune and scope in (None, label.scope)

    with store.transaction():
        return {
            source: apply_claims(
                store,
                store.find(source=source),
                claims.values(),
                should_prune=should_prune,
                restore=restore,
            )
            for source, claims in by_source.items()
        }


def to_csv(
    labels: Sequence[Label], chain: Chain, *, services_as_benign: bool
) -> tuple[str, Counter[LabelKind]]:
    """Return the CSV for labels sorted by address, and counts by kind, left-out services too."""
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
        written_kind = LabelKind.FRAUD if kind is LabelKind.FRAUD else LabelKind.BENIGN
        writer.writerow([address, written_kind, sources, inert_cell(name)])
    return text.getvalue(), counts
