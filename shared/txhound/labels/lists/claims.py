"""From a list's entries and the user's options to claims, with every row accounted for."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from txhound.chain.addresses import parse_address, to_hex
from txhound.chain.networks import Chain
from txhound.errors import InputError, printable
from txhound.labels.label import (
    ALL_CHAINS,
    CHAINABUSE,
    MAX_TEXT,
    SOURCE_PATTERN,
    VERDICT,
    Claim,
    LabelKind,
)
from txhound.labels.lists.entries import AddressList, ListEntry, chain_named, is_non_evm_address
from txhound.labels.lists.reading import read_address_list

_EXAMPLES = 5
_NON_EVM = "not EVM"


@dataclass(frozen=True)
class ImportOptions:
    kind: LabelKind | None = None
    scope: str | None = None
    """A chain, or ALL_CHAINS."""
    source: str | None = None
    skip_bad_rows: bool = False


@dataclass
class ReadList:
    path: Path
    title: str
    source: str
    rows: int
    notes: list[str]
    claims: dict[str, Claim] = field(default_factory=dict)
    repeats: int = 0
    other_chains: Counter[str] = field(default_factory=Counter)
    bad_rows: int = 0

    def pass_over(self, error: InputError) -> None:
        self.bad_rows += 1
        if self.bad_rows <= _EXAMPLES:
            place = "" if error.row is None else f" row {error.row}"
            self.notes.append(f"skipped{place}: {error.cause}")


def read_claims(path: Path, options: ImportOptions) -> ReadList:
    listing, notes = read_address_list(path)
    source = _source(listing, options, path)
    result = ReadList(path, listing.title, source, len(listing.entries), notes)
    for entry in listing.entries:
        if other := _other_chain(entry, options):
            result.other_chains[other] += 1
            continue
        try:
            address = to_hex(parse_address(entry.address))
        except InputError as error:
            bad = InputError(error.cause, path, entry.row)
            if not (listing.is_published or options.skip_bad_rows):
                advice = "Mend it, or pass --skip-bad-rows"
                raise InputError(f"{bad.cause}. {advice}", path, entry.row) from error
            result.pass_over(bad)
            continue
        if (kind := entry.kind or options.kind) is None:
            cause = "the list does not say what this address is: pass --as fraud or --as service"
            raise InputError(cause, path, entry.row)
        claim = Claim(
            address=address,
            chain=_chain(entry, listing, options),
            source=source,
            kind=kind,
            name=entry.name[:MAX_TEXT],
            category=entry.category[:MAX_TEXT],
            listed_on=entry.listed_on[:MAX_TEXT],
        )
        result.repeats += add_claim(result.claims, claim, path, entry.row)
    _check_outcome(result, options)
    if result.other_chains:
        counts = ", ".join(f"{n:,} {name}" for name, n in result.other_chains.most_common(10))
        notes.append(f"left out, as of other chains: {counts}")
    return result


def add_claim(claims: dict[str, Claim], claim: Claim, path: Path, row: int | None = None) -> bool:
    """Says whether it was a repeat. The first stands, unless a later one is graver."""
    first = claims.setdefault(claim.key, claim)
    if {first.kind, claim.kind} == {LabelKind.FRAUD, LabelKind.BENIGN}:
        raise InputError(f"{claim.address} is listed as both fraud and benign", path, row)
    if first.kind not in (claim.kind, LabelKind.FRAUD) and claim.kind is not LabelKind.BENIGN:
        claims[claim.key] = claim
    return first is not claim


def _source(listing: AddressList, options: ImportOptions, path: Path) -> str:
    derived = re.sub(r"[^a-z0-9._-]+", "-", listing.source.lower()).strip("._-")[:64]
    source = derived if options.source is None else options.source.lower()
    if not re.match(SOURCE_PATTERN, source) or source in (VERDICT, CHAINABUSE):
        raise InputError(
            f"{source!r} cannot name a list. Pass --source with up to 64 letters, digits, dots and "
            f"dashes, other than {VERDICT} and {CHAINABUSE}",
            path,
        )
    return source


def _other_chain(entry: ListEntry, options: ImportOptions) -> str | None:
    if is_non_evm_address(entry.address):
        return _NON_EVM
    is_ours = entry.network.lower() in ("", ALL_CHAINS) or chain_named(entry.network)
    if is_ours or (options.scope == ALL_CHAINS and entry.address.startswith("0x")):
        return None
    return f"on {printable(entry.network[:30])}"


def _chain(entry: ListEntry, listing: AddressList, options: ImportOptions) -> Chain | None:
    if ALL_CHAINS in (options.scope, entry.network.lower()):
        return None
    return chain_named(entry.network) or (Chain(options.scope) if options.scope else listing.chain)


def _check_outcome(result: ReadList, options: ImportOptions) -> None:
    claims, path = result.claims.values(), result.path
    if not claims:
        raise InputError(
            f"the list has no address of Ethereum, BSC or Polygon: of {result.rows:,} rows, "
            f"{result.other_chains.total():,} are of other chains and {result.bad_rows:,} are bad",
            path,
        )
    if options.kind and all(claim.kind is not options.kind for claim in claims):
        said = " and ".join(sorted({claim.kind for claim in claims}))
        cause = f"this is read as {result.title}, whose addresses are {said}, not {options.kind}"
        raise InputError(f"{cause}: leave out --as", path)
    if options.scope and all(claim.scope != options.scope for claim in claims):
        raise InputError(f"the list names its chains, and {options.scope} is not one", path)
