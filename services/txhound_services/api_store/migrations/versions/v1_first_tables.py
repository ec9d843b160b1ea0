"""Creates the tables. A released script never changes."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "actions",
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("is_published", sa.Boolean(), nullable=False),
        sa.Column("action", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("actions_by_finding", "actions", ["uid"], unique=False)
    op.create_index("actions_to_publish", "actions", ["is_published"], unique=False)
    op.create_table(
        "addresses",
        sa.Column("address", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("chain", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("block", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("address", "chain"),
        sqlite_with_rowid=False,
    )
    op.create_index("addresses_by_block", "addresses", ["chain", "block"], unique=False)
    op.create_table(
        "alerts",
        sa.Column("uid", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("alert", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("uid"),
    )
    op.create_table(
        "chains",
        sa.Column("chain", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("first_block", sa.BigInteger(), nullable=True),
        sa.Column("block", sa.BigInteger(), nullable=True),
        sa.Column("time", sa.BigInteger(), nullable=True),
        sa.Column("previous_time", sa.BigInteger(), nullable=True),
        sa.Column("examined_block", sa.BigInteger(), nullable=True),
        sa.Column("examined_time", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("chain"),
    )
    op.create_table(
        "exposures",
        sa.Column("address", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("chain", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("listed", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("is_sent", sa.Boolean(), autoincrement=False, nullable=False),
        sa.Column("block", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("dollars", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("address", "chain", "listed", "is_sent", "block"),
        sqlite_with_rowid=False,
    )
    op.create_index("exposures_by_block", "exposures", ["chain", "block"], unique=False)
    op.create_table(
        "findings",
        sa.Column("uid", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("chain", sa.Text(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("closure_reason", sa.Text(), nullable=False),
        sa.Column("severity_id", sa.Integer(), nullable=False),
        sa.Column("value_usd", sa.Double(), nullable=False),
        sa.Column("time_ms", sa.BigInteger(), nullable=False),
        sa.Column("detectors", sa.Text(), nullable=False),
        sa.Column("watched_groups", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("assignee", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Boolean(), nullable=True),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("words", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("uid"),
    )
    op.create_index(
        "findings_in_turn", "findings", ["severity_id", "time_ms", "uid", "status"], unique=False
    )
    op.create_table(
        "labels",
        sa.Column("address", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("scope", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("source", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("is_fraud", sa.Boolean(), nullable=False),
        sa.Column("label", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("address", "scope", "source"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "mentions",
        sa.Column("subject", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("uid", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("roles", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("subject", "uid"),
        sqlite_with_rowid=False,
    )
    op.create_index("mentions_by_finding", "mentions", ["uid"], unique=False)
    op.create_table(
        "payments",
        sa.Column("sender", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("chain", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("recipient", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("block", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("tail", sa.LargeBinary(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("dollars", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("sender", "chain", "recipient", "block"),
        sqlite_with_rowid=False,
    )
    op.create_index("payments_by_block", "payments", ["chain", "block"], unique=False)
    op.create_index("payments_by_recipient", "payments", ["recipient"], unique=False)
    op.create_index("payments_by_tail", "payments", ["sender", "chain", "tail"], unique=False)
    op.create_table(
        "positions",
        sa.Column("topic", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("partition", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("identity", sa.Text(), nullable=False),
        sa.Column("next_offset", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("topic", "partition"),
    )
    op.create_table(
        "scores",
        sa.Column("address", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("chain", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("block", sa.BigInteger(), nullable=False),
        sa.Column("score", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("address", "chain", "kind"),
        sqlite_with_rowid=False,
    )
    op.create_index("scores_by_block", "scores", ["chain", "block"], unique=False)
    op.create_table(
        "store",
        sa.Column("stream", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("changes", sa.BigInteger(), nullable=False),
        sa.Column("is_built", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("stream"),
    )
