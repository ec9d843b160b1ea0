from tests.services.kafka import chaos
from txhound.simulator.chain import simulate


def test_alerts_state_and_graph_survive_kills_a_broker_crash_an_outage_rebalances_and_lost_state(
    kafka, neo4j, tmp_path
):
    records = simulate(seed=5, users=500, days=20, frauds=60, rugs=30, mistakes=2).records

    outcome = chaos.run(tmp_path, kafka, neo4j, records, kills=4)

    assert outcome["alerts"] > 50
    assert {"address-poisoning", "contract-model", "wallet-model"} <= set(outcome["detectors"])
    assert outcome["graph"]["transfers"] > 3000
