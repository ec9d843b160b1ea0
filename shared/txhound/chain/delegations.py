"""EIP-7702 delegations, by which a plain account comes to run a contract's code as its own."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_PACKED = struct.Struct("20s20sQ")
_MAGIC = b"\x05"
_MAX_S = 0x7FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF5D576E7357A4501DDFE92F46681B20A0
"""Half of the order of secp256k1. The chain ignores a signature with a higher `s`."""
_MAX_NONCE = 2**64 - 2


class Authorization(NamedTuple):
    """An account's signed consent to run the code of `delegate`. Zero ends a delegation."""

    account: bytes
    delegate: bytes
    nonce: int


class Delegation(NamedTuple):
    """An authorization in a block. It takes effect even if its transaction fails."""

    place: tuple[int, int, int]
    block: int
    time: int
    hash: bytes | None
    authorization: Authorization


def recover_authorization(
    chain_id: int, delegate: bytes, nonce: int, *, y_parity: int, r: int, s: int
) -> Authorization | None:
    """Find the account that signed an entry of an authorization list, or None if it is invalid."""
    # Imported here, as they take a while to load and most histories have no such transaction.
    import rlp
    from coincurve import PublicKey
    from eth_hash.auto import keccak

    if y_parity > 1 or s > _MAX_S or nonce > _MAX_NONCE:
        return None
    digest = keccak(_MAGIC + rlp.encode([chain_id, delegate, nonce]))
    signature = r.to_bytes(32) + s.to_bytes(32) + bytes([y_parity])
    try:
        key = PublicKey.from_signature_and_message(signature, digest, hasher=None)
    except ValueError:
        return None
    return Authorization(keccak(key.format(compressed=False)[1:])[-20:], delegate, nonce)


def pack_authorizations(authorizations: Iterable[Authorization]) -> bytes | None:
    """Return them as the column `authorizations` of a transaction holds them."""
    return b"".join(_PACKED.pack(*each) for each in authorizations) or None


def unpack_authorizations(packed: bytes) -> Iterator[Authorization]:
    whole = len(packed) - len(packed) % _PACKED.size
    return map(Authorization._make, _PACKED.iter_unpack(packed[:whole]))
