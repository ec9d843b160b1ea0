import re

from tests.chains import address, decoded
from tests.library.rules.events import EventChain
from txhound.chain import events


def test_each_topic_is_the_keccak_of_its_signature(anvil):
    declared = [it for it in events.EVENTS.values() if it is not events.UNDECLARED]
    assert len(declared) > 30
    for event in declared:
        canonical = re.sub(r"( indexed)? \w+([,)]) ?", r"\2", event.signature)
        assert anvil.call("web3_sha3", f"0x{canonical.encode().hex()}") == f"0x{event.topic.hex()}"


def only_log(event, indexed, data):
    records = EventChain().call("ann", "pool").log("pool", event, indexed, data).records()
    (log,) = decoded(records).logs.matching(event)
    return log


def test_arguments_are_read_by_name_from_topics_and_data():
    swap = only_log(events.SWAP, ["router", "ann"], [1, 2, 3, 4]).arguments
    assert (swap.sender, swap.to) == (address("router"), address("ann"))
    assert (swap.amount0_in, swap.amount1_in, swap.amount0_out, swap.amount1_out) == (1, 2, 3, 4)


def test_a_signed_argument_keeps_its_sign():
    swap = only_log(events.V3_SWAP, ["router", "ann"], [2**256 - 5, 7]).arguments
    assert (swap.amount0, swap.amount1) == (-5, 7)


def test_what_a_log_lacks_reads_as_zero():
    log = only_log(events.SWAP, ["router"], [1])
    assert (log.extra_topics, log.arguments.to, log.arguments.amount1_out) == (-1, bytes(20), 0)
