import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests import ROOT
from tests.chains import DAY
from tests.library.rules.events import EventChain, hexes
from tests.library.rules.running import a_quiet_pipeline, assert_invariant, signals_of
from tests.pipelines import copied
from txhound.chain import events
from txhound.plugin import Signal
from txhound.rules.own import plugins

WATCH = {"watch": [*hexes("cold")]}


@pytest.fixture(autouse=True)
def _plugins_are_looked_for_afresh():
    plugins.installed_plugins.cache_clear()
    yield
    plugins.installed_plugins.cache_clear()


@pytest.fixture
def install(monkeypatch):
    def installed(**loaders):
        points = [SimpleNamespace(name=name, load=load) for name, load in loaders.items()]
        monkeypatch.setattr(plugins, "entry_points", lambda group: points)

    return installed


@pytest.mark.slow
def test_the_example_from_its_own_wheel_alerts_after_a_restart_and_a_reorg_closes_it(
    tmp_path, monkeypatch, txhound
):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "build", "--wheel", "-o", tmp_path, ROOT / "examples/plugin"], check=True)
    target = ["--python", sys.executable, "--target", tmp_path / "site"]
    subprocess.run([*uv, "pip", "install", *target, *tmp_path.glob("*.whl")], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    options = {"undo_blocks": 8, "rules": {"dormant-wallet": {"days": 10}}, **WATCH}
    chain = EventChain().call("cold", "a", "", 1).later(11 * DAY).call("cold", "b", "", 1)
    records, first = chain.records(), a_quiet_pipeline(**options)
    assert first.process(records.between(0, chain.block - 1)).findings == []
    second = copied(first, a_quiet_pipeline(**options))

    (finding,) = second.process(records.after(chain.block - 1)).findings
    second.rollback(chain.block - 1)
    replacing = EventChain(block=chain.block, time=chain.time).also_call("x", "y").records()
    (closure,) = second.process(replacing).findings

    assert (finding.detectors, finding.severity.name) == (["dormant-wallet"], "HIGH")
    assert (finding.value_usd, {*finding.watched}) == (3000, hexes("cold"))
    assert (closure.uid, closure.cause) == (finding.uid, "reorg")
    assert "plug-in   txhound_dormant_wallet:dormant_wallet" in txhound("rules", "list").out


def test_a_plugin_sees_one_block_at_a_time_with_its_memory(install):
    def counter(block):
        syncs = block.events("Sync(uint112 a, uint112 b)")
        block.remember("total", total := block.recall("total", 0) + syncs["a"].sum())
        return [Signal(message=f"{block.chain} {len(block.flows)} {total:.0f}", key="k")]

    install(counter=lambda: counter)
    chain = EventChain()
    for number in range(1, 4):
        chain.call("ann", "pool", coins=number % 2).log("pool", events.SYNC, data=[number, 0])

    signals = assert_invariant(chain.records())

    assert [it.reason for it in signals] == ["ethereum 1 1.", "ethereum 0 3.", "ethereum 1 6."]


@pytest.mark.parametrize(
    "fault",
    [
        lambda: 1 / 0,
        lambda: sys.exit(3),
        lambda: ["no signal"],
        lambda: [Signal(message=7)],
        lambda: [Signal(message="x", severity="loud")],
        lambda: [Signal(message="x", suspect="0x12")],
        lambda: [Signal(message="x", value_usd=float("nan"))],
    ],
)
def test_a_faulty_plugin_costs_only_its_own_block(install, rule_failures, fault):
    def faulty(block):
        block.remember("seen", [*block.recall("seen", []), block.number])
        return fault() if block.number == 1002 else [Signal(message=str(block.recall("seen")))]

    install(faulty=lambda: faulty, broken=lambda: __import__("no_such_package"))
    chain = EventChain().call("a", "b").call("cold", "new", "", 99_000).call("a", "b")

    signals = signals_of(chain.records(), **WATCH)

    assert [it.reason for it in signals if it.detector == "faulty"] == ["[1001].", "[1001, 1003]."]
    assert sorted(it.kind for it in signals if it.detector == "coverage-gap") == [
        "broken",
        "faulty",
    ]
    assert any(signal.detector == "outflow" for signal in signals)
    assert len(rule_failures) == 2
    rule_failures.clear()
