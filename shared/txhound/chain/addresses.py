"""Parses and formats addresses, and lists those of ERC-4337's EntryPoints.

Addresses are 20 bytes inside txhound and lower-case hex outside.
"""

import re
from typing import Annotated

from eth_hash.auto import keccak
from pydantic import BeforeValidator, PlainSerializer

from txhound.errors import InputError

ZERO_ADDRESS = bytes(20)
ADDRESS_IN_TEXT = re.compile(r"\b0x[0-9a-f]{40}\b")
_ADDRESS = re.compile(r"0x[0-9a-f]{40}", re.IGNORECASE)


def parse_address(text: str) -> bytes:
    """Parse hex in any letter case, with any surrounding spaces, or raise InputError."""
    stripped = text.strip()
    if not _ADDRESS.fullmatch(stripped):
        raise InputError(f"{text[:80]!r} is not an address (0x and 40 hex digits)")
    return bytes.fromhex(stripped[2:])


def parse_typed_address(text: str) -> bytes:
    """Do as `parse_address`, and refuse mixed case that fails EIP-55's checksum."""
    address, digits = parse_address(text), text.strip()[2:]
    if digits in (digits.lower(), digits.upper()):
        return address
    checks = zip(address.hex(), keccak(address.hex().encode()).hex(), strict=False)
    if digits != "".join(digit.upper() if check >= "8" else digit for digit, check in checks):
        raise InputError(f"{text.strip()} is mistyped: its capital letters fail the checksum")
    return address


def _validated(value: object) -> bytes:
    if isinstance(value, int):
        raise ValueError("an address should be in quotes")
    try:
        return value if isinstance(value, bytes) else parse_typed_address(str(value))
    except InputError as error:
        raise ValueError(error.cause) from None


def to_hex(value: bytes) -> str:
    return "0x" + value.hex()


TypedAddress = Annotated[
    bytes, BeforeValidator(_validated), PlainSerializer(to_hex, when_used="json")
]
"""An address in the settings."""


def from_hex(text: str) -> bytes:
    """Undo `to_hex`. It checks nothing, so use `parse_address` for input."""
    return bytes.fromhex(text[2:])


_RESERVED_PREFIX = bytes(18)


def is_reserved(address: bytes) -> bool:
    """Return whether it is zero, 0x…dEaD, a precompile or a system contract: those have no key."""
    return address.startswith(_RESERVED_PREFIX)


ENTRY_POINTS = {
    bytes.fromhex("5ff137d4b0fdcd49dca30c7cf57e578a026d2789"),
    bytes.fromhex("0000000071727de22e5e9d8baf0edac6f37da032"),
    bytes.fromhex("4337084d9e255ff0702461cf8895ce9e3b5ff108"),
    bytes.fromhex("433709009b8330fda32311df1c2afa402ed8d009"),
}
"""Versions 0.6 to 0.9, which have the same address on every chain."""
