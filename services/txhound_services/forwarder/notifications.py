"""Words an alert for a person, and sends it through Apprise."""

import re

import apprise

from txhound.alerts.severity import Severity
from txhound.errors import InputError, printable
from txhound_services.forwarder.formats import DeliveryResult, Fate
from txhound_services.kafka.alerts import AlertFields

_MAX_TITLE, _MAX_DESCRIPTION = 200, 1200
# Services differ in what they take for markup, a link or a mention. These start none anywhere.
_INERT = str.maketrans("<>[]@`*_~|\\&#", "\u2039\u203a()\uff20'\u2217\u2010\u223c\u00a6/+\uff03")
_LINK = re.compile(r"(?<=\w):(?=//)|(?<=[a-z])\.(?=[a-z]{2})", re.IGNORECASE)


class Notifier:
    """Sends messages to one Apprise URL."""

    def __init__(self, url: str, timeout_seconds: float) -> None:
        # Its log may quote the URL or the service's reply, and either may hold a key.
        apprise.logger.disabled = True
        self._apprise = apprise.Apprise()
        if not self._apprise.add(url):
            raise InputError(
                "url is not one that Apprise knows, such as mailtos://, tgram:// or workflows://"
            )
        for service in self._apprise:
            service.socket_connect_timeout = service.socket_read_timeout = timeout_seconds

    def notify(self, alert: AlertFields) -> DeliveryResult:
        # Some services cut a message short, so the advice comes first.
        lines = [
            f"What to do: {_inert(alert.remediation.desc)}" if alert.remediation.desc else "",
            alert.console_link,
            _inert(alert.finding_info.desc)[:_MAX_DESCRIPTION],
            *alert.links,
            _inert(alert.metadata.uid),
        ]
        kind = apprise.NotifyType.WARNING
        if alert.is_closure:
            kind = apprise.NotifyType.SUCCESS
        elif alert.unmapped.action:
            kind = apprise.NotifyType.INFO
        elif alert.severity_id >= Severity.HIGH:
            kind = apprise.NotifyType.FAILURE
        was_sent = self._apprise.notify(
            title=_inert(alert.headline)[:_MAX_TITLE],
            body="\n".join(filter(None, lines)),
            notify_type=kind,
            body_format=apprise.NotifyFormat.TEXT,
        )
        if was_sent:
            return DeliveryResult(Fate.DELIVERED)
        return DeliveryResult(
            Fate.DEFERRED, "Apprise could not send it: `apprise -vv -b test URL` says why"
        )


def _inert(text: str) -> str:
    return _LINK.sub(lambda match: f"({match[0]})", printable(text).translate(_INERT))
