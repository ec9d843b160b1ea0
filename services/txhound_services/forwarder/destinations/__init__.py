"""One file for each kind of receiver: the request that it wants, and what its reply means."""

from txhound_services.forwarder.destinations.dialect import DestinationFormat
from txhound_services.forwarder.destinations.elasticsearch import Elasticsearch
from txhound_services.forwarder.destinations.slack import Slack
from txhound_services.forwarder.destinations.splunk import Splunk
from txhound_services.forwarder.destinations.webhook import Webhook

DIALECTS: dict[str, type[DestinationFormat]] = {
    "webhook": Webhook,
    "slack": Slack,
    "splunk": Splunk,
    "elasticsearch": Elasticsearch,
}
