"""Writes what screening knows of a chain: who was seen, who paid whom, scores and labels.

Blocks and reverts may be given again from any earlier point, in order, to the same result.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import polars as pl
from sqlalchemy import ColumnElement, Connection, bindparam, exists, literal, select

from txhound.analysis.score_sheet import TOKEN_KIND, WALLET_KIND
from txhound.chain.addresses import from_hex
from txhound.chain.clock import DAY_SECONDS, block_times
from txhound.chain.columns import Records, as_bytes, is_nonzero, same_addresses
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import FlowKind
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.labels.label import Label, LabelKind
from txhound.prices.book import PriceBook
from txhound.prices.token_lists import assets_of
from txhound.settings import Settings
from txhound.sources.odd_times import last_expired_block
from txhound_services.api_store.database import put_rows, upsert
from txhound_services.api_store.tables import addresses, chains, exposures, labels, payments, scores

END_BYTES = 2
"""A look-alike shares at least this much with the real address at one of its ends."""

_PARTY_COLUMNS = "from_address", "to_address", "contract_address", "token_address", "address"
_PRUNE_SECONDS, _PRUNED_BLOCKS = 30, 500
"""Pruning keeps up with a chain that has fewer blocks than that in so much block time."""
_KEYS_PER_QUERY = 1000
_LABEL = msgspec.json.Decoder(Label)
_LABELS_OF = select(labels.c.address, labels.c.label).where(
    labels.c.address.in_(bindparam("wanted", expanding=True))
)


@dataclass(frozen=True)
class Activity:
    """Some whole blocks, reduced to the store's rows."""

    chain: Chain
    first_block: int
    last_block: int
    last_time: int | None
    seen: pl.DataFrame
    paid: pl.DataFrame


class ActivityReader:
    """Reduces one chain's blocks, in order. It needs no lock, so it runs before the transaction."""

    def __init__(self, chain: Chain, settings: Settings) -> None:
        self._chain, self._prices = chain, PriceBook.of_trusted(chain, assets_of(chain, settings))

    def read(
        self, records: ChainBatch, first_block: int, last_block: int, times: Sequence[int] = ()
    ) -> Activity:
        """`times` are those of the last blocks, which may have no records."""
        last_time = max([*times[-1:]] or block_times(records)[1][-1:].tolist(), default=None)
        seen = pl.concat(
            pl.DataFrame(
                {"address": it[name], "block": it["block_number"], "time": it["block_timestamp"]}
            )
            for it in records.tables
            for name in _PARTY_COLUMNS
            if name in it.column_names
        )
        first_seen = seen.drop_nulls().sort("block").unique("address", keep="first").sort("address")
        paid = self._payments(DecodedBatch(records, self._chain))
        return Activity(self._chain, first_block, last_block, last_time, first_seen, paid)

    def _payments(self, batch: DecodedBatch) -> pl.DataFrame:
        """Add up what really left each sender: a priced asset, or a token that it signed for."""
        self._prices.process(batch)
        flows = batch.flows
        is_signed = same_addresses(flows["signer"], flows["sender"]) & (flows["amount"] > 0)
        is_real = (batch.dollars > 0) | (is_signed & (flows["kind"] == FlowKind.TOKEN))
        is_real &= is_nonzero(flows["sender"]) & is_nonzero(flows["recipient"])
        is_real &= ~same_addresses(flows["sender"], flows["recipient"])
        flows = flows.compress(is_real)
        return (
            pl.DataFrame(
                {
                    "sender": pl.Series(as_bytes(flows["sender"]), dtype=pl.Binary),
                    "recipient": pl.Series(as_bytes(flows["recipient"]), dtype=pl.Binary),
                    "block": flows["block"].copy(),
                    "time": flows["time"].copy(),
                    "dollars": np.nan_to_num(batch.dollars[is_real]),
                }
            )
            .group_by("sender", "recipient", "block")
            .agg(pl.first("time"), pl.sum("dollars"), count=pl.len())
            .with_columns(tail=pl.col("recipient").bin.tail(END_BYTES))
            .sort("sender")
        )


def add_activity(connection: Connection, activity: Activity) -> None:
    """Write the blocks that follow those which the store has."""
    chain = activity.chain
    before = connection.execute(select(chains).where(chains.c.chain == chain)).first()
    reached = -1 if before is None or before.block is None else before.block
    if activity.last_block <= reached:
        return
    for table, frame in ((addresses, activity.seen), (payments, activity.paid)):
        rows = frame.filter(pl.col("block") > reached).with_columns(chain=pl.lit(chain))
        put_rows(connection, table, rows.to_dicts(), replace=False)
    is_new = (payments.c.chain == chain) & (payments.c.block > reached)
    for listed in ("sender", "recipient"):
        is_listed = exists().where(labels.c.address == payments.c[listed], labels.c.is_fraud)
        _add_exposures(connection, listed, is_new & is_listed)
    row: dict[str, Any] = {"chain": chain, "block": activity.last_block}
    if activity.last_time is not None:
        row |= {"time": activity.last_time, "previous_time": before.time if before else None}
    if reached < 0:
        row["first_block"] = activity.first_block
    put_rows(connection, chains, [row])


