"""What the operator should do about each failure that waiting will not mend."""

from http import HTTPStatus

GONE = (
    "The receiver has retired this URL, so nothing more is sent to it. Set a new `url` or remove "
    "the destination, and restart the forwarder. Its alerts wait in Kafka"
)
REFUSES_EVERYTHING = (
    "It refuses a harmless notice too, so the alert is not at fault: check this destination's "
    "`url`, `secret` and `index`"
)
WRONG_SERVER = "This is not how that kind of destination answers: check `url` and `kind`"
UNREACHABLE = "Check `url`, and that this host can reach it"
UNTRUSTED = "Check the host name in `url`, and set `ca_file` if a private authority signed it"
FAILURE_STORE = "Search the data stream's `::failures` for the cause, and mend its mapping"
ELASTIC_PRIVILEGES = "Give the key or user `create_doc` and `auto_configure` on the index"

_CREDENTIAL = "Check this destination's `secret`, and what it is allowed to do"
_SPLUNK_DISABLED = "Enable the token, and HEC itself, in Splunk's data inputs"
_SPLUNK_TOKEN = "Set `secret` to a token of this HTTP Event Collector"
_SPLUNK_ACKNOWLEDGEMENT = "Turn off indexer acknowledgement for this token"

BY_SPLUNK_CODE = {
    **dict.fromkeys([1, 22], _SPLUNK_DISABLED),
    **dict.fromkeys([2, 3, 4, 21], _SPLUNK_TOKEN),
    7: "Set `index` to one that the token may write to",
    **dict.fromkeys([10, 11], _SPLUNK_ACKNOWLEDGEMENT),
    16: "Take the token out of `url`, and put it in `secret`",
    17: "Set `url` to the collector itself, not to its health check",
}
BY_SLACK_ERROR = {
    b"action_prohibited": "Ask an admin of the Slack workspace to let this webhook post",
    b"channel_is_archived": (
        "Nothing more is sent to it. Unarchive the channel or set `url` to another webhook, and "
        "restart the forwarder. Its alerts wait in Kafka"
    ),
    **dict.fromkeys(
        [b"channel_not_found", b"user_not_found", b"invalid_token", b"no_service"],
        "Make a new incoming webhook in Slack, and set `url` to it",
    ),
}
BY_ELASTIC_ERROR = {
    "security_exception": ELASTIC_PRIVILEGES,
    "index_not_found_exception": "Create the index, or let the cluster create it",
    "index_closed_exception": "Open the index, or set `index` to another",
    "invalid_index_name_exception": "Set `index` to a lower-case name with no spaces",
    "cluster_block_exception": "Lift the index's write block, which a full disk also sets",
}


def for_status(status: int) -> str:
    """Return the remedy for an HTTP status, or "" if the failure may pass or is an alert's own."""
    if status == HTTPStatus.GONE:
        return GONE
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return _CREDENTIAL
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        return "Put the proxy's credentials in HTTP_PROXY or HTTPS_PROXY"
    if status // 100 == 3:
        return "Set `url` to the address that it redirects to, as no redirect is followed"
    if status < HTTPStatus.BAD_REQUEST or status in (
        HTTPStatus.NOT_FOUND,
        HTTPStatus.METHOD_NOT_ALLOWED,
        HTTPStatus.NOT_ACCEPTABLE,
        HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
        HTTPStatus.NOT_IMPLEMENTED,
    ):
        return WRONG_SERVER
    return ""


def for_connection_error(error: str) -> str:
    """Return the remedy for a connection that failed, or "" if the failure may pass."""
    return UNTRUSTED if "CERTIFICATE_VERIFY_FAILED" in error else ""
