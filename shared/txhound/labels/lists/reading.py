"""Recognises a list of addresses and turns it into claims, with every row accounted for."""

import codecs
import io
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import msgspec

from txhound.chain.addresses import parse_address, parse_typed_address, to_hex
from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError, printable
from txhound.labels.label import (
    ALL_CHAINS,
    CHAINABUSE,
    CONFIGURED,
    MAX_TEXT,
    SANCTION,
    SOURCE_PATTERN,
    VERDICT,
    Claim,
    LabelKind,
)
from txhound.labels.lists.entries import (
    MAX_CELLS,
    MAX_TEXT_BYTES,
    AddressList,
    ListEntry,
    chain_named,
    is_non_evm_address,
    kind_named,
    normalise_word,
    resembles_address,
)
from txhound.labels.lists.graphsense import is_tagpack, read_tagpack
from txhound.labels.lists.ofac import read_ofac, read_ofac_xml, refuse_sdn_csv
from txhound.labels.lists.scam_lists import (
    read_forta,
    read_myetherwallet,
    read_scamsniffer,
    read_scamsniffer_object,
)
from txhound.labels.lists.table import ADDRESS_COLUMNS, UNNAMED, ListTable, from_items, from_text
from txhound.sources.files.opening import open_bytes
from txhound.sources.limits import MIB

_EXAMPLES = 5
_NON_EVM = "not EVM"
_PUBLISHERS = (read_forta, read_ofac, read_scamsniffer, read_myetherwallet)

# The columns that a plain list may have.
_DECIDING = ("verdict", "kind", "label", "class", "flag", "is_fraud", "fraud", "is_scam")
_CATEGORY = ("category", "type", "status")
_NAME = ("name", "name_tag", "nametag", "tag", "entity", "comment", "description", "note", "label")
_GROUP = ("group", "groups", "watch_group", "category", "type")
_CHAIN = ("chain", "network", "blockchain", "chain_id", "chainid")
_DATE = ("date", "added", "date_added", "created_at")
_YES, _NO = {"1", "1.0", "true", "yes"}, {"0", "0.0", "false", "no"}


@dataclass(frozen=True)
class ImportOptions:
    kind: LabelKind | None = None
    scope: str | None = None
    """A chain, or ALL_CHAINS."""
    source: str | None = None
    skip_bad_rows: bool = False
    are_sanctions: bool = False

    @classmethod
    def of(cls, word: str | None, **others: Any) -> Self:
        """Return the options for a list whose rows are of a `LabelKind`, or are sanctions."""
        if word == SANCTION:
            return cls(LabelKind.FRAUD, are_sanctions=True, **others)
        return cls(LabelKind(word) if word else None, **others)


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

    def skip_row(self, error: InputError) -> None:
        self.bad_rows += 1
        if self.bad_rows <= _EXAMPLES:
            place = "" if error.row is None else f" row {error.row}"
            self.notes.append(f"skipped{place}: {error.cause}")


def read_claims(path: Path, options: ImportOptions) -> ReadList:
    listing, notes = _read_list(path, is_own=options.kind is LabelKind.WATCH)
    parse = parse_typed_address if options.kind is LabelKind.WATCH else parse_address
    source = _source(listing, options, path)
    result = ReadList(path, listing.title, source, len(listing.entries), notes)
    for entry in listing.entries:
        if other := _other_chain(entry, options):
            if options.kind is LabelKind.WATCH and other != _NON_EVM:
                cause = f"this address is {other}, which is none of {', '.join(NETWORKS)}"
                raise InputError(f"{cause}, so it would not be watched", path, entry.row)
            result.other_chains[other] += 1
            continue
        try:
            address = to_hex(parse(entry.address))
        except InputError as error:
            bad = InputError(error.cause, path, entry.row)
            if not (listing.is_published or options.skip_bad_rows):
                advice = "Mend it, or pass --skip-bad-rows"
                raise InputError(f"{bad.cause}. {advice}", path, entry.row) from error
            result.skip_row(bad)
            continue
        if (kind := entry.kind or options.kind) is None:
            cause = "the list does not say what this address is: pass --as fraud or --as service"
            raise InputError(cause, path, entry.row)
        category = entry.category
        if options.are_sanctions and SANCTION not in category.lower():
            category = f"{SANCTION} {category}".strip()
        claim = Claim(
            address=address,
            chain=_chain(entry, listing, options),
            source=source,
            kind=kind,
            name=entry.name[:MAX_TEXT],
            category=category[:MAX_TEXT],
            listed_on=entry.listed_on[:MAX_TEXT],
        )
        result.repeats += add_claim(result.claims, claim, path, entry.row)
    _check_outcome(result, options)
    if result.other_chains:
        counts = ", ".join(f"{n:,} {name}" for name, n in result.other_chains.most_common(10))
        notes.append(f"left out, as of other chains: {counts}")
    return result


