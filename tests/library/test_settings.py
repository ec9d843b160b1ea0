import re
from pathlib import Path

import pytest

from txhound.alerts.severity import Severity
from txhound.errors import InputError
from txhound.settings import load_settings

ADDRESS = "0x" + "AB" * 20


@pytest.fixture
def config(tmp_path):
    return tmp_path / "txhound.toml"


def test_flags_win_over_variables_which_win_over_the_file(config, monkeypatch):
    config.write_text("batch_size = 1\nmax_addresses = 1\nmax_findings = 1\n")
    monkeypatch.setenv("TXHOUND_BATCH_SIZE", "2")
    monkeypatch.setenv("TXHOUND_MAX_ADDRESSES", "2")

    settings = load_settings(config, batch_size=3, max_addresses=None)

    assert (settings.batch_size, settings.max_addresses, settings.max_findings) == (3, 2, 1)


def test_a_file_saved_on_windows_and_values_in_any_case_are_read(config):
    config.write_bytes(f'\ufeffdevice = "CPU"\r\nallow = ["{ADDRESS}"]\r\n'.encode())

    settings = load_settings(config)

    assert (settings.device, settings.allow) == ("cpu", {b"\xab" * 20})


def test_a_variable_names_the_file_for_callers_that_have_no_flag(config, monkeypatch):
    config.write_text("batch_size = 7")
    monkeypatch.setenv("TXHOUND_CONFIG", str(config))

    assert load_settings().batch_size == 7


def test_a_variable_lists_addresses_with_commas(monkeypatch):
    monkeypatch.setenv("TXHOUND_ALLOW", f"{ADDRESS}, 0x{'01' * 20}")

    assert load_settings().allow == {b"\xab" * 20, b"\x01" * 20}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_adresses = 5", "max_adresses: is not a setting. These are: model, device"),
        ("max_addresses = 0", "max_addresses: .*greater than or equal to 1"),
        ('allow = ["0x12"]', "allow: '0x12' is not an address"),
        ("allow = 5", "allow: should be a list"),
        ("device = ", "is not UTF-8 TOML.*line 1"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(config, text, cause):
    config.write_text(text + "\n")

    with pytest.raises(InputError, match=f"txhound.toml: {cause}"):
        load_settings(config)


def test_a_bad_variable_or_flag_is_named(monkeypatch):
    with pytest.raises(InputError, match=r"^--batch-size: "):
        load_settings(batch_size=0)
    monkeypatch.setenv("TXHOUND_DEVICE", "tpu")
    with pytest.raises(InputError, match=r"^TXHOUND_DEVICE: .*'cpu'"):
        load_settings()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('kafka_security = "sasl_ssl"', "SASL needs kafka_username and kafka_password"),
        ('kafka_password = "hunter2"', "credentials need kafka_security"),
        ("kafka_password = 2020202", "kafka_password: "),
        ('neo4j_uri = "bolt://neo4j:hunter2@db:7687"', "neo4j_uri: "),
        ('kafka_servers = "kafka://db"', "kafka_servers: "),
        (
            'kafka_security = "ssl"\nkafka_ca_file = "missing.pem"',
            "kafka_ca_file: .*not point to a file",
        ),
    ],
)
def test_connection_settings_that_cannot_work_are_refused_without_showing_a_secret(
    config, text, cause
):
    config.write_text(text)

    with pytest.raises(InputError, match=cause) as refusal:
        load_settings(config)

    assert not re.search("hunter2|2020202", f"{refusal.value} {refusal.value.__cause__}")


def test_variables_give_the_trainers_folders_and_recipe(monkeypatch):
    monkeypatch.setenv("TXHOUND_TRAINER_DATA", "old cases, /data/new")
    monkeypatch.setenv("TXHOUND_TRAINER_RECIPE", '{"tree_rounds": 5}')

    settings = load_settings()

    assert settings.trainer_data == (Path("old cases"), Path("/data/new"))
    assert settings.trainer_recipe == {"tree_rounds": 5}
    monkeypatch.setenv("TXHOUND_TRAINER_RECIPE", "tree_rounds=5")
    with pytest.raises(InputError, match=r"must be JSON.*trainer_recipe"):
        load_settings()


@pytest.mark.parametrize(
    ("variable", "meant"),
    [
        ("TXHOUND_MAX_ADRESSES", "TXHOUND_MAX_ADDRESSES"),
        ("TXHOUND_WACTH", "TXHOUND_WATCH"),
        ("TXHOUND_KAFKA_SERVER", "TXHOUND_KAFKA_SERVERS"),
        ("txhound_etherscan_api_key", "TXHOUND_ETHERSCAN_KEY"),
        ("TXHOUND_CONFG", "TXHOUND_CONFIG"),
    ],
)
def test_a_misspelt_variable_is_refused_with_the_name_that_was_meant(monkeypatch, variable, meant):
    monkeypatch.setenv(variable, "secret")

    with pytest.raises(InputError) as refusal:
        load_settings()

    assert str(refusal.value) == f"{variable} is not a setting. Did you mean {meant}?"


@pytest.mark.parametrize("name", ["SERVICE_HOST", "KAFKA_SERVICE_PORT", "NEO4J_PORT", "PORT"])
def test_a_variable_that_kubernetes_sets_draws_only_a_warning(monkeypatch, caplog, name):
    monkeypatch.setenv(f"TXHOUND_{name}", "secret")

    load_settings()

    assert caplog.messages == [f"TXHOUND_{name} is not a setting, and is ignored"]


def test_a_table_in_a_variable_changes_only_the_keys_that_it_names(config, monkeypatch):
    config.write_text(
        "[rules.laundering]\nenabled = false\n"
        "[rules.Rug_Pull]\nenabled = false\ncollapse = 0.5\n"
        "[destinations.pager]\nkind = 'webhook'\nurl = 'https://pager.example'\n"
    )
    monkeypatch.setenv("TXHOUND_RULES", '{"rug-pull": {"collapse": 0.9}, "exposure": {}}')
    monkeypatch.setenv("TXHOUND_DESTINATIONS", '{"pager": {"least_severity": "High"}}')

    settings = load_settings(config)

    assert settings.rules == {
        "laundering": {"enabled": False},
        "rug-pull": {"enabled": False, "collapse": 0.9},
        "exposure": {},
    }
    pager = settings.destinations["pager"]
    assert (pager.kind, pager.least_severity) == ("webhook", Severity.HIGH)
