"""Runs several services on one machine, each as its own process."""

import signal
import subprocess
import threading
import time
from collections.abc import Sequence

import structlog

_MISCONFIGURED = 2
_RESTART_SECONDS = 2
_STOP_SECONDS = 55

log = structlog.get_logger()


def supervise(commands: Sequence[Sequence[str]]) -> int:
    """Restarts a service that dies, but stops them all when one says that it needs the operator."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    children = [subprocess.Popen(command) for command in commands]
    try:
        while not stopping.wait(_RESTART_SECONDS):
            for i, child in enumerate(children):
                if child.poll() == _MISCONFIGURED:
                    return _MISCONFIGURED
                if child.returncode is not None:
                    log.warning("restarting", command=commands[i], status=child.returncode)
                    children[i] = subprocess.Popen(commands[i])
        return 0
    finally:
        _stop(children)


def _stop(children: list[subprocess.Popen[bytes]]) -> None:
    for child in children:
        child.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    for child in children:
        try:
            child.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            child.kill()
