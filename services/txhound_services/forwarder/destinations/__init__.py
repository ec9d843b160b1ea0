"""One file for each kind of receiver: the request that it wants, and what its reply means."""

from txhound_services.forwarder.destinations.dialect import Dialect
from txhound_services.forwarder.destinations.elasticsearch import Elasticsearch
from txhound_services.forwarder.destinations.slack import Slack
from txhound_services.forwarder.destinations.splunk import Splunk
from txhound_services.forwarder.destinations.webhook import Webhook

DIALECTS: dict[str, type[Dialect]] = {
    "webhook": Webhook,
    "slack": Slack,
    "splunk": Splunk,
    "elasticsearch": Elasticsearch,
}
