from collections import Counter, defaultdict

import pytest

from tests.library.rules.events import hexes
from tests.library.rules.running import signals_of
from txhound.alerts.severity import Severity
from txhound.chain.logs import decode_transfers
from txhound.chain.records import INTERNAL_TRANSFERS, LOGS, TOKEN_TRANSFERS, TRANSACTIONS
from txhound.errors import InputError
from txhound.simulator.chain import simulate
from txhound.simulator.world import ActorRole

COIN = 10**18
FRAUDS = 5


@pytest.fixture(scope="module", params=[30, 0.25], ids=["month", "six-hours"])
def simulation(request):
    planted = {"frauds": FRAUDS, "rugs": 4, "honest_tokens": 3, "exploits": 2, "bots": 2}
    return simulate(seed=3, users=300, days=request.param, **planted)


def rows(table):
    return [{**row, "value": int.from_bytes(row["value"])} for row in table.to_pylist()]


def having(simulation, role):
    return {address for address, held in simulation.roles.items() if held is role}


def test_one_seed_gives_one_chain_and_another_seed_another():
    first, again, other = (simulate(seed=seed, users=50) for seed in (1, 1, 2))
    assert first == again
    assert first.records.transactions != other.records.transactions


def test_tables_have_the_record_schemas_and_chain_order(simulation):
    schemas = [TRANSACTIONS, INTERNAL_TRANSFERS, LOGS, TOKEN_TRANSFERS]
    tie_breakers = ["nonce", "trace_address", "log_index", "log_index"]
    for table, schema, tie_breaker in zip(
        simulation.records.tables[:4], schemas, tie_breakers, strict=True
    ):
        assert table.schema == schema
        table.validate(full=True)
        positions = [
            (r["block_number"], r["transaction_index"], r[tie_breaker]) for r in table.to_pylist()
        ]
        assert positions
        assert positions == sorted(set(positions))


def test_every_record_has_the_time_and_position_of_its_transaction(simulation):
    position = ["transaction_hash", "block_number", "block_timestamp", "transaction_index"]
    mined = {r["transaction_hash"]: r for r in simulation.records.transactions.to_pylist()}
    assert len(mined) == simulation.records.transactions.num_rows
    assert len({r["block_timestamp"] - 12 * r["block_number"] for r in mined.values()}) == 1
    for table in simulation.records.tables[1:]:
        for row in table.select(position).to_pylist():
            transaction = mined[row["transaction_hash"]]
            assert transaction["succeeded"]
            assert row.items() <= transaction.items()


def test_the_logs_decode_to_the_token_transfers(simulation):
    assert decode_transfers(simulation.records.logs) == simulation.records.token_transfers


def test_nonces_count_up_from_zero(simulation):
    sent = Counter()
    for row in rows(simulation.records.transactions):
        assert row["nonce"] == sent[row["from_address"]]
        sent[row["from_address"]] += 1


def test_only_exchanges_spend_coins_that_they_did_not_receive(simulation):
    balances = Counter(dict.fromkeys(having(simulation, ActorRole.EXCHANGE), 2**200))
    internal = defaultdict(list)
    for row in rows(simulation.records.internal_transfers):
        internal[row["transaction_hash"]].append(row)
    for row in rows(simulation.records.transactions):
        assert balances[row["from_address"]] >= row["value"] + row["gas"] * row["gas_price"]
        balances[row["from_address"]] -= row["gas_used"] * row["gas_price"]
        for flow in [row, *internal[row["transaction_hash"]]] if row["succeeded"] else []:
            balances[flow["from_address"]] -= flow["value"]
            balances[flow["to_address"]] += flow["value"]
            assert balances[flow["from_address"]] >= 0


def test_nobody_sends_genuine_tokens_that_they_do_not_hold(simulation):
    held = Counter()
    for row in rows(simulation.records.token_transfers):
        token = row["token_address"]
        if simulation.roles[token] is ActorRole.TOKEN or token in simulation.token_labels:
            held[token, row["from_address"]] -= row["value"]
            held[token, row["to_address"]] += row["value"]
            assert row["from_address"] == bytes(20) or held[token, row["from_address"]] >= 0


def test_there_are_failures_creations_nfts_and_amounts_beyond_64_bits(simulation):
    transactions = rows(simulation.records.transactions)
    transfers = rows(simulation.records.token_transfers)
    assert 0 < sum(not row["succeeded"] for row in transactions) < len(transactions) / 10
    creations = [row for row in transactions if row["to_address"] is None]
    assert having(simulation, ActorRole.TOKEN) < {row["contract_address"] for row in creations}
    assert any(row["is_nft"] for row in transfers)
    assert any(row["value"] > 2**64 for row in transfers)


