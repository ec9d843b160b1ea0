"""A small market on anvil: OpenZeppelin's tokens, Uniswap v2 itself, and our props."""

import hashlib
import json
import re
import subprocess
from pathlib import Path

import eth_abi
from eth_abi.grammar import parse
from eth_hash.auto import keccak
from filelock import FileLock

from tests.chains import address, wei
from tests.library.rules.events import WETH, hexes, with_role
from tests.library.rules.running import findings_of, still_open
from tests.library.sources.nodes.conftest import a_pool
from tests.servers import require_program
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain.addresses import to_hex
from txhound.rules.approval_drain_allowances import PERMIT2
from txhound.sources.nodes.blocks import fetch_blocks, records_in

UNLIMITED = 2**256 - 1
_SOURCE = Path(__file__).with_name("contracts.sol")
_ARTEFACTS = {
    "Mintable": "@openzeppelin/contracts/build/contracts/ERC20PresetMinterPauser.json",
    "Proxy": "@openzeppelin/contracts/build/contracts/TransparentUpgradeableProxy.json",
    "Permittable": "@uniswap/v2-core/build/ERC20.json",
    "Factory": "@uniswap/v2-core/build/UniswapV2Factory.json",
    "Router": "@uniswap/v2-periphery/build/UniswapV2Router02.json",
    "Wrapped": "@uniswap/v2-periphery/build/WETH9.json",
    "V3Factory": "@uniswap/v3-core/artifacts/contracts/UniswapV3Factory.sol/UniswapV3Factory.json",
    "V3Router": "@uniswap/v3-periphery/artifacts/contracts/SwapRouter.sol/SwapRouter.json",
    "V3Positions": "@uniswap/v3-periphery/artifacts/contracts/NonfungiblePositionManager.sol/"
    "NonfungiblePositionManager.json",
    "V4Manager": "@uniswap/v4-core/out/PoolManager.sol/PoolManager.json",
    "V4Router": "@uniswap/v4-core/out/PoolSwapTest.sol/PoolSwapTest.json",
    "V4Positions": "@uniswap/v4-core/out/PoolModifyLiquidityTest.sol/PoolModifyLiquidityTest.json",
    "EntryPoint": "@account-abstraction/contracts/artifacts/EntryPoint.json",
    "AccountFactory": "@account-abstraction/contracts/artifacts/SimpleAccountFactory.json",
}
_PERMIT2 = "@uniswap/v4-periphery/lib/permit2/test/utils/DeployPermit2.sol"


def bytecodes(modules):
    source = _SOURCE.read_text()
    cached = modules.parent / f"props-{hashlib.sha256(source.encode()).hexdigest()[:12]}.json"
    with FileLock(cached.with_suffix(".lock")):
        if not cached.exists():
            cached.write_text(json.dumps(_compiled(source, modules)))
    built = {name: json.loads((modules / path).read_text()) for name, path in _ARTEFACTS.items()}
    codes = {name: artefact["bytecode"] for name, artefact in built.items()}
    codes = {name: it["object"] if isinstance(it, dict) else it for name, it in codes.items()}
    codes["Permit2 as deployed"] = re.search(r'hex"(\w+)"', (modules / _PERMIT2).read_text())[1]
    codes |= json.loads(cached.read_text())
    return {name: bytes.fromhex(code.removeprefix("0x")) for name, code in codes.items()}


def _compiled(source, modules):
    settings = {"outputSelection": {"*": {"*": ["evm.bytecode.object"]}}}
    job = {"language": "Solidity", "sources": {"props": {"content": source}}, "settings": settings}
    command = [require_program("node"), modules / "solc/solc.js", "--standard-json"]
    printed = subprocess.run(
        command, input=json.dumps(job), text=True, stdout=-1, check=True
    ).stdout
    output = json.loads(printed[printed.index("{") :])
    assert "contracts" in output, output
    return {
        name: it["evm"]["bytecode"]["object"] for name, it in output["contracts"]["props"].items()
    }


def encoded(types, arguments):
    """Any text among the arguments is the name of an address."""

    def resolved(it):
        if isinstance(it, list | tuple):
            return list(map(resolved, it))
        return address(it) if isinstance(it, str) else it

    return eth_abi.encode(types, resolved(arguments))


def call_data(function, *arguments):
    listed = function[function.index("(") :]
    types = [it.to_type_str() for it in parse(listed).components] if arguments else []
    return keccak(function.encode())[:4] + encoded(types, arguments)


