"""Finds and reads the files of a Graphs of Graphs (GoG) download, as one data set per chain."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl
import pyarrow as pa
from rich.progress import Progress
from scipy import sparse

from txhound.chain.addresses import parse_address, to_hex
from txhound.chain.networks import BSC, ETHEREUM, NETWORKS, POLYGON, Chain
from txhound.chain.records import TOKEN_TRANSFERS
from txhound.errors import InputError
from txhound.sources.files.header import DelimitedLine, find_header, first_lines
from txhound.sources.files.opening import open_bytes
from txhound.sources.formats.columns import Columns
from txhound.sources.formats.rows import RowChunk, TableHeader
from txhound.sources.formats.tables import TableLayout
from txhound.sources.limits import MAX_INDEX, MIB
from txhound.sources.report import ReadReport, RowOrigin
from txhound_training.research.dlg_gnn.dataset import TokenDataset, TokenHistories, compacted

FRAUD_CATEGORY = 0
"""The data set's documentation says so. DLG-GNN's published configurations call it normal."""

_FIRST_BLOCK_SECONDS = 1_438_000_000
_TRANSFERS = pa.schema(
    map(TOKEN_TRANSFERS.field, ("block_timestamp", "from_address", "to_address", "value"))
)
CHUNK_CHARACTERS = 16 * MIB
LABEL_COLUMNS = ("Chain", "Contract", "Category")
_CHAINS = ETHEREUM, BSC, POLYGON
CHAIN_NAMES: dict[str, Chain] = {chain: chain for chain in _CHAINS} | {"bnb": BSC}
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


@dataclass(frozen=True)
class GogChain:
    """One chain of a download. Its labels are read, and each of its tokens has a file."""

    chain: Chain
    labels: dict[bytes, bool]
    files: ChainFiles
    skip_bad_rows: bool

    def read(
        self, temp_dir: Path | None, progress: Progress, note: Callable[[str], None]
    ) -> TokenDataset:
        """Read the chain's transfers and links, leaving out tokens with no transfers."""
        name = f"Graphs of Graphs, {NETWORKS[self.chain].title}"
        report = ReadReport(self.skip_bad_rows)
        links = _read_links(self.files, list(self.labels), report)
        histories, labels = TokenHistories(temp_dir), {}
        for token, is_fraud in progress.track(self.labels.items(), description=f"Reading {name}"):
            if chunks := list(filter(len, _read_transfers(self.files.transfers[token], report))):
                histories.add(pa.concat_tables(chunks))
                labels[token] = is_fraud
        for line in report.lines():
            note(line)
        if empty := len(self.labels) - len(labels):
            note(f"{name}: left out {empty:,} tokens whose files have no transfers")
        kept = [number for number, token in enumerate(self.labels) if token in labels]
        return TokenDataset(
            name, self.chain, labels, histories, published_links=links[kept][:, kept]
        )


def open_download(
    root: Path, chain: Chain | None, *, skip_bad_rows: bool, note: Callable[[str], None]
) -> list[GogChain]:
    """Read only the labels, so a missing file is reported before hours of work on any chain."""
    path, report = _labels_file(root), ReadReport(skip_bad_rows)
    labelled = _read_labels(path, report)
    chains = []
    for present, files in _chain_files(root, chain).items():
        labels = {}
        for token, is_fraud, row in labelled.filter(chain=present).drop("chain").iter_rows():
            if token in files.transfers:
                labels[token] = is_fraud
            else:
                cause = f"the token has no file in transactions/{present}"
                report.reject(cause, RowOrigin(0, row), example=f"{to_hex(token)}.csv")
        report.stop_at_bad_row()
        if not labels:
            raise InputError(f"none of the token files of {present} has a label here", path)
        if unlabelled := len(files.transfers) - len(labels):
            note(f"left out {unlabelled:,} token files of {present} that have no label")
        chains.append(GogChain(present, dict(sorted(labels.items())), files, skip_bad_rows))
    for line in report.lines():
        note(line)
    return chains


