"""Finds the files of a download, wherever unpacking has put them."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.sources.files.opening import open_bytes
from txhound.sources.formats.layout import Columns
from txhound_training.research.dlg_gnn.gog.csv_tables import find_header

LABEL_COLUMNS = ("Chain", "Contract", "Category")
CHAIN_NAMES = {chain.value: chain for chain in Chain} | {"bnb": Chain.BSC}
"""Earlier releases of the data set call BSC "bnb"."""

_CHAIN = f"(?P<chain>{'|'.join(CHAIN_NAMES)})"
_CHAIN_FOLDER = re.compile(rf"{_CHAIN}(?:[^a-z].*)?")
_TOKEN_FILE = re.compile(r"0x(?P<token>[0-9a-f]{40})\.csv(?:\.gz)?")
_LINKS_FILE = re.compile(rf"{_CHAIN}_graph_more_than_1_ratio\.csv(?:\.gz)?")
_IDS_FILE = re.compile(rf"{_CHAIN}_contract_to_number_mapping\.json")
_ARCHIVE = re.compile(rf"{_CHAIN}.*\.zip")
_GRAPH_FOLDER = re.compile(r"global[-_ ]graphs?")


@dataclass(frozen=True)
class ChainFiles:
    """The files of one chain: each token's transfers, the links, and the links' ids."""

    transfers: dict[bytes, Path]
    links: Path
    ids: Path


def is_download(path: Path) -> bool:
    """Return True for a download or a part of one, so that an error can say what is missing."""
    return any(
        _GRAPH_FOLDER.fullmatch(entry.name.lower()) or _has_gog_header(entry)
        for folder in _top_folders(path)
        for entry in folder.glob("*")
    )


def labels_file(root: Path) -> Path:
    """Find the download's one labels.csv."""
    found = [file for folder in _top_folders(root) for file in folder.glob("*") if _is_labels(file)]
    if not found:
        columns = ", ".join(LABEL_COLUMNS)
        raise InputError(f"Graphs of Graphs needs its labels.csv here, with {columns}", root)
    if found[1:] and not all(map(_has_gog_header, found)):
        raise InputError("holds Graphs of Graphs beside other labelled folders: name one", root)
    return _only(found)


def chain_files(root: Path, wanted: Chain | None) -> dict[Chain, ChainFiles]:
    """Find the files of the wanted chain, or else of each that has transfers, packed or not."""
    transfers: dict[Chain, dict[bytes, list[Path]]] = defaultdict(lambda: defaultdict(list))
    others: dict[tuple[re.Pattern[str], Chain], list[Path]] = defaultdict(list)
    for path in _files(root):
        name = path.name.lower()
        if (token := _TOKEN_FILE.fullmatch(name)) and (chain := _chain_of(path.relative_to(root))):
            transfers[chain][bytes.fromhex(token["token"])].append(path)
        for pattern in (_LINKS_FILE, _IDS_FILE, _ARCHIVE):
            if named := pattern.fullmatch(name):
                others[pattern, CHAIN_NAMES[named["chain"]]].append(path)

    def one(pattern: re.Pattern[str], chain: Chain, ending: str) -> Path:
        if not others[pattern, chain]:
            raise InputError(f"global_graph/{chain}_{ending} is missing", root)
        return _only(others[pattern, chain])

    present = [chain for chain in Chain if chain in transfers or others[_ARCHIVE, chain]]
    if not present or wanted not in (None, *present):
        expected = f"transactions/{wanted or 'CHAIN'}/ADDRESS.csv"
        raise InputError(f"there are no transfers of Graphs of Graphs here, as {expected}", root)
    found = {}
    for chain in [wanted] if wanted else present:
        if chain not in transfers:
            cause = "unpack this archive where it is, or name another chain with --chain"
            raise InputError(cause, others[_ARCHIVE, chain][0])
        found[chain] = ChainFiles(
            {token: _only(files) for token, files in transfers[chain].items()},
            one(_LINKS_FILE, chain, "graph_more_than_1_ratio.csv"),
            one(_IDS_FILE, chain, "contract_to_number_mapping.json"),
        )
    return found


def _top_folders(root: Path) -> list[Path]:
    """List the root and its folders, as an archive of the download unpacks into its own."""
    return [root, *sorted(folder for folder in root.glob("*/") if not _is_hidden(folder.name))]


def _is_labels(path: Path) -> bool:
    return path.name.lower() == "labels.csv" and path.is_file()


def _has_gog_header(path: Path) -> bool:
    if not _is_labels(path):
        return False
    with open_bytes(path) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
        names = Columns(find_header(text, LABEL_COLUMNS)[2])
    # A labelled folder's own labels.csv may have a chain and a category too.
    return names.any(*LABEL_COLUMNS) and not names.all("address", "label")


def _files(root: Path) -> Iterator[Path]:
    visited = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        if (real := Path(folder).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        yield from (Path(folder, name) for name in sorted(files))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _chain_of(file: Path) -> Chain | None:
    names = (_CHAIN_FOLDER.fullmatch(folder.name.lower()) for folder in file.parents)
    return next((CHAIN_NAMES[named["chain"]] for named in names if named), None)


def _only(copies: list[Path]) -> Path:
    if len(copies) > 1:
        raise InputError(f"is here twice, the other being {copies[1]}: remove one", copies[0])
    return copies[0]
