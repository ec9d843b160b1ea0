"""ERC-4337 accounts, EIP-7702 delegations and Permit2 signatures, on a real EVM node."""

import pytest
import rlp
from coincurve import PrivateKey
from eth_hash.auto import keccak

from tests.chains import address, wei
from tests.library.rules.events import hexes, with_role
from tests.library.rules.staged.market import UNLIMITED, alerts, assert_caught, call_data, encoded
from tests.library.rules.test_poisoning import FAKE, PAYEE
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain.addresses import to_hex

OPERATION = "(address,uint256,bytes,bytes,bytes32,uint256,bytes32,bytes,bytes)"
TRANSFER, SEND = "transfer(address,uint256)", "send(address,address,uint256)"


class Key:
    def __init__(self, name):
        self._key = PrivateKey(keccak(name.encode()))
        self.address = keccak(self._key.public_key.format(compressed=False)[1:])[-20:]

    def sign(self, digest):
        """Gives r, s and v, joined."""
        signed = self._key.sign_recoverable(digest, hasher=None)
        return signed[:64] + bytes([signed[64] + 27])


class SmartAccount:
    """The reference account of ERC-4337, which its first operation creates."""

    def __init__(self, market, entry_point, factory, name):
        self._market, self._entry_point, self._key = market, entry_point, Key(name)
        arguments = self._key.address, 0
        self.address = market.read(factory, "getAddress(address,uint256)", *arguments).to_bytes(20)
        self._creation = factory + call_data("createAccount(address,uint256)", *arguments)
        self._nonce = 0

    def operation(self, contract, function, *arguments):
        inner = call_data(function, *arguments)
        call = call_data("execute(address,uint256,bytes)", contract, 0, inner)
        gas, creation = (1_000_000).to_bytes(16) * 2, b"" if self._nonce else self._creation
        unsigned = self.address, self._nonce, creation, call, gas, 0, bytes(32), b""
        self._nonce += 1
        digest = self._market.read(
            self._entry_point, f"getUserOpHash({OPERATION})", (*unsigned, b"")
        )
        return *unsigned, self._key.sign(digest.to_bytes(32))


@pytest.mark.parametrize("is_mistaken", [True, False])
def test_a_smart_account_is_poisoned_in_a_bundle_that_it_shares(market, is_mistaken):
    entry_point = market.deploy("builder", "EntryPoint")
    factory = market.deploy("builder", "AccountFactory", entry_point)
    victim, other = (SmartAccount(market, entry_point, factory, it) for it in ("victim", "other"))
    token = market.a_token("issuer")
    for account in (victim, other):
        market.call("issuer", token, "mint(address,uint256)", account.address, wei(1000))

    def pay(payee):
        operations = [
            other.operation(token, TRANSFER, "shop", wei(1)),
            victim.operation(token, TRANSFER, payee, wei(300)),
        ]
        market.call(
            "bundler", entry_point, f"handleOps({OPERATION}[],address)", operations, "bundler"
        )

    pay(PAYEE)
    market.call("operator", token, "transferFrom(address,address,uint256)", victim.address, FAKE, 0)
    pay(FAKE if is_mistaken else PAYEE)

    findings = alerts(market)
    assert market.balance(token, FAKE) == wei(300) * is_mistaken
    assert [(it.severity, set(it.suspects)) for it in findings] == [
        (Severity.LOW, hexes(FAKE, "operator")),
        *[(Severity.CRITICAL, hexes(FAKE))] * is_mistaken,
    ]
    assert with_role(findings[-1], Role.VICTIM) == hexes(victim.address)


def delegation(market, key, delegate):
    """The fields of a transaction that makes the key's account run the delegate's code."""
    nonce = int(market.anvil.call("eth_getTransactionCount", to_hex(key.address), "latest"), 16)
    signed = key.sign(keccak(b"\x05" + rlp.encode([1, delegate, nonce])))
    entry = {"chainId": "0x1", "address": to_hex(delegate), "nonce": hex(nonce)}
    entry |= {"r": to_hex(signed[:32]), "s": to_hex(signed[32:64]), "yParity": hex(signed[64] - 27)}
    return {"type": "0x4", "authorizationList": [entry]}


def owners_of_a_token(market, count):
    keys, token = [Key(f"owner {number}") for number in range(count)], market.a_token("issuer")
    for key in keys:
        market.call("issuer", token, "mint(address,uint256)", key.address, wei(100))
        market.send(key.address, "shop", coins=1)
    return keys, token


