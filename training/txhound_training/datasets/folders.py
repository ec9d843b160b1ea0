"""Finds and reads labelled folders: chain history beside a labels.csv, or in a folder per class."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow.compute as pc

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.features.definition import Extra
from txhound.sources.history import read_history
from txhound_training.datasets.labels import LABELS_FILE, folder_labels, is_labelled


@dataclass(frozen=True)
class LabelledFolder:
    name: str
    records: ChainBatch
    labels: Mapping[bytes, bool]
    disputed: frozenset[bytes] = frozenset()
    """Labelled fraud in one folder and benign in another. They are in no folder's `labels`."""

    @property
    def extras(self) -> set[Extra]:
        transactions = self.records.transactions
        present = {
            Extra.GAS: transactions["gas_used"].null_count < len(transactions),
            Extra.STATUS: pc.all(transactions["succeeded"]).as_py() is False,
            Extra.TOKENS: len(self.records.token_transfers) > 0,
        }
        return {extra for extra, is_present in present.items() if is_present}


def read_folders(
    paths: Sequence[Path], chain: Chain, *, skip_bad_rows: bool, note: Callable[[str], None]
) -> list[LabelledFolder]:
    """Each path is a labelled folder or holds some. Their order makes no difference."""
    found = sorted({folder.resolve() for path in paths for folder in _labelled_folders(path)})
    names_clash = len({path.name for path in found}) < len(found)
    folders = []
    for path in found:
        name = str(path.relative_to(os.path.commonpath(found))) if names_clash else path.name
        labels = folder_labels(path, note)
        history = read_history([path], chain=chain, skip_bad_rows=skip_bad_rows)
        for line in history.notes:
            note(line)
        if len(history.records.transactions):
            folders.append(LabelledFolder(name, history.records, labels))
        else:
            note(f"left out {name}: it has no transactions, which the wallet models need")
    if not folders:
        raise InputError("none of the folders has transactions")
    return _without_disputes(sorted(folders, key=lambda folder: folder.name), note)


def _labelled_folders(path: Path) -> list[Path]:
    if not path.is_dir():
        raise InputError("is not a folder", path)
    if is_labelled(path):
        return [path]
    inside = [folder for folder in path.glob("*/") if is_labelled(folder)]
    if not inside:
        raise InputError(
            f"there is no {LABELS_FILE} here, nor in the folders inside, nor are there folders "
            "such as Phishing and Normal with a file named after each wallet",
            path,
        )
    return inside


def _without_disputes(
    folders: list[LabelledFolder], note: Callable[[str], None]
) -> list[LabelledFolder]:
    labels = {pair for folder in folders for pair in folder.labels.items()}
    disputed = frozenset(
        address for address, is_fraud in labels if (address, not is_fraud) in labels
    )
    if disputed:
        note(f"left out {len(disputed)} wallets that are fraud in one folder and benign in another")
    return [
        replace(
            f, labels={a: y for a, y in f.labels.items() if a not in disputed}, disputed=disputed
        )
        for f in folders
    ]
