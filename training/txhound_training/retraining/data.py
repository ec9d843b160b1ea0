"""Reads the labelled folders that a retraining works from: the base data and the archive.

Only as much of the archive is read as training may hold in memory. Where the stream's labels and
the base data's disagree, the stream's stand.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.addresses import parse_address, to_hex
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.sources.history import read_history
from txhound_training.datasets.folders import (
    HOLDOUT,
    MIN_PER_CLASS,
    LabelledFolder,
    TokenFolder,
    each_folder,
    part_of,
    token_folders,
    wallet_folders,
)
from txhound_training.retraining import archive
from txhound_training.retraining.archive import Segment
from txhound_training.retraining.job import RetrainingJob
from txhound_training.tokens.replay import ReplayedTokens, without

ARCHIVE = "stream archive"

_TOKEN = pl.col(archive.TOKEN_COLUMN)


class RetrainingData:
    """A job's data. Ask once for wallets and once for tokens, as each reads the archive."""

    def __init__(self, job: RetrainingJob, scratch: Path, note: Callable[[str], None]) -> None:
        self._job, self._scratch, self._note = job, scratch, note
        self._stream_labels = {parse_address(a): is_fraud for a, is_fraud in job.labels.items()}
        self._segments = archive.segments_in(Path(job.archive))
        # Only a folder's contents tell its kind, so with two chains neither can be insisted on.
        only_chain = job.chain if job.contract_chain in (None, job.chain) else None
        paths = [Path(path) for path in job.base_data]
        self._base = list(each_folder(paths, only_chain, skip_bad_rows=False, note=note))

    def wallets(self) -> list[LabelledFolder]:
        """Return the base folders of wallets, then one made from the archive."""
        job, base = self._job, [folder for folder in self._base if not folder.is_of_tokens]
        base = wallet_folders(base, self._note) if base else []
        folders = [replace(folder, labels=self._overruled(folder.labels)) for folder in base]
        known = {a: y for folder in folders for a, y in folder.labels.items()} | self._stream_labels
        wallets = known.keys() - transfer_counts(self._segments, known).keys()
        scratch = self._scratch / "wallets"
        records = read_wallet_history(self._segments, job.chain, wallets, job.most_rows, scratch)
        seen = wallets & {
            address
            for table in (records.transactions, records.internal_transfers)
            for side in ("from_address", "to_address")
            for address in pc.unique(table[side]).to_pylist()
        }
        labels = {address: is_fraud for address, is_fraud in known.items() if address in seen}
        self._note(
            f"took {records.rows:,} rows of the archive, with {len(labels):,} labelled wallets"
        )
        if labels and len(records.transactions):
            folders.append(LabelledFolder(ARCHIVE, records, labels))
        return folders

    def tokens(self) -> dict[Chain | None, list[TokenFolder]]:
        """Return the token folders by chain. None is the key of base folders with no chain."""
        job, base = self._job, token_folders(self._base, self._note)
        folders = {job.contract_chain: [replace(f, labels=self._overruled(f.labels)) for f in base]}
        # On another chain, the same address is another contract.
        same_chain = folders.setdefault(job.chain, [])
        same_chain.append(self._archived_tokens(same_chain))
        return folders

    def _archived_tokens(self, base: Sequence[TokenFolder]) -> TokenFolder:
        job, scratch = self._job, self._scratch / "tokens"
        known = {t: y for folder in base for t, y in folder.labels.items()} | self._stream_labels
        counts = transfer_counts(self._segments, known)
        transfers = read_token_transfers(self._segments, job.chain, counts, job.most_rows, scratch)
        latest = ReplayedTokens.of(transfers, counts).latest()
        is_older = dict(zip(latest.addresses, latest.captured.tokens["is_older"], strict=True))
        older = [token for token in is_older if is_older[token]]
        labels = {token: known[token] for token in is_older if not is_older[token]}
        self._note(
            f"took {len(transfers):,} token transfers of the archive, with {len(labels):,} "
            f"labelled tokens. Left out {len(older):,} born before it and "
            f"{len(counts) - len(is_older):,} that do not fit"
        )
        return TokenFolder(ARCHIVE, without(transfers, older), labels)

    def _overruled(self, labels: Mapping[bytes, bool]) -> dict[bytes, bool]:
        return {address: self._stream_labels.get(address, y) for address, y in labels.items()}


