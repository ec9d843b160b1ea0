"""Makes examples by running labelled folders through the production feature stage.

A folder can be replayed in several views, which imitate the histories that txhound meets outside a
crawl: those that begin late, and those from a source with fewer columns.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.chain.columns import Records, address_words, addresses_of
from txhound.chain.decoded import DecodedBatch
from txhound.chain.networks import Chain
from txhound.chain.records import ADDRESS, ChainBatch
from txhound.wallets.layout import WALLET
from txhound.wallets.stage import WalletStage
from txhound.wallets.tensors import ModelInputs
from txhound_training.datasets.examples import ABOUT, ExampleLabel, Examples
from txhound_training.datasets.folders import PARTS, LabelledFolder, part_of

_SIDES = ("from_address", "to_address")
_MISSED_SHARES = (0.2, 0.8)
_OPTIONAL_COLUMNS = ("nonce", "gas", "gas_price", "gas_used", "selector", "succeeded")


class View(StrEnum):
    """How much of a history the feature stage is shown."""

    WHOLE = "whole"
    MIDWAY = "joined midway"
    MASKED = "columns masked"

    def of(self, records: ChainBatch, wallets: list[bytes]) -> ChainBatch:
        """Return the records as this view shows them for `wallets`."""
        match self:
            case View.WHOLE:
                return records
            case View.MIDWAY:
                return _joined_midway(records, wallets)
            case View.MASKED:
                return _masked(records)


def _masked(records: ChainBatch) -> ChainBatch:
    """Keep only who paid whom how much, and when: no receipts, logs or traces."""
    table = records.transactions
    for name in _OPTIONAL_COLUMNS:
        field = table.field(name)
        table = table.set_column(
            table.column_names.index(name), field, pa.nulls(len(table), field.type)
        )
    return ChainBatch(table)


def _joined_midway(records: ChainBatch, wallets: list[bytes]) -> ChainBatch:
    """Drop the first 20% to 80% of each wallet's transactions. Its address sets the share."""
    wanted = pa.array(wallets, ADDRESS)
    owners = np.concatenate([_owners(records.transactions, side, wanted) for side in _SIDES])
    blocks = np.tile(records.transactions["block_number"].to_numpy(), len(_SIDES))
    blocks = np.append(blocks[np.lexsort((blocks, owners))], 0)
    counts = np.bincount(owners, minlength=len(wallets) + 1)[:-1]
    missed = np.interp([address[-1] for address in wallets], (0, 255), _MISSED_SHARES)
    firsts = counts.cumsum() - counts + (missed * counts).astype(np.intp)
    first_blocks = np.append(np.where(counts > 0, blocks[firsts], 0), 0)

    def seen(table: pa.Table) -> pa.Table:
        starts = np.maximum(*(first_blocks[_owners(table, side, wanted)] for side in _SIDES))
        return table.filter(table["block_number"].to_numpy() >= starts)

    return replace(
        records,
        transactions=seen(records.transactions),
        internal_transfers=seen(records.internal_transfers),
        token_transfers=seen(records.token_transfers),
    )


def _owners(table: pa.Table, side: str, wallets: pa.Array) -> NDArray[np.intp]:
    """Return each row's position in `wallets`, or the length of `wallets` for other addresses."""
    positions = pc.fill_null(pc.index_in(table[side], wallets), len(wallets))
    return np.asarray(positions.to_numpy(), np.intp)


_BATCH_ROWS = 50_000


@dataclass(frozen=True)
class ReplayedWallets:
    """The examples from a replay, and the number of unlabelled wallets that it saw."""

    examples: Examples
    unlabelled_wallets: NDArray[np.intp]
    """[folders, PARTS]: how many were tracked, with those that never reached a milestone."""


