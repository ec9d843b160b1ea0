"""`console` and `findings`, as a user types them."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.findings import an_incident
from tests.library.sources.nodes.fake_node import FakeNode
from tests.services.api.serving import HOSTILE, Client, hexed
from tests.services.kafka.stack import TXHOUND, wait_for

DRAIN = an_incident(value_usd=1200)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    settings = {"STATE_DIR": "state", "NODE_POLL_SECONDS": 0.01, "METRICS_PORT": 0, "DEVICE": "cpu"}
    for name, value in settings.items():
        monkeypatch.setenv(f"TXHOUND_{name}", str(value))


@contextmanager
def console(*arguments):
    """Run it as a process, and call it with the token in the link that it prints."""
    command = [sys.executable, *TXHOUND, "console", "--port", "0", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            links = (re.search(r"(http://\S+)/#/token/(\S+)", line) for line in process.stderr)
            url, token = next(filter(None, links)).groups()
            yield Client(url, {"first": token})
        finally:
            process.terminate()
        assert process.wait(60) == 0, process.stderr.read()


@pytest.mark.slow
def test_beside_follow_it_is_live_and_over_files_it_has_the_same_finding_and_history(txhound):
    def follow(*options):
        ending = txhound("follow", "--node", node.url, "--to-block", node.head, *options)
        assert ending.code == 0, ending.err

    with FakeNode() as node, console() as api:
        node.grow(2).phish()
        follow("--from-block", 0, "--record", "blocks.jsonl")
        (uid,) = api.uids()
        thief = api.address("thief")
        assert (thief["is_accused"], thief["as_of_block"]) == (True, node.head)
        assert thief["score"] > 0.5

        api.get(f"findings/{uid}/actions", {"kind": "comment", "note": "looks bad"})
        node.orphan(node.head - 2).grow(40)
        follow()
        assert api.get(f"findings/{uid}")["closure_reason"] == "reorg"
        assert api.address("mule")["risk"] == "unknown"

    with console("blocks.jsonl") as api:
        assert (api.uids(), api.address("thief")["score"]) == ([uid], thief["score"])
        path = f"findings/{uid}"
        history = api.get(f"{path}/actions", {"kind": "resolve", "verdict": False})["history"]
        wait_for(lambda: api.get(path)["closure_reason"] == "verdict", "the closure")

    assert [entry["note"] for entry in history] == ["looks bad", ""]
    assert txhound("scan", "blocks.jsonl").out == ""


@pytest.mark.slow
def test_findings_works_the_queue_in_a_terminal(serve, txhound, monkeypatch):
    api = serve()
    api.add_findings(DRAIN)
    monkeypatch.setenv("TXHOUND_CONSOLE_URL", api.url)

    def findings(*arguments, caller="first"):
        monkeypatch.setenv("TXHOUND_API_TOKEN", api.tokens.get(caller, ""))
        return txhound("findings", *arguments)

    (row,) = findings("list", hexed("owner"), "--since", "2024-01-01").out.splitlines()
    assert row.split()[:4] == [DRAIN.uid, "High", "new", "$1,200"]
    assert findings("list", "--severity", "critical").out == ""
    assert "acknowledged" in findings("acknowledge", DRAIN.uid).out
    assert "[first]" in findings("assign", DRAIN.uid).out
    assert "first has it" in findings("assign", DRAIN.uid, caller="second").err
    assert "[second]" in findings("assign", DRAIN.uid, "--take-over", caller="second").out
    findings("comment", DRAIN.uid, f"\x1b[2J{HOSTILE}")
    assert f"Labelled {hexed('drainer')}" in findings("resolve", DRAIN.uid, "TRUE").err
    assert "100%" in findings("precision").out
    story = findings("show", DRAIN.uid).out
    assert (HOSTILE in story, "\x1b" in story, "resolved it as true" in story) == (
        True,
        False,
        True,
    )
    assert "Withdrew" in findings("reopen", DRAIN.uid).err
    assert json.loads(findings("list", "--json").out)["findings"][0]["status"] == "acknowledged"

    for ending, cause in (
        (findings("acknowledge", DRAIN.uid, caller="backend"), "only read"),
        (findings("show", "unheard-of"), "no such finding"),
        (findings("list", caller="nobody"), "TXHOUND_API_TOKEN"),
        (findings("list", "--url", f"{api.url}/console.js?"), "no API answers"),
    ):
        assert (ending.code, cause in ending.err) == (2, True), ending.err


@pytest.mark.slow
def test_follow_with_its_own_state_needs_no_state_dir(txhound, tmp_path):
    (tmp_path / "state").write_text("a file, so that nothing can be made under it")

    with FakeNode() as node:
        span = "--from-block", 0, "--to-block", node.phish().head
        ending = txhound("follow", "--node", node.url, *span, "--state", "own.npz")

    assert (ending.code, hexed("thief") in ending.out) == (0, True), ending.err
    assert "without the console's store" in ending.err


def test_a_port_that_is_taken_is_refused_before_any_scan(serve, txhound):
    port = serve().url.rpartition(":")[2]

    ending = txhound("console", "missing.csv", "--port", port)

    assert (ending.code, "cannot listen" in ending.err) == (2, True)
