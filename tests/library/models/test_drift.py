import msgspec
import numpy as np
import pytest
from prometheus_client import REGISTRY

from tests.chains import decoded
from tests.library.tokens.tokens import a_token_stage
from tests.pipelines import changed
from txhound.chain.networks import BSC, ETHEREUM
from txhound.errors import InputError
from txhound.models.bundle import load_bundle, save_bundle
from txhound.models.drift import ModelKind, ScoreSample
from txhound.models.manifest import Pin
from txhound.models.scorers import WalletScorer
from txhound.pipeline import FeatureBatch, Scorer
from txhound.settings import Settings
from txhound.simulator.chain import simulate
from txhound.state.storage import Storage
from txhound.wallets.stage import WalletStage
from txhound_services.kafka import metrics
from txhound_services.scorer.bundles import DriftGauges, LoadedBundle

CHAIN = ETHEREUM


def a_sample(seed, mean=0, undefined=0, share=1):
    rng = np.random.default_rng(seed)
    gaps = np.where(rng.random(2000) < undefined, np.nan, rng.random(2000))
    columns = np.c_[rng.lognormal(mean, 1, 2000), gaps, np.full(2000, share), np.full(2000, np.nan)]
    return ScoreSample(["amount", "gap", "share", "never"], columns.astype("f4"), rng.random(2000))


@pytest.mark.parametrize(
    ("change", "shifted"),
    [
        ({}, []),
        ({"mean": 1}, ["amount"]),
        ({"undefined": 0.3}, ["gap"]),
        ({"share": 0.5}, ["share"]),
    ],
)
def test_only_the_feature_that_changed_has_drifted(change, shifted):
    shift = a_sample(1, **change).shift_from(a_sample(0).as_reference(CHAIN))
    assert [name for name, psi in shift.features.items() if psi > 0.05] == shifted
    assert shift.scores < 0.05


def test_a_reference_is_stored_only_where_there_is_one(fixed_bundle, bundle, tmp_path):
    reference = a_sample(0).as_reference(CHAIN)
    save_bundle(changed(fixed_bundle, reference=reference), tmp_path / "with")

    assert load_bundle(tmp_path / "with").manifest.reference == reference
    assert all(
        b'"reference"' not in msgspec.json.encode(b.manifest) for b in (fixed_bundle, bundle)
    )
    path = tmp_path / "with/manifest.json"
    path.write_text(path.read_text().replace('"counts": [', '"counts": [1,', 1))
    with pytest.raises(InputError, match="damaged bundle: a histogram"):
        load_bundle(tmp_path / "with")


@pytest.fixture(scope="module")
def wallets(simulation):
    every = WalletStage(Storage(), 10_000).process(decoded(simulation.records))
    return np.random.default_rng(0).choice(every, 4000)


@pytest.fixture
def gauges():
    yield DriftGauges(window_scores=1000)
    metrics.SCORE_PSI.clear()
    metrics.FEATURE_PSI.clear()


def observe(gauges, bundle, due, chain=CHAIN):
    manifest = bundle.manifest
    loaded = LoadedBundle(Pin.of(manifest), manifest, Scorer(bundle, Settings(device="cpu")))
    gauges.observe(chain, loaded, due, *loaded.score([due]))


def exported(name="score", against="first-window", chain=CHAIN, kind="wallet", **feature):
    labels = {"chain": chain, "kind": kind, "against": against, **feature}
    return REGISTRY.get_sample_value(f"txhound_{name}_psi", labels)


def test_with_no_reference_the_first_window_is_one(gauges, fixed_bundle, wallets):
    observe(gauges, fixed_bundle, FeatureBatch(wallets[:1000]))
    observe(gauges, fixed_bundle, FeatureBatch(wallets[1000:1600]))
    assert exported() is None

    observe(gauges, fixed_bundle, FeatureBatch(wallets[1600:2000]))
    assert exported() < 0.05
    assert exported("feature", feature="payments_in") < 0.05

    busier = wallets[2000:3000].copy()
    busier["incoming"]["count"] += 50
    observe(gauges, fixed_bundle, FeatureBatch(busier))
    assert exported("feature", feature="payments_in") > 1


def test_a_bundles_reference_serves_its_own_chain_until_the_next_switch(
    gauges, fixed_bundle, wallets
):
    names, then = fixed_bundle.manifest.feature_names, wallets[1000:]
    scores = WalletScorer(fixed_bundle).score(then).combined
    reference = ScoreSample(names, ModelKind.WALLET.features(then, names), scores).as_reference(
        CHAIN
    )
    calibrated = changed(fixed_bundle, reference=reference)

    for chain in (CHAIN, BSC, BSC):
        observe(gauges, calibrated, FeatureBatch(wallets[:1000]), chain)
    assert exported(against="bundle") < 0.05
    assert len(metrics.FEATURE_PSI.collect()[0].samples) == 2 * len(names)

    observe(gauges, fixed_bundle, FeatureBatch(wallets[:10]))
    assert exported(against="bundle") is None
    assert exported(chain=BSC) == 0


def test_tokens_are_measured_apart_from_wallets(gauges, bundle, wallets):
    records = simulate(users=60, days=5, frauds=0, rugs=8, honest_tokens=8).records
    due = FeatureBatch(wallets[:10], a_token_stage(max_contracts=100).process(decoded(records)))

    for _ in range(2):
        observe(gauges, bundle, due)

    assert (exported(kind="contract"), exported()) == (0, None)
