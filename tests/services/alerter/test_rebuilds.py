"""Tests, through the services' whole loops, that a rebuild of state repeats and loses nothing."""

import shutil
import signal
from itertools import combinations, product
from string import ascii_lowercase

import pytest

from tests.chains import address
from tests.library.rules.events import EventChain
from tests.library.rules.test_approval_drain import SUM, TRANSFER_FROM, UNLIMITED
from tests.services.forwarder.conftest import start  # noqa: F401
from tests.services.forwarder.receivers import WebhookReceiver
from tests.services.forwarder.test_service import drain
from tests.services.kafka.stack import PIPELINE, Stack
from txhound.chain.addresses import to_hex
from txhound.chain.events import APPROVAL

pytestmark = pytest.mark.slow

SERVICES = [*PIPELINE, "forwarder"]
FILES = ("features.npz", "alerter.npz", "forwarder.pager.sqlite")
OFF = {"rules": {"approval-drain": {"enabled": False}}}


def drains(block, *victims, thief="thief"):
    chain = EventChain(block=block, time=1_600_000_000 + 12 * block)
    for victim in victims:
        chain.call(victim, "token", "095ea7b3").log("token", APPROVAL, [victim, thief], [UNLIMITED])
        chain.call(thief, "token", TRANSFER_FROM).token(victim, thief, SUM)
    return chain.records()


def warning(victim):
    """The page for an approval of a thief who is already accused, which is a finding of its own."""
    return 1, "Medium", victim


class Deployment:
    """A stream whose services are stopped between runs, and a webhook that gets every alert."""

    def __init__(self, folder, kafka, pager):
        self._folder, self._kafka, self.pager = folder, kafka, pager
        destinations = {"pager": pager.settings(least_severity="low", replays=True)}
        self.stack = Stack(folder, kafka)
        self._common = {"stream": self.stack.settings.stream, "destinations": destinations}
        # Each drain then has a revision of its own, so that a lost or doubled one shows.
        self._common["gather_seconds"] = 0
        self.state = self.stack.settings.state_dir / self.stack.settings.stream / "ethereum"

    def run(self, *records, **settings):
        """Run until all is delivered, and return each new page's severity and victims."""
        paged = len(self.pager.documents)
        with Stack(self._folder, self._kafka, **self._common, **settings) as stack:
            # Offsets stay committed when state is lost, so only new input shows when all is done.
            for batch in records:
                stack.send(batch, rows=1)
            stack.start(*SERVICES)
            stack.drain()
            drain(stack, "pager")
            for service in SERVICES:
                stack.processes[service].send_signal(signal.SIGTERM)
            assert [stack.stop(service) for service in SERVICES] == [0] * len(SERVICES)
        on_topic = [alert["metadata"]["uid"] for alert in self.stack.delivered()]
        assert self.pager.uids == on_topic == list(dict.fromkeys(on_topic))
        return [summary(alert) for alert in self.pager.documents[paged:]]

    def lose(self, files, backup=None):
        for name in files:
            (self.state / name).unlink()
            shutil.rmtree(self.state / f"{name}.d", ignore_errors=True)
            if backup:
                shutil.copy(backup / name, self.state)
            if backup and (backup / f"{name}.d").exists():
                shutil.copytree(backup / f"{name}.d", self.state / f"{name}.d")


def summary(alert):
    victims = {party["uid"] for party in alert["resources"] if "victim" in party["labels"]}
    names = "".join(name for name in ascii_lowercase if to_hex(address(name)) in victims)
    return alert["unmapped"]["revision"], alert["severity"], names


@pytest.fixture
def pager(start):  # noqa: F811
    return start(WebhookReceiver)


@pytest.fixture
def deployment(tmp_path, memory_kafka, pager):
    return Deployment(tmp_path, memory_kafka, pager)


def test_whatever_is_lost_or_restored_only_new_drains_page(deployment, tmp_path):
    subsets = [files for size in (1, 2, 3) for files in combinations(FILES, size)]
    deployment.run(drains(1000, "a"))
    backup = shutil.copytree(deployment.state, tmp_path / "backup")

    for count, (files, source) in enumerate(product(subsets, (None, backup)), start=2):
        deployment.lose(files, source)
        victims = ascii_lowercase[:count]
        pages = deployment.run(drains(1000 * count, victims[-1]))

        assert pages == [warning(victims[-1]), (count, "High", victims)], (files, source)


def test_a_rebuild_with_a_rule_switched_off_loses_no_later_alert(tmp_path, any_kafka, pager):
    deployment = Deployment(tmp_path, any_kafka, pager)
    assert len(deployment.run(drains(1000, "a", "b", "c"))) == 5
    deployment.lose(FILES)
    assert deployment.run(drains(2000, "d"), **OFF) == []

    assert deployment.run(drains(3000, "e", "f")) == [
        (4, "High", "abce"),
        warning("f"),
        (5, "High", "abcef"),
    ]


@pytest.mark.parametrize("files", [FILES[:1], FILES], ids="+".join)
def test_a_rebuild_with_a_rule_switched_on_files_no_signal_twice(deployment, files):
    deployment.run(drains(1000, "a", "b", "c"), **OFF)
    assert deployment.run(drains(2000, "d")) == [(1, "High", "d")]

    deployment.lose(files)

    assert deployment.run(drains(3000, "e")) == [warning("e"), (2, "High", "de")]
    assert len(deployment.pager.documents[-1]["evidences"]) == 4


def test_a_finding_that_a_rebuild_changes_gets_one_new_revision_and_goes_on_from_it(deployment):
    watch, quiet = [to_hex(address("a"))], EventChain(block=2000).call("x", "y").records()
    deployment.run(drains(1000, "a", "b", "c"))

    deployment.lose(FILES)
    assert deployment.run(quiet, watch=watch) == [(4, "Critical", "abc")]
    assert deployment.run(drains(3000, "d"), watch=watch) == [warning("d"), (5, "Critical", "abcd")]
    deployment.lose(FILES)
    assert deployment.run(drains(4000, "e"), watch=watch) == [
        warning("e"),
        (6, "Critical", "abcde"),
    ]