def add_claim(
    claims: dict[str, Claim], claim: Claim, path: Path | None, row: int | None = None
) -> bool:
    """Add a claim, and return True for a repeat. The first stands, unless a later is graver."""
    first = claims.setdefault(claim.key, claim)
    if {first.kind, claim.kind} == {LabelKind.FRAUD, LabelKind.BENIGN}:
        raise InputError(f"{claim.address} is listed as both fraud and benign", path, row)
    if (first.kind not in (claim.kind, LabelKind.FRAUD) and claim.kind is not LabelKind.BENIGN) or (
        claim.is_sanction and not first.is_sanction
    ):
        claims[claim.key] = claim
    elif not set(claim.groups) <= set(first.groups):
        groups = ", ".join(dict.fromkeys([*first.groups, *claim.groups]))
        claims[claim.key] = msgspec.structs.replace(first, category=groups[:MAX_TEXT])
    return first is not claim


def _source(listing: AddressList, options: ImportOptions, path: Path) -> str:
    derived = re.sub(r"[^a-z0-9._-]+", "-", listing.source.lower()).strip("._-")[:64]
    source = derived if options.source is None else options.source.lower()
    if not re.match(SOURCE_PATTERN, source) or source in (VERDICT, CHAINABUSE, CONFIGURED):
        raise InputError(
            f"{source!r} cannot name a list. Pass --source with up to 64 letters, digits, dots and "
            f"dashes, other than {VERDICT}, {CHAINABUSE} and {CONFIGURED}",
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
            f"the list has no address of a chain that txhound knows: of {result.rows:,} rows, "
            f"{result.other_chains.total():,} are of other chains and {result.bad_rows:,} are bad",
            path,
        )
    if options.kind and all(claim.kind is not options.kind for claim in claims):
        said = " and ".join(sorted({claim.kind for claim in claims}))
        cause = f"this is read as {result.title}, whose addresses are {said}, not {options.kind}"
        raise InputError(f"{cause}: leave out --as", path)
    if options.scope and all(claim.scope != options.scope for claim in claims):
        raise InputError(f"the list names its chains, and {options.scope} is not one", path)


def _read_list(path: Path, *, is_own: bool) -> tuple[AddressList, list[str]]:
    """Read a list with the reader that recognises it. Also return notes for the user."""
    with open_bytes(path) as stream:
        if stream.peek().removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
            return read_ofac_xml(stream, path), []
        text = _text(stream, path)
    if text.lstrip().startswith(("{", "[")):
        document = _json(text, path)
        if isinstance(document, dict):
            if listing := read_scamsniffer_object(document, path):
                return listing, []
            document = _items(document)
        table = from_items(document, path)
    elif is_tagpack(text):
        return read_tagpack(text, path), []
    else:
        refuse_sdn_csv(text, path)
        table = from_text(text, path)
    if not table.rows:
        raise InputError("the list has no rows", path)
    if is_own:
        return _read_own(table, path), table.notes
    listings = (read(table, path) for read in _PUBLISHERS)
    return next(filter(None, listings), None) or _read_plain(table, path), table.notes


def _text(stream: io.BufferedReader, path: Path) -> str:
    content = stream.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise InputError(f"the list is larger than the limit of {MAX_TEXT_BYTES // MIB} MiB", path)
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    if "\0" in text:
        raise InputError("the file is not UTF-8 text: save it as UTF-8", path)
    if not text or text.isspace():
        raise InputError("the file is empty", path)
    return text


