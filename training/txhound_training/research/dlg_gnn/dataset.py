"""The labelled tokens of one comparison, from a labelled folder or from Graphs of Graphs.

Transfers are kept on disk, so that only one token's are in memory at a time.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from txhound.chain.columns import byte_matrix, coins
from txhound.chain.networks import WEI_PER_COIN, Chain
from txhound.sources.merging.spill_file import SpillFile
from txhound_training.datasets.folders import TokenFolder

RESERVED_IDS = 2**16
"""Wallet ids below this are the zero address, 0x…dEaD and system contracts."""

_SCHEMA = pa.schema(
    {"seconds": pa.uint32(), "sender": pa.uint64(), "receiver": pa.uint64(), "size": pa.float32()}
)
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 1], np.uint64)


@dataclass(frozen=True)
class TokenHistory:
    """One token's transfers, in order of time and then of content."""

    seconds: NDArray[np.uint32]
    sender: NDArray[np.uint64]
    receiver: NDArray[np.uint64]
    size: NDArray[np.float32]
    """log10(1 + value), the value being in the token's smallest unit."""

    def __len__(self) -> int:
        return len(self.seconds)

    def before(self, moment: int) -> Self:
        end = np.count_nonzero(self.seconds < moment)
        return type(self)(**{name: column[:end] for name, column in vars(self).items()})

    def wallets(self) -> NDArray[np.uint64]:
        wallets = np.union1d(self.sender, self.receiver)
        return wallets[wallets >= RESERVED_IDS]


class TokenHistories:
    """The tokens' histories on disk, numbered in the order in which they were added."""

    def __init__(self, temp_dir: Path | None) -> None:
        self.temp_dir = temp_dir
        self.first_seconds: list[int] = []
        self.last_seconds: list[int] = []
        self._spill = SpillFile(_SCHEMA, temp_dir)

    @property
    def transfers(self) -> int:
        return self._spill.rows

    def add(self, compact: pa.Table) -> None:
        """Add a token's rows from `compacted`. There must be at least one, in any order."""
        ordered = compact.sort_by([(name, "ascending") for name in _SCHEMA.names])
        self._spill.put(len(self.first_seconds), ordered)
        self.first_seconds.append(ordered["seconds"][0].as_py())
        self.last_seconds.append(ordered["seconds"][-1].as_py())

    def __getitem__(self, token: int) -> TokenHistory:
        rows = self._spill[token]
        return TokenHistory(**{name: rows[name].to_numpy() for name in _SCHEMA.names})


def compacted(transfers: pa.Table) -> pa.Table:
    """Reduce token transfers to their time, parties and size, at 24 bytes a row."""
    columns = [
        transfers["block_timestamp"],
        _wallet_ids(transfers["from_address"]),
        _wallet_ids(transfers["to_address"]),
        np.log10(1 + coins(byte_matrix(transfers["value"])) * WEI_PER_COIN).astype(np.float32),
    ]
    return pa.table(columns, schema=_SCHEMA)


def _wallet_ids(addresses: pa.ChunkedArray) -> NDArray[np.uint64]:
    """Hash all 20 bytes of each address, since look-alike addresses share both ends."""
    limbs = np.pad(byte_matrix(addresses), ((0, 0), (4, 0))).view(">u8").astype(np.uint64)
    return np.asarray(limbs @ _MIXERS)


@dataclass(frozen=True)
class TokenDataset:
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


def folder_dataset(folder: TokenFolder, chain: Chain, temp_dir: Path | None) -> TokenDataset:
    """Make a data set of a folder's labelled tokens."""
    tokens = pl.DataFrame({"token": pl.Series(folder.transfers["token_address"])})
    rows = dict(tokens.with_row_index().group_by("token").agg("index").iter_rows())
    labels = dict(sorted(folder.labels.items()))
    compact, histories = compacted(folder.transfers), TokenHistories(temp_dir)
    for token in labels:
        histories.add(compact.take(rows[token]))
    return TokenDataset(folder.name, chain, labels, histories, folder)
