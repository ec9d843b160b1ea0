from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pyarrow as pa

from tests.chains import ETH, a_chain, a_phishing_chain, address
from tests.services.graph.graphs import ETHEREUM, hex_of
from txhound.chain.networks import BSC
from txhound.chain.records import LOGS, ChainBatch
from txhound_services.graph.blocks import transfers_in, write_transfers

UNPLACED = {"transaction_hash": None, "transaction_index": None}


def test_a_payment_is_stored_in_format_1(graph):
    chain = a_chain().pay("alice", "bob", "1.500000000000000001", transaction_hash=b"\xab" * 32)

    assert graph.write(chain) == 1
    assert graph.transfers() == [
        {
            "stream": graph.settings.stream,
            "chain": "ethereum",
            "from": hex_of("alice"),
            "to": hex_of("bob"),
            "id": "088cc33c820ae08c5dccc927",
            "block": 1000,
            "position": 0,
            "time": datetime.fromtimestamp(1_600_000_000, UTC),
            "transaction_index": 1,
            "transaction_hash": "0x" + "ab" * 32,
            "kind": "native",
            "amount_exact": "1500000000000000001",
            "amount": 1.5,
            "signed": True,
            "dust": False,
        }
    ]
    assert set(graph.node("bob")["labels"]) == {"Address", "Wallet"}


def test_each_kind_of_transfer_keeps_its_exact_amount_and_its_place(graph):
    chain = a_chain().pay("alice", "router", 2).internal("router", "bob", 1)
    chain.token("alice", "pool", 2**256 - 1).token("pool", "alice", 0, token="apes")
    chain.rows["token_transfers"][-1]["is_nft"] = True
    graph.write(chain.pay("bob", "carol", 1))

    assert [(t["kind"], t["amount_exact"], t.get("token_id")) for t in graph.transfers()] == [
        ("native", str(2 * ETH), None),
        ("internal", str(ETH), None),
        ("erc20", str(2**256 - 1), None),
        ("nft", "1", "0"),
        ("native", str(ETH), None),
    ]


def test_failed_transactions_and_calls_without_value_leave_nothing(graph):
    chain = a_chain().pay("alice", "bob", 0)
    chain.pay("alice", None, 5, succeeded=False, contract_address=address("never made"))

    assert graph.write(chain) == 0
    assert graph.store.write_blocks(ETHEREUM, ChainBatch()) == 0
    assert graph.contents() == []


def test_a_forged_token_transfer_is_unsigned_and_one_without_its_transaction_is_unknown(graph):
    chain = a_chain().pay("alice", "token", 0).token("alice", "bob", 5)
    chain.pay("forger", "token", 0).token("alice", "lookalike", 5)
    graph.write(chain.later().token("alice", "carol", 5))

    assert [t.get("signed") for t in graph.transfers()] == [True, False, None]


def test_tiny_payments_and_empty_token_transfers_are_dust(graph):
    chain = a_chain().pay("a", "b", 0.001).pay("a", "b", 0.0011)
    graph.write(chain.token("a", "b", 0).token("a", "b", 1))

    assert [t["dust"] for t in graph.transfers()] == [True, False, True, False]


def test_a_genesis_allocation_comes_unsigned_from_the_zero_address(graph):
    graph.write(a_chain(block=0).pay(None, "founder", 200))

    assert [(t["from"], t["signed"]) for t in graph.transfers()] == [(hex_of(bytes(20)), False)]


def test_identical_transfers_without_hashes_all_count_and_only_once(graph, small_transactions):
    chain = a_chain()
    for _ in range(7):
        chain.pay("alice", "bob", 1, **UNPLACED)

    assert (graph.write(chain), graph.write(chain)) == (7, 0)
    assert graph.store.counts()["transfers"] == 7


def test_another_export_of_a_block_adds_the_transfers_that_the_first_lacked(graph):
    graph.write(a_chain().pay("alice", "bob", 1, **UNPLACED))
    fuller = a_chain().pay("carol", "dave", 2, **UNPLACED).pay("alice", "bob", 1, **UNPLACED)

    assert graph.write(fuller) == 1


def test_a_deployment_makes_a_contract_of_its_address_and_pays_it(graph):
    graph.write(a_chain().pay("early", "vault", 1))
    graph.write(a_chain().later().pay("founder", None, 3, contract_address=address("vault")))

    assert set(graph.node("vault")["labels"]) == {"Address", "Contract"}
    assert graph.transfers()[-1]["to"] == hex_of("vault")
    assert graph.query(
        "MATCH (a {stream: $stream})-[d:DEPLOYED]->() RETURN a.address AS by, d.block AS block"
    ) == [{"by": hex_of("founder"), "block": 1001}]


def test_an_address_that_logs_is_a_contract_from_its_earliest_block(graph):
    for block in (7, 5, 9):
        log = {"block_number": block, "block_timestamp": 0, "address": address("pool"), "data": b""}
        graph.store.write_blocks(ETHEREUM, ChainBatch(logs=pa.Table.from_pylist([log], LOGS)))

    assert graph.node("pool")["contract_block"] == 5


def test_streams_and_chains_do_not_touch_each_other(new_graph):
    first, second = new_graph(), new_graph()
    chain = a_chain().pay("alice", "token", 1).token("alice", "bob", 5)
    first.write(chain)
    first.write(chain, BSC)
    second.write(chain)

    first.store.revert(ETHEREUM, 0)

    expected = {"addresses": 3, "contracts": 1, "transfers": 2, "scored": 0, "alerts": 0}
    assert first.store.counts() == second.store.counts() == expected


def test_two_writers_at_once_write_each_transfer_once(new_graph, small_transactions):
    first = new_graph()
    second = new_graph(stream=first.settings.stream)

    with ThreadPoolExecutor() as pool:
        written = pool.map(lambda graph: graph.write(a_phishing_chain()), [first, second])

    assert sum(written) == first.store.counts()["transfers"] == 33


def test_a_transfer_between_two_hubs_costs_no_more_than_between_new_addresses(graph):
    busy = a_chain()
    for _ in range(500):
        busy.pay("exchange", "bridge", 1)
    graph.write(busy)

    def database_hits(sender, recipient):
        records = a_chain(block=2000).pay(sender, recipient, 1).records()
        statement = write_transfers(ETHEREUM, transfers_in(records))
        return graph.database_hits(statement.cypher, **statement.parameters)

    assert database_hits("exchange", "bridge") <= database_hits("alice", "bob") < 100


def test_repeating_many_blocks_costs_in_proportion_to_the_repeat(graph):
    chain = a_chain()
    for _ in range(300):
        chain.later().pay("alice", "bob", 1)
    graph.write(chain)
    statement = write_transfers(ETHEREUM, transfers_in(chain.records())[100:110])

    assert graph.database_hits(statement.cypher, **statement.parameters) < 100
    assert graph.store.counts()["transfers"] == 300
