"""Prices come from earlier blocks' swaps, and neither a thin pool nor one block decides them."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.chains import DAY, address, decoded, wei
from tests.library.labels.addresses import a_label
from tests.library.rules.events import USDT, WETH, EventChain, hexes, usdt
from tests.library.rules.running import a_stage, assert_invariant, findings_of
from txhound.alerts.ocsf import replay_alert
from txhound.chain.addresses import to_hex
from txhound.chain.assets import NATIVE
from txhound.chain.networks import ETHEREUM
from txhound.errors import InputError
from txhound.prices.token_lists import assets_of
from txhound.settings import load_settings

GEM = address("gem")


def ether_at(chain, price, pool="pool", ether=10):
    chain.call("trader", pool)
    return chain.swap("trader", pool, (WETH, wei(ether)), (USDT, usdt(price * ether)))


def gems_at(chain, dollars, gems, pool="gem pool", reserves=None):
    chain.call("trader", pool)
    return chain.swap("trader", pool, (USDT, usdt(dollars)), (GEM, gems), reserves)


def worth(chain, asset, units, **options):
    """In a block after the chain's last."""
    stage, batch = a_stage(**options), decoded(chain.call("ann", "ben").records())
    stage.process(batch)
    (last,) = batch.flows_at([-1])
    return stage.rules.prices.dollars(asset, units, last)


def test_a_default_covers_the_start_and_a_trade_replaces_it_from_the_next_block():
    batch = decoded(ether_at(ether_at(EventChain(), 2000), 2000).records())
    a_stage().process(batch)

    ether = batch.dollars[(batch.flows["amount"] == wei(10))]
    assert ether.tolist() == pytest.approx([30_000, 20_000])


def test_the_coin_has_its_wrappers_price_until_that_is_stale():
    assert worth(ether_at(EventChain(), 2000), NATIVE, wei(1)) == pytest.approx(2000)
    assert worth(ether_at(EventChain(), 2000).later(4 * DAY), NATIVE, wei(1)) == pytest.approx(3000)


def test_one_odd_block_does_not_move_a_pools_price():
    chain = ether_at(ether_at(ether_at(EventChain(), 2000), 2010), 90_000)
    assert worth(chain, WETH, wei(1)) == pytest.approx(2010)


def test_a_shallow_pool_loses_to_a_deep_one_and_alone_moves_no_trusted_price():
    chain = ether_at(ether_at(EventChain(), 2000, ether=100), 9000, "puddle", ether=1)
    assert worth(chain, WETH, wei(1)) == pytest.approx(2000)
    assert worth(ether_at(EventChain(), 9, ether=1), WETH, wei(1)) == pytest.approx(3000)


def test_a_token_is_priced_through_the_coin():
    chain = ether_at(EventChain(), 2000).swap("trader", "gem pool", (WETH, wei(5)), (GEM, 1000))
    assert worth(chain, GEM, 10) == pytest.approx(100)


@pytest.mark.parametrize(("claimed_dollars", "depth"), [(300, 300), (10**12, 2000)])
def test_no_amount_is_worth_more_than_its_pool_has_shown(claimed_dollars, depth):
    chain = gems_at(EventChain(), 100, 1, reserves={USDT: usdt(claimed_dollars), GEM: 3})
    assert worth(chain, GEM, 10**9) == pytest.approx(depth)


def test_a_pool_that_is_pushed_and_let_go_shows_no_price():
    chain = gems_at(EventChain(), 10**6, 10).swap("trader", "gem pool", (GEM, 9), (USDT, usdt(10)))
    assert worth(chain, GEM, 1) is None


@settings(max_examples=10)
@pytest.mark.slow
@given(
    st.lists(
        st.tuples(st.integers(1, 5000), st.sampled_from("ab"), st.sampled_from([0, DAY])),
        min_size=2,
        max_size=6,
    )
)
@example([(2, "a", 0), (5000, "a", 0)])
def test_batches_caches_restarts_and_reorgs_change_no_value(trades):
    chain = EventChain()
    for price, pool, pause in trades:
        ether_at(chain.later(pause), price, pool).also_call("ann", "thief", coins=1)

    # At the lowest prices, one ether is less than the rule reports by default.
    rules = {"exposure": {"min_dollars": 0.5}}
    signals = assert_invariant(chain.records(), labels=[a_label(*hexes("thief"))], rules=rules)

    assert len(signals) == len(trades)
    assert signals[0].value_usd == pytest.approx(3000)


def a_list(path, *tokens):
    fields = "chainId", "address", "symbol", "decimals"
    listed = [dict(zip(fields, token, strict=True)) for token in tokens]
    path.write_text(json.dumps({"name": "A list", "tokens": listed}), encoding="utf-8-sig")
    return path


def test_a_list_names_tokens_and_settings_price_them(tmp_path):
    listed = a_list(
        tmp_path / "tokens.json",
        (1, to_hex(GEM).upper().replace("X", "x"), "GEM", 2),
        (1, to_hex(USDT), "OTHER", 18),
        (1, *hexes("copy"), "USDT\n", 6),
        (101, "So11111111111111111111111111111111111111112", "SOL", 9),
    )
    config = tmp_path / "txhound.toml"
    config.write_text(f"token_lists = ['{listed}']\n[assets.Ethereum.{to_hex(GEM)}]\ndollars = 2.5")
    given = load_settings(config)
    chain = EventChain().call("ann", GEM).token("ann", "thief", 400_000, GEM)

    options = {"assets": given.assets, "token_lists": given.token_lists}
    (finding,) = findings_of(chain.records(), [a_label(*hexes("thief"))], **options)

    alert, assets = replay_alert(finding), assets_of(ETHEREUM, given)
    assert alert["unmapped"]["value_usd"] == 10_000
    assert alert["evidences"][0]["data"]["amount_text"] == "4,000 GEM"
    assert assets.in_words(USDT, 10**6) == "1 USDT"
    assert assets.in_words(address("copy"), 10**6) == f"1 USDT ({to_hex(address('copy'))})"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("token_lists = ['missing.json']", "cannot be read"),
        ("token_lists = ['{config}']", "is not a token list"),
        ("[assets.ethereum.0x12]\ndollars = 1", "is not an address"),
        ("[assets.mars.coin]\ndollars = 1", "is not a chain"),
        ("[assets.ethereum.coin]\ndollars = -1", "ethereum.coin.dollars"),
        (f"[assets.ethereum.{to_hex(GEM)}]\ndollars = 1", "needs a symbol and decimals"),
    ],
)
def test_a_bad_asset_or_list_is_refused_by_name(tmp_path, text, cause):
    config = tmp_path / "txhound.toml"
    config.write_text(text.replace("{config}", str(config)))
    with pytest.raises(InputError, match=cause):
        assets_of(ETHEREUM, load_settings(config))
