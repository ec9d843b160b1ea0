"""`serve api` on SQLite, with a million made-up addresses and 100,000 findings.

Kafka, the API, Chromium and this program share the machine. Unless a row says otherwise, a block
of 300 transactions arrives every two seconds while calls are timed. Latency counts from when a call
was due, not from when it was sent.
"""

import asyncio
import itertools
import random
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from deploy.servers.kafka import Kafka
from deploy.servers.server import HOST, free_port
from tests.benchmarks.table import Row, timed
from tests.chains import a_chain
from tests.findings import BLOCK, a_hash, a_signal, an_incident
from tests.library.labels.addresses import a_label
from tests.servers import require_program
from tests.services.api.serving import Client, alert_of, hexed, make_tokens
from tests.services.forwarder.test_service import publish
from tests.services.kafka.stack import Stack
from txhound.alerts.severity import Severity
from txhound.chain.networks import ETHEREUM
from txhound_services.api.queue import SortKey
from txhound_services.api_store import activity, findings
from txhound_services.api_store.database import Database, database_url

ADDRESSES, FINDINGS, LISTED = 1_000_000, 100_000, 20_000
BLOCK_TRANSACTIONS, BLOCK_SECONDS = 300, 2
RATE, SECONDS, CONNECTIONS = 1000, 30, 8
RANDOM = random.Random(1)


def anyone():
    return RANDOM.randrange(ADDRESSES)


def a_sender():
    """A few senders make many of the payments, as on a real chain."""
    return int(ADDRESSES * RANDOM.random() ** 4)


def a_random_finding(number):
    severity = Severity(RANDOM.randint(2, 5))
    signal = a_signal(number, anyone(), BLOCK + RANDOM.randrange(10**6), severity=severity)
    return an_incident(signal, value_usd=RANDOM.paretovariate(0.5))


def with_payments(chain, receivers):
    for place, receiver in enumerate(receivers):
        if place % BLOCK_TRANSACTIONS == 0:
            chain.later()
        chain.pay(a_sender(), receiver, 0.5)
    return chain


def fill(settings):
    """Return the last block, and the store's bytes for each payment with its new address."""
    reader, block = activity.ActivityReader(ETHEREUM, settings), 0
    with closing(Database(database_url(settings), settings.stream)) as database:
        for start in range(0, ADDRESSES, 50_000):
            chain = with_payments(a_chain(block=block), range(start, start + 50_000))
            with database.writing() as connection:
                activity.add_activity(connection, reader.read(chain.records(), block, chain.block))
            block = chain.block
    size = Path(database.name).stat().st_size
    with closing(Database(database_url(settings), settings.stream)) as database:
        with database.writing() as connection:
            activity.add_labels(connection, [a_label(hexed(anyone())) for _ in range(LISTED)])
        for numbers in np.array_split(RANDOM.sample(range(ADDRESSES), FINDINGS), 50):
            alerts = (alert_of(a_random_finding(number)) for number in numbers.tolist())
            with database.writing() as connection:
                findings.add_alerts(connection, list(map(findings.StoredAlert.of, alerts)))
    return block, size / ADDRESSES


def a_screening_path():
    return RANDOM.choice(
        [
            f"/v1/addresses/ethereum/{hexed(anyone())}",
            f"/v1/payments/ethereum/{hexed(a_sender())}/{hexed(anyone())}",
            f"/v1/transactions/ethereum/{a_hash(anyone())}",
        ]
    )


async def load(port, token, paths, rate):
    """Return each call's milliseconds, and the calls a second. With no rate, none waits."""
    calls, waits = enumerate(paths), []

    async def call_in_turn(reader, writer):
        for number, path in calls:
            due = started + number / rate if rate else time.perf_counter()
            await asyncio.sleep(due - time.perf_counter())
            head = f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\nAuthorization: Bearer {token}\r\n\r\n"
            writer.write(head.encode())
            reply = await reader.readuntil(b"\r\n\r\n")
            assert reply.startswith(b"HTTP/1.1 200"), reply
            await reader.readexactly(int(reply.split(b"content-length: ")[1].split()[0]))
            waits.append(1000 * (time.perf_counter() - due))
        writer.close()

    connections = [await asyncio.open_connection(HOST, port) for _ in range(CONNECTIONS)]
    started = time.perf_counter()
    await asyncio.gather(*itertools.starmap(call_in_turn, connections))
    return waits, len(waits) / (time.perf_counter() - started)


