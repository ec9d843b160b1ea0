"""Parses and formats addresses, and lists those of ERC-4337's EntryPoints and of Tornado Cash.

Addresses are 20 bytes inside txhound and lower-case hex outside.
"""

import re

from txhound.chain.networks import Chain
from txhound.errors import InputError

ZERO_ADDRESS = bytes(20)
_ADDRESS = re.compile(r"0x[0-9a-f]{40}", re.IGNORECASE)


def parse_address(text: str) -> bytes:
    """Parse hex in any letter case, with any surrounding spaces, or raise InputError."""
    stripped = text.strip()
    if not _ADDRESS.fullmatch(stripped):
        raise InputError(f"{text[:80]!r} is not an address (0x and 40 hex digits)")
    return bytes.fromhex(stripped[2:])


def to_hex(value: bytes) -> str:
    return "0x" + value.hex()


def from_hex(text: str) -> bytes:
    """Undo `to_hex`. It checks nothing, so use `parse_address` for input."""
    return bytes.fromhex(text[2:])


def is_reserved(address: bytes) -> bool:
    """Return whether it is zero, 0x…dEaD, a precompile or a system contract: those have no key."""
    return not any(address[:18])


ENTRY_POINTS = {
    bytes.fromhex("5ff137d4b0fdcd49dca30c7cf57e578a026d2789"),
    bytes.fromhex("0000000071727de22e5e9d8baf0edac6f37da032"),
    bytes.fromhex("4337084d9e255ff0702461cf8895ce9e3b5ff108"),
    bytes.fromhex("433709009b8330fda32311df1c2afa402ed8d009"),
}
"""Versions 0.6 to 0.9, which have the same address on every chain."""

_POOLS = {
    Chain.ETHEREUM: """
        12d66f87a04a9e220743712ce6d9bb1b5616b8fc 47ce0c6ed5b0ce3d3a51fdb1c52dc66a7c3c2936
        910cbd523d972eb0a6f4cae4618ad62622b39dbf a160cdab225685da1d56aa342ad8841c3b53f291
        d4b88df4d29f5cedd6857912842cff3b20c8cfa3 fd8610d20aa15b7b2e3be39b396a1bc3516c7144
        07687e702b410fa43f4cb4af7fa097918ffd2730 23773e65ed146a459791799d01336db287f25334
        169ad27a470d064dede56a2d3ff727986b15d52b 0836222f2b2b24a3f36f98668ed8f0b38d1a872f
        f67721a2d8f736e75a49fdd7fad2e31d8676542a 9ad122c22b14202b4490edaf288fdb3c7cb3ff5e
        d96f2b1c14db8458374d9aca76e26c3d18364307 4736dcf1b7a3d580672cce6e7c65cd5cc9cfba9d
        d691f27f38b395864ea86cfc7253969b409c362d 178169b423a011fff22b9e3f3abea13414ddd0f1
        610b717796ad172b316836ac95a2ffad065ceab4 bb93e510bbcd0b7beb5a853875f9ec60275cf498
        22aaa7720ddd5388a3c0a3333430953c68f1849b 03893a7c7463ae47d46bc7f091665f1893656003
        2717c5e28cf931547b621a5dddb772ab6a35b701 d21be7248e0197ee08e0c20d4a96debdac3d20af
    """,
    Chain.BSC: """
        84443cfd09a48af6ef360c6976c5392ac5023a1f d47438c816c9e7f2e2888e060936a499af9582b3
        330bdfade01ee9bf63c209ee33102dd334618e0a 1e34a77868e19a6647b1f2f47b51ed72dede95dd
    """,
    Chain.POLYGON: """
        1e34a77868e19a6647b1f2f47b51ed72dede95dd df231d99ff8b6c6cbf4e9b9a945cbacef9339178
        af4c0b70b2ea9fb7487c7cbb37ada259579fe040 a5c2254e4253490c54cef0a4347fddb8f75a4998
    """,
}
_ROUTERS = {
    Chain.ETHEREUM: """
        d90e2f925da726b50c4ed8d0fb90ad053324f31b 722122df12d4e14e13ac3b6895a86e84145b6967
    """,
    Chain.BSC: "0d5550d52428e7e3175bfc9550207e4ad3859b17",
    Chain.POLYGON: "0d5550d52428e7e3175bfc9550207e4ad3859b17",
}

MIXER_POOLS = {chain: set(map(bytes.fromhex, text.split())) for chain, text in _POOLS.items()}
"""The original pools. A mixer's log from any other address is a copy's, or a forgery."""
MIXER_ROUTERS = {chain: set(map(bytes.fromhex, text.split())) for chain, text in _ROUTERS.items()}
"""Most deposits are sent to one of these, which passes the money on to a pool."""
