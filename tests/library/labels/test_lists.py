import gzip
import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.library.labels.addresses import BITCOIN, A, B, C
from txhound.errors import InputError
from txhound.labels.label import LabelKind
from txhound.labels.lists import ofac, reading
from txhound.labels.lists.reading import ImportOptions, read_claims

FORTA_CONTRACTS = f"""\
contract_address,contract_tag,contract_creator,contract_creation_tx,contract_creator_tag,source,\
notes,contract_creator_etherscan_label
{A},,{B},0x00,Exploiter,tags,,heist
{A},Exploit,{C},0x00,,tags,,
"""
MEW = json.dumps([{"address": f"{A} ", "comment": "Fake sale", "date": "7/22/17"}])
SDN = f"""<?xml version="1.0"?><sdnList xmlns="urn:invented">
<sdnEntry><lastName>EXAMPLE LTD</lastName>
<akaList><aka><lastName>ALIAS</lastName></aka></akaList><idList>
<id><idType>Digital Currency Address - USDT</idType><idNumber>{A}</idNumber></id>
<id><idType>Digital Currency Address - XBT</idType><idNumber>{BITCOIN}</idNumber></id>
<id><idType>Registration Number</idType><idNumber>{B}</idNumber></id></idList>
</sdnEntry></sdnList>"""
SDN_ADVANCED = f"""<Sanctions xmlns="urn:invented"><ReferenceValueSets><FeatureTypeValues>
<FeatureType ID="345">Digital Currency Address - ETH</FeatureType>
<FeatureType ID="14">Website</FeatureType></FeatureTypeValues></ReferenceValueSets>
<DistinctParties><DistinctParty><Profile><Identity>
<Alias Primary="false"><DocumentedName><NamePartValue>ALIAS</NamePartValue></DocumentedName></Alias>
<Alias Primary="true"><DocumentedName><DocumentedNamePart><NamePartValue>EXAMPLE LTD</NamePartValue>
</DocumentedNamePart></DocumentedName></Alias></Identity>
<Feature FeatureTypeID="14"><FeatureVersion><VersionDetail>{B}</VersionDetail></FeatureVersion>
</Feature>
<Feature FeatureTypeID="345"><FeatureVersion><VersionDetail>{A}</VersionDetail></FeatureVersion>
</Feature>
</Profile></DistinctParty></DistinctParties></Sanctions>"""
TAGPACK = f"""\
title: Invented
currency: ETH
category: exchange
lastmod: &when 2024-01-02
label: Inherited
tags:
- address: {A}
  lastmod: *when
- {{address: '{B}', label: Drainer, abuse: phishing, currency: USDT, network: BSC}}
- {{address: '{C}', currency: ETC}}
- {{address: {BITCOIN}, currency: BTC}}
"""
PUBLISHED = {
    "a.csv": (
        f"address,etherscan_tag,etherscan_labels,is_contract\n{A},Fake_Phishing1,phish-hack,False",
        [f"ethereum:{A}:forta-phishing fraud Fake_Phishing1"],
    ),
    "b.csv": (
        f"banned_address,wallet_tag,data_source\n{A},Exploiter,heist\n",
        [f"ethereum:{A}:forta-malicious fraud Exploiter"],
    ),
    "labels/137/c.csv": (
        FORTA_CONTRACTS,
        [f"polygon:{address}:forta-contracts fraud Exploiter" for address in (A, B)],
    ),
    "ofac-ethereum-addresses/data.csv": (
        f'address,name\n{A},"EXAMPLE, LTD"\n',
        [f"all:{A}:ofac fraud EXAMPLE, LTD"],
    ),
    "sanctioned_addresses_USDT.txt": (f"{BITCOIN}\n{A}\n", [f"all:{A}:ofac-usdt fraud "]),
    "sanctioned_addresses_ETH.json": (json.dumps([A]), [f"all:{A}:ofac-eth fraud "]),
    "d.xml": (SDN, [f"all:{A}:ofac fraud EXAMPLE LTD"]),
    "e.xml": (SDN_ADVANCED, [f"all:{A}:ofac fraud EXAMPLE LTD"]),
    "blacklist/address.json": (json.dumps([A, "0x12"]), [f"all:{A}:scamsniffer fraud "]),
    "f.json": (
        json.dumps({"address": [A], "domains": ["x.invalid"], "combined": {}}),
        [f"all:{A}:scamsniffer-all fraud "],
    ),
    "g.json": (json.dumps({"x.invalid": [A]}), [f"all:{A}:scamsniffer-combined fraud x.invalid"]),
    "addresses-darklist.json": (MEW, [f"ethereum:{A}:mew-darklist fraud Fake sale"]),
    "addresses-lightlist.json": (MEW, [f"ethereum:{A}:mew-lightlist benign Fake sale"]),
    "pack.yaml": (
        TAGPACK,
        [
            f"ethereum:{A}:graphsense-pack service Inherited",
            f"bsc:{B}:graphsense-pack fraud Drainer",
        ],
    ),
}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def read(content, name="list.txt", **options):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_claims(path, ImportOptions(**options))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("forta-phishing.csv", (6726, 6205, 521, 0, "fraud", "ethereum")),
        ("ofac.csv", (97, 97, 0, 0, "fraud", "all")),
        ("scamsniffer-address.json", (2530, 2530, 0, 0, "fraud", "all")),
        ("mew-darklist.json", (693, 629, 63, 1, "fraud", "ethereum")),
        ("graphsense-exchanges.yaml", (646, 640, 6, 0, "service", "ethereum")),
    ],
)
def test_each_real_list_gives_the_addresses_that_a_search_of_its_text_finds(
    real_data, name, counts
):
    path = real_data / "samples/labels" / name

    result = read_claims(path, ImportOptions())

    claims = result.claims.values()
    (said,) = {(claim.kind, claim.scope) for claim in claims}
    assert (result.rows, len(claims), result.repeats, result.bad_rows, *said) == counts
    at_a_row_start = r"""(?m)^(?:|  "|- address: '| +"address": ")(0x[0-9a-f]{40})\b"""
    found = set(re.findall(at_a_row_start, path.read_text().lower()))
    assert {claim.address for claim in claims} == found


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_publishers_list_needs_no_option_however_it_was_saved(name):
    text, wanted = PUBLISHED[name]
    from_windows = ("\ufeff" + text.replace("\n", "\r\n")).encode()

    for content in (text, from_windows, gzip.compress(text.encode())):
        claims = read(content, name).claims.values()
        assert [f"{claim.key} {claim.kind} {claim.name}" for claim in claims] == wanted


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}",
        f'# Our "list\n\n  {A}  # a remark\n#{C}\n0x{B[2:].upper()}\n',
        f"Suspects, March\n\nWallet Address;Name;\n{A};x;\n;;\n{B};y;\n",
        f"sep=,\n#,address\n#1,{A}\n#2,{B}\n",
        f'name\taddress\n"two\nlines"\t{A}\nname\taddress\n\t{B}\n',
        f"1,{A},x\n2,{B}\n",
        f"address,name\r{A}\r{B}\r",
        json.dumps({"addresses": [A, B]}),
        json.dumps({A: "x", B: {"name": "y"}}),
        f'{{"Address": "{A}"}}\n{{"address": "{B}", "extra": [{{}}]}}\n',
    ],
)
def test_plain_lists_as_people_write_them(text):
    claims = read(text, kind=LabelKind.SERVICE).claims.values()

    assert [(it.key, it.kind) for it in claims] == [(f"all:{a}:list", "service") for a in (A, B)]


