import os
import queue
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.library.labels.addresses import A, B
from tests.ocsf_schema import validate_ocsf
from tests.services.kafka.stack import wait_for
from txhound.chain.networks import ETHEREUM
from txhound.labels import refresh
from txhound.labels.store import open_store, store_path, stored_labels
from txhound.settings import load_settings
from txhound_services.kafka import list_thread

MANY = "".join(f"0x{number:040x}\n" for number in range(10**9, 10**9 + 40))


@pytest.fixture
def publisher(monkeypatch):
    """Serves the working folder. It redirects /moved/NAME to /NAME, as OFAC's server does."""

    class Files(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/moved/"):
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", self.path.removeprefix("/moved"))
            return self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/moved"
        server.shutdown()


@contextmanager
def refreshing(monkeypatch):
    monkeypatch.setattr(list_thread, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(refresh, "_SETTLE_MS", -1)
    settings, alerts, stopping = load_settings(Path("c.toml")), queue.Queue(), threading.Event()
    opened = partial(open_store, store_path(settings))
    thread = list_thread.ListThread(settings, ETHEREUM, opened, alerts.put, stopping)
    thread.start()
    try:
        yield alerts
    finally:
        stopping.set()
        thread.join()


def standing():
    return {it.address: it for it in stored_labels(load_settings()) if not it.withdrawal}


def rewrite(name, text):
    Path("draft").write_text(text)
    os.replace("draft", name)  # noqa: PTH105


@pytest.mark.parametrize("damage", [None, "", "<html>Sign in</html>", MANY[:215]])
def test_a_failed_refresh_keeps_the_list_and_shows_no_key(txhound, publisher, damage):
    Path("c.toml").write_text(
        f'[lists.un]\nurl = "{publisher}/un.txt?key=SECRET"\nkind = "sanction"'
    )
    Path("un.txt").write_text(MANY)
    assert "un: 40 added" in txhound("labels", "refresh", "--config", "c.toml").out
    Path("un.txt").unlink() if damage is None else Path("un.txt").write_text(damage)

    ending = txhound("labels", "refresh", "--config", "c.toml")

    assert (ending.code, "SECRET" in ending.err) == (2, False)
    assert "these keep the addresses that they had. un: " in ending.err
    assert [label.is_sanction for label in standing().values()] == [True] * 40


def test_an_outage_is_one_alert_that_closes_even_after_a_restart(publisher, monkeypatch):
    Path("c.toml").write_text(f'[lists.ofac]\nurl = "{publisher}/ofac.txt"\nrefresh_hours = 1e-5')
    rewrite("ofac.txt", A)
    with refreshing(monkeypatch) as alerts:
        wait_for(lambda: A in standing(), "the list", pause=0.01)
        Path("ofac.txt").unlink()
        failure = alerts.get(timeout=60)
    assert standing()[A].is_sanction

    with refreshing(monkeypatch) as alerts:
        rewrite("ofac.txt", B)
        closure = alerts.get(timeout=60)

    validate_ocsf(failure)
    validate_ocsf(closure)
    assert (failure["severity"], failure["is_alert"], closure["is_alert"]) == ("High", True, False)
    assert "HTTP 404" in failure["message"]
    assert closure["finding_info"]["uid"] == failure["finding_info"]["uid"]
    assert list(standing()) == [B]


def test_watched_addresses_follow_the_settings_and_their_file_and_outlast_a_typo(monkeypatch):
    def wait_for_names(*names):
        wait_for(lambda: tuple(it.name for it in standing().values()) == names, names, pause=0.01)

    rewrite("ours.csv", f"{A},First")
    rewrite("c.toml", 'watch_file = "ours.csv"')
    with refreshing(monkeypatch) as alerts:
        wait_for_names("First")
        rewrite("ours.csv", f"{B},Second")
        wait_for_names("Second")
        rewrite("c.toml", "watch_file = ")
        assert "is not UTF-8 TOML" in alerts.get(timeout=60)["message"]
        assert list(standing()) == [B]
        rewrite("c.toml", f'[watch_groups.cold.addresses]\n{A} = "Third"')
        wait_for_names("Third")


def test_a_refresh_with_other_settings_leaves_the_watched_addresses_alone(txhound):
    Path("c.toml").write_text(f'[watch_groups.cold.addresses]\n{A} = "Main"')
    txhound("labels", "refresh", "--config", "c.toml")

    assert txhound("labels", "refresh").code == 0
    assert list(standing()) == [A]
