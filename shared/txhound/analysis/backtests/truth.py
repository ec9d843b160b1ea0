"""A backtest's lists: those that it is held against, and those that its pipeline may know."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec.structs import asdict

from txhound.chain.addresses import parse_address
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.labels.kinds import LabelKind
from txhound.labels.label import Claim, Label
from txhound.labels.lists.claims import ImportOptions, ReadList, read_claims


def own_lists(paths: Sequence[Path]) -> list[Path]:
    if found := [path / "labels.csv" for path in paths if (path / "labels.csv").is_file()]:
        return found
    raise InputError("a backtest needs labels: pass --labels FILE, or a folder with a labels.csv")


def read_lists(
    paths: Sequence[Path], kind: LabelKind | None, *, skip_bad_rows: bool
) -> list[ReadList]:
    """`kind` is only for a list that needs it, so that lists of both sorts can go together."""
    lists = []
    for number, path in enumerate(paths, 1):
        options = ImportOptions(None, None, f"list-{number}", skip_bad_rows)
        try:
            lists.append(read_claims(path, options))
        except InputError:
            if kind is None:
                raise
            lists.append(read_claims(path, replace(options, kind=kind)))
    return lists


def known_labels(lists: Sequence[ReadList], note: Callable[[str], None]) -> list[Label]:
    """As if they had been imported before the first block."""
    for read in lists:
        kinds = Counter(claim.kind for claim in read.claims.values())
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        note(f"{read.path}: the rules know it as {read.source}, with {counts}")
    return [Label(**asdict(it), recorded_at_ms=0, changed_at_ms=0) for it in _claims(lists, note)]


def labels_on(
    chain: Chain, lists: Sequence[ReadList], note: Callable[[str], None]
) -> dict[bytes, bool]:
    """True means fraud. A known service is benign, unless a list also calls it fraud."""
    kinds: dict[str, set[LabelKind]] = {}
    for claim in _claims(lists, note):
        if claim.holds_on(chain) and claim.kind is not LabelKind.WATCH:
            kinds.setdefault(claim.address, set()).add(claim.kind)
    labels = {
        parse_address(address): LabelKind.FRAUD in said
        for address, said in kinds.items()
        if not {LabelKind.FRAUD, LabelKind.BENIGN} <= said
    }
    if disputed := len(kinds) - len(labels):
        note(f"addresses listed as both fraud and benign count as unlabelled: {disputed:,}")
    if not labels:
        raise InputError(f"the lists have no usable label on {chain}")
    return labels


def _claims(lists: Sequence[ReadList], note: Callable[[str], None]) -> Iterator[Claim]:
    for read in lists:
        for remark in read.notes:
            note(f"{read.path}: {remark}")
        yield from read.claims.values()
