"""Reads the labelled folders that a retraining works from: the base data and the archive.

Only as much of the archive is read as training may hold in memory. Where the stream's labels and
the base data's disagree, the stream's stand.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc

from txhound.chain.addresses import parse_address
from txhound.chain.networks import Chain
from txhound_training.datasets.folders import LabelledFolder, each_folder, wallet_folders
from txhound_training.datasets.split import HOLDOUT, part_of
from txhound_training.retraining.archive import segments_in
from txhound_training.retraining.excerpt import excerpt
from txhound_training.retraining.job import RetrainingJob
from txhound_training.retraining.token_excerpt import token_excerpt, transfer_counts
from txhound_training.tokens.folders import TokenFolder, token_folders
from txhound_training.tokens.replay import ReplayedTokens, without

ARCHIVE = "stream archive"


class Material:
    """A job's data. Ask once for wallets and once for tokens, as each reads the archive."""

    def __init__(self, job: RetrainingJob, scratch: Path, note: Callable[[str], None]) -> None:
        self._job, self._scratch, self._note = job, scratch, note
        self._stream_labels = {
            parse_address(address): is_fraud for address, is_fraud in job.labels.items()
        }
        self._segments = segments_in(Path(job.archive))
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
        records = excerpt(
            self._segments, job.chain, wallets, job.most_rows, self._scratch / "wallets"
        )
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
        known = {
            token: y for folder in base for token, y in folder.labels.items()
        } | self._stream_labels
        counts = transfer_counts(self._segments, known)
        transfers = token_excerpt(self._segments, job.chain, counts, job.most_rows, scratch)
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
    labels: Iterable[tuple[bytes, bool]], *, min_training: int, min_holdout: int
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
