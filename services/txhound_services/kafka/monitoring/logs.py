"""Logs as one JSON object a line on standard error, those of libraries included."""

import logging
import sys
import time

import structlog

_QUIET_SECONDS = 10


def configure_logs(level: str, **context: str) -> None:
    def add_context(
        _logger: object, _method: str, event: structlog.typing.EventDict
    ) -> structlog.typing.EventDict:
        return {**context, **event}

    shared: list[structlog.typing.Processor] = [
        add_context,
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
    # Libraries never log below a warning: their debug output includes whole login requests.
    logging.basicConfig(handlers=[handler], level=max(logging.WARNING, _number(level)), force=True)
    logging.getLogger("txhound_services").setLevel(_number(level))
    # Its warnings are about timers that ran late because the process was busy.
    logging.getLogger("mode.timers").setLevel(logging.ERROR)
    logging.captureWarnings(True)


class _Throttle(logging.Filter):
    """During an outage the Kafka clients report the same failure a hundred times a second."""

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


def _number(level: str) -> int:
    return logging.getLevelNamesMapping()[level.upper()]