def shortage(
    labels: Iterable[tuple[bytes, bool]], *, min_holdout: int, min_training: int = MIN_PER_CLASS
) -> str | None:
    """Return why there are too few labels to train and test on, or None if there are enough."""
    counts = Counter((is_fraud, part_of(address) == HOLDOUT) for address, is_fraud in set(labels))
    if not counts:
        return "no labelled ones have history"
    lacking = [
        f"{counts[is_fraud, is_held]} {kind} {place} the holdout, of {minimum} needed"
        for is_fraud, kind in ((True, "fraud"), (False, "benign"))
        for is_held, place, minimum in ((False, "outside", min_training), (True, "in", min_holdout))
        if counts[is_fraud, is_held] < minimum
    ]
    return f"too few labelled ones have history: {'; '.join(lacking)}" if lacking else None


def read_wallet_history(
    segments: Sequence[Segment],
    chain: Chain,
    wallets: Iterable[bytes],
    max_rows: int,
    scratch: Path,
) -> ChainBatch:
    """Read the latest blocks whole for half of `max_rows`, and before them only `wallets`.

    One segment is open at a time, and the oldest history is what goes if the rows run out.
    """
    wanted = _hex_series(wallets)
    involved = pl.col("from_address").is_in(wanted) | pl.col("to_address").is_in(wanted)
    left, whole_left = max_rows, max_rows // 2
    for segment in reversed(segments):
        files = {f.stem: f for f in segment.folder.glob("*.parquet") if f.stem != "blocks"}
        tables = {name: pl.scan_parquet(file, glob=False) for name, file in files.items()}
        whole_from, whole_rows, is_all = _latest_rows(tables.values(), whole_left)
        whole_left = whole_left - whole_rows if is_all else 0
        is_whole = pl.col("block_number") >= whole_from
        tables = {
            name: table.filter(is_whole if name == "logs" else is_whole | involved)
            for name, table in tables.items()
        }
        first_block, rows, is_all = _latest_rows(tables.values(), left)
        left -= rows
        if rows:
            fits = pl.col("block_number") >= first_block
            kept = {name: table.filter(fits).collect() for name, table in tables.items()}
            archive.write_tables(kept, scratch / segment.folder.name)
        if not is_all:
            break
    return read_history([scratch], chain=chain).records if left < max_rows else ChainBatch()


def transfer_counts(segments: Sequence[Segment], addresses: Iterable[bytes]) -> Counter[bytes]:
    """Count the ERC-20 transfers of each of the addresses that is a token."""
    is_wanted, counts = _TOKEN.is_in(_hex_series(addresses)), Counter[bytes]()
    for _, table in _newest_first(segments):
        for token, rows in table.filter(is_wanted).group_by(_TOKEN).len().collect().iter_rows():
            counts[parse_address(token)] += rows
    return counts


def read_token_transfers(
    segments: Sequence[Segment],
    chain: Chain,
    labelled: Mapping[bytes, int],
    max_rows: int,
    scratch: Path,
) -> pa.Table:
    """Read labelled tokens whole or not at all, then the other tokens of the latest blocks.

    `labelled` is from `transfer_counts`. The shortest histories go first, so that one token as
    busy as USDT does not take the place of thousands. A quarter of the rows is kept for the others.
    """
    whole, left = [], max_rows
    for token in sorted(labelled, key=lambda token: (labelled[token], token)):
        if left - labelled[token] >= max_rows // 4:
            whole.append(token)
            left -= labelled[token]
    is_whole, is_other = _TOKEN.is_in(_hex_series(whole)), ~_TOKEN.is_in(_hex_series(labelled))
    for segment, table in _newest_first(segments):
        first_block, rows, is_all = _latest_rows([table.filter(is_other)], left)
        left = left - rows if is_all else 0
        kept = table.filter(is_whole | (is_other & (pl.col("block_number") >= first_block)))
        if len(transfers := kept.collect()):
            archive.write_tables({archive.ERC20_TABLE: transfers}, scratch / segment.folder.name)
    records = read_history([scratch], chain=chain).records if scratch.exists() else ChainBatch()
    return records.token_transfers


def _newest_first(segments: Sequence[Segment]) -> Iterator[tuple[Segment, pl.LazyFrame]]:
    for segment in reversed(segments):
        if (file := segment.folder / f"{archive.ERC20_TABLE}.parquet").exists():
            yield segment, pl.scan_parquet(file, glob=False)


def _hex_series(addresses: Iterable[bytes]) -> pl.Series:
    """Convert addresses to the archive's hexadecimal form, for `is_in`."""
    return pl.Series([to_hex(address) for address in addresses], dtype=pl.String).implode()


def _latest_rows(tables: Iterable[pl.LazyFrame], max_rows: int) -> tuple[int, int, bool]:
    """Find the latest blocks that fit in `max_rows`: the first, their rows, and if that is all."""
    blocks = pl.concat(t.select("block_number") for t in tables).collect().to_series()
    if len(blocks) <= max_rows:
        return 0, len(blocks), True
    first_block = int(blocks.sort(descending=True)[max_rows]) + 1
    return first_block, int((blocks >= first_block).sum()), False
