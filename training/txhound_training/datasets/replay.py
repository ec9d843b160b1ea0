"""Makes examples by running labelled folders through the production feature stage.

A folder can be replayed in several views, which imitate the histories that txhound meets outside a
crawl: those that begin late, come from a source with fewer columns, or are paid in tokens.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.chain.columns import Records, address_words, addresses_of
from txhound.chain.decoded import DecodedBatch
from txhound.chain.networks import Chain
from txhound.chain.records import ADDRESS, ChainBatch
from txhound.prices.book import PriceBook
from txhound.state.storage import Storage
from txhound.wallets.layout import WALLET
from txhound.wallets.stage import WalletStage
from txhound.wallets.tensors import ModelInputs
from txhound_training.datasets.examples import ABOUT, ExampleLabel, Examples, describe_wallets
from txhound_training.datasets.folders import PARTS, LabelledFolder, part_of
from txhound_training.datasets.stablecoin import in_a_stablecoin

_BATCH_ROWS = 50_000
_TRANSFER_TABLES = ("transactions", "internal_transfers", "token_transfers")
_SIDES = ("from_address", "to_address")
_MISSED_SHARES = (0.2, 0.8)
_OPTIONAL_COLUMNS = ("nonce", "gas", "gas_price", "gas_used", "selector", "succeeded")


class View(StrEnum):
    """How much of a history the feature stage is shown."""

    WHOLE = "whole"
    MIDWAY = "joined midway"
    MASKED = "columns masked"
    STABLECOIN = "paid in a stablecoin"

    def of(self, records: ChainBatch, wallets: list[bytes], chain: Chain) -> ChainBatch:
        """Return the records as this view shows them for `wallets`."""
        if self is View.MIDWAY:
            return _joined_midway(records, wallets)
        if self is View.STABLECOIN:
            return in_a_stablecoin(records, chain)
        return _masked(records) if self is View.MASKED else records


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
    pieces: list[Examples] = []
    unlabelled_wallets = np.zeros((len(folders), len(PARTS)), np.intp)
    labelled_anywhere = {a for folder in folders for a in (*folder.labels, *folder.disputed)}

    def is_background(address: bytes) -> bool:
        return address not in labelled_anywhere and part_of(address) in parts

    for number, folder in enumerate(progress.track(folders, description="Computing features")):
        examples = partial(_examples, folder.labels, number, feature_names)
        room = 3 * folder.records.rows
        for part in parts:
            wallets = {address for address in folder.labels if part_of(address) == part}
            stage = WalletStage(Storage(), room)
            records = view.of(part_history(folder, wallets), sorted(wallets), chain)
            pieces += map(examples, _milestones(stage, records, chain, wallets.__contains__))
            pieces.append(examples(_last_states(stage, sorted(wallets)), is_last=True))
        if view is View.WHOLE:
            stage = WalletStage(Storage(), room)
            pieces += map(examples, _milestones(stage, folder.records, chain, is_background))
            every = (a for records in stage.all_records() for a in addresses_of(records))
            tracked = [part_of(address) for address in every if is_background(address)]
            unlabelled_wallets[number] = [tracked.count(part) for part in PARTS]
    return ReplayedWallets(Examples.joined(pieces), unlabelled_wallets)


def part_history(folder: LabelledFolder, wallets: Iterable[bytes]) -> ChainBatch:
    """Select the rows that involve one of `wallets`, or no labelled wallet at all."""
    own, labelled = pa.array(list(wallets), ADDRESS), pa.array(list(folder.labels), ADDRESS)

    def involves(table: pa.Table, among: pa.Array) -> NDArray[np.bool_]:
        return np.asarray(np.any([_owners(table, side, among) < len(among) for side in _SIDES], 0))

    return _filtered(folder.records, lambda t: involves(t, own) | ~involves(t, labelled))


def milestone_examples(
    records: ChainBatch,
    chain: Chain,
    number: int,
    feature_names: Sequence[str],
    wanted: Callable[[bytes], bool],
) -> Examples:
    """Capture some wallets of an unlabelled history at each milestone, as folder `number`."""
    stage = WalletStage(Storage(), 3 * records.rows + 1)
    batches = np.empty(0, WALLET), *_milestones(stage, records, chain, wanted)
    return Examples.joined([_examples({}, number, feature_names, each) for each in batches])


def priced_batches(records: ChainBatch, chain: Chain) -> Iterator[DecodedBatch]:
    """Decode a history, and value its tokens as the feature stage would."""
    prices = PriceBook.in_memory(chain)
    for batch in records.split(_BATCH_ROWS):
        prices.process(decoded := DecodedBatch(batch, chain, final=True))
        yield decoded


def _milestones(
    stage: WalletStage, records: ChainBatch, chain: Chain, wanted: Callable[[bytes], bool]
) -> Iterator[Records]:
    for batch in priced_batches(records, chain):
        milestones = stage.process(batch)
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
    labels: Mapping[bytes, bool],
    number: int,
    names: Sequence[str],
    wallets: Records,
    is_last: bool = False,
) -> Examples:
    addresses = addresses_of(wallets)
    about = np.empty(len(wallets), ABOUT)
    about["address"], about["folder"], about["is_last"] = addresses, number, is_last
    about["part"] = [part_of(address) for address in addresses]
    about["label"] = [labels.get(address, ExampleLabel.UNLABELLED) for address in addresses]
    describe_wallets(about, wallets)
    return Examples(ModelInputs.of(wallets, names), about)


def _masked(records: ChainBatch) -> ChainBatch:
    """Keep only who paid whom how much, and when: no receipts, logs or traces."""
    table = records.transactions
    for name in _OPTIONAL_COLUMNS:
        nulls = pa.nulls(len(table), table.field(name).type)
        table = table.set_column(table.column_names.index(name), table.field(name), nulls)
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

    def is_seen(table: pa.Table) -> NDArray[np.bool_]:
        starts = np.maximum(*(first_blocks[_owners(table, side, wanted)] for side in _SIDES))
        return np.asarray(table["block_number"].to_numpy() >= starts)

    return _filtered(records, is_seen)


def _filtered(records: ChainBatch, is_kept: Callable[[pa.Table], NDArray[np.bool_]]) -> ChainBatch:
    """Filter the tables whose rows have a sender and a recipient."""
    tables = {name: getattr(records, name) for name in _TRANSFER_TABLES}
    return replace(records, **{name: t.filter(is_kept(t)) for name, t in tables.items()})


def _owners(table: pa.Table, side: str, wallets: pa.Array) -> NDArray[np.intp]:
    """Return each row's position in `wallets`, or the length of `wallets` for other addresses."""
    positions = pc.fill_null(pc.index_in(table[side], wallets), len(wallets))
    return np.asarray(positions.to_numpy(), np.intp)
