"""The measures themselves, with no server."""

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import REGISTRY

from tests.services.forwarder.receivers import an_alert
from txhound.chain.networks import POLYGON
from txhound.chain.records import ChainBatch
from txhound.settings import Settings
from txhound.state.map import UndoableMap
from txhound.state.storage import Storage
from txhound_services.kafka import monitoring
from txhound_services.kafka.meters import AlertMeter
from txhound_services.kafka.raw import encode_blocks

CHAIN = POLYGON


def reading(name, **labels):
    return REGISTRY.get_sample_value(f"txhound_{name}", {"chain": CHAIN, **labels})


def followed(times, replay):
    hashes = ["0x00"] * len(times)
    given = {"sent_at_ms": 0, "first_block": 1, "hashes": hashes, "times": times}
    return encode_blocks(CHAIN, ChainBatch(), replay=replay, **given)[0][0]


def test_each_live_block_is_timed_and_a_backfill_only_moves_the_progress():
    meter = AlertMeter(CHAIN)
    before = reading("block_to_alert_seconds_count")

    meter.examined(followed([10, 12, 14], replay=False))
    meter.examined(followed([16, 18], replay=True))

    assert reading("block_to_alert_seconds_count") == before + 3
    assert reading("examined_timestamp_seconds") == 18


def test_a_block_from_the_far_future_cannot_hide_later_lag():
    header = followed([2**255], replay=False)

    AlertMeter(CHAIN).examined(header)

    assert reading("examined_timestamp_seconds") < header.times[0] == 2**32


def test_an_unknown_detector_makes_no_label_and_a_closure_has_no_severity():
    meter, alert = AlertMeter(CHAIN), an_alert("any")
    alert["finding_info"]["types"] = ["made up"]

    meter.sent(alert)
    meter.sent(alert | {"is_alert": False})

    assert reading("alerts_total", detector="made up") is None
    assert reading("alerts_total", detector="other") == 2
    assert reading("graded_alerts_total", detector="other", severity="high", source="live") == 1


@given(st.integers(1, 200), st.integers(0, 600))
def test_each_entry_of_a_memory_is_cached_or_counted_as_evicted_and_none_is_forgotten(
    capacity, keys
):
    storage = Storage()
    memory = UndoableMap(storage, "memory", str, int, capacity=capacity, limit=None)

    for key in range(keys):
        memory.put(str(key), key, key)
        storage.tidy()

    (usage,) = memory.usage().values()
    assert usage.entries + usage.evictions == keys
    assert usage.entries <= usage.capacity == capacity
    assert [memory.get(str(key)) for key in range(keys)] == list(range(keys))


def test_a_further_process_takes_the_next_usual_port(monkeypatch):
    tried = []

    def third_is_free(address, _routes):
        tried.append(address[1])
        if len(tried) < 3:
            raise OSError(98, "Address already in use")
        return type("Server", (), {"serve_forever": lambda _: None, "server_port": address[1]})()

    monkeypatch.setattr(monitoring, "ThreadingHTTPServer", third_is_free)

    monitoring.serve_http([], Settings(), 9471)

    assert tried == [9471, 9481, 9491]