def test_a_few_users_are_far_busier_than_most():
    simulation = simulate(seed=3, users=300)
    sent = Counter(simulation.records.transactions["from_address"].to_pylist())
    counts = sorted(sent[user] for user in having(simulation, ActorRole.USER))
    assert counts[-1] > 8 * counts[len(counts) // 2]


def test_collectors_take_one_payment_from_each_victim_and_sweep_it_to_mules(simulation):
    collectors = {address for address, is_fraud in simulation.labels.items() if is_fraud}
    assert collectors == having(simulation, ActorRole.PHISHING_COLLECTOR)
    assert len(collectors) == FRAUDS
    transactions = rows(simulation.records.transactions)
    for collector in collectors:
        losses = [row for row in transactions if row["to_address"] == collector]
        sweeps = [row for row in transactions if row["from_address"] == collector]
        assert len({row["from_address"] for row in losses}) == len(losses) >= 6
        assert all(COIN // 20 <= row["value"] <= 10 * COIN for row in losses)
        assert {simulation.roles[row["to_address"]] for row in sweeps} == {ActorRole.MULE}
        assert sum(row["value"] for row in sweeps) > 0.7 * sum(row["value"] for row in losses)


def test_merchants_are_benign_and_have_many_customers_who_return(simulation):
    (merchant,) = having(simulation, ActorRole.MERCHANT)
    transactions = rows(simulation.records.transactions)
    visits = Counter(row["from_address"] for row in transactions if row["to_address"] == merchant)
    assert simulation.labels[merchant] is False
    assert visits.total() > 1.5 * len(visits) > 20


def test_baits_of_three_kinds_imitate_an_earlier_payee_of_their_victim(simulation):
    def shortened(address):
        return address[:2], address[-2:]

    look_alikes = having(simulation, ActorRole.LOOK_ALIKE)
    transactions = rows(simulation.records.transactions)
    signers = {row["transaction_hash"]: row["from_address"] for row in transactions}
    payees, baits = defaultdict(set), set()
    for row in rows(simulation.records.token_transfers):
        if row["to_address"] in look_alikes:
            assert shortened(row["to_address"]) in payees[row["from_address"]]
            assert simulation.roles[signers[row["transaction_hash"]]] is ActorRole.POISONER
            baits.add((simulation.roles[row["token_address"]], row["value"] > 0))
        else:
            payees[row["from_address"]].add(shortened(row["to_address"]))
    assert baits == {(ActorRole.TOKEN, False), (ActorRole.COUNTERFEIT_TOKEN, True)}
    dust = [row for row in transactions if row["from_address"] in look_alikes]
    assert dust
    assert all(shortened(row["from_address"]) in payees[row["to_address"]] for row in dust)


@pytest.mark.slow
def test_exploiters_are_paged_and_honest_bots_are_left_alone(simulation):
    signals = [it for it in signals_of(simulation.records) if it.kind == "exploit"]

    assert {it.suspects[0] for it in signals} == hexes(*having(simulation, ActorRole.EXPLOITER))
    assert [signal.severity for signal in signals] == [Severity.HIGH] * 3
    assert len(having(simulation, ActorRole.SEARCHER)) == 2


def test_a_chain_without_attacks_has_no_attackers():
    roles = set(simulate(users=50, frauds=0, poisoners=0).roles.values())
    assert not roles & {
        ActorRole.PHISHING_COLLECTOR,
        ActorRole.MULE,
        ActorRole.POISONER,
        ActorRole.LOOK_ALIKE,
    }


@pytest.mark.slow
def test_many_users_in_a_short_time_fill_blocks():
    records = simulate(users=1000, days=0.01).records
    assert records.transactions.num_rows > 100 * (records.last_block - records.first_block)


def test_a_single_user_is_enough():
    alone = simulate(users=1, days=1, frauds=1, rugs=1, honest_tokens=1)
    assert sum(alone.labels.values()) == 1
    assert sorted(alone.token_labels.values()) == [False, True]


@pytest.mark.parametrize(
    "name", ["users", "days", "frauds", "poisoners", "actions_per_user", "rugs", "honest_tokens"]
)
def test_a_negative_size_is_refused(name):
    with pytest.raises(InputError, match="a simulation"):
        simulate(**{name: -1})
