from contextlib import ExitStack

import pytest

from tests.certificates import no_system_certificates  # noqa: F401
from txhound_services.forwarder.formats import PagerDuty, Slack


@pytest.fixture
def start(monkeypatch):
    """Starts a receiver of a kind."""
    monkeypatch.setattr(Slack, "min_interval_seconds", 0)
    monkeypatch.setattr(PagerDuty, "min_interval_seconds", 0)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ExitStack() as running:

        def started(kind, **options):
            receiver = kind(**options)
            running.callback(receiver.close)
            return receiver

        yield started
