from collections import Counter, defaultdict
from itertools import combinations

import pytest

from txhound.simulator.chain import simulate
from txhound.simulator.world import ActorRole


@pytest.fixture(scope="module", params=[30, 0.25], ids=["month", "six-hours"])
def simulation(request):
    return simulate(users=200, actions_per_user=1, days=request.param, rugs=8, honest_tokens=4)


def histories(simulation, *, fraud):
    """Each token's transfers, as (sender, recipient, units)."""
    found = defaultdict(list)
    for row in simulation.records.token_transfers.to_pylist():
        if simulation.token_labels.get(row["token_address"]) is fraud:
            transfer = row["from_address"], row["to_address"], int.from_bytes(row["value"])
            found[row["token_address"]].append(transfer)
    return list(found.values())


def pooled(simulation, history):
    """What the token's pools hold after each transfer."""
    held = 0
    for sender, recipient, units in history:
        held += units * (simulation.roles.get(recipient) is ActorRole.POOL)
        held -= units * (simulation.roles.get(sender) is ActorRole.POOL)
        yield held


def roles(simulation, transfer):
    return simulation.roles.get(transfer[0]), simulation.roles.get(transfer[1])


def test_a_rug_ends_when_its_creator_takes_back_the_whole_pool(simulation):
    rugs = histories(simulation, fraud=True)
    assert len(rugs) == 8
    for history in rugs:
        assert history[0][0] == bytes(20)
        assert history[-1][1] == history[0][1]
        assert list(pooled(simulation, history))[-1] == 0
        parties = Counter(roles(simulation, transfer) for transfer in history)
        assert parties[ActorRole.POOL, ActorRole.USER] > parties[ActorRole.USER, ActorRole.POOL]
    assert {roles(simulation, history[-1])[0] for history in rugs} == {
        ActorRole.POOL,
        ActorRole.ROUTER,
    }


def test_rugs_of_one_creator_share_buyers(simulation):
    series = [
        {transfer[1] for transfer in first} & {transfer[1] for transfer in second}
        for first, second in combinations(histories(simulation, fraud=True), 2)
        if first[0][1] == second[0][1]
    ]
    assert series
    for shared in series:
        assert sum(simulation.roles[wallet] is ActorRole.USER for wallet in shared) >= 2


def test_honest_creators_withdraw_or_migrate_liquidity_and_trading_goes_on(simulation):
    launches = histories(simulation, fraud=False)
    assert len(launches) == 4
    for history in launches:
        parties = [roles(simulation, transfer) for transfer in history]
        opened = parties.index((ActorRole.DEPLOYER, ActorRole.POOL))
        assert all(list(pooled(simulation, history))[opened:])
        assert {(ActorRole.POOL, ActorRole.DEPLOYER), (ActorRole.ROUTER, ActorRole.DEPLOYER)} & set(
            parties
        )
        assert ActorRole.USER in parties[-1]
    assert any(
        roles(simulation, m) == (ActorRole.POOL, ActorRole.POOL) for h in launches for m in h
    )
