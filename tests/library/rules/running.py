"""Runs the rules over a chain, by themselves or through to findings."""

from tests import ROOT
from tests.chains import blocks_of, decoded
from tests.pipelines import a_pipeline, changed
from txhound.chain.networks import Chain
from txhound.models.bundle import load_bundle
from txhound.rules.stage import RuleStage
from txhound.settings import Settings

_BUNDLE = ROOT / "tests/released/v1/bundle"
_MAX_CUTS = 6


def a_stage(chain=Chain.ETHEREUM, labels=(), undo_blocks=0, **settings):
    settings = Settings(**{"max_addresses": 50_000, **settings})
    stage = RuleStage(chain, settings, undo_blocks=undo_blocks)
    stage.label_index.update(labels)
    return stage


def run(stage, records, rows=10**7):
    batches = (decoded(batch, stage.chain) for batch in records.split(rows))
    return [signal for batch in batches for group in stage.process(batch) for signal in group]


def signals_of(records, detector=None, **options):
    """Takes `chain`, `labels` and any setting."""
    return [it for it in run(a_stage(**options), records) if detector in (None, it.detector)]


def a_quiet_pipeline(**options):
    return a_pipeline(changed(load_bundle(_BUNDLE), least_received=1e30), **options)


def findings_of(records, labels=(), **options):
    """Every revision, with the models silent."""
    pipeline = a_quiet_pipeline(**options)
    pipeline.relabel(labels)
    return pipeline.process(records).findings


def still_open(findings):
    """The latest revision of each."""
    return [it for it in {it.uid: it for it in findings}.values() if not it.cause.closes]


def assert_invariant(records, **options):
    """Batch size, a restart and a reorg change no signal. Returns the signals."""
    expected, blocks = signals_of(records, **options), blocks_of(records)
    assert run(a_stage(**options), records, rows=1) == expected
    options |= {"undo_blocks": blocks[-1] + 1}
    for cut in blocks[:-1][:: len(blocks) // _MAX_CUTS + 1]:
        first, second, rest = (
            a_stage(**options),
            a_stage(**options),
            records.between(cut + 1, 2**62),
        )
        later = [signal for signal in expected if signal.block_number > cut]
        run(first, records.between(0, cut))
        second.restore(first.checkpoint())
        assert run(second, rest) == later
        first.restore(second.checkpoint())
        first.rollback(cut)
        assert run(first, rest) == later
    return expected
