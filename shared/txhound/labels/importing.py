"""Takes lists that were read into the store: all of them, or none."""

from collections import defaultdict
from collections.abc import Sequence

from txhound.labels.changes import ImportCounts, take_in
from txhound.labels.label import Claim, Label
from txhound.labels.lists.claims import ReadList, add_claim
from txhound.labels.store import LabelStore


def import_lists(
    store: LabelStore, lists: Sequence[ReadList], *, scope: str | None, prune: bool, restore: bool
) -> dict[str, ImportCounts]:
    """Files with one source are one list. With a `scope`, labels of another are never pruned."""
    by_source: dict[str, dict[str, Claim]] = defaultdict(dict)
    for read in lists:
        for claim in read.claims.values():
            add_claim(by_source[read.source], claim, read.path)

    def prunes(label: Label) -> bool:
        return prune and scope in (None, label.scope)

    with store.changing():
        return {
            source: take_in(
                store, store.find(source=source), claims.values(), prunes=prunes, restore=restore
            )
            for source, claims in by_source.items()
        }
