"""The labelled folders that a retraining works from: the base data and the stream's archive."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc

from txhound.chain.addresses import parse_address
from txhound_training.datasets.folders import LabelledFolder, read_folders
from txhound_training.datasets.split import HOLDOUT, part_of
from txhound_training.trainer.archive import segments_in
from txhound_training.trainer.excerpt import excerpt
from txhound_training.trainer.job import Job

ARCHIVE = "stream archive"


def gather(job: Job, scratch: Path, note: Callable[[str], None]) -> list[LabelledFolder]:
    """Where the stream's labels and the base data's disagree, the stream's stand."""
    said = {parse_address(address): is_fraud for address, is_fraud in job.labels.items()}
    paths = [Path(path) for path in job.base_data]
    base = read_folders(paths, job.chain, skip_bad_rows=False, note=note) if paths else []
    folders = [replace(f, labels={a: said.get(a, y) for a, y in f.labels.items()}) for f in base]
    known = {a: y for folder in folders for a, y in folder.labels.items()} | said
    records = excerpt(segments_in(Path(job.archive)), job.chain, known, job.most_rows, scratch)
    seen = {
        address
        for table in (records.transactions, records.internal_transfers)
        for side in ("from_address", "to_address")
        for address in pc.unique(table[side]).to_pylist()
    }
    labels = {address: is_fraud for address, is_fraud in known.items() if address in seen}
    note(f"took {records.rows:,} rows of the archive, with {len(labels):,} labelled wallets")
    if labels and len(records.transactions):
        folders.append(LabelledFolder(ARCHIVE, records, labels))
    return folders


def shortage(folders: Sequence[LabelledFolder], least_taught: int, least_held: int) -> str | None:
    labels = {pair for folder in folders for pair in folder.labels.items()}
    counts = Counter((is_fraud, part_of(address) == HOLDOUT) for address, is_fraud in labels)
    lacking = [
        f"{counts[is_fraud, is_held]} {kind} {place} the holdout, of {least} needed"
        for is_fraud, kind in ((True, "fraud"), (False, "benign"))
        for is_held, place, least in ((False, "outside", least_taught), (True, "in", least_held))
        if counts[is_fraud, is_held] < least
    ]
    return f"too few labelled wallets have history: {'; '.join(lacking)}" if lacking else None