async def beside_blocks(stack, blocks, calls):
    async def send_blocks():
        for records in blocks:
            await asyncio.to_thread(stack.send, records, replay=False)
            await asyncio.sleep(BLOCK_SECONDS)

    sending = asyncio.create_task(send_blocks())
    try:
        return await calls
    finally:
        sending.cancel()


def screening_rows(stack, api, block):
    receivers = (anyone() for _ in range(100 * BLOCK_TRANSACTIONS))
    blocks = with_payments(a_chain(block=block), receivers).records().split(BLOCK_TRANSACTIONS)

    def run(count, rate, path=a_screening_path, blocks=blocks):
        paths = [path() for _ in range(count)]
        calls = load(stack.settings.api_port, api.tokens["backend"], paths, rate)
        return asyncio.run(beside_blocks(stack, blocks, calls))

    run(5 * RATE, None)
    p50, p99 = np.percentile(run(RATE * SECONDS, RATE)[0], [50, 99])
    floor = np.percentile(run(RATE * SECONDS, RATE, lambda: "/")[0], 99)
    beside = f"median {p50:.1f} ms; p99 {floor:.1f} ms for a fixed page"
    what = f"A screening call, at {RATE:,} a second"
    yield Row(what, f"p99 {p99:.1f} ms", beside, "10 ms", p99 < 10)
    p50, p99 = np.percentile(run(RATE * SECONDS, RATE, blocks=[])[0], [50, 99])
    beside = f"median {p50:.1f} ms"
    yield Row("The same while no block arrives", f"p99 {p99:.1f} ms", beside, "10 ms", p99 < 10)
    (_, most), (_, bare) = run(20 * RATE, None), run(20 * RATE, None, lambda: "/")
    beside = f"{most / bare:.0%} of the rate of a fixed page ({bare:,.0f})"
    yield Row("Screening calls a second", f"{most:,.0f}", beside, f"{RATE:,}", most >= RATE)


def queue_row(api):
    def milliseconds(**query):
        return 1000 * statistics.median(timed(lambda: api.uids(**query)) for _ in range(9))

    assert api.get("findings")["total"] == FINDINGS
    first, slowest = milliseconds(), max(milliseconds(sort=key) for key in SortKey)
    beside = f"{slowest:.0f} ms in the slowest order, {milliseconds(q='drained'):.0f} ms to search"
    return Row("The queue's first page", f"{first:.0f} ms", beside, "200 ms", first < 200)


def console_row(stack, api):
    waits = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_program("chromium")).new_page()
        page.goto(f"{api.url}/#/token/{api.tokens['first']}")
        page.wait_for_selector("#rows a")
        for number in range(30):
            time.sleep(RANDOM.random())
            block = BLOCK + 10**6 + number
            finding = an_incident(a_signal(-1 - number, 0, block, severity=Severity.CRITICAL))
            started = time.perf_counter()
            publish(stack, [alert_of(finding)])
            while not page.locator(f"[data-uid='{finding.uid}']").count():
                time.sleep(0.01)
            waits.append(time.perf_counter() - started)
    what, beside = "An alert produced to its row in Chromium", f"median {np.median(waits):.2f} s"
    return Row(what, f"at most {max(waits):.2f} s", f"{beside}, of 30", "1 s", max(waits) < 1)


def rows(_data):
    with tempfile.TemporaryDirectory() as name:
        kafka, port = Kafka(Path(name) / "kafka"), free_port()
        kafka.start()
        try:
            with Stack(Path(name) / "api", kafka, api_port=port, api_calls_per_second=1e6) as stack:
                block, size = fill(stack.settings)
                api = Client(f"http://{HOST}:{port}", make_tokens(stack.settings))
                stack.start("api")
                stack.wait(api.answers, "the API")
                yield Row("The API's store", f"{size:.0f} bytes for a payment to a new address")
                yield from screening_rows(stack, api, block)
                yield queue_row(api)
                yield console_row(stack, api)
        finally:
            kafka.kill()
