import json

import pytest

from tests.chains import a_chain, address, decoded
from txhound.chain.addresses import parse_address, to_hex
from txhound.errors import InputError
from txhound.settings import load_settings

OURS, NEW = (to_hex(address(name)) for name in ("ours", "new"))
AVALANCHE = {
    "chain_id": 43114,
    "coin": "AVAX",
    "coin_dollars": 25,
    "explorer": "https://x.example/",
}
EXPORT = (
    "Txhash,Blockno,UnixTimestamp,From,To,Value_IN({coin}),Value_OUT({coin})\n"
    f"0x{'7' * 64},5,1700000000,{OURS},{NEW},0,99000\n"
)


@pytest.fixture
def scan(txhound, tmp_path):
    def scanned(text, *options):
        (tmp_path / "export.csv").write_text(text)
        return txhound("scan", tmp_path / "export.csv", "--watch", OURS, "--no-labels", *options)

    return scanned


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "chain_id", "explorer"),
    [
        ((), 1, "etherscan.io"),
        (("--chain", "Base"), 8453, "basescan.org"),
        (("--chain", "arbitrum"), 42161, "arbiscan.io"),
        (("--chain", "optimism"), 10, "optimistic.etherscan.io"),
    ],
)
def test_an_export_in_ether_is_of_ethereum_unless_another_such_chain_is_named(
    scan, options, chain_id, explorer
):
    alert = json.loads(scan(EXPORT.format(coin="ETH"), *options).out)

    assert alert["unmapped"]["chain_id"] == chain_id
    assert alert["evidences"][0]["url"]["url_string"].startswith(f"https://{explorer}/tx/")
    assert "this is BSC data, not base" in scan(EXPORT.format(coin="BNB"), "--chain", "base").err


def test_a_table_of_the_settings_is_a_chain(scan, tmp_path):
    table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in AVALANCHE.items())
    (config := tmp_path / "c.toml").write_text(f"[chains.avalanche]\n{table}")
    rows = "block_number,block_timestamp,from_address,to_address,value\n"
    rows += f"5,1700000000,{OURS},{NEW},{10**23}\n"
    assert "Describe any other in a table [chains.NAME]" in scan(rows, "--chain", "avalanche").err

    alert = json.loads(scan(rows, "--chain", "avalanche", "--config", config).out)

    assert (alert["unmapped"]["chain"], alert["unmapped"]["chain_id"]) == ("avalanche", 43114)
    assert "100,000 AVAX, worth $2,500,000" in alert["message"]
    assert alert["resources"][0]["data"]["explorer_url"] == f"https://x.example/address/{NEW}"


@pytest.mark.parametrize(
    ("name", "changes", "complaint"),
    [
        ("base", {}, "base is built in"),
        ("../up", {}, "cannot name a chain"),
        ("mine", {"chain_id": 8453}, "mine.chain_id: base has the same"),
        ("mine", {"partition": 3}, "mine.partition: should be 10 or more"),
        ("mine", {"explorer": "javascript:x"}, "mine.explorer"),
        ("mine", {"wrapped_coin": "0x12"}, "mine.wrapped_coin: '0x12' is not an address"),
        ("mine", {"coins": "X"}, "mine.coins"),
    ],
)
def test_a_bad_chain_is_refused(name, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        load_settings(chains={name: AVALANCHE | changes})


@pytest.mark.parametrize(
    ("chain", "sender"),
    [
        ("base", "0xDeaDDEaDDeAdDeAdDEAdDEaddeAddEAdDEAd0001"),
        ("optimism", "0xDeaDDEaDDeAdDeAdDEAdDEaddeAddEAdDEAd0001"),
        ("arbitrum", "0x00000000000000000000000000000000000A4B05"),
    ],
)
def test_a_rollups_system_transaction_is_no_flow(chain, sender):
    records = a_chain().pay(parse_address(sender), "system", 0).pay("ann", "bob", 1).records()

    assert (len(decoded(records, chain).flows), len(decoded(records).flows)) == (1, 2)
