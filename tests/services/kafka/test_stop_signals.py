"""Tests that a process stops whenever, and however often, it is told to."""

import signal
import subprocess
import sys
import threading
import time

import pytest

from tests.services.kafka.stack import Stack
from txhound_services.kafka.stop_signals import stop_on_signals

# In a process of its own, as the fault is a deadlock.
_SIGNAL_UNDER_THE_LOCK = """
import signal, threading
from txhound_services.kafka.stop_signals import stop_on_signals
stopping = threading.Event()
with stop_on_signals(stopping, signal.SIGHUP):
    with stopping._cond:
        signal.raise_signal(signal.{name})
    assert stopping.wait(30)
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP"])
def test_a_signal_may_interrupt_a_use_of_the_event(name):
    program = _SIGNAL_UNDER_THE_LOCK.format(name=name)

    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0


def test_without_a_signal_nothing_is_set_or_left_behind():
    stopping, threads = threading.Event(), set(threading.enumerate())
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}

    with stop_on_signals(stopping):
        (relay,) = (t for t in set(threading.enumerate()) - threads if t.name == "signals")
    relay.join(60)

    assert not relay.is_alive()
    assert not stopping.is_set()
    assert {number: signal.getsignal(number) for number in handlers} == handlers


def test_a_service_that_is_told_to_stop_again_and_again_stops_cleanly(tmp_path, kafka):
    with Stack(tmp_path, kafka) as stack:
        stack.start("features")
        stack.wait(lambda: stack.events("features", "reading"), "a partition")

        for number in [signal.SIGINT, signal.SIGTERM] * 500:
            stack.processes["features"].send_signal(number)
            time.sleep(0)

        assert stack.stop("features") == 0
        assert [event["drained"] for event in stack.events("features", "stopped")] == [True]
