"""Recognises a list, and has the right reader read it."""

import codecs
import io
from collections.abc import Callable
from pathlib import Path

import msgspec

from txhound.errors import InputError
from txhound.labels.lists.entries import (
    MAX_CELLS,
    MAX_TEXT_BYTES,
    AddressList,
    normalise_word,
    resembles_address,
)
from txhound.labels.lists.graphsense import is_tagpack, read_tagpack
from txhound.labels.lists.ofac import read_ofac, read_ofac_xml, refuse_sdn_csv
from txhound.labels.lists.plain import read_plain
from txhound.labels.lists.scam_lists import (
    read_forta,
    read_myetherwallet,
    read_scamsniffer,
    read_scamsniffer_object,
)
from txhound.labels.lists.table import ADDRESS_COLUMNS, ListTable, from_items, from_text
from txhound.sources.files.opening import open_bytes
from txhound.sources.limits import MIB

_PUBLISHERS: tuple[Callable[[ListTable, Path], AddressList | None], ...] = (
    read_forta,
    read_ofac,
    read_scamsniffer,
    read_myetherwallet,
)
_JSON = msgspec.json.Decoder()


def read_address_list(path: Path) -> tuple[AddressList, list[str]]:
    """Also returns notes for the user."""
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
    listings = (read(table, path) for read in _PUBLISHERS)
    return next(filter(None, listings), None) or read_plain(table, path), table.notes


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
    """JSON Lines come back as an array."""
    if sum(map(text.count, ",[{\n")) > MAX_CELLS:
        raise InputError(f"the JSON has more than the limit of {MAX_CELLS:,} values", path)
    try:
        values = _JSON.decode_lines(text)
    except RecursionError as error:
        raise InputError("the JSON is nested too deeply", path) from error
    except msgspec.DecodeError as error:
        raise InputError(f"the JSON is truncated or invalid ({error})", path) from error
    if len(values) == 1:
        return values[0]  # type: ignore[no-any-return]
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _items(document: dict[str, object]) -> list[object]:
    """The rows of an object that wraps an array, maps addresses to names, or is itself one row."""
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
