"""The labelled tokens of one comparison, from a labelled folder or from Graphs of Graphs.

Transfers are kept on disk, so that only one token's are in memory at a time.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from scipy import sparse

from txhound.chain.networks import Chain
from txhound_training.datasets.folders import TokenFolder
from txhound_training.research.dlg_gnn.histories import TokenHistories, compacted


@dataclass(frozen=True)
class Corpus:
    """Labelled tokens of one chain, with their histories."""

    name: str
    chain: Chain
    labels: Mapping[bytes, bool]
    """True means fraud. Tokens are numbered in this order."""
    histories: TokenHistories
    folder: TokenFolder | None = None
    """None for Graphs of Graphs, which does not fit in memory."""
    published_links: sparse.csr_array | None = None
    """[tokens, tokens]: the data set's own meta-graph, of whole histories."""


def folder_corpus(folder: TokenFolder, chain: Chain, temp_dir: Path | None) -> Corpus:
    """Make a corpus of a folder's labelled tokens."""
    tokens = pl.DataFrame({"token": pl.Series(folder.transfers["token_address"])})
    rows = dict(tokens.with_row_index().group_by("token").agg("index").iter_rows())
    labels = dict(sorted(folder.labels.items()))
    compact, histories = compacted(folder.transfers), TokenHistories(temp_dir)
    for token in labels:
        histories.add(compact.take(rows[token]))
    return Corpus(folder.name, chain, labels, histories, folder)