class Market:
    """Each transaction is a block. Accounts get their gas from nowhere that a stream could see."""

    def __init__(self, anvil, codes):
        self.anvil, self._codes = anvil, codes
        anvil.call("anvil_setBlockTimestampInterval", 12)
        self.wrapped = self.deploy("builder", "Wrapped")
        self.factory = self.deploy("builder", "Factory", "builder")
        self.other_factory = self.deploy("builder", "Factory", "builder")
        self.router = self.deploy("builder", "Router", self.factory, self.wrapped)
        self.other_router = self.deploy("builder", "Router", self.other_factory, self.wrapped)
        self.mixer = self.deploy("builder", "Mixer")

    def send(self, sender, recipient, data=b"", coins=0, *, succeeds=True, **more):
        sender, recipient = (name and to_hex(address(name)) for name in (sender, recipient))
        self.anvil.call("anvil_setBalance", sender, hex(wei(10**6)))
        fields = {"from": sender, "to": recipient, "value": hex(wei(coins)), "data": to_hex(data)}
        sent = self.anvil.call("eth_sendTransaction", fields | {"gas": hex(8_000_000)} | more)
        self.anvil.call("evm_mine")
        receipt = self.anvil.call("eth_getTransactionReceipt", sent)
        assert int(receipt["status"], 16) == succeeds
        return receipt

    def deploy(self, sender, name, *arguments):
        """An argument is a number, an address, or b"" for an empty string."""
        types = [
            "uint256" if isinstance(it, int) else "address" if it else "bytes" for it in arguments
        ]
        receipt = self.send(sender, None, self._codes[name] + encoded(types, arguments))
        return bytes.fromhex(receipt["contractAddress"][2:])

    def call(self, sender, contract, function, *arguments, **options):
        return self.send(sender, contract, call_data(function, *arguments), **options)

    def read(self, contract, function, *arguments):
        call = {"to": to_hex(contract), "data": to_hex(call_data(function, *arguments))}
        return int(self.anvil.call("eth_call", call, "latest"), 16)

    def balance(self, token, holder):
        return self.read(token, "balanceOf(address)", holder)

    def well_known_wrapper(self):
        """Puts a wrapper at WETH's address, where txhound trusts its logs."""
        code = self.anvil.call("eth_getCode", to_hex(self.wrapped), "latest")
        self.anvil.call("anvil_setCode", to_hex(WETH), code)
        return WETH

    def permit2(self):
        self.anvil.call(
            "anvil_setCode", to_hex(PERMIT2), to_hex(self._codes["Permit2 as deployed"])
        )
        return PERMIT2

    def a_token(self, deployer, **holders):
        token = self.deploy(deployer, "Mintable", b"", b"")
        for holder, coins in holders.items():
            self.call(deployer, token, "mint(address,uint256)", holder, wei(coins))
        return token

    def approve(self, owner, token, spender, units=UNLIMITED):
        self.call(owner, token, "approve(address,uint256)", spender, units)

    def give_wrapped(self, recipient, coins):
        self.call("builder", self.wrapped, "deposit()", coins=coins)
        self.call("builder", self.wrapped, "transfer(address,uint256)", recipient, wei(coins))

    def provide(self, provider, token, tokens, coins, router=None):
        """Gives the pair."""
        router = router or self.router
        self.approve(provider, token, router)
        function = "addLiquidityETH(address,uint256,uint256,uint256,address,uint256)"
        self.call(
            provider, router, function, token, wei(tokens), 0, 0, provider, UNLIMITED, coins=coins
        )
        return self.pair_of(token, self.factory if router == self.router else self.other_factory)

    def pair_of(self, token, factory):
        return self.read(factory, "getPair(address,address)", token, self.wrapped).to_bytes(20)

    def withdraw(self, provider, token, percent=100):
        pair = self.pair_of(token, self.factory)
        self.approve(provider, pair, self.router)
        shares = self.balance(pair, provider) * percent // 100
        function = "removeLiquidityETH(address,uint256,uint256,uint256,address,uint256)"
        self.call(provider, self.router, function, token, shares, 0, 0, provider, UNLIMITED)

    def buy(self, buyer, token, coins):
        function = "swapExactETHForTokens(uint256,address[],address,uint256)"
        path = [self.wrapped, token]
        self.call(buyer, self.router, function, 0, path, buyer, UNLIMITED, coins=coins)

    def sell(self, seller, token, **options):
        self.approve(seller, token, self.router)
        function = "swapExactTokensForETH(uint256,uint256,address[],address,uint256)"
        units, path = self.balance(token, seller), [token, self.wrapped]
        self.call(seller, self.router, function, units, 0, path, seller, UNLIMITED, **options)

    def permit(self, owner, token, spender, units):
        """The v, r and s of a signature by one of anvil's own accounts."""
        domain = {"name": "Uniswap V2", "version": "1", "chainId": 1}
        domain["verifyingContract"] = to_hex(token)
        message = {"owner": to_hex(owner), "spender": to_hex(address(spender)), "value": hex(units)}
        message |= {"nonce": 0, "deadline": hex(UNLIMITED)}
        types = {
            "EIP712Domain": zip(domain, ["string", "string", "uint256", "address"], strict=True),
            "Permit": zip(message, ["address"] * 2 + ["uint256"] * 3, strict=True),
        }
        types = {it: [{"name": n, "type": t} for n, t in fields] for it, fields in types.items()}
        typed = {"types": types, "primaryType": "Permit", "domain": domain, "message": message}
        signed = self.anvil.call("eth_signTypedData_v4", to_hex(owner), typed)
        return int(signed[130:], 16), bytes.fromhex(signed[2:66]), bytes.fromhex(signed[66:130])

    def records(self, first_block=0, *, traces=False):
        blocks = range(first_block, self.anvil.head + 1)
        return records_in(list(fetch_blocks(a_pool(self.anvil, traces=traces), blocks)))


def alerts(market, first_block=0, **settings):
    """Which must be of the same detectors and suspects, with traces and without."""
    without, traced = (
        still_open(findings_of(records, max_addresses=1000, **settings))
        for records in (market.records(first_block), market.records(first_block, traces=True))
    )
    assert [(it.detectors, it.suspects) for it in without] == [
        (it.detectors, it.suspects) for it in traced
    ]
    return without


def assert_caught(market, detector, suspects, victims, severity=Severity.HIGH, first_block=0):
    (finding,) = alerts(market, first_block)
    detectors = [detector] if isinstance(detector, str) else detector
    assert (finding.detectors, finding.severity) == (detectors, severity)
    assert set(finding.suspects) == hexes(*suspects)
    assert with_role(finding, Role.VICTIM) == hexes(*victims)
