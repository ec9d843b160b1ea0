"""Checks the files in deploy/soc against real alerts and the manual. No SOC tool is started."""

import json
import re

import pytest
import yaml

from tests import ROOT
from tests.findings import a_finding, a_signal, a_token_finding, an_address, an_incident
from tests.library.alerts.test_ocsf import fields
from txhound.alerts.ocsf import coverage_gap_alert, list_outage_alert, to_ocsf
from txhound.alerts.signal import VictimLoss
from txhound.chain.networks import BSC

SOC = ROOT / "deploy/soc"
TEMPLATE_FILE = SOC / "elasticsearch-template.json"
TEMPLATE = json.loads(TEMPLATE_FILE.read_text())


def every_shape_of_alert():
    theft = an_incident(a_signal(losses=(VictimLoss(an_address("owner"), "400 ETH", 1234567.89),)))
    findings = theft, a_finding(), a_token_finding()
    return [
        *(to_ocsf(it, detected_at_ms=1_800_000_000_000, replay=False) for it in findings),
        coverage_gap_alert(BSC, 5, 9, "no node", detected_at_ms=1_800_000_000_000, replay=False),
        list_outage_alert(BSC, "ofac", 1, "no answer"),
    ]


def test_the_template_types_every_fraction_and_time_of_real_alerts_and_nothing_else():
    wanted = {"@timestamp": {"type": "date"}}
    for path, kind in fields(every_shape_of_alert()):
        name = path.replace("[]", "").removeprefix(".")
        if kind is float:
            wanted[name] = {"type": "double"}
        elif name.endswith("time"):
            wanted[name] = {"type": "date", "format": "epoch_millis"}

    assert TEMPLATE["template"]["mappings"]["properties"] == wanted


def test_a_note_that_looks_like_a_date_cannot_make_its_field_one():
    assert TEMPLATE["template"]["mappings"]["date_detection"] is False


def test_filebeat_loads_the_template_for_its_index_and_keeps_what_is_refused():
    config = yaml.safe_load((SOC / "filebeat.yml").read_text())
    output, template = config["output.elasticsearch"], config["setup.template"]["json"]

    assert [output["index"]] == TEMPLATE["index_patterns"]
    assert (template["enabled"], template["path"]) == (True, TEMPLATE_FILE.name)
    assert output["non_indexable_policy.dead_letter_index"]["index"] != output["index"]


def test_logstash_loads_the_template_for_its_index():
    options = dict(re.findall(r"(\w+) => (.*)", (SOC / "logstash.conf").read_text()))

    assert [json.loads(options["index"])] == TEMPLATE["index_patterns"]
    assert TEMPLATE_FILE.name in options["template"]
    assert options["template_api"] == '"composable"'
    assert "manage_template" not in options


def test_splunks_connector_names_the_trust_store_that_it_needs_for_https():
    config = json.loads((SOC / "kafka-connect-splunk.json").read_text())["config"]

    assert config["splunk.hec.ssl.validate.certs"] == "true"
    assert config["splunk.hec.ssl.trust.store.path"].startswith("${env:")
    assert config["splunk.hec.ssl.trust.store.password"].startswith("${env:")


@pytest.mark.parametrize("name", ["filebeat.yml", "logstash.conf", "kafka-connect-splunk.json"])
def test_the_manual_names_every_variable_that_a_file_reads(name):
    variables = set(re.findall(r"\$\{(?:env:)?([A-Z_]+)", (SOC / name).read_text()))
    named = set(re.findall(r"`([A-Z_]+)`", (ROOT / "docs/forwarding.md").read_text()))

    assert variables
    assert variables <= named