def _read_labels(path: Path, report: ReadReport) -> pl.DataFrame:
    frames = []
    for chunk in _read_chunks(path, "GoG's labels", LABEL_COLUMNS, report):
        names = chunk.text("Chain")
        chains = names.str.to_lowercase().replace_strict(
            CHAIN_NAMES,
            default=None,
            return_dtype=pl.String,
        )
        chains = chunk.checked("Chain", names, chains, f"one of {', '.join(_CHAINS)}")
        columns = {
            "chain": chunk.require("Chain", chains),
            "token": chunk.require("Contract", chunk.address("Contract")),
            "fraud": chunk.require("Category", chunk.index("Category", MAX_INDEX))
            == FRAUD_CATEGORY,
        }
        frames.append(chunk.rows(columns).select(*columns, "row"))
    if not frames:
        raise InputError("there are no labels under the header", path)
    labels = pl.concat(frames).unique(
        ["chain", "token", "fraud"], keep="first", maintain_order=True
    )
    is_disputed = pl.struct("chain", "token").is_duplicated()
    if len(rows := labels.filter(is_disputed)["row"]):
        cause = f"the token is labelled both fraud (Category {FRAUD_CATEGORY}) and not"
        report.reject(cause, RowOrigin(0, rows[0]), len(rows))
    return labels.remove(is_disputed)


def _read_transfers(path: Path, report: ReadReport) -> Iterator[pa.Table]:
    for chunk in _read_chunks(
        path, "GoG's transfers", ("from", "to", "value", "timestamp"), report
    ):
        times = chunk.times("timestamp")
        seconds = times["month_first"].fill_null(times["day_first"])
        is_ambiguous = times["month_first"] != times["day_first"]
        chunk.reject(is_ambiguous, "timestamp could be day first or month first", "timestamp")
        cause = "timestamp is before the first block of any chain, as in a truncated file"
        chunk.reject(seconds < _FIRST_BLOCK_SECONDS, cause, "timestamp")
        columns = {
            "from_address": chunk.require("from", chunk.address("from")),
            "to_address": chunk.require("to", chunk.address("to")),
            "value": chunk.require("value", chunk.amount("value")),
            "block_timestamp": chunk.require("timestamp", seconds),
        }
        yield compacted(chunk.rows(columns).select(_TRANSFERS.names).to_arrow().cast(_TRANSFERS))


def _read_links(files: ChainFiles, tokens: Sequence[bytes], report: ReadReport) -> sparse.csr_array:
    """Read the links as a symmetric matrix, whichever way round the file gives a pair."""
    numbers = {token: number for number, token in enumerate(tokens)}
    by_id = {id_: numbers.get(token, -1) for id_, token in _read_ids(files.ids).items()}
    ends = ("Contract1", "Contract2")
    frames = [pl.DataFrame(schema=dict.fromkeys(ends, pl.Int32) | {"weight": pl.Float32})]
    for chunk in _read_chunks(files.links, "GoG's links", (*ends, "weight"), report):
        columns = {}
        for end in ends:
            ids = chunk.require(end, chunk.index(end, MAX_INDEX))
            found = ids.replace_strict(by_id, default=None, return_dtype=pl.Int32)
            columns[end] = chunk.checked(end, ids, found, f"an id in {files.ids.name}")
        written = chunk.require("weight", chunk.text("weight"))
        weight = written.str.replace(",", ".").cast(pl.Float32, strict=False)
        is_sound = (weight.is_finite() & (weight > 0)).fill_null(False)
        chunk.reject(~is_sound, "weight is not a number over 0", "weight")
        first, second = columns.values()
        is_of_use = (first >= 0) & (second >= 0) & (first != second)
        frames.append(chunk.rows(columns | {"weight": weight}, is_of_use).select(*ends, "weight"))
    pairs = pl.concat(frames).group_by(ends).max()
    if pairs.is_empty():
        report.note(f"warning: {files.links} links none of the labelled tokens")
    rows, others, weights = (column.to_numpy() for column in pairs)
    links = sparse.csr_array((weights, (rows, others)), shape=(len(tokens), len(tokens)))
    return links.maximum(links.T)


