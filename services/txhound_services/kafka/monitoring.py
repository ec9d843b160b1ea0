"""Serves a process's /health and /metrics, and writes its logs as JSON lines."""

import json
import logging
import sys
import threading
import time
from collections.abc import Callable, Sequence
from http import HTTPStatus
from http.server import ThreadingHTTPServer

import structlog
from prometheus_client import MetricsHandler

from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.kafka import metrics

PORT_STEP, _USUAL_PORTS = 10, 6
_QUIET_SECONDS = 10

log = structlog.get_logger()


class Health:
    """Tracks whether a loop makes progress. One that stops reporting counts as stalled."""

    def __init__(self, stall_seconds: float, outage: Callable[[], str | None]) -> None:
        self._stall_seconds = stall_seconds
        self._outage = outage
        self._good_at: float | None = None
        self._trouble: str | None = "starting"

    def report(self, trouble: str | None) -> None:
        """Record what is wrong, or None if every partition has advanced or has nothing to do."""
        self._trouble = trouble
        if trouble is None:
            self._good_at = time.monotonic()

    def problem(self) -> str | None:
        if self._good_at and time.monotonic() - self._good_at <= self._stall_seconds:
            return None
        return self._outage() or self._trouble or "the processing loop is stuck"


def usual_ports(first: int) -> range:
    """Return the ports that Prometheus scrapes. A process takes the first that is free."""
    return range(first, first + PORT_STEP * _USUAL_PORTS, PORT_STEP)


def serve_http(loops: Sequence[Health], settings: Settings, usual_port: int) -> None:
    """Serve /health and /metrics on a thread. The process is healthy if each loop is."""

    def problems() -> str | None:
        return "; ".join(dict.fromkeys(filter(None, (loop.problem() for loop in loops)))) or None

    metrics.HEALTHY.set_function(lambda: problems() is None)

    class Routes(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:  # noqa: N802
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path == "/health":
                problem = problems()
                self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps({"healthy": not problem, "problem": problem}).encode())
            else:
                self.send_error(HTTPStatus.NOT_FOUND)

    host, chosen = settings.metrics_host, settings.metrics_port
    ports = [*usual_ports(usual_port), 0] if chosen is None else [chosen]
    for port in ports:
        try:
            server = ThreadingHTTPServer((host, port), Routes)
        except OSError as error:
            cause = error.strerror
        else:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            log.info("serving /health and /metrics", url=f"http://{host}:{server.server_port}")
            return
    raise InputError(f"cannot serve metrics on {host}:{ports[0]}: {cause}")


def configure_logs(level: str, **context: str) -> None:
    """Write every log, those of libraries included, to standard error with this context."""
    shared: list[structlog.typing.Processor] = [
        lambda _logger, _method, event: {**context, **event},
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processor=structlog.processors.JSONRenderer(), foreign_pre_chain=shared
        )
    )
    handler.addFilter(_Throttle())
    number = logging.getLevelNamesMapping()[level.upper()]
    # Libraries never log below a warning: their debug output includes whole login requests.
    logging.basicConfig(handlers=[handler], level=max(logging.WARNING, number), force=True)
    logging.getLogger("txhound_services").setLevel(number)
    # Its warnings are about timers that ran late because the process was busy.
    logging.getLogger("mode.timers").setLevel(logging.ERROR)
    logging.captureWarnings(True)


class _Throttle(logging.Filter):
    """Drops repeats: in an outage, Kafka's clients log one failure a hundred times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._said_at: dict[tuple[str, str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("txhound"):
            return True
        source, now = (record.name, record.pathname, record.lineno), time.monotonic()
        if now < self._said_at.get(source, -_QUIET_SECONDS) + _QUIET_SECONDS:
            return False
        self._said_at[source] = now
        return True
