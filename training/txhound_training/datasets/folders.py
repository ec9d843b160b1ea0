"""Reads labelled folders of wallets or of tokens, and splits their addresses into parts.

A labelled folder is chain history beside a labels.csv, or in a subfolder for each class.

An address alone decides its part. So it falls in the same part in every folder, run and release,
and a bundle need not list what it was trained on: no bundle is ever trained on the holdout.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.addresses import parse_address
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.sources.files.header import named_cells
from txhound.sources.history import read_history
from txhound.wallets.features import OptionalData

HOLDOUT = 0
FOLDS = (1, 2, 3, 4)
PARTS = (HOLDOUT, *FOLDS)
MIN_PER_CLASS = 20

LABELS_FILE = "labels.csv"

_IS_FRAUD = {"fraud": True, "benign": False}
_COLUMNS = ("address", "label")
# Second-order folders hold the wallets' neighbours, which have no class.
_CLASS_FOLDER = re.compile(
    r"(?:(?P<fraud>phishing|fraud)|normal|benign|non[-_ ]?phishing)"
    r"(?:[-_ ]first[-_ ]order)?(?:[-_ ]nodes)?",
    re.IGNORECASE,
)
_WALLET_FILE = re.compile(r"(0x[0-9a-f]{40})\..+", re.IGNORECASE)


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


class Payments(NamedTuple):
    """The records of a folder of tokens, in which the money paid for them is looked for."""

    records: ChainBatch
    chain: Chain


@dataclass(frozen=True)
class TokenFolder:
    """The transfers and labels of a folder whose labels are of tokens."""

    name: str
    transfers: pa.Table
    """ERC-20 transfers in chain order, of unlabelled tokens too."""
    labels: Mapping[bytes, bool]
    """True means fraud. Each of these tokens has transfers."""
    payments: Payments | None = None


def read_folders(
    paths: Sequence[Path], chain: Chain, *, skip_bad_rows: bool, note: Callable[[str], None]
) -> list[LabelledFolder]:
    """Read the labelled folders at `paths`, and return those of wallets."""
    return wallet_folders(each_folder(paths, chain, skip_bad_rows=skip_bad_rows, note=note), note)


def each_folder(
    paths: Sequence[Path], chain: Chain | None, *, skip_bad_rows: bool, note: Callable[[str], None]
) -> Iterator[LabelledFolder]:
    """Read each path that is a labelled folder, or the ones inside it, in sorted order."""
    found = sorted({folder.resolve() for path in paths for folder in _required_folders(path)})
    names_clash = len({path.name for path in found}) < len(found)
    for path in found:
        name = str(path.relative_to(os.path.commonpath(found))) if names_clash else path.name
        labels = _folder_labels(path, note)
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
    disputed = frozenset(a for f in folders for a in f.labels).difference(agreed_labels(folders))
    if disputed:
        note(f"left out {len(disputed)} wallets that are fraud in one folder and benign in another")
    folders.sort(key=lambda folder: folder.name)
    agreed = [{a: y for a, y in f.labels.items() if a not in disputed} for f in folders]
    return [replace(f, labels=a, disputed=disputed) for f, a in zip(folders, agreed, strict=True)]


def token_folders(
    every: Iterable[LabelledFolder], note: Callable[[str], None], chain: Chain | None = None
) -> list[TokenFolder]:
    """Select the folders of tokens, without the labels of tokens that have no transfers.

    With their `chain`, the folders whose transfers have hashes get their payments too.
    """
    folders = []
    for folder in (folder for folder in every if folder.is_of_tokens):
        transfers = folder.records.token_transfers
        transfers = transfers.filter(pc.invert(transfers["is_nft"]))
        seen = set(pc.unique(transfers["token_address"]).to_pylist())
        labels = {token: is_fraud for token, is_fraud in folder.labels.items() if token in seen}
        if unseen := len(folder.labels) - len(labels):
            note(f"{folder.name}: left out {unseen} labelled tokens that have no ERC-20 transfers")
        has_hashes = transfers["transaction_hash"].null_count < len(transfers)
        payments = Payments(folder.records, chain) if chain and has_hashes else None
        folders.append(TokenFolder(folder.name, transfers, labels, payments))
    return sorted(folders, key=lambda folder: folder.name)


def part_of(address: bytes) -> int:
    """Return HOLDOUT for a fifth of all addresses, and one of FOLDS for the rest."""
    percentile = int.from_bytes(hashlib.sha256(address).digest()[:8], "big") % 100
    return HOLDOUT if percentile < 20 else FOLDS[percentile % len(FOLDS)]


def agreed_labels(folders: Iterable[LabelledFolder | TokenFolder]) -> dict[bytes, bool]:
    """Merge the folders' labels, without addresses that are fraud in one and benign in another."""
    return _undisputed({pair for folder in folders for pair in folder.labels.items()})


