import re
import subprocess
import sys

import pytest

from tests.findings import a_hash, an_incident
from tests.library.labels.addresses import a_label
from tests.services.api.serving import hexed
from txhound.errors import InputError
from txhound.settings import load_settings
from txhound_services.api.documents import MAX_BATCH
from txhound_services.api.guard import MAX_BODY_BYTES
from txhound_services.api.server import bind
from txhound_services.api.tokens import Tokens

DRAIN = an_incident()


@pytest.fixture
def api(serve):
    api = serve(api_token="chosen-by-the-operator")
    api.tokens["admin"] = "chosen-by-the-operator"
    api.add_findings(DRAIN)
    return api


def test_without_a_valid_token_no_route_reads_or_changes_anything(api):
    values = {"chain": "ethereum", "uid": DRAIN.uid, "hash": a_hash(1)}
    routes = [
        (method, re.sub(r"{(\w+)}", lambda it: values.get(it[1], hexed("drainer")), path))
        for path, methods in api.http.get("/openapi.json").json()["paths"].items()
        for method in methods
    ]
    stored = Tokens(api.settings).stored()[0].sha256
    wrong = "", "Bearer", f"Bearer {stored}", f"Basic {api.tokens['first']}"

    statuses = {
        api.http.request(
            method, path, json={"kind": "acknowledge"}, headers={"Authorization": header}
        ).status_code
        for method, path in routes
        for header in wrong
    }

    assert (len(routes), statuses) == (11, {401})
    assert api.finding(DRAIN)["history"] == []


def test_a_reader_cannot_act_and_only_the_admin_acts_in_anothers_name(api):
    assert api.call("findings", caller="backend").status_code == 200
    assert api.act(DRAIN, "acknowledge", "backend").status_code == 403
    assert api.act(DRAIN, "acknowledge", author="second").status_code == 403
    (entry,) = api.act(DRAIN, "acknowledge", "admin", author="second").json()["history"]
    assert entry["author"] == "second"


def test_tokens_are_stored_hashed_and_a_running_api_follows_them(api, txhound, monkeypatch):
    monkeypatch.setenv("TXHOUND_STATE_DIR", str(api.settings.state_dir))

    api.tokens["night shift"] = secret = txhound("tokens", "add", "night shift").out.strip()
    assert api.get("status", caller="night shift")["rights"] == "read"
    assert secret not in Tokens(api.settings).path.read_text() + txhound("tokens", "list").out
    assert "is taken" in txhound("tokens", "add", "Night Shift").err
    assert txhound("tokens", "revoke", "night shift").code == 0
    assert api.call("status", caller="night shift").status_code == 401

    Tokens(api.settings).path.write_text("{")
    assert api.call("status").status_code == 503
    assert "api-tokens.json" in txhound("tokens", "list").err


@pytest.mark.slow
@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
    ],
)
def test_a_request_from_another_site_is_refused_even_with_a_token(api, headers):
    reply = api.call(f"findings/{DRAIN.uid}/actions", {"kind": "acknowledge"}, headers=headers)

    assert reply.status_code == 403
    assert "access-control-allow-origin" not in reply.headers
    assert api.get(f"findings/{DRAIN.uid}", headers={"Origin": api.url})["status"] == "new"


def test_no_address_but_loopback_is_taken_without_a_token(tmp_path):
    settings = load_settings(state_dir=tmp_path, api_port=0)

    with bind(settings, Tokens(settings)) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"
    with pytest.raises(InputError, match="needs a token"):
        bind(settings.model_copy(update={"api_host": "0.0.0.0"}), Tokens(settings))


def test_too_large_a_batch_or_body_is_refused_with_its_limit(api):
    def post(content):
        headers = {"Authorization": f"Bearer {api.tokens['first']}"}
        return api.http.post("/v1/addresses/ethereum", content=content, headers=headers)

    batch = api.call("addresses/ethereum", {"addresses": [hexed(1)] * (MAX_BATCH + 1)})
    body = b" " * (MAX_BODY_BYTES + 1)

    assert (batch.status_code, str(MAX_BATCH) in batch.text) == (422, True)
    for reply in (post(body), post(iter([body]))):
        assert (reply.status_code, "1,000,000 bytes" in reply.text) == (413, True)
    assert post(b"[" * 100_000).status_code in (400, 422)


def test_each_token_has_its_own_rate_and_a_batch_counts_each_item(serve):
    api = serve(api_calls_per_second=2)

    api.get("addresses/ethereum", {"addresses": [hexed(1)] * 200})
    refusal = api.call("status")

    assert (refusal.status_code, int(refusal.headers["Retry-After"]) > 60) == (429, True)
    assert api.call("status", caller="second").status_code == 200


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(serve, any_database, tmp_path):
    api = serve(api_database=any_database)
    api.add_findings(DRAIN)
    api.add_labels(a_label(hexed("listed")))
    config = tmp_path / "schemathesis.toml"
    config.write_text(f'[parameters]\n"path.uid" = "{DRAIN.uid}"\n"path.chain" = "ethereum"\n')
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "--config-file", config),
        *("run", f"{api.url}/openapi.json", "--checks", checks, "--phases", "coverage,fuzzing"),
        *("--max-examples", "15", "--seed", "1"),
        *("--header", f"Authorization: Bearer {api.tokens['first']}"),
    ]

    ending = subprocess.run(
        command, cwd=tmp_path, env={"NO_PROXY": "127.0.0.1"}, capture_output=True, text=True
    )

    assert ending.returncode == 0, ending.stdout + ending.stderr
    assert api.finding(DRAIN)["history"]