@pytest.mark.parametrize("header", ["address,label\n", "Account,Class\n", ""])
def test_a_rows_own_kind_beats_the_option(header):
    claims = read(
        f"{header}{A},Normal\n{B},phish-hack\n{C},\n", kind=LabelKind.FRAUD
    ).claims.values()

    assert [claim.kind for claim in claims] == ["benign", "fraud", "fraud"]


def test_a_victim_in_a_pack_about_a_theft_is_not_accused():
    text = f"abuse: service_hack\ntags:\n- address: {A}\n- {{address: {B}, category: victim}}\n"

    assert [claim.kind for claim in read(text).claims.values()] == ["fraud", "benign"]


def test_rows_of_other_chains_are_counted_and_the_chain_option_fills_gaps_or_widens():
    text = f"address,chain\n{A},Polygon\n{B},\n{C},celo\n{BITCOIN},\n"

    narrow, wide = (read(text, kind=LabelKind.FRAUD, scope=scope) for scope in ("bsc", "all"))

    assert [claim.scope for claim in narrow.claims.values()] == ["polygon", "bsc"]
    assert narrow.other_chains == Counter({"on celo": 1, "not EVM": 1})
    assert narrow.notes == ["left out, as of other chains: 1 on celo, 1 not EVM"]
    assert [claim.scope for claim in wide.claims.values()] == ["all"] * 3


@pytest.mark.parametrize(
    "text", [f"{A}\n", json.dumps([A]), f"address,name\n{A},x\n", MEW, f"tags:\n- address: {A}\n"]
)
def test_a_kind_is_not_guessed_from_a_layout_that_any_list_may_have(text):
    with pytest.raises(InputError, match="pass --as fraud or --as service"):
        read(text, "ofac-work/exchanges.txt")


