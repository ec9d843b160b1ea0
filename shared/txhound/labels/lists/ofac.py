"""Reads OFAC's SDN.XML and SDN_ADVANCED.XML, and the lists that others draw from them."""

import io
import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from txhound.errors import InputError
from txhound.labels.label import LabelKind
from txhound.labels.lists.entries import (
    MAX_DEPTH,
    MAX_LINES,
    MAX_XML_BYTES,
    MAX_XML_RECORD_ELEMENTS,
    AddressList,
    ListEntry,
)
from txhound.labels.lists.table import ListTable
from txhound.sources.limits import MIB

_TITLE = "OFAC's sanctions list"
_SOURCE = "ofac"
_CATEGORY = "sanction"

_NAMED = re.compile(r"(^|/)(ofac[^/]*|ofac-ethereum-addresses[^/]*/data\.csv)$")
_BY_ASSET = re.compile(r"sanctioned_addresses_([a-z]+)")
_SDN_CSV_ROW = re.compile(r'\d+,"[^\n]*,\s*"?-0- ?"?,')
_ROOTS = ("sdnList", "Sanctions")
_RECORDS = ("sdnEntry", "FeatureType", "DistinctParty")
_ADDRESS_TYPE = re.compile(r"\s*Digital\s+Currency\s+Address")


def read_ofac(table: ListTable, path: Path) -> AddressList | None:
    """Read `address,name` or bare addresses, but only if the file's name says it is OFAC's."""
    if set(table.columns) not in ({"address"}, {"address", "name"}):
        return None
    asset = _BY_ASSET.match(path.name.lower())
    if not asset and not _NAMED.search(path.absolute().as_posix().lower()):
        return None
    entries = [
        ListEntry(
            row, cells["address"], LabelKind.FRAUD, name=cells.get("name", ""), category=_CATEGORY
        )
        for row, cells in table.rows
    ]
    return AddressList(_TITLE, f"{_SOURCE}-{asset[1]}" if asset else _SOURCE, entries)


def refuse_sdn_csv(text: str, path: Path) -> None:
    if _SDN_CSV_ROW.match(text[:2000]):
        raise InputError(
            "this is OFAC's SDN.CSV, which cuts long remarks short and loses addresses with them: "
            "import SDN.XML or SDN_ADVANCED.XML",
            path,
        )


def read_ofac_xml(stream: io.BufferedReader, path: Path) -> AddressList:
    parties = _PartyCollector(path)
    parser, size = XMLParser(target=parties), 0
    try:
        while piece := stream.read(MIB):
            size += len(piece)
            if size > MAX_XML_BYTES:
                limit = f"{MAX_XML_BYTES // MIB} MiB"
                raise InputError(f"the XML is larger than the limit of {limit}", path)
            parser.feed(piece)
        parser.close()
    except ParseError as error:
        raise InputError(f"the XML is truncated or invalid: {error}", path) from error
    except (LookupError, ValueError) as error:
        raise InputError("the XML is not in UTF-8", path) from error
    return AddressList(_TITLE, _SOURCE, parties.entries)


class _PartyCollector:
    """A target for XMLParser. It builds only the record in hand, without namespaces."""

    def __init__(self, path: Path) -> None:
        self.entries: list[ListEntry] = []
        self._path = path
        self._address_types: set[str | None] = set()
        self._depth = 0
        self._record: TreeBuilder | None = None
        self._record_depth = 0
        self._elements = 0

    def doctype(self, *_: object) -> None:
        # OFAC declares none, and entities are how XML blows up.
        raise self._foreign()

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition("}")[2]
        if not self._depth and name not in _ROOTS:
            raise self._foreign()
        self._depth += 1
        if self._record is None and name in _RECORDS:
            self._record, self._record_depth, self._elements = TreeBuilder(), self._depth, 0
        if self._record is not None:
            self._record.start(name, attributes)
            self._elements += 1
        if self._depth > MAX_DEPTH or self._elements > MAX_XML_RECORD_ELEMENTS:
            raise InputError("the XML is nested too deeply, or a party is too large", self._path)

    def data(self, text: str) -> None:
        if self._record is not None:
            self._record.data(text)

    def end(self, tag: str) -> None:
        if self._record is not None:
            element = self._record.end(tag.rpartition("}")[2])
            if self._depth == self._record_depth:
                self._take(element)
                self._record = None
        self._depth -= 1

    def _take(self, record: Element) -> None:
        if record.tag == "FeatureType":
            if _ADDRESS_TYPE.match(record.text or ""):
                self._address_types.add(record.get("ID"))
            return
        if record.tag == "sdnEntry":
            names = [record.find("lastName"), record.find("firstName")]
            addresses = [
                identifier.findtext("idNumber", "")
                for identifier in record.iterfind("idList/id")
                if _ADDRESS_TYPE.match(identifier.findtext("idType", ""))
            ]
        else:
            primary = record.find(".//Alias[@Primary='true']/DocumentedName")
            names = [] if primary is None else list(primary.iter("NamePartValue"))
            addresses = [
                feature.findtext("FeatureVersion/VersionDetail", "")
                for feature in record.iter("Feature")
                if feature.get("FeatureTypeID") in self._address_types
            ]
        name = ", ".join(part.text for part in names if part is not None and part.text)
        self.entries += [
            ListEntry(None, address.strip(), LabelKind.FRAUD, name=name, category=_CATEGORY)
            for address in addresses
        ]
        if len(self.entries) > MAX_LINES:
            raise InputError(f"the list has more than the limit of {MAX_LINES:,} rows", self._path)

    def _foreign(self) -> InputError:
        cause = "this is a web page, or XML other than OFAC's SDN.XML and SDN_ADVANCED.XML"
        return InputError(f"{cause}: download the raw file", self._path)
