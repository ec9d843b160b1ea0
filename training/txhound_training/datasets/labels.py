"""A folder's labels: from its labels.csv, or from the names of its folder for each class."""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from txhound.chain.addresses import parse_address
from txhound.errors import InputError
from txhound.sources.files.header import DelimitedLine, find_header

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


def is_labelled(folder: Path) -> bool:
    return (folder / LABELS_FILE).exists() or any(_wallet_files(folder))


def folder_labels(folder: Path, note: Callable[[str], None]) -> dict[bytes, bool]:
    """True means fraud. A labels.csv overrides the names of folders."""
    if (folder / LABELS_FILE).exists():
        return read_labels(folder / LABELS_FILE)
    pairs = sorted(set(_wallet_files(folder)))
    disputed = {address for address, is_fraud in pairs if is_fraud}
    disputed &= {address for address, is_fraud in pairs if not is_fraud}
    if disputed:
        note(f"{folder}: left out {len(disputed)} wallets that are in the folders of both classes")
    return {address: is_fraud for address, is_fraud in pairs if address not in disputed}


def _wallet_files(folder: Path) -> Iterator[tuple[bytes, bool]]:
    """XBlock's layout: a folder for each class, with a file named after each of its wallets."""
    for inner in folder.glob("*/"):
        if named := _CLASS_FOLDER.fullmatch(inner.name):
            for file in inner.glob("*"):
                if wallet := _WALLET_FILE.fullmatch(file.name):
                    yield parse_address(wallet[1]), named["fraud"] is not None


def read_labels(path: Path) -> dict[bytes, bool]:
    """From the columns `address` and `label`, which is `fraud` (True) or `benign`."""
    labels: dict[bytes, bool] = {}
    for row, address_text, label_text in _cells(path):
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


def _cells(path: Path) -> Iterator[tuple[int, str, str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, _ = find_header(file, lambda line: set(_COLUMNS) <= set(_column_names(line)))
            if header is None:
                raise InputError("there is no header with the columns address and label", path)
            columns = [_column_names(header).index(name) for name in _COLUMNS]
            reader = csv.reader(file, delimiter=header.delimiter, skipinitialspace=True)
            for cells in reader:
                address, label = (cells[c].strip() if c < len(cells) else "" for c in columns)
                if (address.lower(), label.lower()) not in (("", ""), _COLUMNS):
                    yield header.row + reader.line_num, address, label
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", path) from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"is not CSV in UTF-8: {error}", path) from error


def _column_names(line: DelimitedLine) -> list[str]:
    return [cell.strip().lower() for cell in line.cells]
