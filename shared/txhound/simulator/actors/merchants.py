"""Merchants, the innocent look-alike of a phishing collector.

Many people pay them too, but small list prices, at a steady pace, and they come back.
"""

import math

from txhound.chain.networks import WEI_PER_COIN
from txhound.simulator.actors import exchanges, users
from txhound.simulator.roles import ActorRole
from txhound.simulator.world import Script, World

_USERS_PER_MERCHANT = 500
_TYPICAL_PRICE_WEI = 0.02 * WEI_PER_COIN
_SALES_PER_CUSTOMER = 3
_SALES_PER_EXPENSE = 8


def populate(world: World) -> None:
    for _ in range(math.ceil(len(world.users) / _USERS_PER_MERCHANT)):
        world.start(_trade(world), world.moment(0, 0.02))


def _trade(world: World) -> Script:
    rng = world.rng
    shop = exchanges.new_funded_address(world, ActorRole.MERCHANT, world.amount_wei(WEI_PER_COIN))
    exchange = rng.choice(world.exchanges)
    prices_wei = [world.amount_wei(_TYPICAL_PRICE_WEI, 0.6) for _ in range(4)]
    customers = rng.choices(world.users, k=rng.randint(20, 60))
    suppliers = rng.choices(world.users, k=5)
    sales_per_second = len(customers) * _SALES_PER_CUSTOMER / world.scenario.duration_seconds
    while True:
        for _ in range(_SALES_PER_EXPENSE):
            yield rng.expovariate(sales_per_second)
            world.start(users.pay(world, rng.choice(customers), shop, rng.choice(prices_wei)))
        expense_wei = world.amount_wei(4 * _TYPICAL_PRICE_WEI, 0.4)
        if rng.random() < 0.7:
            world.ledger.send(shop, rng.choice(suppliers).address, expense_wei)
        else:
            exchanges.deposit(world, shop, exchange, expense_wei)
