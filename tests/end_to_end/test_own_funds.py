"""A team's own funds, from a real node through real Kafka to the right pager."""

import random

from tests.chains import DAY, a_chain, address, wei
from tests.services.forwarder.conftest import start  # noqa: F401
from tests.services.forwarder.receivers import PagerDutyReceiver, WebhookReceiver
from tests.services.forwarder.test_service import drain
from tests.services.kafka.stack import PIPELINE, Stack
from txhound.chain.addresses import to_hex
from txhound.chain.networks import Chain
from txhound_services.kafka.outages import OutageRetry
from txhound_services.kafka.raw_topic import RawTopic
from txhound_services.kafka.topics import Topic

TREASURY, HOT, PAYROLL, VENDOR = (
    to_hex(address(it)) for it in ("treasury", "hot", "payroll", "vendor 0")
)
BASE = Chain("base")


def test_a_treasury_is_emptied_a_vendor_is_sanctioned_and_base_joins(tmp_path, kafka, anvil, start):  # noqa: F811
    pager, hot_team, compliance = (
        start(PagerDutyReceiver),
        start(WebhookReceiver),
        start(WebhookReceiver),
    )
    destinations = {
        "pager": pager.settings(groups=["treasury"], detectors=["outflow"], least_severity="high"),
        "hot": hot_team.settings(groups=["hot"], least_severity="low"),
        "compliance": compliance.settings(detectors=["sanctions"], least_severity="high"),
    }
    ours, rows = (
        tmp_path / "ours.csv",
        f"address,name,group\n{TREASURY},Cold vault,treasury\n{HOT},Hot,hot\n",
    )
    ours.write_text(rows)
    draw = random.Random(0)
    for day in range(30):
        anvil.send("treasury", f"vendor {day % 3}", draw.randint(1, 9), seconds=DAY)
        anvil.send("treasury", "hot", 50)
    with Stack(tmp_path, kafka, watch_file=str(ours), destinations=destinations) as stack:

        def follow(*options):
            ending = stack.run("follow", "--node", anvil.url, "--to-block", anvil.head, *options)
            assert ending.returncode == 0, ending.stderr
            stack.drain()

        stack.start(*PIPELINE, "forwarder")
        follow("--from-block", 1)
        assert stack.alerts() == {}

        anvil.send("treasury", "thief", 990)
        follow()
        drain(stack, *destinations)
        (page,) = pager.incidents.values()
        assert (len(pager.requests), hot_team.uids, compliance.uids) == (1, [], [])
        assert (
            f'Critical: Unusual outflow of $2,970,000 from {TREASURY} ("Cold vault")'
            in page["summary"]
        )

        (tmp_path / "ofac.csv").write_text(f"address,name\n{VENDOR},EXAMPLE TRADING\n")
        assert stack.run("labels", "import", tmp_path / "ofac.csv").returncode == 0
        stack.wait(lambda: compliance.documents, "the look back")
        assert "EXAMPLE TRADING" in compliance.documents[0]["message"]

        anvil.reorg(1)
        anvil.mine()
        follow()
        stack.wait(lambda: not pager.incidents, "the resolution")

        # The stream has the release's three partitions, and its services run on throughout.
        assert stack.broker.partition_count(Topic.RAW) == 3
        ours.write_text(f"{rows}{PAYROLL},Payroll,hot\n")
        stack.wait(
            lambda: any(b"Payroll" in it.body for it in stack.messages(Topic.LABELS)), "labels"
        )
        RawTopic(stack.settings, BASE, OutageRetry())
        stack.send(a_chain().pay("payroll", "thief", 5000).records(), BASE, replay=False)
        (alert,) = stack.wait(lambda: hot_team.documents, "the alert on Base")

    assert (alert["unmapped"]["chain"], alert["unmapped"]["chain_id"]) == ("base", 8453)
    assert alert["evidences"][0]["url"]["url_string"].startswith("https://basescan.org/tx/")
    assert alert["evidences"][0]["data"]["amount_wei"] == str(wei(5000))
    assert "Payroll" in alert["finding_info"]["title"]
