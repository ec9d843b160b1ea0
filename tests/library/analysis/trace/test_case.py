import csv
import io
import json
import re
from datetime import UTC, datetime

import polars as pl
import pytest

from tests.library.analysis.trace.tracing import hex_of, paying, trace_of
from tests.library.labels.addresses import a_label
from txhound.analysis.trace.case import render_csv, render_page

HOSTILE = "=cmd|'/c calc'!A1;+<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def case():
    chain = paying("c a 1", "d a 4", "a b 5", "b hub 5")
    return trace_of(chain, "a", [a_label(hex_of("hub"), "service", name=HOSTILE)])


def test_the_table_has_the_victims_the_services_the_method_and_the_date(case):
    rows = list(csv.DictReader(io.StringIO(render_csv(case, "a file"))))

    def of(record, *columns):
        return [tuple(map(row.get, columns)) for row in rows if row["record"] == record]

    assert of("victim", "address", "traced_usd") == [
        (hex_of("d"), "12000.0"),
        (hex_of("c"), "3000.0"),
    ]
    assert of("service", "address", "traced") == [(hex_of("hub"), "5 ETH")]
    assert [len(hashed) for (hashed,) in of("transfer", "transaction_hash")] == [66, 66]
    assert "pro rata" in of("method", "note")[0][0]
    assert f"{datetime.now(UTC):%Y-}" in rows[0]["note"]
    assert not re.search(r"(^|;)[=+]", "\n".join(it for row in rows for it in row.values()), re.M)


def test_the_page_shortens_no_address_or_hash_and_a_name_stays_text(case, browser):
    with browser.new_context(offline=True, viewport={"width": 1030, "height": 700}) as context:
        page = context.new_page()
        page.set_content(render_page(case, "a file"))
        page.emulate_media(media="print")

        assert HOSTILE in page.inner_text("#services")
        assert page.locator("img").count() == 0
        assert all(it.transaction_hash in page.inner_text("#transfers") for it in case.transfers)
        assert hex_of("d") in page.inner_text("#victims")
        assert page.evaluate("document.documentElement.scrollWidth") == 1030


def test_a_real_phishers_funds_end_at_the_named_exchange(txhound, real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tags = real_data / "samples/labels/graphsense-exchanges.yaml"
    assert txhound("labels", "import", tags).code == 0
    exchanges = re.findall(r"0x[0-9a-f]{40}", tags.read_text().lower())
    labels = pl.read_csv(real_data / "xblock-2019/labels.csv", infer_schema=False)
    frauds = labels.filter(label="fraud")["address"].implode()
    paid = pl.read_parquet(real_data / "xblock-2019/transactions.parquet").with_columns(
        coins=pl.col("value").cast(pl.Float64) / 1e18
    )
    # The phisher that paid an exchange most, of those whose takings are all in the crawl.
    stolen = paid.group_by(from_address="to_address").agg(stolen=pl.sum("coins"))
    sent = paid.group_by("from_address").agg(
        sent=pl.sum("coins"),
        cashed=pl.col("coins").filter(pl.col("to_address").is_in(exchanges)).sum(),
    )
    phishers = sent.join(stolen, "from_address").filter(
        pl.col("from_address").is_in(frauds), pl.col("sent") <= pl.col("stolen")
    )
    phisher = phishers.sort("cashed").row(-1, named=True)

    ending = txhound("trace", phisher["from_address"], real_data / "xblock-2019", "--json")

    trace = json.loads(ending.out)
    steps = [trace["root"]]
    for step in steps:
        steps += step["branches"]
    ends = [step for step in steps if step["party"]["address"] in exchanges]
    assert ends
    assert all(step["stop"] == "service" and step["party"]["name"] for step in ends)
    assert max(step["hop"]["traced_usd"] for step in steps[1:]) <= phisher["stolen"] * 3000
    assert sum(it["value_usd"] for it in trace["services"]) >= 0.99 * phisher["cashed"] * 3000
    assert trace["root"]["party"]["score"] is not None
