"""Finds and reads labelled folders of wallets or of tokens.

A labelled folder is chain history beside a labels.csv, or in a subfolder for each class.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow.compute as pc

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.sources.history import read_history
from txhound.wallets.features import OptionalData
from txhound_training.datasets.labels import LABELS_FILE, folder_labels, is_labelled


@dataclass(frozen=True)
class LabelledFolder:
    """One folder's chain records and labels. A label of True means fraud."""

    name: str
    records: ChainBatch
    labels: Mapping[bytes, bool]
    disputed: frozenset[bytes] = frozenset()
    """Addresses that are fraud in one folder and benign in another. No `labels` has them."""

    @property
    def is_of_tokens(self) -> bool:
        """Whether most labelled addresses that appear are tokens. Wallet lists hold a few too."""
        transfers, transactions = self.records.token_transfers, self.records.transactions
        tokens = self.labels.keys() & set(pc.unique(transfers["token_address"]).to_pylist())
        signers = self.labels.keys() & set(pc.unique(transactions["from_address"]).to_pylist())
        holders = self.labels.keys() & set(pc.unique(transfers["to_address"]).to_pylist())
        return len(tokens) > len((signers | holders) - tokens)

    @property
    def extras(self) -> set[OptionalData]:
        """The optional kinds of data that this folder has."""
        transactions = self.records.transactions
        present = {
            OptionalData.GAS: transactions["gas_used"].null_count < len(transactions),
            OptionalData.STATUS: pc.all(transactions["succeeded"]).as_py() is False,
            OptionalData.TOKENS: len(self.records.token_transfers) > 0,
        }
        return {extra for extra, is_present in present.items() if is_present}


def read_folders(
    paths: Sequence[Path], chain: Chain, *, skip_bad_rows: bool, note: Callable[[str], None]
) -> list[LabelledFolder]:
    """Read the labelled folders at `paths`, and return those of wallets."""
    return wallet_folders(each_folder(paths, chain, skip_bad_rows=skip_bad_rows, note=note), note)


def each_folder(
    paths: Sequence[Path], chain: Chain | None, *, skip_bad_rows: bool, note: Callable[[str], None]
) -> Iterator[LabelledFolder]:
    """Read each path that is a labelled folder, or the ones inside it, in sorted order."""
    found = sorted({folder.resolve() for path in paths for folder in _labelled_folders(path)})
    names_clash = len({path.name for path in found}) < len(found)
    for path in found:
        name = str(path.relative_to(os.path.commonpath(found))) if names_clash else path.name
        labels = folder_labels(path, note)
        history = read_history([path], chain=chain, skip_bad_rows=skip_bad_rows)
        for line in history.notes:
            note(line)
        yield LabelledFolder(name, history.records, labels)


def wallet_folders(
    every: Iterable[LabelledFolder], note: Callable[[str], None]
) -> list[LabelledFolder]:
    """Select the folders of wallets, without labels on which the folders disagree."""
    folders = []
    for folder in every:
        if folder.is_of_tokens:
            note(f"the wallet models leave out {folder.name}: its labels are of token contracts")
        elif len(folder.records.transactions):
            folders.append(folder)
        else:
            note(f"left out {folder.name}: it has no transactions, which the wallet models need")
    if not folders:
        raise InputError("none of the folders has transactions of labelled wallets")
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
    agreed = []
    for folder in folders:
        kept = {address: y for address, y in folder.labels.items() if address not in disputed}
        agreed.append(replace(folder, labels=kept, disputed=disputed))
    return agreed
