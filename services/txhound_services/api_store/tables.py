"""The store's tables as they are today. Any change needs a script in `migrations/versions`.

Addresses and hashes are bytes, and times are Unix seconds unless their name says otherwise.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _value(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


# One row. Every writer updates it first, so it is also the lock that puts writers in turn.
store = Table(
    "store",
    metadata,
    _key("stream", Text),
    _value("changes", BigInteger),  # how often the queue has changed
    _value("is_built", Boolean),  # whether it has once held every finding, label and action
)
positions = Table(
    "positions",
    metadata,
    _key("topic", Text),
    _key("partition", Integer),
    _value("identity", Text),
    _value("next_offset", BigInteger),
)
chains = Table(
    "chains",
    metadata,
    _key("chain", Text),
    Column("first_block", BigInteger),
    Column("block", BigInteger),
    Column("time", BigInteger),
    Column("previous_time", BigInteger),
    Column("examined_block", BigInteger),  # the last on which the alerter is done
    Column("examined_time", BigInteger),
)
addresses = Table(
    "addresses",
    metadata,
    _key("address", LargeBinary),
    _key("chain", Text),
    _value("block", BigInteger),  # where it was first seen
    _value("time", BigInteger),
    Index("addresses_by_block", "chain", "block"),
    sqlite_with_rowid=False,
)
scores = Table(
    "scores",
    metadata,
    _key("address", LargeBinary),
    _key("chain", Text),
    _key("kind", Text),
    _value("block", BigInteger),
    _value("score", Double),
    Index("scores_by_block", "chain", "block"),
    sqlite_with_rowid=False,
)
# A row for each pair and block, so that a reorg or the retention only deletes rows.
payments = Table(
    "payments",
    metadata,
    _key("sender", LargeBinary),
    _key("chain", Text),
    _key("recipient", LargeBinary),
    _key("block", BigInteger),
    _value("time", BigInteger),
    _value("tail", LargeBinary),  # the recipient's last four digits
    _value("count", Integer),
    _value("dollars", Double),
    Index("payments_by_tail", "sender", "chain", "tail"),
    Index("payments_by_recipient", "recipient"),
    Index("payments_by_block", "chain", "block"),
    sqlite_with_rowid=False,
)
# The payments whose other party was ever on a fraud list, so that a busy address is quick too.
exposures = Table(
    "exposures",
    metadata,
    _key("address", LargeBinary),
    _key("chain", Text),
    _key("listed", LargeBinary),
    _key("is_sent", Boolean),
    _key("block", BigInteger),
    _value("count", Integer),
    _value("dollars", Double),
    Index("exposures_by_block", "chain", "block"),
    sqlite_with_rowid=False,
)
labels = Table(
    "labels",
    metadata,
    _key("address", LargeBinary),
    _key("scope", Text),
    _key("source", Text),
    _value("is_fraud", Boolean),
    _value("label", LargeBinary),
    sqlite_with_rowid=False,
)
# What the queue filters and sorts by. Lists are lines, with a line break at each end too.
findings = Table(
    "findings",
    metadata,
    _key("uid", Text),
    _value("chain", Text),
    _value("revision", BigInteger),
    _value("digest", Text),
    _value("closure_reason", Text),
    _value("severity_id", Integer),
    _value("value_usd", Double),
    _value("time_ms", BigInteger),
    _value("detectors", Text),
    _value("watched_groups", Text),
    _value("status", Text),
    _value("assignee", Text),
    Column("verdict", Boolean),
    _value("title", Text),
    _value("words", Text),  # what a search looks in, in lower case
    Index("findings_in_turn", "severity_id", "time_ms", "uid", "status"),
)
alerts = Table("alerts", metadata, _key("uid", Text), _value("alert", LargeBinary))
# The addresses and transaction hashes in each finding.
mentions = Table(
    "mentions",
    metadata,
    _key("subject", LargeBinary),
    _key("uid", Text),
    _value("roles", Text),
    Index("mentions_by_finding", "uid"),
    sqlite_with_rowid=False,
)
actions = Table(
    "actions",
    metadata,
    _key("id", Text),
    _value("uid", Text),
    _value("is_published", Boolean),
    _value("action", LargeBinary),
    Index("actions_by_finding", "uid"),
    Index("actions_to_publish", "is_published"),
)