def test_a_delegated_account_is_swept(market):
    (owner,), token = owners_of_a_token(market, 1)
    signed = delegation(market, owner, sweeper := market.deploy("thief", "Delegate"))
    market.call("thief", owner.address, SEND, token, "stash", wei(100), **signed)
    assert_caught(market, "approval-drain", ["thief", "stash"], [owner.address])
    assert with_role(alerts(market)[0], Role.CONTRACT) == hexes(sweeper)


@pytest.mark.parametrize("is_sweeper", [True, False])
def test_many_strangers_delegate_to_one_contract(market, is_sweeper):
    owners, token = owners_of_a_token(market, 4)
    delegate = market.deploy("maker", "Delegate")
    for number, owner in enumerate(owners):
        payee, signed = (
            "stash" if is_sweeper else f"shop {number}",
            delegation(market, owner, delegate),
        )
        market.call("sponsor", owner.address, SEND, token, payee, wei(100), **signed)
        assert market.balance(token, owner.address) == 0
    if is_sweeper:
        (finding,) = alerts(market)
        assert (finding.severity, set(finding.suspects)) == (Severity.HIGH, hexes("stash"))
        assert with_role(finding, Role.VICTIM) == hexes(*(it.address for it in owners))
    else:
        assert alerts(market) == []


def hash_struct(declaration, types, values):
    return keccak(keccak(declaration.encode()) + encoded(types, values))


def permit2_signature(market, key, struct_hash):
    domain = market.read(market.permit2(), "DOMAIN_SEPARATOR()").to_bytes(32)
    return key.sign(keccak(b"\x19\x01" + domain + struct_hash))


def by_a_signature_used_once(market, owner, token, spender, recipient, units):
    permissions = "TokenPermissions(address token,uint256 amount)"
    permitted = hash_struct(permissions, ["address", "uint256"], [token, units])
    signed = hash_struct(
        "PermitTransferFrom(TokenPermissions permitted,address spender,uint256 nonce,"
        f"uint256 deadline){permissions}",
        ["bytes32", "address", "uint256", "uint256"],
        [permitted, spender, 0, UNLIMITED],
    )
    market.call(
        spender,
        market.permit2(),
        "permitTransferFrom(((address,uint256),uint256,uint256),(address,uint256),address,bytes)",
        ((token, units), 0, UNLIMITED),
        (recipient, units),
        owner.address,
        permit2_signature(market, owner, signed),
    )


def by_an_allowance(market, owner, token, spender, recipient, units):
    declared = "PermitDetails(address token,uint160 amount,uint48 expiration,uint48 nonce)"
    details = token, 2**160 - 1, 2**48 - 1, 0
    signed = hash_struct(
        f"PermitSingle(PermitDetails details,address spender,uint256 sigDeadline){declared}",
        ["bytes32", "address", "uint256"],
        [hash_struct(declared, ["address", *["uint256"] * 3], details), spender, UNLIMITED],
    )
    permit2, signature = market.permit2(), permit2_signature(market, owner, signed)
    function = "permit(address,((address,uint160,uint48,uint48),address,uint256),bytes)"
    market.call(spender, permit2, function, owner.address, (details, spender, UNLIMITED), signature)
    function = "transferFrom(address,address,uint160,address)"
    market.call(spender, permit2, function, owner.address, recipient, units, token)


def a_user_of_permit2(market):
    (owner,), token = owners_of_a_token(market, 1)
    market.approve(owner.address, token, market.permit2())
    return owner, token


@pytest.mark.parametrize(
    ("spend", "severity"),
    [(by_an_allowance, Severity.HIGH), (by_a_signature_used_once, Severity.MEDIUM)],
)
def test_a_permit2_signature_is_abused(market, spend, severity):
    owner, token = a_user_of_permit2(market)
    spend(market, owner, token, "thief", "thief", wei(100))
    assert_caught(market, "approval-drain", ["thief"], [owner.address], severity)


def test_a_payment_that_an_established_relayer_sends_through_permit2_is_no_drain(market):
    owner, token = a_user_of_permit2(market)
    market.anvil.call("anvil_setNonce", to_hex(address("relayer")), hex(300))
    by_a_signature_used_once(market, owner, token, "relayer", "shop", wei(30))
    assert market.balance(token, "shop") == wei(30)
    assert alerts(market) == []
