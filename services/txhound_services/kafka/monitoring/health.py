"""/health and /metrics. Healthy means that work is getting done, not that a process exists."""

import json
import threading
import time
from collections.abc import Callable, Sequence
from http import HTTPStatus
from http.server import ThreadingHTTPServer

import structlog
from prometheus_client import MetricsHandler

from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.kafka.monitoring import metrics

_PORT_STEP, _USUAL_PORTS = 10, 6

log = structlog.get_logger()


class Health:
    """The processing loop must keep vouching for itself. Silence is a stall."""

    def __init__(self, stall_seconds: float, outage: Callable[[], str | None]) -> None:
        self._stall_seconds = stall_seconds
        self._outage = outage
        self._good_at: float | None = None
        self._trouble: str | None = "starting"

    def report(self, trouble: str | None) -> None:
        """None when every partition has either advanced or nothing to do."""
        self._trouble = trouble
        if trouble is None:
            self._good_at = time.monotonic()

    def problem(self) -> str | None:
        if self._good_at and time.monotonic() - self._good_at <= self._stall_seconds:
            return None
        return self._outage() or self._trouble or "the processing loop is stuck"


def usual_ports(first: int) -> range:
    """Further processes of a service take the next that is free, where Prometheus finds them."""
    return range(first, first + _PORT_STEP * _USUAL_PORTS, _PORT_STEP)


def serve_http(health: Health | Sequence[Health], settings: Settings, usual_port: int) -> None:
    """Several loops are healthy if each of them is."""
    loops = [health] if isinstance(health, Health) else health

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

    host = settings.metrics_host
    chosen = settings.metrics_port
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
