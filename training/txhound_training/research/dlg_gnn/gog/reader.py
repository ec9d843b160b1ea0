"""Reads a download as one corpus for each chain."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl
import pyarrow as pa
from rich.progress import Progress
from scipy import sparse

from txhound.chain.addresses import parse_address, to_hex
from txhound.chain.networks import NETWORKS, Chain
from txhound.chain.records import TOKEN_TRANSFERS
from txhound.errors import InputError
from txhound.sources.files.opening import open_bytes
from txhound.sources.limits import MAX_INDEX
from txhound.sources.report import ReadReport, RowOrigin
from txhound_training.research.dlg_gnn.corpus import Corpus
from txhound_training.research.dlg_gnn.gog import layout
from txhound_training.research.dlg_gnn.gog.csv_tables import read_chunks
from txhound_training.research.dlg_gnn.histories import TokenHistories, compacted

FRAUD_CATEGORY = 0
"""The data set's documentation says so. DLG-GNN's published configurations call it normal."""

_FIRST_BLOCK_SECONDS = 1_438_000_000
_TRANSFERS = pa.schema(
    map(TOKEN_TRANSFERS.field, ("block_timestamp", "from_address", "to_address", "value"))
)


@dataclass(frozen=True)
class GogChain:
    """One chain of a download. Its labels are read, and each of its tokens has a file."""

    chain: Chain
    labels: dict[bytes, bool]
    files: layout.ChainFiles
    skip_bad_rows: bool

    def read(
        self, temp_dir: Path | None, progress: Progress, note: Callable[[str], None]
    ) -> Corpus:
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
        return Corpus(name, self.chain, labels, histories, published_links=links[kept][:, kept])


def open_download(
    root: Path, chain: Chain | None, *, skip_bad_rows: bool, note: Callable[[str], None]
) -> list[GogChain]:
    """Read only the labels, so a missing file is reported before hours of work on any chain."""
    path, report = layout.labels_file(root), ReadReport(skip_bad_rows)
    labelled = _read_labels(path, report)
    chains = []
    for present, files in layout.chain_files(root, chain).items():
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
    for chunk in read_chunks(path, "GoG's labels", layout.LABEL_COLUMNS, report):
        names = chunk.text("Chain")
        chains = names.str.to_lowercase().replace_strict(
            {name: chain.value for name, chain in layout.CHAIN_NAMES.items()},
            default=None,
            return_dtype=pl.String,
        )
        chains = chunk.checked("Chain", names, chains, f"one of {', '.join(Chain)}")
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
    for chunk in read_chunks(path, "GoG's transfers", ("from", "to", "value", "timestamp"), report):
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


def _read_links(
    files: layout.ChainFiles, tokens: Sequence[bytes], report: ReadReport
) -> sparse.csr_array:
    """Read the links as a symmetric matrix, whichever way round the file gives a pair."""
    numbers = {token: number for number, token in enumerate(tokens)}
    by_id = {id_: numbers.get(token, -1) for id_, token in _read_ids(files.ids).items()}
    ends = ("Contract1", "Contract2")
    frames = [pl.DataFrame(schema=dict.fromkeys(ends, pl.Int32) | {"weight": pl.Float32})]
    for chunk in read_chunks(files.links, "GoG's links", (*ends, "weight"), report):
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