def replay_folders(
    folders: Sequence[LabelledFolder],
    chain: Chain,
    parts: Sequence[int],
    feature_names: Sequence[str],
    progress: Progress,
    view: View = View.WHOLE,
) -> ReplayedWallets:
    """Capture the wallets in `parts` at each milestone, and labelled ones at last activity too.

    Each part is replayed without the histories of the other parts' labelled wallets. A crawl
    holds whole histories for labelled wallets only, so leaving them in would tell the graph model
    which neighbours have labels. Unlabelled wallets come from a replay of the whole folder,
    and only in the whole view.
    """
    pieces, unlabelled_wallets = [], []
    labelled_anywhere = {a for folder in folders for a in (*folder.labels, *folder.disputed)}
    for number, folder in enumerate(progress.track(folders, description="Computing features")):
        for part in parts:
            wallets = {address for address in folder.labels if part_of(address) == part}
            stage = _stage(folder.records)
            records = view.of(part_history(folder, wallets), sorted(wallets))
            for milestones in _milestones(stage, records, chain, wallets.__contains__):
                pieces.append(_examples(milestones, folder, number, feature_names, is_last=False))
            last = _last_states(stage, sorted(wallets))
            pieces.append(_examples(last, folder, number, feature_names, is_last=True))
        if view is not View.WHOLE:
            unlabelled_wallets.append([0] * len(PARTS))
            continue

        def is_background(address: bytes) -> bool:
            return address not in labelled_anywhere and part_of(address) in parts

        stage = _stage(folder.records)
        for milestones in _milestones(stage, folder.records, chain, is_background):
            pieces.append(_examples(milestones, folder, number, feature_names, is_last=False))
        tracked = [part_of(a) for a in addresses_of(stage.records) if is_background(a)]
        unlabelled_wallets.append([tracked.count(part) for part in PARTS])
    return ReplayedWallets(Examples.joined(pieces), np.array(unlabelled_wallets))


def _stage(records: ChainBatch) -> WalletStage:
    """Make a stage with room for every address, so that eviction cuts no history short."""
    return WalletStage(max_addresses=3 * records.rows)


def part_history(folder: LabelledFolder, wallets: Set[bytes]) -> ChainBatch:
    """Select the rows that involve one of `wallets`, or no labelled wallet at all."""
    records, labelled = folder.records, folder.labels.keys()

    def kept(table: pa.Table) -> pa.Table:
        return table.filter(
            pc.or_(_involves(table, wallets), pc.invert(_involves(table, labelled)))
        )

    return replace(
        records,
        transactions=kept(records.transactions),
        internal_transfers=kept(records.internal_transfers),
        token_transfers=kept(records.token_transfers),
    )


def _involves(table: pa.Table, addresses: Iterable[bytes]) -> pa.ChunkedArray:
    wanted = pa.array(list(addresses), ADDRESS)
    return pc.or_(pc.is_in(table["from_address"], wanted), pc.is_in(table["to_address"], wanted))


def _milestones(
    stage: WalletStage, records: ChainBatch, chain: Chain, wanted: Callable[[bytes], bool]
) -> Iterator[Records]:
    for batch in records.split(_BATCH_ROWS):
        milestones = stage.process(DecodedBatch(batch, chain)).milestones
        yield milestones[np.fromiter(map(wanted, addresses_of(milestones)), np.bool_)]


def _last_states(stage: WalletStage, addresses: list[bytes]) -> Records:
    """Look up each wallet's record. It is blank for one with no activity, as in `--scores`."""
    wallets = np.zeros(len(addresses), WALLET)
    wallets["address"] = address_words(addresses)
    for row, address in enumerate(addresses):
        if len(tracked := stage.lookup(address)):
            wallets[row] = tracked[0]
    return wallets


def _examples(
    wallets: Records, folder: LabelledFolder, number: int, names: Sequence[str], *, is_last: bool
) -> Examples:
    addresses = addresses_of(wallets)
    about = np.empty(len(wallets), ABOUT)
    about["address"], about["folder"], about["is_last"] = addresses, number, is_last
    about["part"] = [part_of(address) for address in addresses]
    about["label"] = [folder.labels.get(address, ExampleLabel.UNLABELLED) for address in addresses]
    about["activity"], about["received"] = wallets["activity"], wallets["incoming"]["total"]
    return Examples(ModelInputs.of(wallets, names), about)
