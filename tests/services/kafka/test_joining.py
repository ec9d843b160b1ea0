"""Kills real Kafka while each service is at another step of joining its group."""

from tests.chains import a_phishing_chain
from tests.services.kafka.conftest import scanned
from tests.services.kafka.stack import PIPELINE, Stack

STEPS = {
    "features": "Producer.on_start",
    "scorer": "AIOKafkaConsumerThread.on_start",
    "alerter": "Consumer.perform_seek",
}
# Holds the service before one of Faust's steps, for as long as the gate's file exists.
SERVE_WITH_A_GATE = """
import pathlib, time
from aiokafka.errors import KafkaConnectionError
from faust.transport.drivers import aiokafka
from txhound_services.cli import app

gate, step = pathlib.Path({gate!r}), aiokafka.{step}

def gated(self):
    aiokafka.{step} = step
    gate.touch()
    while gate.exists():
        time.sleep(0.05)
    if step.__name__ == "perform_seek":
        raise KafkaConnectionError  # This member has joined, so its client must be closed too.
    return step(self)

aiokafka.{step} = gated
app.main()
"""


def test_services_that_lose_kafka_while_they_join_wait_and_join_again(kafka, bundle, tmp_path):
    records, gates = a_phishing_chain().records(), [tmp_path / name for name in STEPS]
    with Stack(tmp_path, kafka) as stack:
        stack.send(records)
        for gate, (name, step) in zip(gates, STEPS.items(), strict=True):
            program = SERVE_WITH_A_GATE.format(gate=str(gate), step=step)
            stack.launch(name, "serve", name, program=["-c", program])
        stack.wait(lambda: all(gate.exists() for gate in gates), "the services to be joining")

        kafka.kill()
        try:
            for gate in gates:
                gate.unlink()
            stack.wait(
                lambda: all(stack.events(name, "joining the group again") for name in STEPS),
                "each service to miss Kafka",
            )
            assert [stack.get(name, "/health")[0] for name in STEPS] == [503] * 3
        finally:
            kafka.start()

        stack.drain()
        assert stack.alerts() == scanned(bundle, records)
        assert [stack.members(name) for name in PIPELINE] == [1] * 3
        assert [stack.stop(name) for name in PIPELINE] == [0] * 3
