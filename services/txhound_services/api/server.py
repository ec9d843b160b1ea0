"""Serves the API and the console over HTTP, until SIGTERM or Ctrl-C."""

import gc
import ipaddress
import socket
import sys
import threading
from contextlib import closing

import structlog
import uvicorn

from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.api.app import create_app
from txhound_services.api.feed import Feed
from txhound_services.api.kafka_feed import KafkaFeed
from txhound_services.api.tokens import Tokens
from txhound_services.api_store.database import Database, database_url
from txhound_services.kafka.monitoring import serve_http
from txhound_services.kafka.stop_signals import stop_on_signals

USUAL_METRICS_PORT = 9477
_STOP_SECONDS = 5
# Python's own 5 ms is how long a call would wait each time that it met the thread of the feed.
_THREAD_TURN_SECONDS = 0.0002

log = structlog.get_logger()


def bind(settings: Settings, tokens: Tokens) -> socket.socket:
    """Take the port, before any slow work. Without a token, only loopback is allowed."""
    place = f"{settings.api_host}:{settings.api_port}"
    try:
        found = socket.getaddrinfo(settings.api_host, settings.api_port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = found[0]
        if not (tokens or ipaddress.ip_address(address[0]).is_loopback):
            raise InputError(
                f"{place} is not on loopback, so it needs a token first: see `txhound tokens add`"
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {place}: {error}") from error
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = "127.0.0.1" if ipaddress.ip_address(host).is_unspecified else host
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def http_server(settings: Settings, feed: Feed, tokens: Tokens) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(settings, feed.database, feed, tokens),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    return uvicorn.Server(config)


def serve_until_stopped(server: uvicorn.Server, listener: socket.socket, feed: Feed) -> None:
    """Run the feed and the server. It raises whatever has stopped the feed."""

    def stop_with_feed() -> None:
        feed.stopping.wait()
        server.should_exit = True

    sys.setswitchinterval(_THREAD_TURN_SECONDS)
    gc.freeze()
    threading.Thread(target=stop_with_feed, daemon=True).start()
    # Uvicorn raises a signal again once it has stopped, which would skip the cleaning up.
    with stop_on_signals(feed.stopping):
        try:
            server.run([listener])
        finally:
            feed.stop()
    if feed.failure:
        raise feed.failure


def run_api(settings: Settings) -> None:
    """Run `txhound serve api`."""
    tokens = Tokens(settings)
    with (
        bind(settings, tokens) as listener,
        closing(Database(database_url(settings), settings.stream)) as database,
    ):
        feed = KafkaFeed(settings, database)
        server = http_server(settings, feed, tokens)
        serve_http([feed.health], settings, USUAL_METRICS_PORT)
        feed.start()
        if not tokens:
            log.warning("every call will be refused until `txhound tokens add` has made a token")
        log.info("serving the API and the console", url=url_of(listener), store=database.name)
        serve_until_stopped(server, listener, feed)
    log.info("stopped")
