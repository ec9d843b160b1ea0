import re
from pathlib import Path

import pytest

from txhound.errors import InputError
from txhound.settings import load_settings

ADDRESS = "0x" + "Ab" * 20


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
