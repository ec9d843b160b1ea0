"""What fifty rules in the settings cost `txhound scan`, from file to alerts in a new process."""

import json
import tempfile
from pathlib import Path

from tests.benchmarks.scan import scan, simulated
from tests.benchmarks.table import Row, in_turns


def a_rule(number):
    """Return one of five kinds of rule, each with values of its own, that seldom match."""
    address = f"0x{number + 1:040x}"
    window = {"per": "to_address", "window_seconds": 3600, "sum": "value_usd", "min_sum": 1e9}
    transfer = "Transfer(address indexed from, address indexed to, uint256 value)"
    return {"message": "block {block_number}"} | [
        {"on": "flows", "when": f"value_usd > {10**9 + number} AND kind = 'coin'"},
        {"on": "flows", "when": f"to_address = {address} OR from_address = {address}"},
        {"on": "flows", "when": f"value_usd > {3_000_000 + number}", **window},
        {"on": "transactions", "when": f"selector = 0x{number:08x} AND amount > 10"},
        {"on": "events", "event": transfer, "when": f"to = {address} AND value > 1e18"},
    ][number % 5]


def compare(title, folder):
    rules = json.dumps({f"rule-{number}": a_rule(number) for number in range(50)})
    scan(folder)()
    without, with_rules = in_turns(scan(folder), scan(folder, TXHOUND_RULES=rules))
    kept = without / with_rules
    return Row(
        f"`scan` with fifty rules, {title}",
        f"{kept:.0%} of its speed: {with_rules:.1f} s",
        f"{without:.1f} s without them",
        "80%",
        kept >= 0.8,
    )


def rows(folder):
    if not folder:
        with tempfile.TemporaryDirectory() as scratch:
            yield compare("a simulated day", simulated(Path(scratch) / "dense", users=40_000))
        return
    for name in ("ethereum-run-2017-03-29", "ethereum-blocks-logs"):
        yield compare(name, folder.parent / "traffic" / name)
