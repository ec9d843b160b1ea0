"""Uniswap v3 and v4 pools, and a token that cannot be sold, on a real EVM node."""

from copy import copy

import pytest

from tests.chains import address, wei
from tests.library.rules.events import NOBODY
from tests.library.rules.staged.market import UNLIMITED, alerts, assert_caught
from tests.library.rules.staged.test_scenes import BUYERS, a_launch
from txhound.alerts.severity import Severity

FEE, SPACING, PRICE_ONE = 3000, 60, 2**96
WIDE, NARROW = (-887_220, 887_220), (-6000, 6000)


@pytest.fixture
def market(market):
    """Its wrapped coin is WETH, which txhound knows to be worth the coin that v4 pools hold."""
    market = copy(market)
    market.wrapped = market.well_known_wrapper()
    market.router = market.deploy("builder", "Router", market.factory, market.wrapped)
    return market


class V3Pool:
    """A token against the wrapped coin, at a price of one."""

    def __init__(self, market, token):
        self._market, self._token, self._positions = market, token, {}
        self._tokens = sorted([token, market.wrapped])
        factory = market.deploy("builder", "V3Factory")
        self._router = market.deploy("builder", "V3Router", factory, market.wrapped)
        self._manager = market.deploy("builder", "V3Positions", factory, market.wrapped, "builder")

    def open(self, opener):
        function = "createAndInitializePoolIfNecessary(address,address,uint24,uint160)"
        self._market.call(opener, self._manager, function, *self._tokens, FEE, PRICE_ONE)
        return self

    def provide(self, provider, coins, ticks=WIDE):
        market, units = self._market, wei(coins)
        market.approve(provider, self._token, self._manager)
        function = (
            "mint((address,address,uint24,int24,int24" + ",uint256" * 4 + ",address,uint256))"
        )
        position = *self._tokens, FEE, *ticks, units, units, 0, 0, provider, UNLIMITED
        increase = market.call(provider, self._manager, function, position, coins=coins)["logs"][-1]
        self._positions[provider] = int(increase["topics"][1], 16), int(increase["data"][:66], 16)
        return self

    def buy(self, buyer, coins):
        function = (
            "exactInputSingle((address,address,uint24,address" + ",uint256" * 3 + ",uint160))"
        )
        trade = self._market.wrapped, self._token, FEE, buyer, UNLIMITED, wei(coins), 0, 0
        self._market.call(buyer, self._router, function, trade, coins=coins)

    def withdraw(self, provider, percent=100):
        (id_, liquidity), most = self._positions[provider], 2**128 - 1
        function = "decreaseLiquidity((uint256,uint128,uint256,uint256,uint256))"
        decrease = id_, liquidity * percent // 100, 0, 0, UNLIMITED
        self._market.call(provider, self._manager, function, decrease)
        function = "collect((uint256,address,uint128,uint128))"
        self._market.call(provider, self._manager, function, (id_, provider, most, most))


class V4Pool:
    """A token against the coin itself, at a price of one."""

    _KEY = "(address,address,uint24,int24,address)"

    def __init__(self, market, token):
        self._market, self._token, self._positions = market, token, {}
        self._key, self._was_traded = (NOBODY, token, FEE, SPACING, NOBODY), False
        self._manager = market.deploy("builder", "V4Manager", "builder")
        self._router, self._liquidity = (
            market.deploy("builder", name, self._manager) for name in ("V4Router", "V4Positions")
        )

    def open(self, opener):
        function = f"initialize({self._KEY},uint160)"
        self._market.call(opener, self._manager, function, self._key, PRICE_ONE)
        return self

    def provide(self, provider, coins, ticks=WIDE):
        self._market.approve(provider, self._token, self._liquidity)
        self._positions[provider] = ticks, wei(coins)
        self._modify(provider, ticks, wei(coins), coins=coins * (2 if self._was_traded else 1))
        return self

    def buy(self, buyer, coins):
        self._was_traded = True
        function = f"swap({self._KEY},(bool,int256,uint160),(bool,bool),bytes)"
        trade = self._key, (True, -wei(coins), 2**33), (False, False), b""
        self._market.call(buyer, self._router, function, *trade, coins=coins)

    def withdraw(self, provider, percent=100):
        ticks, liquidity = self._positions[provider]
        self._modify(provider, ticks, -liquidity * percent // 100)

    def _modify(self, provider, ticks, liquidity, coins=0):
        function = f"modifyLiquidity({self._KEY},(int24,int24,int256,bytes32),bytes)"
        change = *ticks, liquidity, address(provider).ljust(32)
        self._market.call(provider, self._liquidity, function, self._key, change, b"", coins=coins)


VERSIONS = pytest.mark.parametrize("version", [V3Pool, V4Pool])


def launched(market, version, ticks=WIDE):
    token = market.a_token("founder", founder=1000, provider=1000)
    pool = version(market, token).open("founder").provide("founder", 20, ticks)
    for buyer in BUYERS:
        pool.buy(buyer, 1)
    return pool, token


@VERSIONS
@pytest.mark.parametrize("ticks", [WIDE, NARROW])
def test_a_pool_is_pulled(market, version, ticks):
    launched(market, version, ticks)[0].withdraw("founder")
    assert_caught(market, "rug-pull", ["founder"], BUYERS)


@VERSIONS
def test_a_partial_removal_and_a_larger_provider_leaving_are_no_rug_pulls(market, version):
    pool, _ = launched(market, version)
    pool.withdraw("founder", 50)
    pool.provide("provider", 300).buy("dee", 2)
    pool.withdraw("provider")
    assert alerts(market) == []


@VERSIONS
def test_moving_liquidity_to_another_range_is_no_rug_pull(market, version):
    pool, _ = launched(market, version)
    pool.withdraw("founder")
    pool.provide("founder", 23)
    assert alerts(market) == []


@VERSIONS
@pytest.mark.parametrize("coins", [15, 1])
def test_a_migration_from_v2_must_move_most_of_the_money(market, version, coins):
    token, _ = a_launch(market)
    successor = version(market, token)
    market.withdraw("founder", token)
    successor.open("founder").provide("founder", coins)
    assert [it.severity >= Severity.HIGH for it in alerts(market)] == [True] * (coins == 1)


@pytest.mark.parametrize("is_trap", [True, False])
def test_a_token_can_be_bought_but_not_sold(market, is_trap):
    token, _ = a_launch(market)
    if is_trap:
        market.call("founder", token, "pause()")
    for buyer in BUYERS:
        market.sell(buyer, token, succeeds=not is_trap)
    if is_trap:
        assert_caught(market, "rug-pull", ["founder"], BUYERS, Severity.MEDIUM)
    else:
        assert alerts(market) == []