def _json(text: str, path: Path) -> list[object] | dict[str, object]:
    """Parse JSON. JSON Lines come back as an array."""
    if sum(map(text.count, ",[{\n")) > MAX_CELLS:
        raise InputError(f"the JSON has more than the limit of {MAX_CELLS:,} values", path)
    try:
        values = msgspec.json.Decoder().decode_lines(text)
    except RecursionError as error:
        raise InputError("the JSON is nested too deeply", path) from error
    except msgspec.DecodeError as error:
        raise InputError(f"the JSON is truncated or invalid ({error})", path) from error
    if len(values) == 1:
        return values[0]  # type: ignore[no-any-return]
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _items(document: dict[str, object]) -> list[object]:
    """Return the rows of an object that wraps an array, maps addresses to names, or is a row."""
    if any(map(resembles_address, document)):
        return [
            (value if isinstance(value, dict) else {"label": value}) | {"address": address}
            for address, value in document.items()
        ]
    arrays = {key: value for key, value in document.items() if isinstance(value, list)}
    is_a_row = any(
        normalise_word(key) in ADDRESS_COLUMNS for key in document.keys() - arrays.keys()
    )
    return next(iter(arrays.values())) if len(arrays) == 1 and not is_a_row else [document]


def _read_plain(table: ListTable, path: Path) -> AddressList:
    """Read anybody's list: addresses, perhaps with a kind, a name, a chain and a date."""

    def present(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if name in table.columns]

    if not (address := present(ADDRESS_COLUMNS)):
        raise InputError("the list has no `address` field", path)
    unnamed = [column for column in table.columns if column.startswith(UNNAMED)]
    deciding, category = present(_DECIDING) + unnamed, present(_CATEGORY)
    name, chain, date = present(_NAME) + unnamed, present(_CHAIN), present(_DATE)
    for column in deciding:
        _refuse_unclear_classes(table, column, path)

    def says_kind(cells: dict[str, str], column: str) -> bool:
        return column in deciding and kind_named([cells[column]]) is not None

    entries = []
    for row, cells in table.rows:
        kinds = (kind_named([cells[column]]) for column in deciding + category)
        sanctions = [cells[it] for it in deciding if _is_sanction_word(cells[it])]
        entries.append(
            ListEntry(
                row,
                cells[address[0]],
                next(filter(None, kinds), None),
                network=_first(cells, chain),
                name=_first(cells, [it for it in name if not says_kind(cells, it)]),
                category=" ".join([*sanctions[:1], _first(cells, category)]).strip(),
                listed_on=_first(cells, date),
            )
        )
    return AddressList("a plain list", path.stem, entries, is_published=False)


def _is_sanction_word(cell: str) -> bool:
    return normalise_word(cell) in (SANCTION, "sanctioned")


def _read_own(table: ListTable, path: Path) -> AddressList:
    """Read the user's own addresses. A group such as `exchange` says nothing of their kind."""
    if not (address := [name for name in ADDRESS_COLUMNS if name in table.columns]):
        raise InputError("the list has no `address` field", path)
    # Without a header, the name is the next column and the group is the one after it.
    unnamed = [column for column in table.columns if column.startswith(UNNAMED)]
    name, group, chain = (
        [column for column in columns if column in table.columns]
        for columns in ((*_NAME, *unnamed[:1]), (*_GROUP, *unnamed[1:2]), _CHAIN)
    )
    entries = [
        ListEntry(
            row,
            cells[address[0]],
            network=_first(cells, chain),
            name=_first(cells, name),
            category=_first(cells, group),
        )
        for row, cells in table.rows
    ]
    return AddressList("a list of your own", path.stem, entries, is_published=False)


def _first(cells: dict[str, str], columns: list[str]) -> str:
    return next(filter(None, (cells[column] for column in columns)), "")


def _refuse_unclear_classes(table: ListTable, column: str, path: Path) -> None:
    """Raise for a class such as 0 or `bening`, which `--as fraud` would accuse with the rest."""
    first_rows = {cells[column]: row for row, cells in reversed(table.rows)}
    values = first_rows.keys() - {""}
    noes = [first_rows[value] for value in values if value.lower() in _NO]
    if noes and all(value.lower() in _YES | _NO for value in values):
        cause = f"{column} is a yes-or-no flag: write fraud, benign or service in its place"
        raise InputError(cause, path, min(noes))
    kinds = {value: kind_named([value]) for value in values}
    if LabelKind.BENIGN in kinds.values() and (unknown := [it for it in values if not kinds[it]]):
        value = min(unknown, key=first_rows.__getitem__)
        cause = f"{value[:40]!r}, in {column}, is not fraud, benign or service"
        raise InputError(cause, path, first_rows[value])
