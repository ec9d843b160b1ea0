"""The labels that a backtest is held against. They go to no store and to no pipeline."""

from collections.abc import Callable, Sequence
from pathlib import Path

from txhound.chain.addresses import parse_address
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.labels.kinds import Kind
from txhound.labels.lists.claims import ImportOptions, ReadList, read_claims

_SOURCE = "backtest"


def own_lists(paths: Sequence[Path]) -> list[Path]:
    if found := [path / "labels.csv" for path in paths if (path / "labels.csv").is_file()]:
        return found
    raise InputError("a backtest needs labels: pass --labels FILE, or a folder with a labels.csv")


def read_list(path: Path, kind: Kind | None, *, skip_bad_rows: bool) -> ReadList:
    """`kind` is only for a list that needs it, so that lists of both sorts can go together."""
    try:
        return read_claims(path, ImportOptions(None, None, _SOURCE, skip_bad_rows))
    except InputError:
        if kind is None:
            raise
    return read_claims(path, ImportOptions(kind, None, _SOURCE, skip_bad_rows))


def labels_on(
    chain: Chain, lists: Sequence[ReadList], note: Callable[[str], None]
) -> dict[bytes, bool]:
    """True means fraud. A known service is benign, unless a list also calls it fraud."""
    kinds: dict[str, set[Kind]] = {}
    for read in lists:
        for remark in read.notes:
            note(f"{read.path}: {remark}")
        for claim in read.claims.values():
            if claim.holds_on(chain) and claim.kind is not Kind.WATCH:
                kinds.setdefault(claim.address, set()).add(claim.kind)
    labels = {
        parse_address(address): Kind.FRAUD in said
        for address, said in kinds.items()
        if not {Kind.FRAUD, Kind.BENIGN} <= said
    }
    if disputed := len(kinds) - len(labels):
        note(f"addresses listed as both fraud and benign count as unlabelled: {disputed:,}")
    if not labels:
        raise InputError(f"the lists have no usable label on {chain}")
    return labels
