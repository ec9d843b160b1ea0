from tests.pipelines import a_pipeline, findings_of
from tests.services.kafka.stack import without_clock
from txhound.alerts.ocsf import replay_alert
from txhound.chain.networks import Chain


def scanned(bundle, records, chain=Chain.ETHEREUM):
    """Return the alerts of an in-process scan, as `Stack.alerts` gives those of a stream."""
    alerts = [
        without_clock(replay_alert(f)) for f in findings_of(a_pipeline(bundle, chain), records)
    ]
    assert alerts
    return {alert["metadata"]["uid"]: alert for alert in alerts}