def class_shortage(labels: Iterable[tuple[bytes, bool]], what: str) -> str | None:
    """Return why labels are too few to train on, or None. `what` describes the addresses."""
    pairs = set(labels)
    for wanted, kind in ((True, "fraud"), (False, "benign")):
        parts = [part_of(address) for address, is_fraud in pairs if is_fraud == wanted]
        if len(parts) < MIN_PER_CLASS or len(set(parts)) < 2:
            needed = f"training needs at least {MIN_PER_CLASS} of each class"
            return f"only {len(parts)} {kind} {what}; {needed}"
    return None


def _undisputed(pairs: set[tuple[bytes, bool]]) -> dict[bytes, bool]:
    return {address: y for address, y in sorted(pairs) if (address, not y) not in pairs}


def labelled_folders(path: Path) -> list[Path]:
    """Return the path if it is a labelled folder, or else those of its folders that are."""
    for candidates in ([path], path.glob("*/")):
        if found := [f for f in candidates if (f / LABELS_FILE).exists() or any(_wallet_files(f))]:
            return found
    return []


def _required_folders(path: Path) -> list[Path]:
    if not path.is_dir():
        raise InputError("is not a folder", path)
    if found := labelled_folders(path):
        return found
    raise InputError(
        f"there is no {LABELS_FILE} here, nor in the folders inside, nor are there folders "
        "such as Phishing and Normal with a file named after each wallet",
        path,
    )


def _folder_labels(folder: Path, note: Callable[[str], None]) -> dict[bytes, bool]:
    """Read a folder's labels from its labels.csv, or else from the names of its subfolders."""
    if (folder / LABELS_FILE).exists():
        return read_labels(folder / LABELS_FILE)
    pairs = set(_wallet_files(folder))
    labels = _undisputed(pairs)
    if disputed := len(dict(pairs)) - len(labels):
        note(f"{folder}: left out {disputed} wallets that are in the folders of both classes")
    return labels


def _wallet_files(folder: Path) -> Iterator[tuple[bytes, bool]]:
    """Yield the labels of XBlock's layout: a folder per class, with a file per wallet."""
    for inner in folder.glob("*/"):
        if named := _CLASS_FOLDER.fullmatch(inner.name):
            for file in inner.glob("*"):
                if wallet := _WALLET_FILE.fullmatch(file.name):
                    yield parse_address(wallet[1]), named["fraud"] is not None


def read_labels(path: Path) -> dict[bytes, bool]:
    """Read the columns `address` and `label`, which is `fraud` (True) or `benign`."""
    labels: dict[bytes, bool] = {}
    for row, (address_text, label_text) in named_cells(path, _COLUMNS):
        try:
            address = parse_address(address_text)
        except InputError as error:
            raise InputError(error.cause, path, row) from error
        is_fraud = _IS_FRAUD.get(label_text.lower())
        if is_fraud is None:
            raise InputError(f"the label {label_text[:40]!r} is not fraud or benign", path, row)
        if labels.setdefault(address, is_fraud) != is_fraud:
            raise InputError(f"{address_text} is labelled both fraud and benign", path, row)
    if not labels:
        raise InputError("there are no labels under the header", path)
    return labels
