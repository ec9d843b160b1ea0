"""Checks a destination for `txhound doctor`, without sending it an alert."""

import socket
import urllib.request
from collections.abc import Iterable
from dataclasses import replace

from txhound.errors import InputError, short_error
from txhound.setting_tables import DestinationSettings
from txhound.sources import http
from txhound_services.forwarder import remedies
from txhound_services.forwarder.delivery import HttpClient, destination_client
from txhound_services.forwarder.formats import DeliveryResult, Fate

_UNTRIED = "Only `txhound send-test` shows that it takes alerts."


def check_destination(
    name: str, settings: DestinationSettings, own_rules: Iterable[str] = ()
) -> str:
    """Return a sentence on what was checked, or raise an InputError that says what to mend.

    Pass the names of the user's `own_rules`, which the destination's `detectors` may list.
    """
    client = destination_client(name, settings, own_rules)
    if not isinstance(client, HttpClient):
        return f"Apprise understands its URL. {_UNTRIED}"
    result = client.probe() or _connect(client)
    if result.fate is not Fate.DELIVERED:
        failure = replace(result, remedy=result.remedy or remedies.UNREACHABLE)
        raise InputError(f"destinations.{name}: {failure}")
    return result.cause


def _connect(client: HttpClient) -> DeliveryResult:
    """Connect and verify the certificate. Make no request, since any might page someone."""
    url, is_secure = client.url, client.url.scheme == "https"
    proxies = urllib.request.getproxies()
    if proxies.keys() & {url.scheme, "all"} and not urllib.request.proxy_bypass(url.host):
        return DeliveryResult(Fate.DELIVERED, f"It is behind a proxy, and not tried. {_UNTRIED}")
    host, port = url.raw_host.decode(), url.port or (443 if is_secure else 80)
    try:
        with socket.create_connection((host, port), client.settings.timeout_seconds) as connection:
            if is_secure:
                client.tls.wrap_socket(connection, server_hostname=host).close()
    except OSError as error:
        cause = f"{http.redacted(url)} does not answer: {short_error(error)}"
        return DeliveryResult(Fate.DEFERRED, cause, remedies.for_connection_error(cause))
    how = "with a trusted certificate" if is_secure else "without TLS"
    return DeliveryResult(Fate.DELIVERED, f"{http.redacted(url)} answers, {how}. {_UNTRIED}")
