"""What version 1 of the API's formats wrote, about an invented drain. Never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

from tests.findings import an_incident
from tests.services.api.serving import Api
from txhound.settings import load_settings
from txhound_services.kafka.actions import read_action
from txhound_services.kafka.messages import Message

V1 = Path(__file__).parent / "api_v1"


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["api.sqlite", "actions.sqlite"])
def test_the_token_opens_the_history_in_the_store_and_in_the_log_of_actions(tmp_path, lost):
    shutil.copytree(V1, tmp_path / "txhound", ignore=shutil.ignore_patterns(lost))
    drain = an_incident()

    with Api(load_settings(state_dir=tmp_path), {"first": "an-invented-token"}) as api:
        if lost == "api.sqlite":
            api.add_findings(drain)
        else:
            assert api.payment("owner", "drainer")["receiver"]["is_listed"]
        finding = api.finding(drain)

    assert (finding["status"], finding["assignee"]) == ("resolved", "first")
    assert [entry["note"] for entry in finding["history"]] == ["", "confirmed"]


def test_an_action_is_read_from_its_message():
    released = json.loads((V1 / "action.json").read_text())

    action = read_action(Message(0, *(json.dumps(part).encode() for part in released.values())))

    assert (action.author, action.in_words()) == ("first", "resolved it as true")
