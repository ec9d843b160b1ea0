"""Reads the user's own addresses from the settings: `watch`, `watch_groups` and `watch_file`."""

from collections.abc import Iterable

from msgspec.structs import replace

from txhound.chain.addresses import to_hex
from txhound.chain.networks import Chain
from txhound.labels.index import LabelIndex
from txhound.labels.label import CONFIGURED, Claim, LabelKind
from txhound.labels.lists.reading import ImportOptions, add_claim, read_claims
from txhound.settings import Settings


def watch_claims(addresses: Iterable[bytes]) -> list[Claim]:
    """Return claims for addresses that have no name or group."""
    return [
        Claim(address=to_hex(address), chain=None, source="watch", kind=LabelKind.WATCH)
        for address in addresses
    ]


def named_watch_claims(settings: Settings) -> list[Claim]:
    """Return those of `watch_groups` and `watch_file`, or raise InputError."""
    claims: dict[str, Claim] = {}
    for group, table in settings.watch_groups.items():
        for claim, name in zip(
            watch_claims(table.addresses), table.addresses.values(), strict=True
        ):
            add_claim(claims, replace(claim, source=CONFIGURED, name=name, category=group), None)
    if path := settings.watch_file:
        options = ImportOptions(kind=LabelKind.WATCH, source="watch")
        for claim in read_claims(path, options).claims.values():
            add_claim(claims, replace(claim, source=CONFIGURED), path)
    return list(claims.values())


def label_index_of(chain: Chain, settings: Settings) -> LabelIndex:
    """Return an index that knows only what the settings allow and watch."""
    watch = [*watch_claims(settings.watch), *named_watch_claims(settings)]
    return LabelIndex(chain, allow=settings.allow, watch=watch)