def revert(connection: Connection, chain: Chain, block: int) -> None:
    """Remove the activity after a block."""
    for table in (addresses, payments, exposures):
        connection.execute(table.delete().where(table.c.chain == chain, table.c.block > block))
    for column in (chains.c.block, chains.c.examined_block):
        ahead = chains.update().where(chains.c.chain == chain, column > block)
        connection.execute(ahead.values({column: block}))


def mark_examined(connection: Connection, chain: Chain, block: int, time: int | None) -> None:
    """Record that the alerter is done with a block."""
    row = {"chain": chain, "examined_block": block}
    put_rows(connection, chains, [row if time is None else row | {"examined_time": time}])


def prune(connection: Connection, chain: Chain, retention_days: float) -> None:
    """Remove the oldest payments that are past the retention. Call it after each batch.

    Age counts from the time that the last two batches have both reached, as one may be wrong.
    """
    clock = select(chains.c.time, chains.c.previous_time).where(chains.c.chain == chain)
    times = connection.execute(clock).first()
    if (
        not times
        or None in times
        or times.time // _PRUNE_SECONDS == times.previous_time // _PRUNE_SECONDS
    ):
        return
    cutoff = min(times) - retention_days * DAY_SECONDS
    last = last_expired_block(islice(_oldest_blocks(connection, chain), _PRUNED_BLOCKS), cutoff)
    if last is not None:
        for table in (payments, exposures):
            connection.execute(table.delete().where(table.c.chain == chain, table.c.block <= last))


def _oldest_blocks(connection: Connection, chain: Chain) -> Iterator[tuple[int, int]]:
    """Yield the number and time of each block that has payments, in order."""
    own = select(payments.c.block, payments.c.time).filter_by(chain=chain)
    first = own.where(payments.c.block > bindparam("after")).order_by(payments.c.block).limit(1)
    block = -1
    while row := connection.execute(first, {"after": block}).first():
        block = row.block
        yield block, row.time


def add_scores(connection: Connection, chain: Chain, wallets: Records, tokens: Records) -> None:
    """Write rows that have an `address`, a `block` and a `score`. The latest block wins."""
    rows = {
        (address, kind): {
            "address": address,
            "chain": chain,
            "kind": kind,
            "block": block,
            "score": score,
        }
        for kind, records in ((WALLET_KIND, wallets), (TOKEN_KIND, tokens))
        for address, block, score in records[["address", "block", "score"]].tolist()
        if 0 <= score <= 1
    }
    if rows:
        insert = upsert(connection, scores)
        newer = insert.on_conflict_do_update(
            index_elements=scores.primary_key.columns.keys(),
            set_={"block": insert.excluded.block, "score": insert.excluded.score},
            where=scores.c.block <= insert.excluded.block,
        )
        connection.execute(newer, [rows[key] for key in sorted(rows)])


def revert_scores(connection: Connection, chain: Chain, block: int) -> None:
    connection.execute(scores.delete().where(scores.c.chain == chain, scores.c.block > block))


def add_labels(connection: Connection, given: Sequence[Label]) -> None:
    """Write the labels that outrank those held, and look back over the newly listed."""
    held = labels_of(connection, {from_hex(label.address) for label in given})
    best, news = {label.key: label for own in held.values() for label in own}, {}
    for label in given:
        if label.key not in best or label.rank > best[label.key].rank:
            best[label.key] = news[label.key] = label
    rows = [
        {
            "address": from_hex(label.address),
            "scope": label.scope,
            "source": label.source,
            "is_fraud": label.kind is LabelKind.FRAUD and not label.withdrawal,
            "label": msgspec.json.encode(label),
        }
        for label in news.values()
    ]
    put_rows(connection, labels, rows)
    if frauds := [{"fraud": row["address"]} for row in rows if row["is_fraud"]]:
        for listed in ("sender", "recipient"):
            _add_exposures(connection, listed, payments.c[listed] == bindparam("fraud"), frauds)


def labels_of(connection: Connection, wanted: Iterable[bytes]) -> dict[bytes, list[Label]]:
    """Return each address's labels, withdrawn ones too. One that has none gives an empty list."""
    every, found = list(wanted), defaultdict[bytes, list[Label]](list)
    for start in range(0, len(every), _KEYS_PER_QUERY):
        some = {"wanted": every[start : start + _KEYS_PER_QUERY]}
        for address, label in connection.execute(_LABELS_OF, some):
            found[address].append(_LABEL.decode(label))
    return found


def _add_exposures(
    connection: Connection,
    listed: str,
    condition: ColumnElement[bool],
    parameters: list[dict[str, Any]] | None = None,
) -> None:
    """Copy the payments that meet a condition, in which the party named `listed` is on a list."""
    paid, is_sent = payments.c, listed == "recipient"
    address = paid.sender if is_sent else paid.recipient
    rows = select(
        address, paid.chain, paid[listed], literal(is_sent), paid.block, paid["count"], paid.dollars
    )
    insert = upsert(connection, exposures).from_select(exposures.c.keys(), rows.where(condition))
    connection.execute(insert.on_conflict_do_nothing(), parameters)
