"""Runs the rules over a chain, by themselves or through to findings."""

from tests import ROOT
from tests.chains import blocks_of, decoded
from tests.pipelines import WithStorage, a_pipeline, changed, copied, tiny_caches
from txhound.chain.networks import ETHEREUM
from txhound.models.bundle import load_bundle
from txhound.rules.stage import RuleStage
from txhound.settings import Settings
from txhound.state.storage import Storage

_BUNDLE = ROOT / "tests/released/v1/bundle"
_MAX_CUTS = 6


class StoredRules(WithStorage):
    """The rule stage with a storage of its own, which it tidies as the feature stage does."""

    def __init__(self, chain, settings, undo_blocks):
        self.chain, self.storage = chain, Storage.of(settings, undo_blocks=undo_blocks)
        self.rules = RuleStage(chain, settings, self.storage)
        self.label_index, self.origins = self.rules.label_index, self.rules.origins
        super().__init__(self.rules, self.storage)

    def process(self, batch):
        groups = self.rules.process(batch)
        self.storage.tidy()
        return groups


def a_stage(chain=ETHEREUM, labels=(), undo_blocks=0, **settings):
    stage = StoredRules(chain, Settings(**{"max_addresses": 50_000, **settings}), undo_blocks)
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
    return pipeline.process(records).findings + pipeline.alerter.flush()


def still_open(findings):
    """The latest revision of each."""
    return [it for it in {it.uid: it for it in findings}.values() if not it.cause.closes]


def assert_invariant(records, **options):
    """Batch size, cache size, a restart and a reorg change no signal. Returns the signals."""
    expected, blocks = signals_of(records, **options), blocks_of(records)
    tiny = options | tiny_caches(rules=options.get("rules"))
    assert run(a_stage(**options), records, rows=1) == expected
    assert run(a_stage(**tiny), records, rows=1) == expected
    cuts = blocks[:-1][:: len(blocks) // _MAX_CUTS + 1]
    for cut in cuts:
        later = [signal for signal in expected if signal.block_number > cut]
        # A database takes a while to open, so only the middle cut has tiny caches.
        for chosen in (options, tiny) if cut == cuts[len(cuts) // 2] else (options,):
            first, second, third = (a_stage(**chosen, undo_blocks=blocks[-1] + 1) for _ in range(3))
            first.process(decoded(records.between(0, cut), first.chain, final=True))
            assert run(copied(first, second), records.after(cut)) == later
            copied(second, third).rollback(cut)
            assert run(third, records.after(cut)) == later
    return expected
