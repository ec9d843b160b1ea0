"""Says as of which block an answer holds, and refuses to answer from a half-built store."""

import time
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from txhound_services.api.documents import AsOf
from txhound_services.api_store.database import PreparedQuery
from txhound_services.api_store.tables import chains, store
from txhound_services.kafka.outages import OutageError

PROGRESS_COLUMNS = (
    store.c.is_built,
    *(column for column in chains.c if column.name not in ("chain", "previous_time")),
)
_PROGRESS = PreparedQuery(
    select(*PROGRESS_COLUMNS).select_from(
        store.outerjoin(chains, chains.c.chain == bindparam("chain"))
    )
)


def check_built(row: Row[*tuple[Any, ...]]) -> None:
    """Raise OutageError unless a row of `PROGRESS_COLUMNS` is of a store that is whole."""
    if not row.is_built:
        raise OutageError("the store is still being built from the topics: try again shortly")


def as_of(chain: str, row: Row[*tuple[Any, ...]], stale_seconds: float) -> AsOf:
    """Read a row that has `PROGRESS_COLUMNS`."""
    check_built(row)
    times = [seconds for seconds in (row.time, row.examined_time) if seconds is not None]
    age = max(int(time.time()) - min(times), 0) if times else None
    return AsOf(
        chain=chain,
        as_of_block=row.block,
        as_of_time=None if row.time is None else row.time * 1000,
        examined_block=row.examined_block,
        age_seconds=age,
        is_stale=age is None or age > stale_seconds or len(times) < 2,
        seen_since_block=row.first_block,
    )


def chain_as_of(connection: Connection, chain: str, stale_seconds: float) -> AsOf:
    (progress,) = _PROGRESS.rows(connection, {"chain": chain})
    return as_of(chain, progress, stale_seconds)


def every_as_of(connection: Connection, stale_seconds: float) -> list[AsOf]:
    """Return the progress of each chain that has any."""
    joined = store.outerjoin(chains, chains.c.chain.is_not(None))
    query = select(chains.c.chain, *PROGRESS_COLUMNS).select_from(joined).order_by(chains.c.chain)
    rows = connection.execute(query).all()
    check_built(rows[0])
    return [as_of(row.chain, row, stale_seconds) for row in rows if row.chain]
