"""Which wallets the model may accuse, how severely, and in what words."""

import pytest

from tests.chains import DAY, HOUR, a_chain, a_phishing_chain, address
from tests.library.rules.events import USDT, hexes, usdt
from tests.pipelines import a_pipeline, changed, findings_of
from txhound.alerts.ocsf import replay_alert
from txhound.alerts.severity import Severity
from txhound.chain.networks import BSC, ETHEREUM, POLYGON
from txhound.models.eligibility import can_alert
from txhound_training.datasets.stablecoin import in_a_stablecoin


@pytest.fixture
def eager(bundle):
    """It flags whatever can alert."""
    return changed(bundle, threshold=1e-9, medium_threshold=1e-9)


def signals_on(name, bundle, records, chain=ETHEREUM, **settings):
    findings = findings_of(a_pipeline(bundle, chain, **settings), records)
    signals = dict.fromkeys(signal for finding in findings for signal in finding.model_signals)
    return [signal for signal in signals if {signal.suspect} == hexes(name)]


def paid(amounts, chain=None):
    chain = chain or a_chain()
    for payer, coins in enumerate(amounts):
        chain.later(HOUR).pay(payer, "it", coins)
    return chain


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chain", "is_eligible"),
    [
        (paid([1, 1, 1]), True),
        (paid([0.1, 0.1, 0.1]), False),
        (paid([1, *[0.02] * 50]), False),
        (paid([5, 5, 5, *[0.002] * 500]), True),
        (paid([1, 1, 1], a_chain().pay("it", "shop", 1, nonce=99)), True),
        (paid([1, 1, 1], a_chain().pay("it", "shop", 1, nonce=147_961)), False),
    ],
    ids=["collector", "too little", "shop", "diluted by its own dust", "used", "exchange"],
)
def test_only_a_young_wallet_with_real_takings_can_alert(bundle, chain, is_eligible):
    (pipeline := a_pipeline(bundle)).process(chain.records())
    wallet = pipeline.features.wallets.lookup(address("it"))
    assert can_alert(wallet, bundle.manifest).tolist() == [is_eligible]


def test_a_signal_is_low_until_it_has_three_payers_and_the_higher_score(eager):
    chain = paid([1, 1]).later().pay("it", "mule", 1).later().pay("third", "it", 1)

    severities = [it.severity for it in signals_on("it", eager, chain.records())]
    unsure = signals_on("it", changed(eager, medium_threshold=1), chain.records())

    assert severities == [Severity.LOW, Severity.MEDIUM]
    assert {it.severity for it in unsure} == {Severity.LOW}


@pytest.mark.parametrize(("coins", "severity"), [(4, Severity.MEDIUM), (5, Severity.LOW)])
def test_a_wallet_that_spends_far_more_than_it_was_seen_to_get_is_low(eager, coins, severity):
    chain = paid([1, 1, 1], a_chain().pay("it", "customer", coins))
    assert signals_on("it", eager, chain.records())[-1].severity == severity


def test_the_reasons_can_be_checked_on_an_explorer(eager):
    chain = a_chain(time=1_700_000_000)
    chain.pay("ann", USDT, 0).token("ann", "it", usdt(9000), USDT).later(2 * DAY).pay(
        "ben", "it", 1
    )
    records = chain.later(3 * HOUR).pay("it", "mule", 4).records()
    (ann,), (ben,), (mule,) = map(hexes, ("ann", "ben", "mule"))

    (finding,) = findings_of(a_pipeline(eager), records)

    alert = replay_alert(finding)
    assert alert["unmapped"]["reasons"] == [
        "2 addresses paid it $12,000 in 2 payments over 2.0 days, from 2023-11-14 22:13 UTC. "
        "It has paid none of them.",
        "It has paid out $12,000, typically 3.0 hours after it was last paid. "
        f"The largest sums went to {mule} ($12,000).",
        f"Its largest payers that got nothing back, and may be victims: {ann} ($9,000), "
        f"{ben} ($3,000).",
    ]
    cited = [(it["data"]["amount_text"], it["data"]["value_usd"]) for it in alert["evidences"]]
    assert cited == [("4 ETH", 12_000), ("9,000 USDT", 9000), ("1 ETH", 3000)]


def test_the_models_own_reasons_are_behind_a_setting(bundle):
    records = a_phishing_chain().records()
    plain, full = (signals_on("thief", bundle, records, model_internals=it)[0] for it in (0, 1))
    assert full.reasons[: len(plain.reasons)] == plain.reasons
    assert "typical benign wallet" in " ".join(full.reasons)
    assert "typical benign wallet" not in " ".join(plain.reasons)


@pytest.mark.slow
@pytest.mark.parametrize(("chain", "coins_per_ether"), [(ETHEREUM, 1), (BSC, 5), (POLYGON, 10_000)])
def test_phishing_in_a_stablecoin_alerts_alike_on_every_chain(bundle, chain, coins_per_ether):
    built = a_phishing_chain()
    on_ethereum = signals_on("thief", bundle, in_a_stablecoin(built.records(), ETHEREUM))
    for row in built.rows["transactions"]:
        row["value"] = (int.from_bytes(row["value"]) * coins_per_ether).to_bytes(32)

    signals = signals_on("thief", bundle, in_a_stablecoin(built.records(), chain), chain)

    assert signals
    assert [it.score for it in signals] == pytest.approx([it.score for it in on_ethereum], abs=0.01)
    assert signals[0].value_usd == pytest.approx(on_ethereum[0].value_usd)