@pytest.mark.parametrize(
    ("content", "row", "cause"),
    [
        ("", None, "is empty"),
        ("[]", None, "no rows"),
        ("address\n", None, "no rows"),
        ("just words\n", None, "no header with an address column"),
        (f"address\n{A}\n{B[:-1]}\n", 3, "is not an address"),
        (f"address\n{A}\n{B[2:]}\n", 3, "is not an address"),
        (f"address\n{A}\n1.5E+47\n", 3, "is not an address"),
        (f"0x12\n{A}\n", 1, "is not an address"),
        (f"address,name\n{A},x,y\n", 2, "more cells"),
        (f"address,name\n{A},x\n{B}", 3, "truncated"),
        (f'address,name\n{A},"x\n{B},y\n', 2, "stray quote"),
        (f'address,name\n{A},"x\n{B},y"\n', 2, "quote is not closed"),
        (f"address,Address\n{A},{B}\n", 1, "twice"),
        (f"from,to\n{A},{B}\n", 2, "several addresses"),
        (f"{A} {B}\n", 1, "several addresses"),
        (f"Address,FLAG\n{A},1\n{B},0\n", 3, "yes-or-no flag"),
        (f"address,label\n{A},fraud\n{A},benign\n", 3, "both fraud and benign"),
        (f"address,label\n{A},benign\n{B},bening\n", 3, "'bening', in label, is not"),
        (f'// ours\n[\n"{A}"\n]', 2, "JSON has text above it"),
        (f"address,label\n{A},exchange\n", None, "are service, not fraud"),
        (f"{BITCOIN}\n", None, "1 are of other chains"),
        (A.encode("utf-16"), None, "UTF-8"),
        (A.encode("utf-16-le"), None, "UTF-8"),
        (b"PK\x03\x04", None, "workbook"),
        ('36,"EXAMPLE LTD",-0- ,"CYBER2",-0- ,-0- \n', None, "import SDN.XML"),
        ("<!DOCTYPE html><html>", None, "a web page"),
        ('<!DOCTYPE s [<!ENTITY a "b">]><sdnList>&a;</sdnList>', None, "a web page, or XML"),
        (SDN[:-20], None, "truncated"),
        ("<sdnList>" + "<a>" * 1000, None, "nested too deeply"),
        (f'["{A}", "0x', None, "truncated"),
        ('{"domains": ["x.invalid"]}', None, "only domains"),
        ('[{"name": "x"}]', None, "no `address` field"),
        ("[" * 100_000, None, "nested too deeply"),
        ("[" + "0," * 5_000_001, None, "5,000,000 values"),
        ("\n" * 1_000_001 + A, None, "1,000,000 rows"),
        (A + "," * 200, None, "100 columns"),
        (BOMB + "tags: *a40\n", None, "aliases written out"),
        ("tags: &a [*a]\n", None, "aliases written out"),
        ("tags: " + "[" * 40 + "]" * 40, None, "nested deeper"),
        ("tags:\n" + "- " * 100_000, None, "nested deeper"),
        ("tags:\n- a: b\n c: d\n", 3, "not valid"),
        ("tags:\n- just text\n", 2, "has fields here"),
        (f"header: !include header.yaml\ntags:\n- address: {A}\n", 1, "includes another file"),
        (f"a: &a {{abuse: scam}}\ntags:\n- <<: *a\n  address: {A}\n", 3, "merge keys"),
        (TAGPACK + TAGPACK.replace("when", "then"), 1, "given twice"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else None,
)
def test_what_cannot_be_read_safely_is_refused_by_row_and_cause(content, row, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(content, kind=LabelKind.FRAUD)

    assert (refusal.value.path, refusal.value.row) == (Path("list.txt"), row)


@pytest.mark.parametrize("text", [A + " " * 2000, SDN + " " * 2000], ids=["text", "xml"])
def test_a_file_past_the_size_limit_is_refused_even_inside_gzip(text, monkeypatch):
    monkeypatch.setattr(reading, "MAX_TEXT_BYTES", 2000)
    monkeypatch.setattr(ofac, "MAX_XML_BYTES", 2000)

    with pytest.raises(InputError, match="larger than the limit"):
        read(gzip.compress(text.encode()))


def test_bad_rows_can_be_skipped_and_are_then_reported():
    result = read(f"{A}\nnobody.eth\n", kind=LabelKind.FRAUD, skip_bad_rows=True)

    assert (len(result.claims), result.bad_rows) == (1, 1)
    assert result.notes[0].startswith("skipped row 2: 'nobody.eth' is not an address")


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(sorted(PUBLISHED)), st.data())
def test_a_damaged_list_is_refused_or_has_every_entry_accounted_for(name, data):
    text = PUBLISHED[name][0]
    start = data.draw(st.integers(0, len(text)))
    end = start + data.draw(st.integers(0, 60))
    damaged = text[:start] + data.draw(st.text("\"',:[]{}<>&*!#-\n 0x", max_size=3)) + text[end:]

    with suppress(InputError):
        it = read(damaged, name)
        assert len(it.claims) + it.repeats + it.other_chains.total() + it.bad_rows == it.rows
        assert all(claim.address in damaged for claim in it.claims.values())
