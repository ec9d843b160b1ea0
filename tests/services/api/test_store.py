import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import DAY, a_chain, blocks_of, chains
from tests.findings import an_incident
from tests.library.labels.addresses import a_label
from tests.services.api.serving import hexed
from txhound.chain.networks import ETHEREUM
from txhound.errors import InputError
from txhound.settings import load_settings
from txhound_services.api_store import activity, tables
from txhound_services.api_store.database import Database, database_url

ACTIVITY = tables.addresses, tables.payments, tables.exposures


def opened(place, stream="txhound"):
    return closing(Database(database_url(load_settings(api_database=str(place))), stream))


def test_the_migrations_make_the_tables_that_the_code_uses(any_database):
    with opened(any_database) as database, database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


@pytest.mark.slow
@settings(max_examples=15)
@given(chains(most_blocks=8), chains(most_blocks=8), st.data())
def test_repeats_forks_and_late_labels_leave_what_one_pass_does(
    tmp_path_factory, chain, other, data
):
    records, blocks = chain.records(), blocks_of(chain.records())
    fork, again = (data.draw(st.sampled_from(blocks)) for _ in range(2))
    labels = [a_label(hexed(wallet)) for wallet in (1, 2)]

    def add(part, first, last):
        read = activity.ActivityReader(ETHEREUM, load_settings()).read
        activity.add_activity(connection, read(part.between(first, last), first, last))

    def take_rows():
        rows = [sorted(connection.execute(table.select())) for table in ACTIVITY]
        for table in (*ACTIVITY, tables.labels, tables.chains):
            connection.execute(table.delete())
        return rows

    path = tmp_path_factory.getbasetemp() / "forks.sqlite"
    with opened(path) as database, database.writing() as connection:
        activity.add_labels(connection, labels)
        add(records, 0, blocks[-1])
        expected = take_rows()

        activity.add_labels(connection, labels[:1])
        add(records, 0, fork)
        add(other.records(), fork + 1, 2000)
        activity.revert(connection, ETHEREUM, fork)
        add(records, min(fork + 1, again), blocks[-1])
        activity.add_labels(connection, labels)
        add(records, again, blocks[-1])
        assert take_rows() == expected


def test_old_payments_are_pruned_but_not_by_one_block_with_an_absurd_time(api):
    def pay(block, day, receiver):
        api.add_blocks(a_chain(block=block, time=day * DAY).pay("payer", receiver, 1))
        api.write(activity.prune, ETHEREUM, 90)

    def remembered():
        return [it for it in ("old", "new") if api.payment("payer", it)["was_paid_before"]]

    for block, (day, receiver) in enumerate([(10, "old"), (60, "new"), (40_000, "x"), (61, "x")]):
        pay(block, day, receiver)
    assert remembered() == ["old", "new"]
    pay(4, 101, "x")
    pay(5, 102, "x")
    assert (remembered(), api.address("old")["first_block"]) == (["new"], 0)


@pytest.mark.slow
def test_without_kafka_a_deleted_store_gets_its_history_back(serve, tmp_path):
    api, drain = serve(), an_incident()
    api.add_findings(drain)
    resolved = api.act(drain, "resolve", verdict=True).json()

    rebuilt = serve(api.tokens, api_database=str(tmp_path / "new.sqlite"))
    rebuilt.add_findings(drain)

    assert rebuilt.finding(drain)["history"] == resolved["history"]
    assert rebuilt.address("drainer") == api.address("drainer")


def test_a_store_that_is_not_this_streams_or_this_versions_is_refused(tmp_path):
    path, junk = tmp_path / "api.sqlite", tmp_path / "junk"
    junk.write_text("no database " * 100)
    with opened(path):
        pass

    with pytest.raises(InputError, match="holds the stream txhound"):
        opened(path, "backfill")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    for place, cause in ((path, "later txhound"), (junk, "not a database"), ("mysql://a", "like")):
        with pytest.raises(InputError, match=cause):
            opened(place)


def test_an_outage_of_postgres_is_a_503_that_passes_and_shows_no_password(serve, postgres):
    url = postgres.new_database()
    api = serve(api_database=url)

    postgres.stop()
    try:
        refusal = api.call(f"addresses/ethereum/{hexed(1)}")
        with pytest.raises(InputError, match="PostgreSQL at") as failure:
            opened(url)
    finally:
        postgres.start()

    assert (refusal.status_code, api.address(1)["risk"]) == (503, "unknown")
    assert postgres.password not in refusal.text + str(failure.value)
