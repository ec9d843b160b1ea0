import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.library.labels.addresses import A, B, C
from tests.library.labels.mock_chainabuse import KEY, a_report
from tests.library.sources.explorers.mock_server import CUT_OFF, HANG_UP, WEB_PAGE, Answer
from txhound.labels import screening
from txhound.labels.screening import MAX_REPLY_BYTES
from txhound.settings import load_settings

pytestmark = pytest.mark.usefixtures("chainabuse")

FAULTS = {
    "401": (Answer({"reason": "Your API key is wrong"}, 401), "check chainabuse_key"),
    "429": (Answer({"reason": "Rate limit exceeded"}, 429), "HTTP 429: Rate limit exceeded"),
    "503": (Answer(WEB_PAGE, 503), "HTTP 503"),
    "404 that looks empty": (Answer({"reports": [], "count": 0}, 404), "HTTP 404"),
    "web page": (Answer(WEB_PAGE), "not a page of Chainabuse reports"),
    "error on 200": (Answer({"reason": "Oops"}), "not a page of Chainabuse reports"),
    "null": (Answer({"reports": None, "count": 0}), "not a page of Chainabuse reports"),
    "deep": (Answer(b'{"x":' + b"[" * 100_000), "not a page of Chainabuse reports"),
    "count alone": (Answer({"reports": [], "count": 3}), "counts reports but sends none"),
    "unfiltered": (Answer({"reports": [a_report(C)], "count": 9}), "about other addresses"),
    "cut off": (CUT_OFF, "does not answer"),
    "hang-up": (HANG_UP, "does not answer"),
    "oversized": (lambda _: Answer(b" " * (MAX_REPLY_BYTES + 1)), "more than the limit"),
}


@pytest.fixture
def on_day(monkeypatch):
    """Sets the date, in days after 2026-01-01."""
    return lambda day: monkeypatch.setattr(screening, "now_ms", lambda: (20454 + day) * 86_400_000)


def statuses(ending):
    return [line.split()[1] for line in ending.out.splitlines()]


def test_reports_become_a_label_and_are_asked_for_once(txhound, chainabuse, listed):
    shouted = "0x" + A[2:].upper()
    chainabuse.reports[A] = [a_report(shouted, n) for n in range(1, 60)]
    chainabuse.reports[A][3]["scamCategory"] = None

    first = txhound("labels", "screen", A, B, shouted)
    again = txhound("labels", "screen", A, B, "--json", "--stream", "another")

    assert (first.code, statuses(first)) == (0, ["reported", "not-reported"])
    assert "2 of 10" in again.err
    results = [json.loads(line) for line in again.out.splitlines()]
    assert [(it["cached"], it["answer"]["count"]) for it in results] == [(True, 59), (True, 0)]
    assert len(chainabuse.calls) == 2
    (label,) = listed()
    assert (label["address"], label["source"], label["category"]) == (A, "chainabuse", "phishing")
    assert label["name"] == "59 reports, 1 of the first 50 checked by moderators"


def test_no_record_leaves_the_labels_alone(txhound, chainabuse, listed):
    chainabuse.reports[A] = [a_report(A)]

    assert statuses(txhound("labels", "screen", A, "--no-record")) == ["reported"]
    assert listed() == []


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_never_clean_is_not_cached_and_costs_one_call(txhound, chainabuse, fault):
    answer, cause = FAULTS[fault]
    chainabuse.script, chainabuse.reports[A] = [answer], [a_report(A)]

    ending = txhound("labels", "screen", A, B)

    assert (ending.code, statuses(ending)) == (2, ["could-not-check"] * 2)
    assert cause in ending.out
    assert "1 of 10" in ending.err
    assert statuses(txhound("labels", "screen", A)) == ["reported"]


def test_an_echoed_key_or_login_is_not_shown(txhound, chainabuse):
    chainabuse.script = [
        lambda call: Answer({"reason": f"{KEY} {call.headers['Authorization']}\x1b[2J"}, 401)
    ]

    assert "HTTP 401 (check chainabuse_key): [key] Basic [key]\\x1b[2J" in (
        txhound("labels", "screen", A).out
    )


def test_the_quota_holds_across_commands_until_the_next_month(
    txhound, chainabuse, monkeypatch, on_day
):
    monkeypatch.setenv("TXHOUND_CHAINABUSE_MONTHLY_CALLS", "2")
    on_day(29)
    txhound("labels", "screen", A)

    ending = txhound("labels", "screen", B, C, A)

    assert statuses(ending) == ["not-reported", "could-not-check", "not-reported"]
    assert (ending.code, len(chainabuse.calls)) == (2, 2)
    assert "the quota of 2 calls for 2026-01 is spent" in ending.err
    on_day(31)
    assert txhound("labels", "screen", C).code == 0


def test_a_call_is_on_disk_before_it_is_made(txhound, chainabuse):
    counted = []

    def look(call):
        with closing(sqlite3.connect("txhound-state/chainabuse.sqlite")) as database:
            counted.extend(database.execute("SELECT count FROM calls"))
        return HANG_UP

    chainabuse.script = [look]
    txhound("labels", "screen", A)

    assert counted == [(1,)]


def test_commands_at_the_same_time_share_the_quota(chainabuse):
    settings = load_settings(chainabuse_monthly_calls=3)

    def screen(number):
        with screening.open_screener(settings) as screener:
            return screener.screen(f"0x{number:040x}").answer is not None

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(screen, range(6))) == len(chainabuse.calls) == 3


def test_an_old_answer_is_not_passed_off_as_new_and_a_failure_withdraws_nothing(
    txhound, chainabuse, listed, on_day
):
    chainabuse.reports[A] = [a_report(A)]
    on_day(0)
    txhound("labels", "screen", A, B)
    on_day(30)
    chainabuse.script, chainabuse.reports = [Answer(status=500)], {}

    failed = txhound("labels", "screen", A, B)

    assert statuses(failed) == ["could-not-check"] * 2
    assert failed.out.count("It was reported when last checked") == len(listed()) == 1
    assert statuses(txhound("labels", "screen", A)) == ["not-reported"]
    assert listed() == []


def test_refresh_asks_again_but_leaves_an_analysts_withdrawal(txhound, chainabuse, listed):
    chainabuse.reports[A] = [a_report(A)]
    txhound("labels", "screen", A)
    txhound("labels", "withdraw", A)

    assert statuses(txhound("labels", "screen", A, "--refresh")) == ["reported"]
    assert (len(chainabuse.calls), listed()) == (2, [])


def test_without_a_key_the_cache_answers_and_no_quota_is_spent(txhound, monkeypatch):
    txhound("labels", "screen", A)
    monkeypatch.delenv("TXHOUND_CHAINABUSE_KEY")

    ending = txhound("labels", "screen", B, A)

    assert statuses(ending) == ["could-not-check", "not-reported"]
    assert "TXHOUND_CHAINABUSE_KEY" in ending.err
    assert "1 of 10" in ending.err
