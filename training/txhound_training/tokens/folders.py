from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from txhound_training.datasets.folders import LabelledFolder


@dataclass(frozen=True)
class TokenFolder:
    """The transfers and labels of a folder whose labels are of tokens."""

    name: str
    transfers: pa.Table
    """ERC-20 transfers in chain order, of unlabelled tokens too."""
    labels: Mapping[bytes, bool]
    """True means fraud. Each of these tokens has transfers."""


def token_folders(
    every: Iterable[LabelledFolder], note: Callable[[str], None]
) -> list[TokenFolder]:
    """Select the folders of tokens, without the labels of tokens that have no transfers."""
    folders = []
    for folder in (folder for folder in every if folder.is_of_tokens):
        transfers = folder.records.token_transfers
        transfers = transfers.filter(pc.invert(transfers["is_nft"]))
        seen = set(pc.unique(transfers["token_address"]).to_pylist())
        labels = {token: is_fraud for token, is_fraud in folder.labels.items() if token in seen}
        if unseen := len(folder.labels) - len(labels):
            note(f"{folder.name}: left out {unseen} labelled tokens that have no ERC-20 transfers")
        folders.append(TokenFolder(folder.name, transfers, labels))
    return sorted(folders, key=lambda folder: folder.name)
