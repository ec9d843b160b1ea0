"""A pytest plugin: anvil, a real EVM node, from its makers' npm package."""

import hashlib
import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from filelock import FileLock

from deploy.servers.server import HOST, free_port, is_listening
from tests.chains import address, wei
from tests.servers import require_program
from tests.services.kafka.stack import wait_for
from txhound.chain.addresses import to_hex

PACKAGES = [
    "@account-abstraction/contracts@0.8.0",
    "@foundry-rs/anvil@1.7.1",
    "@openzeppelin/contracts@4.9.6",
    "@uniswap/v2-core@1.0.1",
    "@uniswap/v2-periphery@1.1.0-beta.0",
    "@uniswap/v3-core@1.0.1",
    "@uniswap/v3-periphery@1.4.4",
    "@uniswap/v4-core@1.0.2",
    "@uniswap/v4-periphery@1.0.3",
    "solc@0.8.24",
]


def word(value):
    return (value if isinstance(value, int) else int.from_bytes(address(value))).to_bytes(32).hex()


class Anvil:
    """Mines only when told to. Any name can send, as in `tests.chains`."""

    def __init__(self, modules, port):
        self.url = f"http://{HOST}:{port}"
        self._modules = modules
        self._client = httpx.Client(timeout=60)

    def call(self, method, *params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = self._client.post(self.url, json=request).json()
        assert "error" not in reply, reply
        return reply["result"]

    @property
    def head(self):
        return int(self.call("eth_blockNumber"), 16)

    def mine(self, seconds=12):
        now = int(self.call("eth_getBlockByNumber", "latest", False)["timestamp"], 16)
        self.call("evm_mine", now + seconds)

    def send(self, sender, recipient, coins=0, data="", seconds=12):
        """Mines it, and gives its receipt."""
        sender, recipient = (name and to_hex(address(name)) for name in (sender, recipient))
        self.call("anvil_setBalance", sender, hex(wei(1000)))
        fields = {"from": sender, "to": recipient, "value": hex(wei(coins)), "data": f"0x{data}"}
        sent = self.call("eth_sendTransaction", fields | {"gas": hex(3_000_000)})
        self.mine(seconds)
        return self.call("eth_getTransactionReceipt", sent)

    def deploy_token(self, owner, supply):
        build = self._modules / "@openzeppelin/contracts/build/contracts"
        code = json.loads((build / "ERC20PresetFixedSupply.json").read_text())["bytecode"][2:]
        # An empty name and symbol, at offsets 128 and 160.
        arguments = "".join(map(word, [128, 160, supply, owner, 0, 0]))
        return bytes.fromhex(self.send(owner, None, data=code + arguments)["contractAddress"][2:])

    def transfer(self, token, sender, recipient, units):
        return self.send(sender, token, data=f"a9059cbb{word(recipient)}{word(units)}")

    def phish(self, suspect="thief", victims=9):
        for victim in range(victims):
            coins = [0.5, 1, 2.3, 0.75, 5, 0.31, 1.5][victim % 7]
            self.send(f"victim {victim}", suspect, coins, seconds=400 + 700 * (victim % 5))

    def reorg(self, depth):
        """Replaces the last blocks with as many empty ones."""
        self.call("anvil_reorg", depth, [])


@pytest.fixture(scope="session")
def node_modules():
    npm = require_program("npm")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "txhound"
    folder = cache / f"anvil-{hashlib.sha256(repr(PACKAGES).encode()).hexdigest()[:12]}"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "complete").exists():
            options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run([npm, "install", *options, *PACKAGES], check=True)
            (folder / "complete").touch()
    return folder / "node_modules"


@pytest.fixture
def anvil(node_modules):
    with running_anvil(node_modules) as node:
        yield node


@contextmanager
def running_anvil(node_modules):
    (program,), port = node_modules.glob("@foundry-rs/anvil-*/bin/anvil"), free_port()
    options = ["--chain-id", "1", "--no-mining", "--auto-impersonate", "--silent"]
    with subprocess.Popen([program, "--host", HOST, "--port", str(port), *options]) as process:
        try:
            wait_for(lambda: is_listening(port), "anvil")
            yield Anvil(node_modules, port)
        finally:
            process.kill()