def _read_ids(path: Path) -> dict[int, bytes]:
    try:
        with open_bytes(path) as stream:
            text = stream.read().decode("utf-8-sig")
        ids = msgspec.json.decode(text, type=dict[str, int], strict=False)
        tokens = {id_: parse_address(address) for address, id_ in ids.items()}
    except msgspec.DecodeError as error:
        raise InputError(f"is not JSON that maps addresses to ids: {error}", path) from error
    except InputError as error:
        raise InputError(error.cause, path) from error
    if len(tokens) < len(ids):
        raise InputError("two contracts have the same id", path)
    return tokens


def is_download(path: Path) -> bool:
    """Return True for a download or a part of one, so that an error can say what is missing."""
    return any(
        _GRAPH_FOLDER.fullmatch(entry.name.lower()) or _has_gog_header(entry)
        for folder in _top_folders(path)
        for entry in folder.glob("*")
    )


def _labels_file(root: Path) -> Path:
    """Find the download's one labels.csv."""
    found = [file for folder in _top_folders(root) for file in folder.glob("*") if _is_labels(file)]
    if not found:
        columns = ", ".join(LABEL_COLUMNS)
        raise InputError(f"Graphs of Graphs needs its labels.csv here, with {columns}", root)
    if found[1:] and not all(map(_has_gog_header, found)):
        raise InputError("holds Graphs of Graphs beside other labelled folders: name one", root)
    return _only(found)


def _chain_files(root: Path, wanted: Chain | None) -> dict[Chain, ChainFiles]:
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

    present = [chain for chain in _CHAINS if chain in transfers or others[_ARCHIVE, chain]]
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
        names = Columns(_header(text, LABEL_COLUMNS)[2])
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


def _read_chunks(
    path: Path, title: str, columns: Sequence[str], report: ReadReport
) -> Iterator[RowChunk]:
    """Yield a CSV file in chunks. A bad row raises once the caller has read its chunk's columns."""
    file = report.begin(path)
    layout = TableLayout(title, lambda _: True, tuple(columns), (), lambda _: {})
    with open_bytes(path) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig")
        row, delimiter, header = _header(text, columns)
        if not header:
            raise InputError(f"there is no header with the columns {', '.join(columns)}", path)
        names = layout.select(header, path)
        while block := text.read(CHUNK_CHARACTERS) + text.readline():
            cells = _cells(block, delimiter, len(header), path, row + 1)
            row += block.count("\n")
            cells = cells.rename({str(header.index(name)): ours for name, ours in names.items()})
            is_blank = pl.all_horizontal(pl.col(*columns).str.strip_chars().fill_null("") == "")
            # Files joined with `cat` repeat their header.
            is_header = pl.all_horizontal(pl.col(ours) == name for name, ours in names.items())
            cells = cells.remove(is_blank | is_header)
            chunk = RowChunk(cells, file, report, TableHeader(names, delimiter))
            chunk.reject(
                chunk.text("spare").is_not_null(), "the row has more cells than the header"
            )
            yield chunk
            report.stop_at_bad_row()


def _header(text: io.TextIOBase, columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the row, delimiter and names of the first line with most of the columns, if any."""

    def has_most_columns(line: DelimitedLine) -> bool:
        return 2 * Columns(line.cells).count(*columns) > len(columns)

    line, _ = find_header(first_lines(text), has_most_columns)
    return (line.row, line.delimiter, line.cells) if line else (0, ",", [])


def _cells(block: str, delimiter: str, width: int, path: Path, first_row: int) -> pl.DataFrame:
    """Parse CSV text. Columns are named by position, and `spare` lies beyond the header's."""
    header = delimiter.join([*map(str, range(width)), "spare"])
    try:
        cells = pl.read_csv(
            f"{header}\n{block}".encode(),
            separator=delimiter,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.ComputeError as error:
        odd = (n for n, line in enumerate(block.split("\n"), first_row) if line.count('"') % 2)
        cause = "a cell has a stray quote, or the file is truncated"
        raise InputError(cause, path, next(odd, None)) from error
    return cells.with_columns(row=pl.int_range(pl.len()) + first_row)
