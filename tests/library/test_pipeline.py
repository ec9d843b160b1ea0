"""Alerts and scores are a function of the chain alone. They are compared to the last bit."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import DAY, a_phishing_chain, blocks_of, chains, through
from tests.pipelines import a_pipeline, eager, findings_of, scores_of, tiny_caches
from txhound.alerts.finding import RevisionCause
from txhound.chain.records import ChainBatch
from txhound.sources.history import read_history
from txhound.state.snapshots import read_snapshot, write_snapshot

LIMITS = st.sampled_from([1, 2, 3]).map(tiny_caches) | st.just({})
few = settings(max_examples=12)


@pytest.fixture(scope="module")
def expected(bundle, simulation):
    pipeline = a_pipeline(bundle)
    findings = findings_of(pipeline, simulation.records)
    assert len({flag.suspect for finding in findings for flag in finding.model_signals}) >= 4
    return findings, scores_of(pipeline)


@pytest.mark.slow
@few
@given(chains(), st.integers(1, 30), LIMITS)
def test_any_batch_size_and_cache_size_give_the_same_alerts_and_scores(bundle, chain, rows, limits):
    whole, pieces = a_pipeline(eager(bundle)), a_pipeline(eager(bundle), **limits)

    assert findings_of(pieces, chain.records(), rows) == findings_of(whole, chain.records())
    assert scores_of(pieces) == scores_of(whole)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "limits"), [(13, {}), (1000, {}), (400, tiny_caches(3))])
def test_batch_size_and_cache_size_change_nothing_on_a_simulated_chain(
    bundle, simulation, expected, rows, limits
):
    pipeline = a_pipeline(bundle, **limits)

    assert (findings_of(pipeline, simulation.records, rows), scores_of(pipeline)) == expected


@pytest.mark.slow
@settings(max_examples=6)
@given(
    st.integers(0, 2**32),
    st.sampled_from([[], ["transaction_index"], ["transaction_index", "hash"]]),
)
def test_any_row_order_gives_the_same_alerts_and_scores(
    bundle, simulated_folder, tmp_path_factory, seed, lacking
):
    table = pq.read_table(simulated_folder / "transactions.parquet").drop_columns(lacking)
    # Crowds the transactions into few blocks, so that order within a block matters.
    block = pc.divide(table["block_number"], 300)
    table = table.drop_columns(["block_number", "block_timestamp"])
    table = table.append_column("block_number", block)
    table = table.append_column("block_timestamp", pc.add(pc.multiply(block, 3600), 10**9))
    path, results = tmp_path_factory.mktemp("order") / "transactions.parquet", []
    for rows in (table, table.take(np.random.default_rng(seed).permutation(len(table)))):
        pq.write_table(rows, path)
        pipeline = a_pipeline(bundle)
        results.append((findings_of(pipeline, read_history([path]).records), scores_of(pipeline)))

    assert results[0] == results[1]
    assert results[0][0]


def as_raised(findings):
    """Less what only a reorg brings: its own alerts, and the revisions that they use up."""
    raised = [f for f in findings if f.cause in (RevisionCause.RAISED, RevisionCause.REOPENED)]
    return [replace(finding, revision=0, cause=RevisionCause.RAISED) for finding in raised]


@pytest.mark.slow
@few
@given(chains(), chains(), st.data(), LIMITS)
def test_a_fork_then_a_restart_then_a_rollback_leave_no_trace(
    bundle, tmp_path_factory, chain, fork, data, limits
):
    records, path = chain.records(), tmp_path_factory.mktemp("state") / "state.npz"
    block = data.draw(st.sampled_from(blocks_of(records)))
    # A reorg sends gathered growth early, and so would change which revisions there are.
    straight = a_pipeline(eager(bundle), gather_seconds=0)
    forked, restarted = (
        a_pipeline(eager(bundle), undo_blocks=99, gather_seconds=0, **limits) for _ in range(2)
    )
    early = findings_of(forked, through(records, block))
    findings_of(forked, fork.records().after(block), rows=5)
    with path.open("wb") as file:
        write_snapshot(file, forked.chain, forked)

    read_snapshot(path).restore_into(restarted)
    restarted.rollback(block)

    late = as_raised(findings_of(restarted, records.after(block)))
    assert as_raised(early) + late == as_raised(findings_of(straight, records))
    assert scores_of(restarted) == scores_of(straight)


@pytest.mark.slow
def test_rollback_across_evictions_repeats_the_same_alerts(bundle, simulation):
    records = simulation.records
    middle = blocks_of(records)[len(blocks_of(records)) // 2]
    pipeline = a_pipeline(bundle, max_addresses=150, undo_blocks=10**7, gather_seconds=0)
    findings_of(pipeline, through(records, middle))
    outcome = pipeline.process(records.after(middle))
    scores = scores_of(pipeline)
    assert pipeline.usage()["features"].evictions
    assert outcome.findings

    pipeline.rollback(middle)

    again = findings_of(pipeline, records.after(middle), rows=100)
    assert as_raised(again) == as_raised(outcome.findings)
    assert scores_of(pipeline) == scores


def shifted(records, blocks, seconds):
    tables = []
    for table in records.tables:
        for place, shift in enumerate((blocks, seconds)):
            table = table.set_column(place, table.field(place), pc.add(table[place], shift))
        tables.append(table)
    return ChainBatch(*tables)


@pytest.mark.slow
@few
@given(chains(), st.integers(-3, 40))
def test_shifting_dates_and_blocks_by_years_changes_no_score(bundle, chain, years):
    seconds = years * 52 * 7 * DAY
    now, then = a_pipeline(eager(bundle)), a_pipeline(eager(bundle))

    findings = findings_of(now, chain.records())
    moved = findings_of(then, shifted(chain.records(), abs(seconds) // 12, seconds))

    assert scores_of(then) == scores_of(now)
    assert [(f.uid, f.top_model_signal.score, f.top_model_signal.model_scores) for f in moved] == [
        (f.uid, f.top_model_signal.score, f.top_model_signal.model_scores) for f in findings
    ]


@pytest.mark.slow
def test_the_shipped_models_ignore_gas_which_most_exports_lack(bundle, simulation, expected):
    transactions = simulation.records.transactions
    for name in ("gas", "gas_price", "gas_used"):
        place = transactions.schema.get_field_index(name)
        nulls = pc.if_else(False, transactions[name], None)
        transactions = transactions.set_column(place, transactions.field(place), nulls)
    bare = replace(simulation.records, transactions=transactions)
    pipeline = a_pipeline(bundle)

    findings_of(pipeline, bare)

    assert scores_of(pipeline) == expected[1]


def test_a_dropped_pipeline_frees_its_tables_at_once(bundle):
    pipeline = a_pipeline(bundle)
    pipeline.process(a_phishing_chain().records())
    tables = [
        weakref.ref(it) for it in (pipeline.features.wallets, pipeline.features.rules.origins)
    ]

    gc.disable()
    del pipeline
    alive = [table() for table in tables]
    gc.enable()

    assert alive == [None, None]
